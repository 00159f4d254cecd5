package wal

import (
	"context"
	"slices"
	"sort"
	"strings"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// A join matches a data table's row versions with a batch of entries. It holds
// two versions at a time, and keeps only the cells that the entries changed.
type join struct {
	layout
	batch   []batched
	numbers set // of the entries that need a version

	rowID     string
	last      version         // of that row
	deletedBy optional[int64] // the row's tombstone, if its entry is still to be matched
	cells     []cell          // backs the matches' cells
}

// A match is what the data table says of one entry.
type match struct {
	rows   int // how many rows claim the entry; only one is an answer
	agrees bool
	rowID  string
	prev   optional[int64]
	cells  []cell
}

func (j *join) run(ctx context.Context, w Warehouse, table source.Table) error {
	first := j.numbers[0].first
	if j.batch[0].entry.EditNum <= 1 {
		first = source.FromTheStart // much the same rows, by a cheaper query
	}
	if err := w.Versions(ctx, table, first, j.numbers.last(), j.row); err != nil {
		return err
	}
	j.matchDelete()
	return nil
}

func (j *join) row(row source.Row) error {
	id, number, tombstone, err := j.read(row)
	if !number.ok {
		return err
	}
	if id != j.rowID {
		j.matchDelete()
		j.rowID, j.last.number = id, optional[int64]{}
	}
	// A tombstone may be on a version of its own, or on any that it ended. Either
	// way the row's last cells are those of the last version before it.
	if j.deletedBy.ok && number.value >= j.deletedBy.value {
		j.matchDelete()
	}
	if tombstone.ok && number.value >= tombstone.value {
		j.deletedBy = tombstone
		j.matchDelete()
		j.last.number = optional[int64]{}
		return nil
	}
	j.deletedBy = tombstone.or(j.deletedBy)
	if j.last.number == number {
		if !j.sameCells(j.last.values, row.Values) { // two versions with one number: neither can be trusted
			if b := j.entry(number.value); b != nil {
				b.match.agrees = false
			}
			j.last.number = optional[int64]{}
		}
		return nil
	}
	if b := j.entry(number.value); b != nil && b.op.name.value != schemas.OpDeleteRow {
		j.match(b, row.Values)
	}
	j.last = version{number, append(j.last.values[:0], row.Values...)}
	return nil
}

// entry returns the batch's entry of a number, if it needs a version.
func (j *join) entry(n int64) *batched {
	if !j.numbers.has(n) {
		return nil
	}
	if i := uint64(n - j.batch[0].entry.EditNum); i < uint64(len(j.batch)) && j.batch[i].entry.EditNum == n {
		return &j.batch[i]
	}
	return &j.batch[sort.Search(len(j.batch), func(i int) bool { return j.batch[i].entry.EditNum >= n })]
}

func (j *join) matchDelete() {
	if j.deletedBy.ok {
		if b := j.entry(j.deletedBy.value); b != nil && b.op.name.value == schemas.OpDeleteRow {
			j.match(b, nil)
		}
	}
	j.deletedBy = optional[int64]{}
}

// match compares an entry with the step from the row's last version to after,
// which is nil for a deletion.
func (j *join) match(b *batched, after []source.Value) {
	m, op := &b.match, &b.op
	if m.rows > 0 && m.rowID == j.rowID {
		return
	}
	if m.rows++; m.rows > 1 {
		return
	}
	m.rowID, m.prev = j.rowID, j.last.number
	if m.prev.ok == (op.name.value == schemas.OpAddRow) ||
		op.prevRowVersion.ok && op.prevRowVersion != m.prev && m.prev.ok ||
		op.rowVersion.ok && op.rowVersion.value != b.entry.EditNum && after != nil ||
		op.rowID.ok && differentIDs(op.rowID.value, j.rowID) {
		return
	}
	var before []source.Value
	if m.prev.ok {
		before = j.last.values
	}
	m.cells, m.agrees = j.diff(op.cells, before, after)
}

// diff returns the cells that the entry names, then the others that changed. It
// reports false if the table contradicts one of the entry's values.
func (j *join) diff(named []cell, before, after []source.Value) ([]cell, bool) {
	if room := len(named) + len(j.columns); cap(j.cells)-len(j.cells) < room {
		j.cells = make([]cell, 0, max(room, 2*cap(j.cells))) // earlier matches keep the old ones
	}
	cells := j.cells[len(j.cells):]
	cells = append(cells, named...)
	for _, col := range j.columns {
		c := cell{column: col.code, knownBefore: true, knownAfter: true}
		if before != nil {
			c.before = textOf(before[col.index])
		}
		if after != nil {
			c.after = textOf(after[col.index])
		}
		isNamed := false
		for i := range named {
			if len(named[i].column) != len(col.code) || !strings.EqualFold(named[i].column, col.code) {
				continue
			}
			if named[i].knownAfter && !sameValue(named[i].after, c.after, named[i].valueType.value) {
				return nil, false
			}
			c.valueType, isNamed = named[i].valueType, true
			cells[i] = c
		}
		if !isNamed && c.before != c.after {
			cells = append(cells, c)
		}
	}
	// What has neither a value nor a column in the table was not a cell.
	cells = slices.DeleteFunc(cells, func(c cell) bool { return !c.knownAfter })
	j.cells = j.cells[:len(j.cells)+len(cells)]
	return cells, true
}

// apply puts the table's answer into an operation, if there is just one.
func (m *match) apply(op *operation, editNum int64) {
	if m.rows != 1 || !m.agrees {
		return
	}
	op.rowID, op.prevRowVersion = some(m.rowID), m.prev.or(op.prevRowVersion)
	op.rowVersion = op.rowVersion.or(some(editNum))
	op.cells = append(op.cells[:0], m.cells...)
}
