package rowversion

import (
	"context"
	"errors"
	"math"
	"slices"
	"sort"

	"github.com/auditfeed/auditfeed/internal/optional"
	"github.com/auditfeed/auditfeed/internal/sigmajson"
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

// A bulk gathers the rows of a batch's bulk operations, from versions in order of
// row and number. A copy gets the rows that it made. A formula's entry does not
// name its column, so it gets every row that the table then had.
type bulk struct {
	layout
	entries   []*bulkEntry // in order
	discarded int
	bytes     int
	newest    int64 // the highest version or tombstone seen

	rowID string
	last  version
	first bool  // last is its row's first version
	ends  int64 // the tombstone that ends last
}

type bulkEntry struct {
	number    int64
	copy      bool
	rows      []BulkRow
	bytes     int
	discarded bool // its rows are too many, or in doubt
}

func (b *bulk) want(e *Edit) {
	e.bulk = &bulkEntry{number: e.Number, copy: e.Op.Name.V == schemas.OpAppendFromQuery}
	b.entries = append(b.entries, e.bulk)
}

var errAllDiscarded = errors.New("no bulk operation can have its rows")

// run discards the rows of every entry if it fails.
func (b *bulk) run(ctx context.Context, r Reader, table source.Table) error {
	first, last := b.entries[0].number, b.entries[len(b.entries)-1].number
	if slices.ContainsFunc(b.entries, func(e *bulkEntry) bool { return !e.copy }) {
		first, last = source.FromTheStart, math.MaxInt64
	}
	err := r.Versions(ctx, table, first, last, b.row)
	if err != nil {
		b.discard(b.entries...)
	}
	b.endVersion(math.MaxInt64)
	if errors.Is(err, errAllDiscarded) {
		return nil
	}
	return err
}

func (b *bulk) row(row source.Row) error {
	id, number, tombstone, err := b.read(row)
	if !number.OK {
		return err
	}
	b.newest = max(b.newest, number.V, tombstone.V)
	ends := tombstone.Or(optional.Of[int64](math.MaxInt64)).V
	switch again := id == b.rowID && b.last.number.OK; {
	case !again:
		b.endVersion(math.MaxInt64)
		b.first = true
	case number.V > b.last.number.V:
		b.endVersion(number.V)
		b.first = false
		if number.V < b.ends { // a tombstone may be on any version that it ended
			ends = min(ends, b.ends)
		}
	default: // one version twice, as where a tombstone is put on a copy
		ends = min(ends, b.ends)
		if !b.sameCells(b.last.values, row.Values) {
			b.discard(b.between(number.V, math.MaxInt64)...)
		}
	}
	b.rowID, b.ends = id, ends
	b.last = version{number, append(b.last.values[:0], row.Values...)}
	if b.discarded == len(b.entries) {
		return errAllDiscarded
	}
	return nil
}

// endVersion gives the last version to the entries that it was current for.
func (b *bulk) endVersion(next int64) {
	if !b.last.number.OK {
		return
	}
	number := b.last.number.V
	for _, e := range b.between(number, min(next, b.ends)) {
		switch {
		case e.discarded, e.copy && e.number != number:
		case e.copy && !b.first:
			b.discard(e)
		default:
			b.addRow(e)
		}
	}
}

// between returns the entries numbered from first, and below end.
func (b *bulk) between(first, end int64) []*bulkEntry {
	index := func(n int64) int {
		return sort.Search(len(b.entries), func(i int) bool { return b.entries[i].number >= n })
	}
	return b.entries[index(first):index(max(first, end))]
}

func (b *bulk) addRow(e *bulkEntry) {
	row, size := BulkRow{ID: b.rowID, Version: b.last.number.V}, len(b.rowID)+bulkOverhead
	for _, col := range b.columns {
		if v := b.last.values[col.index]; !v.Null {
			row.Cells = append(row.Cells, sigmajson.Cell{Column: col.code, After: optional.Of(v.Text), KnownBefore: e.copy, KnownAfter: true})
			size += len(col.code) + len(v.Text) + bulkOverhead
		}
	}
	e.rows = append(e.rows, row)
	e.bytes += size
	b.bytes += size
	if e.bytes > bulkBytes || b.bytes > batchBulkBytes {
		b.discard(e)
	}
}

func (b *bulk) discard(entries ...*bulkEntry) {
	for _, e := range entries {
		if !e.discarded {
			b.discarded++
			b.bytes -= e.bytes
			e.rows, e.discarded = nil, true
		}
	}
}

// lags reports whether the data table may not show e's work yet. A formula need
// not write versions, so for a fresh one only a version at or after it is a sign
// that its column has been filled.
func (b *bulk) lags(e *bulkEntry, fresh bool) bool {
	if e.copy {
		return len(e.rows) == 0 && !e.discarded
	}
	return fresh && b.newest < e.number && !e.discarded
}
