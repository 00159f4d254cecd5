// Package inventory learns which edit numbers WAL tables hold, as cheaply as it can.
// Count takes one statement and usually suffices. List reads every number of what
// the count did not explain. Each result stands alone: neither has to agree with the
// other, which a table that is being written to would never allow.
package inventory

import (
	"context"
	"fmt"
	"math"

	"github.com/auditfeed/auditfeed/internal/intervals"
	"github.com/auditfeed/auditfeed/source"
)

// Warehouse is the methods of warehouse.Warehouse that an inventory needs.
type Warehouse interface {
	Tally(ctx context.Context, tables []source.Table) ([]source.Tally, error)
	Numbers(ctx context.Context, spans []source.Span, each func(span int, editNum int64) error) error
}

// Table is what one WAL table holds.
type Table struct {
	Inputs map[string]*Rows // by ds_id
	// Unreadable counts the rows with no usable ds_id or edit_num.
	Unreadable int64
}

// Rows are those of one input table in one WAL table.
type Rows struct {
	// Parts has one part for each spelling of the ds_id.
	Parts []source.Part
	// These figures are as in source.Tally.
	Count, Min, Max, Sum int64

	// Listed is true if the rest is known.
	Listed            bool
	Numbers, Repeated intervals.Set
	// Surplus counts the rows beyond one for each number.
	Surplus    int64
	surplusSum int64
}

// Count returns the figures of each of the tables. Nothing is Listed yet.
func Count(ctx context.Context, w Warehouse, names []source.Table) (map[source.Table]*Table, error) {
	tallies, err := w.Tally(ctx, names)
	if err != nil {
		return nil, fmt.Errorf("count WAL rows: %w", err)
	}
	tables := make(map[source.Table]*Table, len(names))
	for _, name := range names {
		tables[name] = &Table{Inputs: map[string]*Rows{}}
	}
	for _, tally := range tallies {
		switch t := tables[tally.Table]; {
		case t == nil:
		case tally.DSID == "":
			t.Unreadable += tally.Count
		default:
			r := t.Inputs[tally.DSID]
			if r == nil {
				r = &Rows{Min: tally.Min, Max: tally.Max}
				t.Inputs[tally.DSID] = r
			}
			r.Parts = append(r.Parts, tally.Part)
			r.Count += tally.Count
			r.Sum += tally.Sum
			r.Min, r.Max = min(r.Min, tally.Min), max(r.Max, tally.Max)
		}
	}
	return tables, nil
}

// Explain spares r a listing if its figures are those of the numbers known before,
// less any at either end, plus an unbroken run of higher ones. Other numbers can have
// the same figures, so every table must still be listed now and then.
func (r *Rows) Explain(before Rows) {
	numbers := before.Numbers.Intersect(intervals.Between(r.Min, r.Max))
	if added := r.Count - numbers.Count() - before.Surplus; added > 0 {
		numbers = numbers.Union(intervals.Between(r.Max-added+1, r.Max))
	}
	if len(numbers) == 0 || numbers.First() != r.Min || numbers.Last() != r.Max ||
		numbers.Count()+before.Surplus != r.Count || sum(numbers)+before.surplusSum != r.Sum {
		return
	}
	r.Listed = true
	r.Numbers, r.Repeated = numbers, before.Repeated.Intersect(numbers)
	r.Surplus, r.surplusSum = before.Surplus, before.surplusSum
}

// List reads the numbers of rows, in one call of the warehouse, and calls onRow for each.
func List(ctx context.Context, w Warehouse, rows []*Rows, onRow func()) error {
	type listing struct {
		intervals.Builder
		count, sum int64
	}
	listings := make([]listing, len(rows))
	var spans []source.Span
	var ofSpan []*listing
	for i, r := range rows {
		for _, part := range r.Parts {
			spans = append(spans, source.Span{Part: part, First: math.MinInt64, Last: math.MaxInt64})
			ofSpan = append(ofSpan, &listings[i])
		}
	}
	err := w.Numbers(ctx, spans, func(span int, n int64) error {
		l := ofSpan[span]
		l.Add(n)
		l.count++
		l.sum += n % source.SumModulus
		onRow()
		return nil
	})
	if err != nil {
		return fmt.Errorf("list edit numbers: %w", err)
	}
	for i, r := range rows {
		l := &listings[i]
		r.Listed = true
		r.Numbers, r.Repeated = l.Set(), l.Repeated()
		r.Surplus, r.surplusSum = l.count-r.Numbers.Count(), l.sum-sum(r.Numbers)
	}
	return nil
}

// sum is source.Tally's Sum for one row of each number.
func sum(s intervals.Set) (total int64) {
	for _, r := range s {
		for i := range r.Last - r.First + 1 {
			total += (r.First + i) % source.SumModulus
		}
	}
	return total
}
