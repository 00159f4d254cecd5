package wal

import (
	"cmp"
	"context"
	"slices"

	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/source"
)

// A reading is one Entries call. It lets a row through only if it is the next
// that its plan expects, so a result that is short, stale or repeats itself can
// delay an edit but never lose, repeat or misplace one.
type reading struct {
	ctx       context.Context
	warehouse Warehouse
	state     *State
	spans     []source.Span
	waiting   map[string]*plan // by ds_id
	publisher publisher

	plan    *plan // whose rows are arriving; nil between plans
	rest    set   // the runs of plan.want that are not yet through
	next    int64 // the number expected, within rest[0]
	last    optional[int64]
	copies  []source.Entry // the rows so far of next, if it has several
	stopped bool

	finished           func(*plan)
	readErr, appendErr error
}

func (s *Source) newReading(ctx context.Context, out producer.Output, plans []*plan) *reading {
	r := &reading{ctx: ctx, warehouse: s.warehouse, state: s.state, waiting: make(map[string]*plan, len(plans))}
	r.publisher = publisher{ctx: ctx, out: out, warehouse: s.warehouse, opts: &s.opts}
	for _, p := range plans {
		p.input.reading, r.waiting[p.dsID] = true, p
		r.spans = append(r.spans, p.spans...)
	}
	return r
}

// run reads the plans. As each ends it is released, and passed to finished.
func (r *reading) run(finished func(*plan)) {
	r.finished = finished
	r.readErr = r.warehouse.Entries(r.ctx, r.spans, func(e *source.Entry) error {
		if r.appendErr == nil {
			r.appendErr = r.row(e)
		}
		return r.appendErr
	})
	if r.plan != nil && r.appendErr == nil {
		r.appendErr = r.finish()
	}
	if r.plan != nil {
		r.release(r.plan)
	}
	for _, p := range r.waiting {
		r.release(p)
	}
}

func (r *reading) release(p *plan) {
	r.state.release(p.key)
	r.finished(p)
}

func (r *reading) row(e *source.Entry) error {
	if r.plan == nil || e.DSID != r.plan.dsID {
		p := r.waiting[e.DSID]
		if p == nil {
			return nil
		}
		if r.plan != nil {
			if err := r.finish(); err != nil {
				return err
			}
		}
		r.begin(p)
	}
	if len(r.copies) > 0 && e.EditNum > r.next {
		if err := r.passCopies(); err != nil {
			return err
		}
	}
	switch p, n := r.plan, e.EditNum; {
	case r.stopped:
	case n == r.next && p.repeated.has(n):
		r.copies = append(r.copies, *e)
	case n == r.next:
		if err := r.pass(e, nil); err != nil {
			return err
		}
	case n < r.next && !p.want.has(n) && !p.ledger.published.has(n):
		r.stopped = true // it committed after the count, and must go first
	}
	if r.stopped {
		return r.finish()
	}
	return nil
}

func (r *reading) begin(p *plan) {
	delete(r.waiting, p.dsID)
	r.plan, r.rest, r.next, r.stopped, r.copies = p, p.want, p.want[0].first, false, r.copies[:0]
	r.last = optional[int64]{}
	if passed := p.ledger.passed(); len(passed) > 0 {
		r.last = some(passed.last())
	}
	r.publisher.begin(p)
}

func (r *reading) finish() error {
	if len(r.copies) > 0 && !r.stopped {
		if err := r.passCopies(); err != nil {
			return err
		}
	}
	if err := r.publisher.flush(); err != nil {
		return err
	}
	p := r.plan
	if slices.Equal(p.done, p.want) {
		p.outcome = complete
	}
	r.plan = nil
	r.release(p)
	return nil
}

// pass hands on the expected row, unless a hole before it must be waited for.
func (r *reading) pass(e *source.Entry, rivals []source.Entry) error {
	p, n := r.plan, e.EditNum
	it := item{entry: *e, rivals: rivals, late: r.last.ok && n <= r.last.value}
	if !it.late {
		if r.last.ok && n-1 != r.last.value {
			it.hole = some(run{r.last.value + 1, n - 1})
			if old := !e.At.IsZero() && e.At.Before(p.oldBefore); !old && !p.ripe.covers(it.hole.value) {
				p.outcome, r.stopped = atHole, true
				return nil
			}
		}
		r.last = some(n)
	}
	if n < r.rest[0].last {
		r.next++
	} else if r.rest = r.rest[1:]; len(r.rest) > 0 {
		r.next = r.rest[0].first
	}
	err := r.publisher.add(&it)
	r.stopped = len(r.rest) == 0 || r.publisher.halted
	return err
}

// passCopies hands on the rows of a number that has several, if all have come.
// The earliest is the edit, so the choice does not depend on the result's order.
func (r *reading) passCopies() error {
	copies := r.copies
	r.copies = nil
	if r.stopped = !r.plan.hasAll(copies); r.stopped {
		return nil
	}
	slices.SortFunc(copies, func(a, b source.Entry) int {
		return cmp.Or(compareRows(a, b), cmp.Compare(a.Table.Name, b.Table.Name), cmp.Compare(a.Table.Schema, b.Table.Schema))
	})
	copies = slices.CompactFunc(copies, func(a, b source.Entry) bool { return compareRows(a, b) == 0 })
	return r.pass(&copies[0], copies[1:])
}

func compareRows(a, b source.Entry) int {
	return cmp.Or(cmp.Compare(a.At.UnixMilli(), b.At.UnixMilli()),
		cmp.Compare(a.Edit.Text, b.Edit.Text), cmp.Compare(a.Metadata.Text, b.Metadata.Text))
}

// hasAll reports whether each table gave as many rows of one number as it is
// known to hold.
func (p *plan) hasAll(copies []source.Entry) bool {
	n, owed := copies[0].EditNum, make(map[source.Table]int, 2)
	for i := range p.parts {
		for _, numbers := range []set{p.parts[i].numbers, p.parts[i].repeated} {
			if numbers.has(n) {
				owed[p.parts[i].tally.Table]++
			}
		}
	}
	for i := range copies {
		if owed[copies[i].Table]--; owed[copies[i].Table] <= 0 {
			delete(owed, copies[i].Table)
		}
	}
	return len(owed) == 0
}
