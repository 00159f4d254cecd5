package wal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/auditfeed/auditfeed/internal/intervals"
	"github.com/auditfeed/auditfeed/internal/walevent"
	"github.com/auditfeed/auditfeed/source"
)

// A read is one input table's plan, while it is carried out. It holds the key's claim.
// From its start until its outcome is posted, it belongs to the task.
type read struct {
	plan
	situation situation
	input     *input // only for Poll
	key       string
	backfill  backfillRule
	oldBefore time.Time // unless zero, rows from before it pass any hole
	oldValues oldValues

	outcome   outcome
	stoppedAt int64
	appended  bool
	tooLong   bool
	seen      map[source.Table]*intervals.Builder
}

// An outcome is how a read ended. All but the first mean that its rows all came.
type outcome int

const (
	unfinished     outcome = iota // it has yet to end, or the statement failed first
	complete                      // all that could be done is done
	atHole                        // a hole must be waited for
	atUnknownRow                  // the published rows are not those that the plan took for granted
	rewritten                     // the anchor is not the row that was published
	versionLags                   // the data table is behind the WAL
	versionsFailed                // the data table could not be read this time
)

func (r *read) seenIn(table source.Table) intervals.Set {
	if b := r.seen[table]; b != nil {
		return b.Set()
	}
	return nil
}

func (r *read) seenInAll() (all intervals.Set) {
	for table := range r.seen {
		all = all.Union(r.seenIn(table))
	}
	return all
}

// expectedIn returns the numbers that the plan took a table to hold.
func (r *read) expectedIn(table source.Table) intervals.Set {
	for _, h := range r.situation.holdings {
		if h.Listed && h.Parts[0].Table == table {
			return h.Numbers.Intersect(r.numbers)
		}
	}
	return nil
}

// A handler is given one read's rows, a number at a time, while it returns
// unfinished. The first of a number's rows is the edit, and any others differ.
type handler interface {
	begin(r *read)
	take(rows []source.Entry) (outcome, error)
	// end is called after the last number, or with the outcome that take returned.
	end(outcome) (outcome, error)
}

// A statement is one call of Entries, for one or more reads.
type statement struct {
	source *Source
	feed   feed
	reads  []*read
	short  bool

	handler handler
	waiting map[string]*read // by ds_id
	current *read
	dsID    string
	stop    outcome        // of current, once its handler has had enough
	rows    []source.Entry // the different rows so far of the latest number, in order
	numbers int            // how many current has had
}

var errTooLong = errors.New("the tail is too long for a short read")

func (st *statement) run(ctx context.Context) error {
	st.waiting = make(map[string]*read, len(st.reads))
	var spans []source.Span
	for _, r := range st.reads {
		r.seen = map[source.Table]*intervals.Builder{}
		st.waiting[r.spans[0].DSID] = r
		spans = append(spans, r.spans...)
	}
	tables := tablesOf(spans)
	waitForWAL := func() { st.feed.task.WaitsFor(describe(spans[0].Table, tables), tables > 1) }
	waitForWAL()
	err := st.readAll(ctx, spans, waitForWAL)
	for _, r := range st.reads {
		if r.outcome == unfinished {
			st.source.book.Release(r.key)
		}
	}
	if st.short && err == nil {
		err = st.feed.do(func() error { return st.feed.out.Flush(st.feed.ctx) })
	}
	if errors.Is(err, errTooLong) {
		return nil
	}
	return err
}

func (st *statement) readAll(ctx context.Context, spans []source.Span, waitForWAL func()) (err error) {
	if st.reads[0].compare {
		st.handler, err = newComparer(st.source, st.feed, st.reads)
	} else {
		st.handler = &publisher{ctx: ctx, source: st.source, feed: st.feed, shared: len(st.reads) > 1, afterLookup: waitForWAL}
	}
	if err != nil {
		return err
	}
	if err := st.source.warehouse.Entries(ctx, spans, st.row); err != nil {
		return fmt.Errorf("read WAL rows: %w", err)
	}
	for dsID := range st.waiting { // they have no rows
		if err := st.turnTo(dsID); err != nil {
			return err
		}
	}
	return st.finish()
}

func (st *statement) row(e *source.Entry) error {
	st.feed.task.Step()
	if st.current == nil || e.DSID != st.dsID {
		if st.waiting[e.DSID] == nil {
			return nil
		}
		if err := st.turnTo(e.DSID); err != nil {
			return err
		}
	}
	// A number is handed on only when the next comes, as it may have more rows.
	if len(st.rows) > 0 && e.EditNum != st.rows[0].EditNum {
		if err := st.handOn(); err != nil {
			return err
		}
	}
	seen := st.current.seen[e.Table]
	if seen == nil {
		seen = new(intervals.Builder)
		st.current.seen[e.Table] = seen
	}
	seen.Add(e.EditNum)
	st.rows = insertRow(st.rows, e)
	return nil
}

// insertRow keeps the earliest of the rows that differ, and as many others as a notice
// quotes, so that the edit does not depend on the order of the result.
func insertRow(rows []source.Entry, e *source.Entry) []source.Entry {
	i, same := slices.BinarySearchFunc(rows, e, func(a source.Entry, b *source.Entry) int {
		return cmp.Or(cmp.Compare(a.At.UnixMilli(), b.At.UnixMilli()), cmp.Compare(a.Edit.Text, b.Edit.Text), cmp.Compare(a.Metadata.Text, b.Metadata.Text))
	})
	switch {
	case !same:
		rows = slices.Insert(rows, i, *e)
	case cmp.Or(cmp.Compare(e.Table.Name, rows[i].Table.Name), cmp.Compare(e.Table.Schema, rows[i].Table.Schema)) < 0:
		rows[i] = *e
	}
	return rows[:min(len(rows), walevent.MaxQuoted+1)]
}

func (st *statement) handOn() (err error) {
	st.numbers++
	if st.short && st.numbers > 2*shortRows {
		st.current.tooLong = true
		return errTooLong
	}
	if st.stop == unfinished {
		st.stop, err = st.handler.take(st.rows)
	}
	st.rows = st.rows[:0]
	return err
}

// turnTo finishes the current read, and begins that of another ds_id.
func (st *statement) turnTo(dsID string) error {
	if err := st.finish(); err != nil {
		return err
	}
	st.current, st.dsID = st.waiting[dsID], dsID
	st.stop, st.numbers = unfinished, 0
	delete(st.waiting, dsID)
	st.handler.begin(st.current)
	return nil
}

func (st *statement) finish() error {
	if st.current == nil {
		return nil
	}
	if len(st.rows) > 0 {
		if err := st.handOn(); err != nil {
			return err
		}
	}
	outcome, err := st.handler.end(st.stop)
	if err != nil {
		return err
	}
	// The outcome is posted at once, so that this input table's next edit need not wait
	// for the rest of a backfill.
	r := st.current
	r.outcome, st.current = outcome, nil
	st.source.book.Release(r.key)
	st.source.tasks.Post(func() { st.source.applyOutcome(r) })
	return nil
}
