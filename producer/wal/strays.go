package wal

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// maxStrays is how many unreadable rows of a table get a notice each.
const maxStrays = 1000

// reportStrays gives notice of the rows that have no usable ds_id or edit_num.
func (s *Source) reportStrays(ctx context.Context, out producer.Output) error {
	for _, t := range s.tables {
		if t.straysUnread && t.refused == nil {
			if err := s.reportStraysOf(ctx, out, t); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Source) reportStraysOf(ctx context.Context, out producer.Output, t *table) error {
	summary := s.unreadableNotice(t.name, subjectOf(t.name), fmt.Sprintf(
		"This WAL table has %d rows with no usable ds_id or edit_num. Only %d have a notice of their own.", t.strays, maxStrays))
	if t.strays > maxStrays && s.state.reported(summary.EventKey, *summary.Notice.SubjectID) {
		t.straysUnread = false
		return nil
	}
	rows, err := s.warehouse.Strays(ctx, t.name, maxStrays)
	if err != nil || int64(len(rows)) < min(t.strays, maxStrays) {
		t.dirty, t.strayReads = true, t.strayReads+1
		return s.tolerate("read the unreadable rows of "+t.name.String(), err)
	}
	var notices []*schemas.Event
	alike := map[string]int{}
	for _, row := range rows {
		// The subject survives masking, so it must not depend on the row's texts.
		subject := subjectOf(t.name, row.DSID, row.EditNum, row.Timestamp)
		alike[subject]++
		e := s.unreadableNotice(t.name, fmt.Sprintf("%s-%d", subject, alike[subject]),
			"A WAL row has no usable ds_id or edit_num."+quote(t.name, row))
		if !row.DSID.Null && strings.TrimSpace(row.DSID.Text) != "" {
			e.EventKey = keyOf(source.DSID(row.DSID.Text))
			e.DSID = new(e.EventKey)
		}
		if at, err := time.Parse(time.RFC3339Nano, row.Timestamp.Text); err == nil {
			e.OccurredAt = new(at.UTC())
		}
		notices = append(notices, e)
	}
	if t.strays > maxStrays {
		notices = append(notices, summary)
	}
	for _, e := range notices {
		if err := s.state.appendOnce(ctx, out, e); err != nil {
			return err
		}
	}
	t.straysUnread, t.strayReads = false, 0
	return nil
}

// appendOnce appends an unreadable notice unless some source has done so.
func (s *State) appendOnce(ctx context.Context, out producer.Output, e *schemas.Event) error {
	s.reporting.Lock()
	defer s.reporting.Unlock()
	if s.reported(e.EventKey, *e.Notice.SubjectID) {
		return nil
	}
	return out.Append(ctx, e)
}

func (s *Source) unreadableNotice(table source.Table, subject, detail string) *schemas.Event {
	return &schemas.Event{
		Kind: schemas.KindNotice, EventKey: keyOf(s.opts.Name + "/" + table.String()), Origin: new(table.String()),
		Notice: &schemas.Notice{NoticeType: schemas.NoticeUnreadable, SubjectID: &subject, Detail: detail},
	}
}

func subjectOf(table source.Table, values ...source.Value) string {
	b := fmt.Appendf(nil, "%x", table.String())
	for _, v := range values {
		b = fmt.Appendf(b, " %t:%x", v.Null, v.Text)
	}
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:16])
}
