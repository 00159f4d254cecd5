// Package jobs publishes pipeline runs: the rows of Hevo's audit tables, and the
// runs of a warehouse's own scheduler.
//
// Such rows arrive late, share timestamps, and are updated in place or appended,
// so no cursor can find the new ones. Instead the State holds a fingerprint of
// every state that was published, and a read publishes the rows that have none.
package jobs

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// Warehouse is where a Source finds Hevo's tables.
type Warehouse interface {
	// Probe lists the tables in scope without waking the warehouse, each with a
	// token that changes when it is worth reading again, or "" if it cannot tell.
	Probe(ctx context.Context, scope source.Scope) ([]source.Stamp, error)
	// Rows streams a whole table. It returns nil only if each saw every row.
	Rows(ctx context.Context, table source.Table, each func(source.Row) error) error
}

// Options configure a Source or a Runs.
type Options struct {
	// Name is the source's name, the same that the Output gives its events.
	Name string
	// Schemas are where a Source looks for Hevo's tables: patterns of the form
	// schema or database.schema. None means the source URL's schema.
	Schemas []string
	// Sweep is the longest time between whole reads while no token changes. Zero
	// means six hours.
	Sweep time.Duration
	// OrphanWait is how long an object waits for its job. Zero means ten seconds.
	OrphanWait time.Duration
	Now        func() time.Time // nil means time.Now
	Log        *slog.Logger     // nil means no log
}

func newPublisher(state *State, mark string, opts Options) publisher {
	opts.Sweep = cmp.Or(opts.Sweep, 6*time.Hour)
	opts.OrphanWait = cmp.Or(opts.OrphanWait, 10*time.Second)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	if opts.Now == nil {
		opts.Now = time.Now
	}
	return publisher{state: state, opts: opts, mark: mark}
}

// Source is Hevo's job_details and object_details in one warehouse. Either may
// be absent, and appear later. It implements producer.Source.
type Source struct {
	publisher publisher
	warehouse Warehouse
	tokens    map[source.Table]string // as they were before each table's last read
	sweep     time.Time               // when to read though no token has changed
}

// New returns a source whose events are folded into state. It reads nothing.
func New(state *State, warehouse Warehouse, opts Options) *Source {
	return &Source{publisher: newPublisher(state, "jobs.hevo", opts), warehouse: warehouse}
}

// levelOf returns the level of a Hevo table's rows, or "" for any other table.
func levelOf(t source.Table) string {
	switch strings.ToLower(t.Name) {
	case "job_details":
		return schemas.LevelJob
	case "object_details":
		return schemas.LevelObject
	}
	return ""
}

// Poll implements producer.Source.
func (s *Source) Poll(ctx context.Context, out producer.Output) (producer.Report, error) {
	p := &s.publisher
	stamps, err := s.warehouse.Probe(ctx, source.Scope{Schemas: p.opts.Schemas, Match: func(t source.Table) bool { return levelOf(t) != "" }})
	if err != nil {
		return producer.Report{}, fmt.Errorf("look for Hevo's tables: %w", err)
	}
	now := p.opts.Now()
	tokens := map[source.Table]string{}
	var stale []source.Table
	for _, stamp := range stamps {
		tokens[stamp.Table] = stamp.Token
		if stamp.Token == "" || stamp.Token != s.tokens[stamp.Table] {
			stale = append(stale, stamp.Table)
		}
	}
	sweep := !now.Before(s.sweep)
	if sweep || p.overdue(now) || len(stale) > 0 && len(p.waves) > 0 {
		stale = slices.Collect(maps.Keys(tokens))
	} else if len(stale) == 0 {
		return p.report(now), nil
	}
	slices.SortFunc(stale, func(a, b source.Table) int { // jobs before objects
		return cmp.Or(strings.Compare(levelOf(a), levelOf(b)), strings.Compare(a.String(), b.String()))
	})
	poll := p.begin(out, now)
	for _, table := range stale {
		if err := s.publishTable(ctx, poll, table); err != nil {
			return producer.Report{}, fmt.Errorf("publish %v: %w", table, err)
		}
	}
	if err := poll.end(ctx); err != nil {
		return producer.Report{}, err
	}
	if s.tokens = tokens; sweep {
		s.sweep = now.Add(p.opts.Sweep)
	}
	return p.report(now), nil
}

func (s *Source) publishTable(ctx context.Context, p *poll, table source.Table) error {
	var bad unreadable
	origin, level := table.String(), levelOf(table)
	err := p.publishNew(ctx, func(each func(source.Run) error) error {
		bad = unreadable{}
		var row hevoRow
		return s.warehouse.Rows(ctx, table, func(r source.Row) error {
			row.set(r)
			if job := row.job(level); usable(job.JobID) {
				return each(source.Run{Job: job, Origin: origin})
			}
			bad.add(row.quote())
			return nil
		})
	})
	if err != nil {
		return err
	}
	return p.publishUnreadable(ctx, origin, &bad)
}
