package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/editors"
)

// The validators here are for a WAL that is restored and purged, where one number can
// have had several rows. Each takes the events and the record of one editors.InputTable.

// OfTable returns the events about one input table, and the others.
func OfTable(events []*schemas.Event, dsID string) (its, others []*schemas.Event) {
	for _, e := range events {
		if e.EventKey == dsID {
			its = append(its, e)
		} else {
			others = append(others, e)
		}
	}
	return its, others
}

// RowNumber returns the number of the WAL row that an event describes. An edit
// describes one, and so does a notice that a published row was replaced.
func RowNumber(e *schemas.Event) (n int64, ok bool) {
	switch {
	case e.Edit != nil:
		return e.Edit.EditNum, true
	case e.Notice != nil && e.Notice.NoticeType == schemas.NoticeConflict && e.SourceDigest != nil:
		return *e.Notice.FirstEditNum, true
	}
	return 0, false
}

// Current checks that each row in the WAL is the latest that the feed has under its number.
func Current(events []*schemas.Event, rows []editors.Row) error {
	latest := map[int64]*schemas.Event{}
	for _, e := range events {
		if n, ok := RowNumber(e); ok {
			latest[n] = e
		}
	}
	for _, row := range rows {
		if e := latest[row.EditNum]; row.RemovedAfter == 0 && (e == nil || e.OccurredAt == nil || !e.OccurredAt.Equal(row.At)) {
			return fmt.Errorf("the WAL's row %d is not the feed's latest of that number", row.EditNum)
		}
	}
	return nil
}

// Removed returns the published numbers that the WAL has no row for, in order.
func Removed(events []*schemas.Event, rows []editors.Row) []int64 {
	removed := map[int64]bool{}
	for _, e := range events {
		if e.Edit != nil {
			removed[e.Edit.EditNum] = true
		}
	}
	for _, row := range rows {
		if row.RemovedAfter == 0 {
			delete(removed, row.EditNum)
		}
	}
	return slices.Sorted(maps.Keys(removed))
}

// Complete checks a feed that has caught up: it is Truthful and Current, and the
// numbers that it last called missing are those that are Removed.
func Complete(events []*schemas.Event, rows []editors.Row) error {
	r, err := replay(events, rows)
	if err != nil {
		return err
	}
	if err := Current(events, rows); err != nil {
		return err
	}
	if reported, removed := slices.Sorted(maps.Keys(r.missing)), Removed(events, rows); !slices.Equal(reported, removed) {
		return fmt.Errorf("the feed says that rows %v are missing, and the WAL lacks %v", reported, removed)
	}
	return nil
}

// Truthful checks an unmasked feed at any moment: the record bears out every event,
// no row comes twice, and no edit comes ahead of the notice of an earlier row. A row
// that was removed before anything after it was read need not be in the feed.
func Truthful(events []*schemas.Event, rows []editors.Row) error {
	_, err := replay(events, rows)
	return err
}

// reader is what a consumer believes after some events. Its ints are indexes in rows.
type reader struct {
	rows         []editors.Row
	byNumber     map[int64][]int
	replacements []int // the rows that are not the first with their number

	published map[int64]int // the latest row that the feed has described
	missing   map[int64]int // the row whose removal has been reported
}

func replay(events []*schemas.Event, rows []editors.Row) (*reader, error) {
	r := &reader{rows: rows, byNumber: map[int64][]int{}, published: map[int64]int{}, missing: map[int64]int{}}
	for i, row := range rows {
		if len(r.byNumber[row.EditNum]) > 0 {
			r.replacements = append(r.replacements, i)
		}
		r.byNumber[row.EditNum] = append(r.byNumber[row.EditNum], i)
	}
	for _, e := range events {
		if err := r.read(e); err != nil {
			return nil, fmt.Errorf("seq %d of %s: %w", e.Seq, e.EventKey, err)
		}
	}
	return r, nil
}

func (r *reader) read(e *schemas.Event) error {
	if n, ok := RowNumber(e); ok {
		i, err := r.find(n, e)
		if err != nil {
			return err
		}
		if e.Edit != nil {
			return r.edit(i, e)
		}
		return r.replaced(i, e.Notice)
	}
	switch e.Notice.NoticeType {
	case schemas.NoticeGap:
		return r.gap(e.Notice)
	case schemas.NoticeRowsMissing:
		return r.eachPublished(e.Notice, r.gone)
	case schemas.NoticeRowsReturned:
		return r.eachPublished(e.Notice, r.returned)
	}
	return fmt.Errorf("a %s notice: %s", e.Notice.NoticeType, e.Notice.Detail)
}

// find returns the row that an event describes.
func (r *reader) find(n int64, e *schemas.Event) (int, error) {
	for _, i := range r.byNumber[n] {
		row := r.rows[i]
		entry := source.Entry{DSID: e.EventKey, EditNum: n, At: row.At, Edit: source.Value{Text: row.RawEdit}, Metadata: source.Value{Text: row.RawMetadata}}
		if e.OccurredAt != nil && e.OccurredAt.Equal(row.At) && text(e.Actor) == row.Actor && text(e.SourceDigest) == entry.Digest() {
			return i, nil
		}
	}
	return 0, fmt.Errorf("no row %d was written with this time, actor and digest", n)
}

func (r *reader) edit(i int, e *schemas.Event) error {
	row := r.rows[i]
	if _, again := r.published[row.EditNum]; again {
		return fmt.Errorf("edit %d is repeated", row.EditNum)
	}
	if text(e.Edit.RawEdit) != row.RawEdit {
		return fmt.Errorf("edit %d is not as it was written", row.EditNum)
	}
	for _, c := range e.Edit.Changes {
		if text(c.NewValue) != row.Value || c.OldState == schemas.StateKnown && text(c.OldValue) != row.OldValue {
			return fmt.Errorf("edit %d goes from %q to %q, want %q to %q", row.EditNum, text(c.OldValue), text(c.NewValue), row.OldValue, row.Value)
		}
	}
	// Whoever read this row could see every row that was committed before it and was
	// still there. If one of those replaced a published row, its notice was due first.
	for _, j := range r.replacements {
		earlier := r.rows[j]
		visible := j < i && earlier.InOrder && (earlier.RemovedAfter == 0 || earlier.RemovedAfter > i)
		if stale, ok := r.published[earlier.EditNum]; visible && ok && stale < j && !e.Edit.Late {
			return fmt.Errorf("edit %d comes before the notice that row %d was replaced", row.EditNum, earlier.EditNum)
		}
	}
	r.published[row.EditNum] = i
	return nil
}

func (r *reader) replaced(i int, notice *schemas.Notice) error {
	row := r.rows[i]
	if before, ok := r.published[row.EditNum]; !ok || before >= i {
		return fmt.Errorf("a notice says that row %d was replaced, and the feed has no earlier row of that number, or has this one", row.EditNum)
	}
	if _, quoted, _ := strings.Cut(notice.Detail, "\n"); *notice.LastEditNum != row.EditNum || !strings.Contains(quoted, row.RawEdit) {
		return fmt.Errorf("the notice for row %d has a range of numbers, or does not quote the row", row.EditNum)
	}
	r.published[row.EditNum] = i
	return nil
}

func (r *reader) gap(notice *schemas.Notice) error {
	for n := *notice.FirstEditNum; n <= *notice.LastEditNum; n++ {
		if !slices.ContainsFunc(r.byNumber[n], func(i int) bool { return !r.rows[i].InOrder }) {
			return fmt.Errorf("a gap notice names row %d, which nothing overtook", n)
		}
	}
	return nil
}

// eachPublished visits the published numbers in a notice's ranges, which may span others.
func (r *reader) eachPublished(notice *schemas.Notice, visit func(n int64) error) error {
	visited := 0
	for _, span := range notice.EditRanges {
		for n := span.FirstEditNum; n <= span.LastEditNum; n++ {
			if _, ok := r.published[n]; !ok {
				continue
			}
			if err := visit(n); err != nil {
				return err
			}
			visited++
		}
	}
	if visited == 0 {
		return fmt.Errorf("a %s notice names no published row", notice.NoticeType)
	}
	return nil
}

func (r *reader) gone(n int64) error {
	if _, again := r.missing[n]; again {
		return fmt.Errorf("row %d is reported missing twice", n)
	}
	for _, i := range r.byNumber[n] {
		if i >= r.published[n] && r.rows[i].Vacated {
			r.missing[n] = i
			return nil
		}
	}
	return fmt.Errorf("row %d is reported missing, and has been in the WAL since it was published", n)
}

func (r *reader) returned(n int64) error {
	if removed, ok := r.missing[n]; !ok || removed == slices.Max(r.byNumber[n]) {
		return fmt.Errorf("row %d is reported to have returned, and was not missing or still is", n)
	}
	delete(r.missing, n)
	return nil
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
