package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/schemas"
)

// opMissing marks edit numbers that the feed lacks, and no notice accounts for.
const opMissing = "missing"

// An aside is an Entry that stands between edits.
type aside struct {
	Entry
	before int // an index in Table.edits
	when   time.Time
	column *column
	// hides is true if it tells of edits that are not shown.
	hides bool
}

// placeAsides puts a notice before the edits that it names, and anything else at
// its time, in the sense of AtTime.
func (t *Table) placeAsides(others []*schemas.Event) {
	type subject struct {
		noticeType string
		span
	}
	told := map[subject]bool{} // a reset tells of them again
	var timed []aside
	for _, e := range others {
		a := aside{Entry: Entry{Kind: e.Kind, Actor: e.Actor}, when: e.PublishedAt.UTC()}
		if e.OccurredAt != nil {
			a.when = e.OccurredAt.UTC()
			a.At = new(a.when)
		}
		n := e.Notice
		if n == nil {
			t.describeDDL(&a, e.DDL)
			timed = append(timed, a)
			continue
		}
		a.Op, a.Detail = &n.NoticeType, n.Detail
		if n.FirstEditNum == nil {
			a.hides = n.NoticeType == schemas.NoticeUnreadable
			timed = append(timed, a)
			continue
		}
		about := span{*n.FirstEditNum, *cmp.Or(n.LastEditNum, n.FirstEditNum)}
		if isReplacement(e) { // each tells of another row
			a.Detail = "rewritten: another WAL row has replaced the one that was published, and may have changed anything"
		} else if told[subject{n.NoticeType, about}] {
			continue
		} else {
			told[subject{n.NoticeType, about}] = true
		}
		a.before, a.EditNum, a.Detail = through(t.edits, about.first), &about.first, about.String()+": "+a.Detail
		if t.edit(about.first) != nil {
			a.before--
		}
		arrived := int64(through(t.edits, about.last) - a.before)
		if n.NoticeType == schemas.NoticeGap && arrived > 0 {
			a.Detail = fmt.Sprintf("%s: missing at first; %s arrived since", about, count(arrived, "edit"))
		}
		a.hides = n.NoticeType == schemas.NoticeConflict || n.NoticeType == schemas.NoticeGap && arrived == 0
		t.asides = append(t.asides, a)
	}
	for i := range t.edits {
		if hole, ok := t.hole(i); ok && !told[subject{schemas.NoticeGap, hole}] {
			t.asides = append(t.asides, aside{before: i, hides: true, Entry: Entry{
				Kind: schemas.KindNotice, Op: new(opMissing), Detail: "edits that the feed lacks: " + hole.String(),
			}})
		}
	}
	slices.SortStableFunc(timed, func(a, b aside) int { return a.when.Compare(b.when) })
	made := 0
	for _, a := range timed {
		made = t.madeBy(made, a.when.UnixMilli())
		a.before = made
		t.asides = append(t.asides, a)
	}
	slices.SortStableFunc(t.asides, func(a, b aside) int { return cmp.Compare(a.before, b.before) })
}

func (t *Table) describeDDL(a *aside, d *schemas.DDL) {
	a.Op, a.ColumnID = &d.Op, d.ColumnName
	if i := slices.IndexFunc(t.columns, func(c *column) bool { return strings.EqualFold(c.ID, value(d.ColumnName)) }); i >= 0 {
		a.column, a.ColumnName = t.columns[i], t.columns[i].Name
	}
	var types []string
	for _, c := range []*schemas.Column{d.OldDefinition, d.NewDefinition} {
		if c != nil {
			types = append(types, c.DataType)
		}
	}
	if a.Detail = strings.Join(slices.Compact(types), " to "); d.ColumnName == nil {
		a.Detail = d.TableName
	}
	if d.RenamedFrom != nil {
		a.Detail += "; renamed from " + *d.RenamedFrom
	}
	if d.ActorInferred {
		a.Detail += "; actor inferred"
	}
	if a.At == nil {
		a.Detail += "; found " + a.when.Format(time.RFC3339)
	}
}
