package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
)

// lastPages is the rows of a table from one page to its end, as they were last seen.
type lastPages struct {
	snapshot  string // empty until they have been read
	firstPage int64
	rows      fingerprint
	// stats is the statistics that have been accounted for, and unreported the count
	// of new rows that the pages have shown and the statistics have not.
	stats      writeCounts
	unreported int64
}

// fingerprint is the count of some rows, and the sum of their transactions' ids.
type fingerprint struct {
	count int64
	sum   string
}

// minPages is the fewest pages that are watched. They grow to twice as many before
// firstPage moves. Tables other than WALs are few, and are updated in place.
func (t *watchedTable) minPages() int64 {
	if source.IsWAL(t.Table) {
		return 4
	}
	return 256
}

// A pageQuery reads a table's size, and its rows from both the present first page and
// the next one. They are of one snapshot, so the move hides no row and invents none.
type pageQuery struct {
	table         *watchedTable
	nextFirstPage int64
}

// noPage lies beyond any table, for a query that only learns the size.
const noPage = 1<<32 - 2

// checkLastPages brings the tables' tokens and counts of rows up to date.
func (w *Warehouse) checkLastPages(ctx context.Context, tables []*watchedTable, snapshot string) error {
	for batch := range slices.Chunk(tables, 100) {
		queries := make([]pageQuery, len(batch))
		for i, t := range batch {
			queries[i] = pageQuery{t, t.last.firstPage}
			if t.last.snapshot == "" {
				queries[i].nextFirstPage = noPage
			}
		}
		moves, err := w.readUnlockedPages(ctx, queries, snapshot)
		if err == nil && len(moves) > 0 {
			_, err = w.readUnlockedPages(ctx, moves, snapshot)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readUnlockedPages is readPages for tables that may have been locked since the probe
// began. The server's error does not say which one was, so it tries each half.
func (w *Warehouse) readUnlockedPages(ctx context.Context, queries []pageQuery, snapshot string) (moves []pageQuery, err error) {
	moves, err = w.readPages(ctx, queries, snapshot)
	if !errors.Is(err, warehouse.ErrLocked) {
		return moves, err
	}
	if len(queries) == 1 {
		queries[0].table.locked = true
		return nil, nil
	}
	half := len(queries) / 2
	moves, err = w.readUnlockedPages(ctx, queries[:half], snapshot)
	if err != nil {
		return nil, err
	}
	more, err := w.readUnlockedPages(ctx, queries[half:], snapshot)
	return append(moves, more...), err
}

// readPages returns the queries that would move each first page to where it belongs.
func (w *Warehouse) readPages(ctx context.Context, queries []pageQuery, snapshot string) (moves []pageQuery, err error) {
	branches := make([]string, len(queries))
	for i, q := range queries {
		name, from, next := dialect.Name(q.table.Table), q.nextFirstPage, "count(*), sum(xmin::text::int8)"
		if last := q.table.last; last.snapshot != "" && last.firstPage < q.nextFirstPage {
			from = last.firstPage
			next = fmt.Sprintf("count(*) FILTER (WHERE ctid >= '(%[1]d,0)'), sum(xmin::text::int8) FILTER (WHERE ctid >= '(%[1]d,0)')", q.nextFirstPage)
		}
		branches[i] = fmt.Sprintf("SELECT %d, pg_relation_size(%s) / current_setting('block_size')::int, count(*), sum(xmin::text::int8), %s FROM ONLY %s WHERE ctid >= '(%d,0)'",
			i, literal(name), next, name, from)
	}
	err = w.pages.Query(ctx, strings.Join(branches, " UNION ALL "), func(_ []source.Field, cells [][]byte) error {
		q := queries[number(cells[0])]
		t, size := q.table, number(cells[1])
		if q.nextFirstPage != noPage {
			t.compare(fingerprint{number(cells[2]), string(cells[3])})
			t.last.snapshot = snapshot
			t.last.firstPage = q.nextFirstPage
			t.last.rows = fingerprint{number(cells[4]), string(cells[5])}
		}
		if q.nextFirstPage > size {
			t.last.snapshot = "" // it is new, or a vacuum has shortened it: begin again
		}
		if q.nextFirstPage > size || size-q.nextFirstPage > 2*t.minPages() {
			moves = append(moves, pageQuery{t, max(size-t.minPages(), 0)})
		}
		return nil
	})
	return moves, err
}

// compare advances the table by the rows that its last pages have gained, and by
// otherChange if anything else has happened.
//
// The statistics were read before the pages were, so every append that they count has
// been seen there. If they count more inserts than that, a row went into free space
// earlier in the table. If they count fewer, they have yet to catch up, and doing so is
// no change. An update can move a row into the last pages, where it passes for an
// append until the statistics report the update.
func (t *watchedTable) compare(rows fingerprint) {
	last := &t.last
	before := last.stats
	last.stats = t.stats
	if last.snapshot == "" {
		last.unreported = 0
		t.advance(otherChange)
		return
	}
	appended := max(rows.count-last.rows.count, 0)
	if appended > 0 {
		t.advance(appended)
	}
	inserted, updated := t.stats.inserted-before.inserted, t.stats.updated-before.updated
	last.unreported += appended - inserted
	switch {
	case inserted < 0 || updated < 0: // the statistics were reset
		last.unreported = 0
		t.advance(otherChange)
	case last.unreported < 0, updated > 0, t.stats.deleted != before.deleted, appended == 0 && rows != last.rows:
		last.unreported = max(last.unreported-updated, 0)
		t.advance(otherChange)
	}
}
