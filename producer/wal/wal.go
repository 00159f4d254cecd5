// Package wal publishes the write-ahead log of Sigma input tables: each edit
// once, in order per input table, with a notice for whatever cannot be.
//
// A poll has three stages. The survey learns which edit numbers the warehouse
// holds, as cheaply as it can. The review compares those with the State, and
// makes a plan for each input table that has something to publish. The reading
// streams the planned rows, and publishes one only if it is the next in its
// plan. So no read is trusted to be complete, and whatever one leaves undone is
// simply planned again.
package wal

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/source"
)

// Warehouse is where the WAL is. It must be safe for concurrent use: Versions
// is called from within Entries, and a long Entries runs beside later polls.
type Warehouse interface {
	// Probe lists the tables in scope, each with a token that changes with its rows.
	Probe(ctx context.Context, scope source.Scope) ([]source.Stamp, error)
	// Tally returns the figures of every part of the tables, or an error.
	Tally(ctx context.Context, tables []source.Table) ([]source.Tally, error)
	// Numbers gives the edit number of every row in spans, in any order.
	Numbers(ctx context.Context, spans []source.Span, each func(span int, editNum int64) error) error
	// Entries gives the rows in spans: each input table's together, by edit number.
	Entries(ctx context.Context, spans []source.Span, each func(*source.Entry) error) error
	// Strays returns up to limit of the rows that Tally could not place.
	Strays(ctx context.Context, table source.Table, limit int) ([]source.Stray, error)
	// Versions gives a data table's row versions that were made or deleted from
	// first to last, each with the one before it, in order of ID and ROW_VERSION.
	// It returns nil only if each saw them all.
	Versions(ctx context.Context, table source.Table, first, last int64, each func(source.Row) error) error
}

// Options configure a Source. The zero Options work.
type Options struct {
	// Name is the source's name, as its events' source_name gives it.
	Name string
	// Schemas hold the WAL tables, and DataSchemas the input tables' data, as in
	// source.Scope. DataSchemas default to Schemas.
	Schemas, DataSchemas []string
	// Connection, if set, is the id of the only Sigma connection whose
	// SIGDS_WAL_<connection> table is read. SIGDS_WAL_DS_ tables name no
	// connection, and are always read.
	Connection string

	// GapWait is how long an input table waits for a hole in its numbers to
	// fill. With zero, the hole must still be seen by two polls.
	GapWait time.Duration
	// NoGapNotices passes over holes at once, and in silence.
	NoGapNotices bool
	// Sweep is how often all numbers are listed, though nothing seems to have
	// changed. Zero means six hours, and a negative value never.
	Sweep time.Duration
	// Partial says that the warehouse has only some of the WAL, as an export
	// does, so that published rows which it lacks are not reported missing.
	Partial bool

	// NoOldValues leaves the data tables unread.
	NoOldValues bool
	// OldValuesWait is how long a recent edit waits for its row version. Zero
	// means two seconds, and a negative value not at all.
	OldValuesWait time.Duration
	// ColumnNames maps a column's code to its display name. TableColumnNames
	// does so by ds_id, and takes precedence. Codes match in any case.
	ColumnNames      map[string]string
	TableColumnNames map[string]map[string]string

	// Now and Log must be safe for concurrent use.
	Now func() time.Time
	Log *slog.Logger
}

const (
	// soon is when to read again what did not add up.
	soon = 200 * time.Millisecond
	// patience is how many reads in a row may come to nothing before the source
	// is unhealthy, and stops asking for early polls.
	patience = 10
	// refusalRest is how long a table that was refused is left alone.
	refusalRest = time.Minute
)

// Source reads one warehouse's WAL tables. It is a producer.Source and an io.Closer.
type Source struct {
	state     *State
	warehouse Warehouse
	opts      Options

	tables    map[source.Table]*table
	inputs    map[string]*input // by event key
	unsettled map[string]*input // those that the next poll must review
	data      dataTables
	firstRead firstRead
	lanes     lanes

	started     bool      // a survey has succeeded
	resumed     bool      // the feed has read this source before
	sweptAt     time.Time // when all numbers were last listed
	recount     bool      // rows seem to be missing, so the next survey tallies every table
	readRefused bool      // the last read ended in a refusal
	disordered  bool      // an unsorted read was given up
	warnedEmpty bool
}

// New returns a source that publishes what state does not yet hold.
func New(state *State, warehouse Warehouse, opts Options) *Source {
	opts.Sweep = cmp.Or(opts.Sweep, 6*time.Hour)
	opts.OldValuesWait = cmp.Or(opts.OldValuesWait, 2*time.Second)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	byKey := make(map[string]map[string]string, len(opts.TableColumnNames))
	for dsID, names := range opts.TableColumnNames {
		byKey[source.DSID(dsID)] = names
	}
	opts.TableColumnNames = byKey
	if opts.Now == nil {
		opts.Now = time.Now
	}
	return &Source{
		state: state, warehouse: warehouse, opts: opts,
		tables: map[source.Table]*table{}, inputs: map[string]*input{}, unsettled: map[string]*input{},
		lanes: lanes{wake: make(chan struct{})},
	}
}

// Poll implements producer.Source.
func (s *Source) Poll(ctx context.Context, out producer.Output) (producer.Report, error) {
	wake, err := s.collect()
	if err != nil {
		return producer.Report{}, err
	}
	began := s.opts.Now()
	if !s.started {
		s.resumed = out.Mark(markFirstRead) != ""
	}
	recounted, err := s.survey(ctx, began)
	if err != nil {
		return producer.Report{}, err
	}
	if err := s.firstRead.begin(ctx, out, began, s.inputs); err != nil {
		return producer.Report{}, err
	}
	if err := s.reportStrays(ctx, out); err != nil {
		return producer.Report{}, err
	}
	plans, err := s.review(ctx, out, recounted)
	if err != nil {
		return producer.Report{}, err
	}
	if err := s.dispatch(ctx, out, plans); err != nil {
		return producer.Report{}, err
	}
	if err := s.firstRead.end(ctx, out, s.opts.Now()); err != nil {
		return producer.Report{}, err
	}
	report := s.report()
	if s.lanes.open > 0 {
		report.Wake = wake
	}
	return report, nil
}

// Close waits for the backfills that are running. The context that Poll was
// given must have ended. It leaves the warehouse open.
func (s *Source) Close() error {
	s.lanes.running.Wait()
	return nil
}

// tolerate passes on the error of a read that followed a tally, except for a
// first refusal: the table may have gone since, and the next tally will say so.
func (s *Source) tolerate(step string, err error) error {
	again := s.readRefused
	switch s.readRefused = refusal.Is(err); {
	case err == nil:
		return nil
	case s.readRefused && !again:
		s.opts.Log.Warn("cannot "+step, "source", s.opts.Name, "error", err)
		return nil
	}
	return fmt.Errorf("%s: %w", step, err)
}

func (s *Source) report() (report producer.Report) {
	now := s.opts.Now()
	problems := map[string]bool{}
	again := func(d time.Duration) {
		if d = max(d, time.Millisecond); report.Again == 0 || d < report.Again {
			report.Again = d
		}
	}
	for _, t := range s.tables {
		switch {
		case t.refused != nil:
			problems[fmt.Sprintf("cannot read %s: %v", t.name, t.refused)] = true
		case t.strays > maxStrays:
			problems[fmt.Sprintf("%s has %d rows with no usable ds_id or edit_num", t.name, t.strays)] = true
		case t.strayReads >= patience:
			problems[fmt.Sprintf("reads of %s keep disagreeing with its counts", t.name)] = true
		case t.straysUnread:
			again(soon)
		}
	}
	for _, in := range s.unsettled {
		switch {
		case in.reading || in.queued: // Wake covers these
		case in.fruitless >= patience:
			problems[fmt.Sprintf("reads of input table %s keep disagreeing with its counts", in.key)] = true
		case in.retry:
			again(soon)
		case len(in.holes) > 0 && !in.obscured():
			again(in.holes[0].since.Add(s.opts.GapWait).Sub(now))
		}
	}
	list := slices.Sorted(maps.Keys(problems))
	if len(list) > 3 {
		list = append(list[:3], fmt.Sprintf("and %d more", len(list)-3))
	}
	report.Problem = strings.Join(list, "; ")
	return report
}
