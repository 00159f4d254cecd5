package history

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strconv"

	"github.com/auditfeed/auditfeed/schemas"
)

// Table is one input table's history. It is safe for concurrent use.
type Table struct {
	Summary

	edits   []*edit // in order of number, once each
	rows    []*row  // in order of first edit
	columns []*column
	asides  []aside
	// formulas are the edits that made a column from one.
	formulas []*edit

	// copied is true if the table may have begun with another's rows.
	copied bool
	// unread are the edits that the feed lacks, or has and does not explain.
	unread spans
	// blind are those and any others that may have changed a row without saying which.
	blind spans
	// fills may have made a column, with values, without saying which.
	fills spans
	// widenings may have made a column of any kind.
	widenings spans
	// deletes deleted a row without saying which.
	deletes spans
	// disputed are numbers that several WAL rows have.
	disputed map[int64]bool
}

// A row is the edits that are certain to be of one row, in order.
type row struct {
	id    string
	edits []*edit
	// rolledBack are its edits that no longer count. It may have no others.
	rolledBack []*edit
	// stray is true if it has no id and no known origin, and so may be a stretch of
	// another row's life.
	stray bool
}

// A span is the edit numbers from first to last, both included.
type span struct{ first, last int64 }

func (s span) String() string {
	switch {
	case s.first == math.MinInt64 && s.last != s.first:
		return "those before " + editName(s.last+1)
	case s.first == s.last:
		return editName(s.first)
	}
	return editName(s.first) + " to " + editName(s.last)
}

func editName(n int64) string { return "#" + strconv.FormatInt(n, 10) }

// spans do not overlap, and are in order once settled.
type spans []span

func (s *spans) add(n int64) { *s = append(*s, span{n, n}) }

// extend adds a number above all the others, to the last span if it follows that.
func (s *spans) extend(n int64) {
	if last := len(*s) - 1; last >= 0 && (*s)[last].last == n-1 {
		(*s)[last].last = n
	} else {
		s.add(n)
	}
}

func (s *spans) settle() {
	slices.SortFunc(*s, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	*s = slices.Compact(*s)
}

// any reports whether there is a number above after, and at most upTo.
func (s spans) any(after, upTo int64) bool {
	i := sort.Search(len(s), func(i int) bool { return s[i].last > after })
	return after < upTo && i < len(s) && s[i].first <= upTo
}

func (s spans) upTo(n int64) spans {
	return s[:sort.Search(len(s), func(i int) bool { return s[i].first > n })]
}

// through returns how many of the edits have numbers up to n.
func through(edits []*edit, n int64) int {
	return sort.Search(len(edits), func(i int) bool { return edits[i].num > n })
}

func (t *Table) edit(n int64) *edit {
	if i := through(t.edits, n); i > 0 && t.edits[i-1].num == n {
		return t.edits[i-1]
	}
	return nil
}

// hole returns the numbers that the feed lacks just before t.edits[i].
func (t *Table) hole(i int) (span, bool) {
	e := t.edits[i]
	if i == 0 {
		return span{math.MinInt64, e.num - 1}, !e.listed().is(schemas.OpCreateDatasheet) && e.num != math.MinInt64
	}
	return span{t.edits[i-1].num + 1, e.num - 1}, t.edits[i-1].num+1 != e.num
}

// findCompleteEdits finds the edits that list every cell that they changed, and
// the columns that the data table lacks.
func (t *Table) findCompleteEdits() {
	// A row_id comes from the data table, unless this WAL names rows itself.
	walNamesRows := slices.ContainsFunc(t.edits, func(e *edit) bool {
		return e.rawNamesRow || e.rowID != nil && len(e.changes) > 0 && !e.joined()
	})
	for _, e := range t.edits {
		joined := e.joined() || e.rowID != nil && len(e.changes) == 0 && !e.rawNamesRow && (e.rawKept || !walNamesRows)
		// Updates in a form that was not understood may hold any cell.
		readable := len(e.changes) > 0 && !slices.ContainsFunc(e.changes, func(c change) bool { return c.new.isUnknown() })
		e.complete = !e.truncated && (joined || readable && e.is(schemas.OpUpdateRow))
		for _, c := range e.changes {
			c.column.unstored = c.column.unstored || (joined || e.rowID != nil && !e.rawNamesRow) && c.old.isUnknown()
		}
	}
}

// findUnread finds the edit numbers whose effect on the table is not known.
func (t *Table) findUnread(others []*schemas.Event) {
	t.disputed = map[int64]bool{}
	for _, e := range others {
		if n := e.Notice; n != nil && n.NoticeType == schemas.NoticeConflict && n.FirstEditNum != nil && !isReplacement(e) {
			t.disputed[*n.FirstEditNum] = true
		}
	}
	for i, e := range t.edits {
		if hole, ok := t.hole(i); ok {
			t.unread = append(t.unread, hole)
		}
		if t.disputed[e.num] || !e.understood() {
			t.unread.add(e.num)
		}
	}
}

// findFills finds where columns may have been made, and filled.
func (t *Table) findFills() {
	for _, e := range t.edits {
		if e.is(schemas.OpAddColumnFromFormula) {
			if t.formulas = append(t.formulas, e); e.column != nil {
				e.column.computed.add(e.num)
			} else {
				t.fills.add(e.num)
			}
		}
		if e.isColumnOp() || e.is(schemas.OpCreateDatasheet) {
			t.widenings.add(e.num)
		}
	}
	for _, s := range []*spans{&t.blind, &t.fills, &t.widenings} {
		*s = append(*s, t.unread...)
		s.settle()
	}
}

// beginsEmpty reports whether the table begins as Sigma begins a new one, and no
// edit speaks of a row that was there before.
func (t *Table) beginsEmpty() bool {
	for i, op := range []string{schemas.OpAddColumn, schemas.OpAddRow, schemas.OpAddRow, schemas.OpAddRow} {
		if e := t.edit(t.edits[0].num + 1 + int64(i)); e == nil && i == 0 || e != nil && !e.is(op) {
			return false
		}
	}
	return !slices.ContainsFunc(t.edits, func(e *edit) bool { return e.hasPrev && e.prev <= t.edits[0].num })
}

// link gathers the edits into rows: first into chains by prev_row_version, then
// the chains by row id. Edits with and without ids can so belong to one row.
func (t *Table) link() {
	var chains []*row
	for _, e := range t.edits {
		if e.is(schemas.OpAppendFromQuery) {
			for _, part := range e.parts {
				chains = append(chains, &row{id: *part.rowID, edits: []*edit{part}})
			}
		}
		if !e.isRowOp() {
			continue
		}
		if e.row = t.chainBefore(e); e.row == nil {
			if e.rowID == nil && e.is(schemas.OpDeleteRow) && !e.hasPrev {
				t.deletes.add(e.num)
				continue
			}
			e.row = new(row)
			chains = append(chains, e.row)
		}
		e.row.id, e.row.edits = cmp.Or(e.row.id, value(e.rowID)), append(e.row.edits, e)
	}
	byID := map[string]*row{}
	for _, chain := range chains {
		if chain.id == "" {
			chain.id = editName(chain.edits[0].num)
			chain.stray = t.suspect(chain.edits[0])
		} else if r := byID[spelling(chain.id)]; r != nil {
			r.edits = append(r.edits, chain.edits...)
			continue
		} else {
			byID[spelling(chain.id)] = chain
		}
		t.rows = append(t.rows, chain)
	}
	t.blind.settle()
	for _, r := range t.rows {
		slices.SortFunc(r.edits, func(a, b *edit) int { return cmp.Compare(a.num, b.num) })
		for i, e := range r.edits {
			e.row, e.follows = r, i > 0 && t.follows(r.edits[i-1], e)
		}
	}
	t.linkRolledBack(byID)
}

// chainBefore returns the chain that ends with the edit that e names as its row's
// previous one.
func (t *Table) chainBefore(e *edit) *row {
	prev := t.edit(e.prev)
	if !e.hasPrev || e.is(schemas.OpAddRow) || prev == nil || prev.row == nil || prev.is(schemas.OpDeleteRow) || t.disputed[prev.num] {
		return nil
	}
	r := prev.row
	if r.edits[len(r.edits)-1] != prev || r.id != "" && e.rowID != nil && r.id != *e.rowID && spelling(r.id) != spelling(*e.rowID) {
		return nil
	}
	return r
}

// suspect takes the first edit of a row that has no id, and reports whether the
// row may be one of the others. If so, they are in doubt from then on.
func (t *Table) suspect(first *edit) bool {
	if first.is(schemas.OpAddRow) {
		return false
	}
	if first.hasPrev {
		switch prev := t.edit(first.prev); {
		case prev == nil || t.unread.any(prev.num-1, prev.num):
			return true // they are already
		case prev.is(schemas.OpAppendFromQuery) || prev.is(schemas.OpCreateDatasheet):
			return false
		}
		t.blind.add(first.prev)
	}
	t.blind.add(first.num)
	return true
}

func (t *Table) follows(before, e *edit) bool {
	if before.is(schemas.OpDeleteRow) || e.adds() {
		return false
	}
	if e.hasPrev {
		// A formula may write a version of every row, and leaves the other cells be.
		if prev := t.edit(e.prev); prev == nil || !prev.is(schemas.OpAddColumnFromFormula) {
			return e.prev == before.num
		}
	}
	return !t.blind.any(before.num, e.num-1)
}

// kept reports whether a column can have gained no values by formula in the edits
// above after, up to upTo. A formula that does not name its column makes a new
// one, so it is none that an earlier edit names.
func (t *Table) kept(col *column, after, upTo int64) bool {
	return !col.computed.any(after, upTo) && !t.fills.any(after, min(upTo, col.firstSeen-1))
}

// lookBack returns a cell's value after edit number at, and the edit that set it.
// edits are its row's, and no other changed the row between the last and at.
func (t *Table) lookBack(edits []*edit, col *column, at int64) (Value, *edit) {
	for _, e := range slices.Backward(edits) {
		c := e.changeOf(col)
		switch {
		case c == nil && e.complete && e.follows:
			continue
		case !t.kept(col, e.num, at):
			return t.computed(e, col, at)
		case c != nil:
			return c.new, e
		case e.complete && e.adds() && !col.unstored:
			return null, e
		}
		break
	}
	return unknown, nil
}

// lookAhead is lookBack's mirror: it finds the value among the old values of the
// row's later edits, the first of which is the next after at.
func (t *Table) lookAhead(edits []*edit, col *column, at int64) Value {
	for i, e := range edits {
		c := e.changeOf(col)
		switch {
		case i > 0 && !e.follows, !t.kept(col, at, e.num), c == nil && !e.complete:
			return unknown
		case c != nil:
			return c.old
		case e.is(schemas.OpDeleteRow) && !col.unstored:
			return null
		}
	}
	return unknown
}

// before returns what a cell held before e, by the earlier edits of its row.
func (t *Table) before(e *edit, col *column) (Value, *edit) {
	if e.adds() {
		return null, nil
	}
	if !e.follows {
		return unknown, nil
	}
	return t.lookBack(e.row.edits[:through(e.row.edits, e.num-1)], col, e.num)
}
