package wal

import (
	"math"
	"slices"
	"sort"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// The rows of a bulk operation are published all or not at all. These bound the
// bytes of one entry's rows, and of a batch's.
const (
	bulkBytes      = 512 << 10
	batchBulkBytes = 16 << 20
	bulkOverhead   = 32 // counted for each row and cell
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
	entries []*bulkEntry // in order
	bytes   int
	// newest is the highest version or tombstone seen.
	newest int64

	rowID string
	last  version
	first bool  // last is its row's first version
	ends  int64 // last's tombstone
}

type bulkEntry struct {
	*batched
	copy    bool
	rows    []bulkRow
	bytes   int
	spoiled bool // its rows are too many, or in doubt
}

func (g *bulk) want(b *batched) {
	b.bulk = &bulkEntry{batched: b, copy: b.op.name.value == schemas.OpAppendFromQuery}
	g.entries = append(g.entries, b.bulk)
}

// needsAll reports whether versions from before the batch are needed.
func (g *bulk) needsAll() bool {
	return slices.ContainsFunc(g.entries, func(e *bulkEntry) bool { return !e.copy })
}

func (g *bulk) add(columns []column, id string, number int64, tombstone optional[int64], values []source.Value) {
	g.newest = max(g.newest, number, tombstone.value)
	ends := tombstone.or(some[int64](math.MaxInt64)).value
	switch again := id == g.rowID && g.last.number.ok; {
	case !again:
		g.endVersion(columns, math.MaxInt64)
		g.first = true
	case number > g.last.number.value:
		g.endVersion(columns, number)
		g.first = false
	default: // one version twice, as where a tombstone is put on a copy
		if g.ends = min(g.ends, ends); !sameCells(columns, g.last.values, values) {
			for _, e := range g.between(number, math.MaxInt64) {
				g.spoil(e)
			}
		}
		return
	}
	g.rowID, g.ends, g.last = id, ends, version{some(number), append(g.last.values[:0], values...)}
}

// endVersion gives the last version to the entries that it was current for.
func (g *bulk) endVersion(columns []column, next int64) {
	if !g.last.number.ok {
		return
	}
	number := g.last.number.value
	for _, e := range g.between(number, min(next, g.ends)) {
		switch {
		case e.spoiled, e.copy && e.entry.EditNum != number:
		case e.copy && !g.first:
			g.spoil(e)
		default:
			g.give(e, columns)
		}
	}
}

// between returns the entries numbered from first, and below end.
func (g *bulk) between(first, end int64) []*bulkEntry {
	index := func(n int64) int {
		return sort.Search(len(g.entries), func(i int) bool { return g.entries[i].entry.EditNum >= n })
	}
	return g.entries[index(first):index(max(first, end))]
}

func (g *bulk) give(e *bulkEntry, columns []column) {
	row, size := bulkRow{id: g.rowID, version: g.last.number.value}, len(g.rowID)+bulkOverhead
	for _, col := range columns {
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

func (g *bulk) spoil(e *bulkEntry) {
	g.bytes -= e.bytes
	e.rows, e.bytes, e.spoiled = nil, 0, true
}

// lags reports whether the data table may not show e's work yet. A formula need
// not write versions, so for a fresh one only a version at or after it is a sign
// that its column has been filled.
func (g *bulk) lags(e *bulkEntry, fresh bool) bool {
	if e.copy {
		return len(e.rows) == 0 && !e.spoiled
	}
	return fresh && g.newest < e.entry.EditNum && !e.spoiled
}
