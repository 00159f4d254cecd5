package wal

import (
	"context"
	"errors"
	"math"
	"slices"
	"sort"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// The rows of a bulk operation are published all or not at all. These bound one
// entry's rows, so that the event is still under 1 MB as JSON, and a batch's.
const (
	bulkBytes      = 512 << 10
	batchBulkBytes = 16 << 20
	bulkOverhead   = 128 // counted for each row and cell
)

func isBulkOp(op string) bool {
	return op == schemas.OpAppendFromQuery || op == schemas.OpAddColumnFromFormula
}

// A bulkRow is a row as it was just after a bulk operation, without its nulls.
type bulkRow struct {
	id      string
	version int64
	cells   []cell
}

// A bulk gathers the rows of a batch's bulk operations, from versions in order of
// row and number. A copy gets the rows that it made. A formula's entry does not
// name its column, so it gets every row that the table then had.
type bulk struct {
	layout
	entries []*bulkEntry // in order
	spoiled int
	bytes   int
	newest  int64 // the highest version or tombstone seen

	rowID string
	last  version
	first bool  // last is its row's first version
	ends  int64 // the tombstone that ends last
}

type bulkEntry struct {
	number  int64
	copy    bool
	rows    []bulkRow
	bytes   int
	spoiled bool // its rows are too many, or in doubt
}

func (g *bulk) want(b *batched) {
	b.bulk = &bulkEntry{number: b.entry.EditNum, copy: b.op.name.value == schemas.OpAppendFromQuery}
	g.entries = append(g.entries, b.bulk)
}

var errAllSpoiled = errors.New("no bulk operation can have its rows")

// run spoils every entry if it fails.
func (g *bulk) run(ctx context.Context, w Warehouse, table source.Table) error {
	first, last := g.entries[0].number, g.entries[len(g.entries)-1].number
	if slices.ContainsFunc(g.entries, func(e *bulkEntry) bool { return !e.copy }) {
		first, last = source.FromTheStart, math.MaxInt64
	}
	err := w.Versions(ctx, table, first, last, g.row)
	if err != nil {
		g.spoil(g.entries...)
	}
	if g.endVersion(math.MaxInt64); errors.Is(err, errAllSpoiled) {
		return nil
	}
	return err
}

func (g *bulk) row(row source.Row) error {
	id, number, tombstone, err := g.read(row)
	if !number.ok {
		return err
	}
	g.newest = max(g.newest, number.value, tombstone.value)
	ends := tombstone.or(some[int64](math.MaxInt64)).value
	switch again := id == g.rowID && g.last.number.ok; {
	case !again:
		g.endVersion(math.MaxInt64)
		g.first = true
	case number.value > g.last.number.value:
		g.endVersion(number.value)
		if g.first = false; number.value < g.ends { // a tombstone may be on any version that it ended
			ends = min(ends, g.ends)
		}
	default: // one version twice, as where a tombstone is put on a copy
		if ends = min(ends, g.ends); !g.sameCells(g.last.values, row.Values) {
			g.spoil(g.between(number.value, math.MaxInt64)...)
		}
	}
	g.rowID, g.ends, g.last = id, ends, version{number, append(g.last.values[:0], row.Values...)}
	if g.spoiled == len(g.entries) {
		return errAllSpoiled
	}
	return nil
}

// endVersion gives the last version to the entries that it was current for.
func (g *bulk) endVersion(next int64) {
	if !g.last.number.ok {
		return
	}
	number := g.last.number.value
	for _, e := range g.between(number, min(next, g.ends)) {
		switch {
		case e.spoiled, e.copy && e.number != number:
		case e.copy && !g.first:
			g.spoil(e)
		default:
			g.give(e)
		}
	}
}

// between returns the entries numbered from first, and below end.
func (g *bulk) between(first, end int64) []*bulkEntry {
	index := func(n int64) int {
		return sort.Search(len(g.entries), func(i int) bool { return g.entries[i].number >= n })
	}
	return g.entries[index(first):index(max(first, end))]
}

func (g *bulk) give(e *bulkEntry) {
	row, size := bulkRow{id: g.rowID, version: g.last.number.value}, len(g.rowID)+bulkOverhead
	for _, col := range g.columns {
		if v := g.last.values[col.index]; !v.Null {
			row.cells = append(row.cells, cell{column: col.code, after: some(v.Text), knownBefore: e.copy, knownAfter: true})
			size += len(col.code) + len(v.Text) + bulkOverhead
		}
	}
	e.rows, e.bytes, g.bytes = append(e.rows, row), e.bytes+size, g.bytes+size
	if e.bytes > bulkBytes || g.bytes > batchBulkBytes {
		g.spoil(e)
	}
}

func (g *bulk) spoil(entries ...*bulkEntry) {
	for _, e := range entries {
		if !e.spoiled {
			g.spoiled, g.bytes = g.spoiled+1, g.bytes-e.bytes
			e.rows, e.spoiled = nil, true
		}
	}
}

// lags reports whether the data table may not show e's work yet. A formula need
// not write versions, so for a fresh one only a version at or after it is a sign
// that its column has been filled.
func (g *bulk) lags(e *bulkEntry, fresh bool) bool {
	if e.copy {
		return len(e.rows) == 0 && !e.spoiled
	}
	return fresh && g.newest < e.number && !e.spoiled
}
