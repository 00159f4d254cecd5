package sigma

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// Edit is one WAL entry and what it did. Its maps and slices are read-only.
type Edit struct {
	DSID    string
	EditNum int64
	Op      string
	// Actor is always in the entry, as updatedBy or else as userEmail.
	Actor string
	At    time.Time
	// Title and URL are empty if the entry's metadata leaves them out.
	Title, URL string
	// WAL is the name of the table that holds the entry.
	WAL                  string
	RawEdit, RawMetadata string

	// Column is the column that addColumn or addColumnFromFormula made.
	Column Column
	// RowID is the ID, in hex, of the row that was added, updated or deleted.
	RowID string
	// PrevRowVersion is set for updateRow.
	PrevRowVersion int64
	// Before and After are that row's cells. Before is nil for addRow, and After
	// for deleteRow.
	Before, After Cells
	// Changed lists the codes of the columns in updateRow's updates, in order.
	// Each has another value than before.
	Changed []string
	// Copied holds the rows that appendFromQuery brought in, by ID.
	Copied map[string]Cells
}

// Column is a user's column.
type Column struct {
	Code string // what the WAL and the data table call it
	Name string // what its users call it, which Sigma stores nowhere readable
	Type string // text, number, boolean or datetime
}

// Cells is a row's values by column code, for every column that the table has.
type Cells map[string]source.Value

// Record is what a Simulator has written. It is safe for concurrent use.
type Record struct {
	mu    sync.Mutex
	edits []Edit
}

func (r *Record) add(edits []Edit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.edits = append(r.edits, edits...)
}

// Edits returns the entries in the order of their commits. It includes one that
// is being committed, and none that is held.
func (r *Record) Edits() []Edit {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.edits)
}

// ByTable returns Edits by ds_id, in order of edit number.
func (r *Record) ByTable() map[string][]Edit {
	tables := map[string][]Edit{}
	for _, e := range r.Edits() {
		tables[e.DSID] = append(tables[e.DSID], e)
	}
	for _, edits := range tables {
		slices.SortFunc(edits, func(a, b Edit) int { return cmp.Compare(a.EditNum, b.EditNum) })
	}
	return tables
}

// Contents returns an input table's rows, by ID, after its Edits up to editNum.
func (r *Record) Contents(dsID string, editNum int64) map[string]Cells {
	rows, blank := map[string]Cells{}, Cells{}
	for _, e := range r.ByTable()[dsID] {
		if e.EditNum > editNum {
			break
		}
		switch e.Op {
		case schemas.OpAddColumn, schemas.OpAddColumnFromFormula:
			blank[e.Column.Code] = null
		case schemas.OpAddRow, schemas.OpUpdateRow:
			rows[e.RowID] = e.After
		case schemas.OpDeleteRow:
			delete(rows, e.RowID)
		case schemas.OpAppendFromQuery:
			maps.Copy(rows, e.Copied)
		}
	}
	for id, cells := range rows {
		rows[id] = maps.Clone(blank)
		maps.Copy(rows[id], cells)
	}
	return rows
}

// ColumnNames maps the code of every column that a Simulator can make to its
// display name, as a user would configure it. It is the same for every seed.
func ColumnNames() map[string]string {
	names := map[string]string{}
	for _, sheet := range sheets {
		for _, f := range sheet.fields {
			for _, c := range []Column{sheet.column(f), sheet.retyped(f).Column} {
				names[c.Code] = c.Name
			}
		}
	}
	return names
}
