package wal

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/source"
)

const (
	// recent is the age up to which an edit's row version may still be on its way.
	recent = 5 * time.Minute
	// versionTries is how often a passing fault in reading a data table holds
	// back edits, before they go without their old values.
	versionTries = 3
)

// A dataTable holds the row versions of one input table.
type dataTable struct {
	name source.Table
	// failedAt is when reading it was last given up, in Unix nanoseconds.
	failedAt atomic.Int64
}

// dataTables are those that the last probe found.
type dataTables struct {
	stamps []source.Stamp
	byKey  map[string][]*dataTable
}

func isDataTable(t source.Table) bool {
	_, ok := source.DataTable(t)
	return ok
}

func (d *dataTables) update(stamps []source.Stamp) {
	if slices.EqualFunc(d.stamps, stamps, func(a, b source.Stamp) bool { return a.Table == b.Table }) {
		return
	}
	byKey := make(map[string][]*dataTable, len(stamps))
	for _, stamp := range stamps {
		key, _ := source.DataTable(stamp.Table)
		t := &dataTable{name: stamp.Table}
		if i := slices.IndexFunc(d.byKey[key], func(old *dataTable) bool { return old.name == t.name }); i >= 0 {
			t = d.byKey[key][i]
		}
		byKey[key] = append(byKey[key], t)
	}
	d.stamps, d.byKey = stamps, byKey
}

// find returns a plan's data table. Of several, as where a schema was cloned,
// only one that is beside the WAL will do.
func (d *dataTables) find(p *plan) *dataTable {
	found := d.byKey[p.key]
	if len(found) > 1 {
		found = slices.DeleteFunc(slices.Clone(found), func(t *dataTable) bool {
			return !slices.ContainsFunc(p.spans, func(s source.Span) bool {
				return s.Table.Database == t.name.Database && s.Table.Schema == t.name.Schema
			})
		})
	}
	if len(found) != 1 {
		return nil
	}
	return found[0]
}

// A lookup is how a plan gets its old values.
type lookup struct {
	table   *dataTable // nil if it gets none
	awaited bool       // the table does not exist yet
	lastTry bool
	waited  set // the edits that have waited long enough for their versions
}

// prepareLookups gives each plan its data table, if it has one.
func (s *Source) prepareLookups(ctx context.Context, plans []*plan) error {
	if s.opts.NoOldValues {
		return nil
	}
	now := s.opts.Now()
	if err := s.probeDataSchemas(ctx, plans, now); err != nil {
		return err
	}
	for _, p := range plans {
		in := p.input
		p.lookup.lastTry = in.versionFailures+1 >= versionTries
		if now.Sub(in.lagging.since) >= s.opts.OldValuesWait {
			p.lookup.waited = in.lagging.numbers
		}
		switch t := s.data.find(p); {
		case t != nil && !t.resting(now):
			p.lookup.table = t
		case t == nil && now.Sub(in.appeared) < s.opts.OldValuesWait && len(s.data.byKey) > 0:
			// The others have data tables, so a new input table's is on its way.
			p.lookup.table, p.lookup.awaited = new(dataTable), true
		}
	}
	return nil
}

func (t *dataTable) resting(now time.Time) bool {
	at := t.failedAt.Load()
	return at != 0 && now.Sub(time.Unix(0, at)) < refusalRest
}

// probeDataSchemas looks for data tables that are kept apart from the WAL. It
// does so only for a plan that lacks one, so that an idle poll stays one probe.
func (s *Source) probeDataSchemas(ctx context.Context, plans []*plan, now time.Time) error {
	if len(s.opts.DataSchemas) == 0 || !slices.ContainsFunc(plans, func(p *plan) bool {
		t := s.data.find(p)
		return t == nil || t.resting(now)
	}) {
		return nil
	}
	stamps, err := s.warehouse.Probe(ctx, source.Scope{Schemas: s.opts.DataSchemas, Match: isDataTable})
	if err != nil && (!refusal.Is(err) || s.data.byKey == nil && !s.resumed) {
		return fmt.Errorf("look for data tables: %w", err)
	}
	if err != nil && len(s.data.byKey) > 0 {
		s.opts.Log.Warn("cannot see the data tables, so old values are unknown", "source", s.opts.Name, "error", err)
	}
	if s.data.update(stamps); s.data.byKey == nil {
		s.data.byKey = map[string][]*dataTable{}
	}
	return nil
}

// lookUp fills in a batch's old and new values. It returns how many of its
// items are ready and, if not all, why.
func (w *publisher) lookUp(batch []batched) (ready int, why outcome) {
	l, now := &w.plan.lookup, w.opts.Now()
	j, g := join{batch: batch, cells: w.cells[:0]}, bulk{}
	defer func() { w.cells = j.cells }()
	for i := range batch {
		switch b := &batch[i]; {
		case b.late && w.plan.ledger.published.has(b.entry.EditNum):
		case isRowOp(b.op.name.value):
			j.numbers = j.numbers.extend(run{b.entry.EditNum, b.entry.EditNum})
		case isBulkOp(b.op.name.value):
			g.want(b)
		}
	}
	if len(j.numbers) > 0 && !l.awaited {
		if err := j.run(w.ctx, w.warehouse, l.table.name); w.worthRetrying(err) {
			return 0, versionsFailed
		} else if err != nil {
			if l.table.failedAt.Swap(now.UnixNano()) == 0 {
				w.opts.Log.Warn("cannot read a data table, so its old values are unknown",
					"source", w.opts.Name, "table", l.table.name.String(), "error", err)
			}
			l.table = nil
			return len(batch), complete
		}
		l.table.failedAt.Store(0)
	}
	if len(g.entries) > 0 && !l.awaited {
		if err := g.run(w.ctx, w.warehouse, l.table.name); w.worthRetrying(err) {
			return 0, versionsFailed
		} else if err != nil {
			w.opts.Log.Warn("cannot read the rows of a bulk operation", "source", w.opts.Name, "table", l.table.name.String(), "error", err)
		}
	}
	for i := range batch {
		b := &batch[i]
		fresh, lags := w.isFresh(&b.entry, now), b.match.rows == 0 && j.numbers.has(b.entry.EditNum)
		if b.bulk != nil {
			lags = g.lags(b.bulk, fresh)
		}
		switch {
		case lags && fresh && w.opts.OldValuesWait >= 0 && !l.waited.has(b.entry.EditNum):
			return i, versionLags
		case lags:
		case b.bulk != nil:
			b.op.bulkRows = b.bulk.rows
		default:
			b.match.apply(&b.op, b.entry.EditNum)
		}
	}
	return len(batch), complete
}

func (w *publisher) worthRetrying(err error) bool {
	return err != nil && (w.ctx.Err() != nil || !refusal.Is(err) && !w.plan.lookup.lastTry)
}

// isFresh reports whether the data table may still be catching up with an entry.
func (w *publisher) isFresh(e *source.Entry, now time.Time) bool {
	if e.At.IsZero() {
		return !w.plan.backfill.covers(e)
	}
	return now.Sub(e.At) < recent+w.opts.OldValuesWait
}
