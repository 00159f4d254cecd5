package wal

import (
	"context"
	"errors"
	"math"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// A join matches a data table's row versions with a batch of entries. It holds
// two versions at a time, and keeps only the cells that the entries changed.
type join struct {
	batch   []batched
	numbers set // of the entries that need a version
	bulk    bulk

	id, rowVersion, tombstone int      // the indexes of those columns
	columns                   []column // the users' own
	known                     bool     // the indexes are set

	rowID     string
	last      version         // of that row
	deletedBy optional[int64] // the row's tombstone, if its entry is still to be matched
	cells     []cell          // backs the matches' cells
}

type column struct {
	index int
	code  string
}

type version struct {
	number optional[int64]
	values []source.Value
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
	if j.bulk.needsAll() {
		first = -math.MaxInt64
	}
	if err := w.Versions(ctx, table, first, j.numbers.last(), j.row); err != nil {
		return err
	}
	j.matchDelete()
	j.bulk.endVersion(j.columns, math.MaxInt64)
	return nil
}

func (j *join) readColumns(fields []source.Field) error {
	j.id, j.rowVersion, j.tombstone, j.known = -1, -1, -1, true
	for i, f := range fields {
		switch strings.ToUpper(f.Name) {
		case "ID":
			j.id = i
		case "ROW_VERSION":
			j.rowVersion = i
		case "TOMBSTONE_VERSION":
			j.tombstone = i
		case "SEQ_NUM", "UPDATED_BY", "UPDATED_AT":
		default:
			j.columns = append(j.columns, column{i, f.Name})
		}
	}
	if min(j.id, j.rowVersion, j.tombstone) < 0 {
		return refusal.Setting(errors.New("it lacks ID, ROW_VERSION or TOMBSTONE_VERSION"), "")
	}
	return nil
}

func (j *join) row(row source.Row) error {
	if !j.known {
		if err := j.readColumns(row.Columns); err != nil {
			return err
		}
	}
	id, number, tombstone := row.Values[j.id], versionNumber(row.Values[j.rowVersion]), versionNumber(row.Values[j.tombstone])
	if id.Null || !number.ok {
		return nil
	}
	if len(j.bulk.entries) > 0 {
		j.bulk.add(j.columns, id.Text, number.value, tombstone, row.Values)
	}
	if id.Text != j.rowID {
		j.matchDelete()
		j.rowID, j.last.number = id.Text, optional[int64]{}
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
		if !sameCells(j.columns, j.last.values, row.Values) { // two versions with one number: neither can be trusted
			if b := j.entry(number.value); b != nil {
				b.match.agrees = false
			}
			j.last.number = optional[int64]{}
		}
		return nil
	}
	if b := j.entry(number.value); b != nil && b.bulk == nil && b.op.name.value != schemas.OpDeleteRow {
		j.match(b, row.Values)
	}
	j.last = version{number, append(j.last.values[:0], row.Values...)}
	return nil
}

func sameCells(columns []column, a, b []source.Value) bool {
	return !slices.ContainsFunc(columns, func(c column) bool { return a[c.index] != b[c.index] })
}

func versionNumber(v source.Value) optional[int64] {
	if v.Null {
		return optional[int64]{}
	}
	whole, fraction, _ := strings.Cut(v.Text, ".")
	n, err := strconv.ParseInt(whole, 10, 64)
	return optional[int64]{n, err == nil && strings.Trim(fraction, "0") == ""}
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
		j.cells = make([]cell, 0, max(room, min(512, 2*len(j.batch))))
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
