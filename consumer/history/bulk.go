package history

import (
	"slices"
	"strings"

	"github.com/auditfeed/auditfeed/schemas"
)

// keepBulkRows keeps each of an event's bulk rows as an edit of that row alone.
func (c *collector) keepBulkRows(e *edit, rows []schemas.BulkRow) {
	// A formula's rows may show columns that were made later, and filled in place.
	seenAt := int64(never)
	if e.is(schemas.OpAppendFromQuery) {
		seenAt = e.num
	} else if !e.is(schemas.OpAddColumnFromFormula) {
		return
	}
	for _, r := range rows {
		e.parts = append(e.parts, &edit{
			num: e.num, op: e.op, rowID: c.share(&r.RowID), version: r.RowVersion,
			changes: c.changes(r.Cells, seenAt), complete: true,
		})
	}
	slices.SortFunc(e.parts, func(a, b *edit) int { return strings.Compare(*a.rowID, *b.rowID) })
}

// perRow returns the rows that an edit copied in, each as an edit, or else the edit.
func (e *edit) perRow() []*edit {
	if e.is(schemas.OpAppendFromQuery) && e.parts != nil {
		return e.parts
	}
	return []*edit{e}
}

// part returns a bulk operation's row, or nil.
func (e *edit) part(rowID string) *edit {
	i, found := slices.BinarySearchFunc(e.parts, rowID, func(p *edit, id string) int { return strings.Compare(*p.rowID, id) })
	if !found {
		return nil
	}
	return e.parts[i]
}

// dropDoubtfulParts forgets the rows of an edit that is disputed, and those of a
// copy if a later edit is of a row from it that is not plainly among them.
func (t *Table) dropDoubtfulParts() {
	for _, e := range t.edits {
		if t.disputed[e.num] {
			e.parts = nil
		}
		if prev := t.edit(e.prev); e.hasPrev && prev != nil && prev.is(schemas.OpAppendFromQuery) && prev.part(value(e.rowID)) == nil {
			prev.parts = nil
		}
	}
}

// computed returns a cell's value after edit number at, if the last formula that
// may have filled it lists its row. No edit of the row after e has set the cell.
func (t *Table) computed(e *edit, col *column, at int64) (Value, *edit) {
	for _, f := range slices.Backward(t.formulas[:through(t.formulas, at)]) {
		if f.num <= e.num || !t.kept(col, f.num, at) {
			break
		}
		if t.kept(col, f.num-1, f.num) {
			continue
		}
		part := f.part(e.row.id)
		if part == nil || part.version < e.num || col.unstored {
			break
		}
		if c := part.changeOf(col); c != nil {
			return c.new, f
		}
		return null, f
	}
	return unknown, nil
}
