package rowversion

import (
	"context"
	"slices"
	"sort"
	"strings"

	"github.com/auditfeed/auditfeed/internal/intervals"
	"github.com/auditfeed/auditfeed/internal/optional"
	"github.com/auditfeed/auditfeed/internal/sigmajson"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// A join matches a data table's row versions with a batch of entries. It holds
// two versions at a time, and keeps only the cells that the entries changed.
type join struct {
	layout
	edits   []Edit
	numbers intervals.Set // of the edits that need a version

	rowID     string
	last      version               // of that row
	deletedBy optional.Value[int64] // the row's tombstone, if its entry is still to be matched
	cells     []sigmajson.Cell      // backs the matches' cells
}

// A match is what the data table says of one entry.
type match struct {
	rows   int // how many rows claim the entry; only one is an answer
	agrees bool
	rowID  string
	prev   optional.Value[int64]
	cells  []sigmajson.Cell
}

func (j *join) run(ctx context.Context, r Reader, table source.Table) error {
	first := j.numbers.First()
	if j.edits[0].Number <= 1 {
		first = source.FromTheStart // much the same rows, by a cheaper query
	}
	if err := r.Versions(ctx, table, first, j.numbers.Last(), j.row); err != nil {
		return err
	}
	j.matchDelete()
	return nil
}

func (j *join) row(row source.Row) error {
	id, number, tombstone, err := j.read(row)
	if !number.OK {
		return err
	}
	if id != j.rowID {
		j.matchDelete()
		j.rowID = id
		j.last.number = optional.Value[int64]{}
	}
	// A tombstone may be on a version of its own, or on any that it ended. Either
	// way the row's last cells are those of the last version before it.
	if j.deletedBy.OK && number.V >= j.deletedBy.V {
		j.matchDelete()
	}
	if tombstone.OK && number.V >= tombstone.V {
		j.deletedBy = tombstone
		j.matchDelete()
		j.last.number = optional.Value[int64]{}
		return nil
	}
	j.deletedBy = tombstone.Or(j.deletedBy)
	if j.last.number == number {
		if !j.sameCells(j.last.values, row.Values) { // two versions with one number: neither can be trusted
			if e := j.edit(number.V); e != nil {
				e.match.agrees = false
			}
			j.last.number = optional.Value[int64]{}
		}
		return nil
	}
	if e := j.edit(number.V); e != nil && e.Op.Name.V != schemas.OpDeleteRow {
		j.match(e, row.Values)
	}
	j.last = version{number, append(j.last.values[:0], row.Values...)}
	return nil
}

// edit returns the edit of a number, if it needs a version.
func (j *join) edit(n int64) *Edit {
	if !j.numbers.Has(n) {
		return nil
	}
	if i := uint64(n - j.edits[0].Number); i < uint64(len(j.edits)) && j.edits[i].Number == n {
		return &j.edits[i]
	}
	return &j.edits[sort.Search(len(j.edits), func(i int) bool { return j.edits[i].Number >= n })]
}

func (j *join) matchDelete() {
	if j.deletedBy.OK {
		if e := j.edit(j.deletedBy.V); e != nil && e.Op.Name.V == schemas.OpDeleteRow {
			j.match(e, nil)
		}
	}
	j.deletedBy = optional.Value[int64]{}
}

// match compares an entry with the step from the row's last version to after,
// which is nil for a deletion.
func (j *join) match(e *Edit, after []source.Value) {
	m, op := &e.match, &e.Op
	if m.rows > 0 && m.rowID == j.rowID {
		return
	}
	m.rows++
	if m.rows > 1 {
		return
	}
	m.rowID, m.prev = j.rowID, j.last.number
	wrongPast := m.prev.OK == (op.Name.V == schemas.OpAddRow) // an added row, and no other, has no earlier version
	wrongPrevious := op.PrevRowVersion.OK && m.prev.OK && op.PrevRowVersion != m.prev
	wrongVersion := op.RowVersion.OK && after != nil && op.RowVersion.V != e.Number
	wrongRow := op.RowID.OK && differentIDs(op.RowID.V, j.rowID)
	if wrongPast || wrongPrevious || wrongVersion || wrongRow {
		return
	}
	var before []source.Value
	if m.prev.OK {
		before = j.last.values
	}
	m.cells, m.agrees = j.diff(op.Cells, before, after)
}

// diff returns the cells that the entry names, then the others that changed. It
// reports false if the table contradicts one of the entry's values.
func (j *join) diff(named []sigmajson.Cell, before, after []source.Value) ([]sigmajson.Cell, bool) {
	if room := len(named) + len(j.columns); cap(j.cells)-len(j.cells) < room {
		j.cells = make([]sigmajson.Cell, 0, max(room, 2*cap(j.cells))) // earlier matches keep the old ones
	}
	cells := j.cells[len(j.cells):]
	cells = append(cells, named...)
	for _, col := range j.columns {
		c := sigmajson.Cell{Column: col.code, KnownBefore: true, KnownAfter: true}
		if before != nil {
			c.Before = Text(before[col.index])
		}
		if after != nil {
			c.After = Text(after[col.index])
		}
		isNamed := false
		for i := range named {
			if len(named[i].Column) != len(col.code) || !strings.EqualFold(named[i].Column, col.code) {
				continue
			}
			if named[i].KnownAfter && !SameValue(named[i].After, c.After, named[i].ValueType.V) {
				return nil, false
			}
			isNamed = true
			c.ValueType = named[i].ValueType
			cells[i] = c
		}
		if !isNamed && c.Before != c.After {
			cells = append(cells, c)
		}
	}
	// What has neither a value nor a column in the table was not a cell.
	cells = slices.DeleteFunc(cells, func(c sigmajson.Cell) bool { return !c.KnownAfter })
	j.cells = j.cells[:len(j.cells)+len(cells)]
	return cells, true
}

// apply puts the table's answer into an operation, if there is just one.
func (m *match) apply(op *sigmajson.Operation, editNum int64) {
	if m.rows != 1 || !m.agrees {
		return
	}
	op.RowID, op.PrevRowVersion = optional.Of(m.rowID), m.prev.Or(op.PrevRowVersion)
	op.RowVersion = op.RowVersion.Or(optional.Of(editNum))
	op.Cells = append(op.Cells[:0], m.cells...)
}
