package wal

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/auditfeed/auditfeed/internal/intervals"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/tasks"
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
	name     source.Table
	key      string
	probeErr error
	errSince time.Time
	failedAt time.Time // when reading it was last given up
}

// dataTables are those that the last probe found.
type dataTables struct {
	byName   map[source.Table]*dataTable
	byKey    map[string][]*dataTable
	probedIn int // the poll that last probed the data schemas
}

func (d *dataTables) matches(t source.Table) bool {
	if d.byName[t] != nil {
		return true
	}
	_, ok := source.DataTable(t)
	return ok
}

func (s *Source) updateDataTables(stamps []source.Stamp) error {
	byName := make(map[source.Table]*dataTable, len(stamps))
	byKey := make(map[string][]*dataTable, len(stamps))
	for _, stamp := range stamps {
		if refusal.Is(stamp.Err) && !s.started && !s.resumed {
			return fmt.Errorf("read old values, unless old_values is turned off: %w", stamp.Err)
		}
		t := s.data.byName[stamp.Table]
		if t == nil {
			t = &dataTable{name: stamp.Table}
			t.key, _ = source.DataTable(t.name)
		}
		if t.probeErr == nil {
			t.errSince = s.opts.Now()
		}
		t.probeErr = stamp.Err
		byName[t.name], byKey[t.key] = t, append(byKey[t.key], t)
	}
	s.data.byName, s.data.byKey = byName, byKey
	return nil
}

// find returns an input table's data table. Of several, as where a schema was cloned,
// only one that is beside the WAL will do.
func (d *dataTables) find(key string, spans []source.Span) *dataTable {
	found := d.byKey[key]
	if len(found) > 1 {
		found = slices.DeleteFunc(slices.Clone(found), func(t *dataTable) bool {
			return !slices.ContainsFunc(spans, func(s source.Span) bool {
				return s.Table.Database == t.name.Database && s.Table.Schema == t.name.Schema
			})
		})
	}
	if len(found) != 1 {
		return nil
	}
	return found[0]
}

// probeDataSchemas looks for data tables that are kept apart from the WAL. It is
// called only for a read that lacks one, so that an idle poll stays one probe.
func (s *Source) probeDataSchemas(ctx context.Context) error {
	if len(s.opts.DataSchemas) == 0 || s.data.probedIn == s.polls {
		return nil
	}
	stamps, err := s.warehouse.Probe(ctx, source.Scope{Schemas: s.opts.DataSchemas, Match: s.data.matches})
	if err != nil && (!refusal.Is(err) || s.data.byKey == nil && !s.resumed) {
		return fmt.Errorf("look for data tables: %w", err)
	}
	if err != nil && len(s.data.byKey) > 0 {
		s.opts.Log.Warn("cannot see the data tables, so old values are unknown", "error", err)
	}
	s.data.probedIn = s.polls
	return s.updateDataTables(stamps)
}

// oldValues is how a read gets its old values. The zero value gets none.
type oldValues struct {
	table   source.Table
	awaited bool // the table does not exist yet
	lastTry bool
	waited  intervals.Set // the edits that have waited long enough for their versions
	failure error         // set by the read, if it gave up on the table
}

func (o *oldValues) wanted() bool { return o.failure == nil && (o.awaited || o.table.Name != "") }

// chooseOldValues reports false if the read must wait, as its data table is locked.
func (s *Source) chooseOldValues(ctx context.Context, in *input, spans []source.Span) (o oldValues, ok bool, err error) {
	now := s.opts.Now()
	usable := func(t *dataTable) bool {
		return t != nil && t.probeErr == nil && now.Sub(t.failedAt) >= tasks.RefusalWait
	}
	if !usable(s.data.find(in.key, spans)) || in.versionFailures > 0 {
		if err := s.probeDataSchemas(ctx); err != nil {
			return o, false, err
		}
	}
	switch t := s.data.find(in.key, spans); {
	case usable(t):
		o.table = t.name
	case t == nil:
		// If the others have data tables, a new input table's is on its way.
		o.awaited = len(s.data.byKey) > 0 && now.Sub(in.appeared) < s.opts.OldValuesWait
	case t.probeErr != nil && !refusal.Is(t.probeErr):
		return o, false, nil
	}
	o.lastTry = in.versionFailures+1 >= versionTries
	if now.Sub(in.lagging.since) >= s.opts.OldValuesWait {
		o.waited = in.lagging.numbers
	}
	return o, true, nil
}

// noteFailure leaves a data table alone for a while, once a read has given up on it.
func (s *Source) noteFailure(o oldValues, ended outcome) {
	switch t := s.data.byName[o.table]; {
	case t == nil:
	case o.failure != nil:
		if t.failedAt.IsZero() {
			s.opts.Log.Warn("cannot read a data table, so its old values are unknown", "table", t.name.String(), "error", o.failure)
		}
		t.failedAt = s.opts.Now()
	case ended == complete:
		t.failedAt = time.Time{}
	}
}

// lookUpOldValues fills in the batch. It returns how many of its edits are ready and,
// if not all, why.
func (p *publisher) lookUpOldValues() (ready int, why outcome, err error) {
	o, opts := &p.oldValues, &p.source.opts
	if len(p.queue) == 0 || !o.wanted() {
		return len(p.queue), unfinished, nil
	}
	if !o.awaited {
		p.feed.task.WaitsFor(o.table.String(), p.shared)
		defer p.afterLookup()
		err := p.batch.ReadRows(p.ctx, p.source.warehouse, o.table)
		rowsFailed := err != nil
		if !rowsFailed {
			err = p.batch.ReadBulkRows(p.ctx, p.source.warehouse, o.table)
		}
		switch {
		case err == nil:
		case p.ctx.Err() != nil:
			return 0, unfinished, err
		case !refusal.Is(err) && !o.lastTry:
			return 0, versionsFailed, nil
		case rowsFailed:
			o.failure = err
			return len(p.queue), unfinished, nil
		default:
			opts.Log.Warn("cannot read the rows of a bulk operation", "table", o.table.String(), "error", err)
		}
	}
	oldest := opts.Now().Add(-recent - opts.OldValuesWait)
	for i := range p.queue {
		row := &p.queue[i].row
		isRecent := row.At.After(oldest) || row.At.IsZero() && !p.backfill.covers(row)
		if !p.batch.Fill(i, isRecent) && isRecent && opts.OldValuesWait >= 0 && !o.waited.Has(row.EditNum) {
			p.stoppedAt = row.EditNum
			return i, versionLags, nil
		}
	}
	return len(p.queue), unfinished, nil
}
