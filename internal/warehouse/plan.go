package warehouse

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/auditfeed/auditfeed/source"
)

// maxPieces keeps a list of VALUES, which cutIntoBuckets can triple, within the 16,384
// rows that every warehouse takes.
const maxPieces = 5000

// A piece is a span, or some of one.
type piece struct {
	source.Span
	index int // of a span of the same Part, among the caller's
	group int // the rows of one group must come together, in order
}

func (p piece) table() source.Table { return p.Table }

// isTail reports whether the piece asks for whatever follows a known row.
func (p piece) isTail() bool { return p.First != math.MinInt64 && p.Last == math.MaxInt64 }

// width is one less than the count of the piece's numbers, so that it cannot overflow.
func (p piece) width() uint64 { return uint64(p.Last) - uint64(p.First) }

// groupByDSID makes a group of each DSID, with its pieces in order of First. Spans of
// one Part that overlap or touch become one.
func groupByDSID(spans []source.Span) []piece {
	var sorted []piece
	for i, s := range spans {
		if s.First <= s.Last {
			sorted = append(sorted, piece{Span: s, index: i})
		}
	}
	slices.SortStableFunc(sorted, func(a, b piece) int {
		return cmp.Or(cmp.Compare(a.DSID, b.DSID), cmp.Compare(a.First, b.First))
	})
	var pieces []piece
	latest, group := map[source.Part]int{}, 0
	for i, p := range sorted {
		if at, ok := latest[p.Part]; ok && (p.First <= pieces[at].Last || p.First-1 == pieces[at].Last) {
			pieces[at].Last = max(pieces[at].Last, p.Last)
			continue
		}
		if i > 0 && p.DSID != sorted[i-1].DSID {
			group++
		}
		p.group, latest[p.Part] = group, len(pieces)
		pieces = append(pieces, p)
	}
	return pieces
}

// sortByTable brings together the groups that begin in the same table, so that few
// statements scan it.
func sortByTable(pieces []piece) {
	tables, place := map[source.Table]int{}, map[int]int{}
	for _, p := range pieces {
		if _, ok := tables[p.Table]; !ok {
			tables[p.Table] = len(tables)
		}
		if _, ok := place[p.group]; !ok {
			place[p.group] = tables[p.Table]
		}
	}
	slices.SortStableFunc(pieces, func(a, b piece) int { return cmp.Compare(place[a.group], place[b.group]) })
}

// planner writes the statements that read pieces. Their columns are the piece's
// index, the edit number and, if withContent, the time, edit, metadata and group.
type planner struct {
	dialect     *Dialect
	wals        map[source.Table]*wal
	withContent bool
}

// statements yields statements within the dialect's limits. The rows of a group
// that takes several are in order from one to the next.
func (p *planner) statements(pieces []piece) iter.Seq[string] {
	return func(yield func(string) bool) {
		for len(pieces) > 0 {
			n := p.batchSize(pieces)
			if !p.yieldWithinLimits(pieces[:n], yield) {
				return
			}
			pieces = pieces[n:]
		}
	}
}

// batchSize counts the pieces of as many whole groups as one statement should read.
func (p *planner) batchSize(pieces []piece) int {
	tables, whole := map[source.Table]bool{}, 0
	for i, pc := range pieces {
		if pc.group != pieces[whole].group {
			whole = i
		}
		tables[pc.Table] = true
		if whole > 0 && (len(tables) > p.dialect.MaxTables || i >= maxPieces) {
			return whole
		}
	}
	return len(pieces)
}

func (p *planner) yieldWithinLimits(pieces []piece, yield func(string) bool) bool {
	if len(pieces) <= maxPieces {
		if sql := p.statement(pieces); len(sql)+selectOverhead <= p.dialect.MaxBytes {
			return yield(sql)
		}
	}
	before, after := halve(pieces)
	if len(before) == 0 {
		return yield(p.statement(pieces)) // it cannot be made smaller
	}
	return p.yieldWithinLimits(before, yield) && p.yieldWithinLimits(after, yield)
}

// halve cuts between groups or, if there is only one, at an edit number.
func halve(pieces []piece) (before, after []piece) {
	middle := pieces[len(pieces)/2]
	at := slices.IndexFunc(pieces, func(p piece) bool { return p.group == middle.group })
	if at == 0 {
		at = slices.IndexFunc(pieces, func(p piece) bool { return p.group != middle.group })
	}
	if at > 0 {
		return pieces[:at], pieces[at:]
	}
	for _, p := range pieces {
		if p.First < middle.First {
			head := p
			head.Last, p.First = min(p.Last, middle.First-1), middle.First
			before = append(before, head)
		}
		if p.First <= p.Last {
			after = append(after, p)
		}
	}
	return before, after
}

func (p *planner) statement(pieces []piece) string {
	inTable := map[source.Table][]piece{}
	for _, pc := range pieces {
		inTable[pc.Table] = append(inTable[pc.Table], pc)
	}
	var branches []string
	for _, t := range distinct(pieces, piece.table) {
		wide, narrow := splitByWidth(inTable[t])
		branches = append(branches, p.branch(p.wals[t], wide, 0))
		if len(narrow) > 0 {
			step, cut := cutIntoBuckets(narrow)
			branches = append(branches, p.branch(p.wals[t], cut, step))
		}
	}
	return strings.Join(branches, unionAll)
}

// branch reads pieces of one table. They are joined as a list, which a warehouse
// hashes, where a chain of ORs would be tried on every row.
func (p *planner) branch(w *wal, pieces []piece, step int64) string {
	columns := func(index, group any) string {
		if p.withContent {
			return fmt.Sprintf("%v AS i, %s AS n, %s AS ts, %s AS e, %s AS m, %v AS g", index, w.number, w.at, w.edit, w.metadata, group)
		}
		return fmt.Sprintf("%v AS i, %s AS n", index, w.number)
	}
	if pc := pieces[0]; len(pieces) == 1 {
		return fmt.Sprintf("SELECT %s FROM %s WHERE %s", columns(pc.index, pc.group), w.from, w.matches(w.key.literal(pc.Stored), pc.First, pc.Last))
	}
	names, rows := []string{"k", "i", "g", "lo", "hi"}, make([]string, len(pieces))
	on := w.matches("v.k", "v.lo", "v.hi")
	if p.dialect.Seldom != nil && slices.ContainsFunc(pieces, piece.isTail) {
		on += " AND " + p.dialect.Seldom(cmp.Or(w.decimal, w.number)+" >= v.lo")
	}
	if step > 0 {
		names = append(names, "bucket")
		on += fmt.Sprintf(" AND %[1]s - %[1]s %% %[2]d = v.bucket", w.number, step)
	}
	for i, pc := range pieces {
		row := fmt.Sprintf("%s, %d, %d, %d, %d", w.key.literal(pc.Stored), pc.index, pc.group, pc.First, pc.Last)
		if step > 0 {
			row += fmt.Sprint(", ", pc.First-pc.First%step)
		}
		rows[i] = "(" + row + ")"
	}
	return fmt.Sprintf("SELECT %s FROM %s %s %s ON %s", columns("v.i", "v.g"), w.from, cmp.Or(p.dialect.Join, "JOIN"), p.dialect.values(rows, names), on)
}

// splitByWidth sets apart all but the widest few pieces of each Part. A join on the ds_id
// alone tries each row against every piece of its Part, so it suits only a few.
func splitByWidth(pieces []piece) (wide, narrow []piece) {
	const few = 8
	slices.SortStableFunc(pieces, func(a, b piece) int { return cmp.Compare(b.width(), a.width()) })
	taken := map[string]int{}
	for _, p := range pieces {
		taken[p.Stored]++
		if taken[p.Stored] <= few {
			wide = append(wide, p)
		} else {
			narrow = append(narrow, p)
		}
	}
	return wide, narrow
}

// cutIntoBuckets cuts pieces so that n - n%step is the same throughout each, and a join can
// hash on that too. With their mean width for a step, it at most triples them, and
// the join's work grows only with the count of numbers asked for.
func cutIntoBuckets(pieces []piece) (step int64, cut []piece) {
	var mean float64
	for _, p := range pieces {
		mean += float64(p.width()) / float64(len(pieces))
	}
	step = int64(min(mean, math.MaxInt64/2)) + 1
	for _, p := range pieces {
		for {
			// The remainder takes the sign of n, so the bucket of 0 reaches both ways.
			end := p.First - p.First%step
			if end >= 0 {
				end += min(step-1, math.MaxInt64-end)
			}
			if end >= p.Last {
				break
			}
			head := p
			head.Last, p.First = end, end+1
			cut = append(cut, head)
		}
		cut = append(cut, p)
	}
	return step, cut
}
