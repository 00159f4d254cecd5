package wal

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// These keep a notice well within a Kafka record.
const (
	maxRanges = 5_000
	maxQuoted = 100
)

// newNotice returns a notice about some of an input table's edits. The first
// line of detail holds nothing from the source's rows: masking keeps only that.
func newNotice(key, noticeType string, about run, detail string) *schemas.Event {
	return &schemas.Event{Kind: schemas.KindNotice, EventKey: key, DSID: &key, Notice: &schemas.Notice{
		NoticeType: noticeType, FirstEditNum: &about.first, LastEditNum: &about.last, Detail: detail,
	}}
}

func gapNotice(key string, hole run, table source.Table) *schemas.Event {
	e := newNotice(key, schemas.NoticeGap, hole,
		"The WAL has no rows with these edit numbers. Any that appears later is published as late.")
	e.Origin = new(table.String())
	return e
}

// conflictNotice quotes the rows that lost to the edit or, if it is not known
// which did, all the rows.
func conflictNotice(key string, rows []source.Entry, all bool) *schemas.Event {
	detail := "Different WAL rows have this edit number. One was published as the edit; the others follow."
	if all {
		detail = "Different WAL rows have this edit number, which is already published. All of them follow."
	}
	for _, e := range rows[:min(len(rows), maxQuoted)] {
		at := source.Value{Text: e.At.UTC().Format(time.RFC3339Nano), Null: e.At.IsZero()}
		detail += quote(e.Table, source.Stray{
			DSID: source.Value{Text: key}, EditNum: source.Value{Text: strconv.FormatInt(e.EditNum, 10)},
			Timestamp: at, Edit: e.Edit, Metadata: e.Metadata,
		})
	}
	last := &rows[len(rows)-1]
	e := newNotice(key, schemas.NoticeConflict, run{last.EditNum, last.EditNum}, detail)
	e.Origin = new(last.Table.String())
	return e
}

// rangeDetails explain the notices about published rows, given how many.
var rangeDetails = map[string]string{
	schemas.NoticeRowsMissing: "The WAL no longer shows %d of the published edits: rows were deleted, or their table was dropped or is out of reach.",
	schemas.NoticeRowsReturned: "The WAL again has rows for %d edit numbers that were published and then went missing. They are not published again; " +
		`"auditfeed verify --source" shows whether they are the same rows.`,
}

// rangeNotices name the published numbers that are gone. A range runs on over
// numbers that were never published, so a dropped table is one range.
func rangeNotices(key, noticeType string, gone, published set) (notices []*schemas.Event) {
	if len(gone) == 0 {
		return nil
	}
	var ranges []schemas.EditRange
	kept := published.minus(gone)
	for i, r := range gone {
		if i > 0 && kept.search(gone[i-1].last) == kept.search(r.first) {
			ranges[len(ranges)-1].LastEditNum = r.last
		} else {
			ranges = append(ranges, schemas.EditRange{FirstEditNum: r.first, LastEditNum: r.last})
		}
	}
	for chunk := range slices.Chunk(ranges, maxRanges) {
		about := run{chunk[0].FirstEditNum, chunk[len(chunk)-1].LastEditNum}
		e := newNotice(key, noticeType, about, fmt.Sprintf(rangeDetails[noticeType], gone.intersect(set{about}).count()))
		e.Notice.EditRanges = chunk
		notices = append(notices, e)
	}
	return notices
}

// quote returns a row as further lines of a notice's detail.
func quote(table source.Table, row source.Stray) string {
	var b strings.Builder
	b.WriteString("\ntable: " + table.String())
	names := []string{"ds_id", "edit_num", "timestamp", "edit", "metadata"}
	for i, v := range []source.Value{row.DSID, row.EditNum, row.Timestamp, row.Edit, row.Metadata} {
		if v.Null {
			fmt.Fprintf(&b, "\n%s is null", names[i])
		} else {
			fmt.Fprintf(&b, "\n%s: %s", names[i], v.Text)
		}
	}
	return b.String()
}
