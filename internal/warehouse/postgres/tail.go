package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/auditfeed/auditfeed/source"
)

// tail is the rows of a table from an anchor page onwards, as they were last seen.
type tail struct {
	snapshot string // empty before the first look
	anchor   int64
	rows     fingerprint
	// reported is the statistics that have been accounted for, and ahead the count
	// of new rows that the tail has shown and they have not.
	reported writes
	ahead    int64
}

// fingerprint is the count of some rows, and the sum of their transactions' ids.
type fingerprint struct {
	count int64
	sum   string
}

// tailPages is the least that a tail covers. It grows to twice that before its
// anchor moves. Tables other than WALs are few, and are updated in place.
func (t *watched) tailPages() int64 {
	if source.IsWAL(t.Table) {
		return 4
	}
	return 256
}

// A look reads a table's size and its tail, and the tail from the next anchor in
// the same snapshot, so that moving the anchor hides no row and invents none.
type look struct {
	table *watched
	next  int64
}

func (w *Warehouse) compareTails(ctx context.Context, tables []*watched, snapshot string) error {
	for batch := range slices.Chunk(tables, 100) {
		looks := make([]look, len(batch))
		for i, t := range batch {
			looks[i] = look{t, t.tail.anchor}
			if t.tail.snapshot == "" {
				looks[i].next = noPage
			}
		}
		moves, err := w.look(ctx, looks, snapshot)
		if err == nil && len(moves) > 0 {
			_, err = w.look(ctx, moves, snapshot)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// noPage lies beyond any table, for a look that only learns the size.
const noPage = 1<<32 - 2

// look returns the looks that would bring the anchors up to date.
func (w *Warehouse) look(ctx context.Context, looks []look, snapshot string) (moves []look, err error) {
	branches := make([]string, len(looks))
	for i, l := range looks {
		name, from, next := dialect.Name(l.table.Table), l.next, "count(*), sum(xmin::text::int8)"
		if l.table.tail.snapshot != "" && l.table.tail.anchor < l.next {
			from = l.table.tail.anchor
			next = fmt.Sprintf("count(*) FILTER (WHERE ctid >= '(%[1]d,0)'), sum(xmin::text::int8) FILTER (WHERE ctid >= '(%[1]d,0)')", l.next)
		}
		branches[i] = fmt.Sprintf("SELECT %d, pg_relation_size(%s) / current_setting('block_size')::int, count(*), sum(xmin::text::int8), %s FROM ONLY %s WHERE ctid >= '(%d,0)'",
			i, literal(name), next, name, from)
	}
	err = w.Query(ctx, strings.Join(branches, " UNION ALL "), func(_ []source.Field, cells [][]byte) error {
		l := looks[number(cells[0])]
		t, pages := l.table, number(cells[1])
		if l.next != noPage {
			t.compare(fingerprint{number(cells[2]), string(cells[3])})
			t.tail.snapshot, t.tail.anchor, t.tail.rows = snapshot, l.next, fingerprint{number(cells[4]), string(cells[5])}
		}
		if l.next > pages || pages-l.next > 2*t.tailPages() {
			if t.tail.snapshot != "" && l.next > pages {
				t.tail.snapshot = "" // a vacuum has shortened it: begin again
			}
			moves = append(moves, look{t, max(pages-t.tailPages(), 0)})
		}
		return nil
	})
	return moves, err
}

// compare changes the token if the tail has changed, or if the statistics report
// more than the tail has explained. They were read before the tail was, so every
// append that they count has been seen there.
func (t *watched) compare(rows fingerprint) {
	was := &t.tail
	inserted := t.reported.inserted - was.reported.inserted
	was.ahead += max(rows.count-was.rows.count, 0) - inserted
	// An update can move a row into the tail, so it voids what the tail explains.
	unexplained := was.snapshot == "" || was.ahead < 0 || inserted < 0 || t.reported.altered != was.reported.altered
	if unexplained || rows != was.rows {
		t.changed()
	}
	if unexplained {
		was.ahead = 0
	}
	was.reported = t.reported
}
