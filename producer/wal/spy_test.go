package wal

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// A spy counts the calls to a warehouse, and lets a test spoil their results.
type spy struct {
	Warehouse
	mu    sync.Mutex
	calls map[string]int
	// rewrites is part of each token, since PostgreSQL's own show an update or a
	// deletion only seconds later.
	rewrites int

	// before runs ahead of each call, and can fail it.
	before func(method string, tables []source.Table) error
	// stamps and tallies rewrite a result.
	stamps  func([]source.Stamp) []source.Stamp
	tallies func([]source.Tally) []source.Tally
	// hidden keeps all rows from Entries.
	hidden bool
	// hangs says which calls give no answer until resume is closed.
	hangs  func(method string, tables []source.Table) bool
	resume chan struct{}
	// row runs ahead of the ith row of a Numbers or an Entries, and can end the result.
	row func(method string, i int) error
}

func (s *spy) call(ctx context.Context, method string, tables ...source.Table) error {
	s.mu.Lock()
	s.calls[method]++
	s.mu.Unlock()
	if s.hangs != nil && s.hangs(method, tables) {
		select {
		case <-s.resume:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if s.before == nil {
		return nil
	}
	return s.before(method, tables)
}

func (s *spy) count(method string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[method]
}

// cost returns the calls since it was last asked.
func (s *spy) cost() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.calls)
	return strings.TrimPrefix(fmt.Sprint(s.calls), "map")
}

func (s *spy) Probe(ctx context.Context, scope source.Scope) ([]source.Stamp, error) {
	if err := s.call(ctx, "Probe"); err != nil {
		return nil, err
	}
	stamps, err := s.Warehouse.Probe(ctx, scope)
	for i := range stamps {
		stamps[i].Token += fmt.Sprint("/", s.rewrites)
	}
	if s.stamps != nil {
		stamps = s.stamps(stamps)
	}
	return stamps, err
}

func (s *spy) Tally(ctx context.Context, tables []source.Table) ([]source.Tally, error) {
	if err := s.call(ctx, "Tally", tables...); err != nil {
		return nil, err
	}
	tallies, err := s.Warehouse.Tally(ctx, tables)
	if s.tallies != nil {
		tallies = s.tallies(tallies)
	}
	return tallies, err
}

func (s *spy) rows(method string) func() error {
	i := -1
	return func() error {
		i++
		if s.row == nil {
			return nil
		}
		return s.row(method, i)
	}
}

func spanTables(spans []source.Span) (tables []source.Table) {
	for _, span := range spans {
		tables = append(tables, span.Table)
	}
	return tables
}

func (s *spy) Numbers(ctx context.Context, spans []source.Span, each func(int, int64) error) error {
	if err := s.call(ctx, "Numbers", spanTables(spans)...); err != nil {
		return err
	}
	row := s.rows("Numbers")
	return s.Warehouse.Numbers(ctx, spans, func(span int, n int64) error {
		if err := row(); err != nil {
			return err
		}
		return each(span, n)
	})
}

func (s *spy) Entries(ctx context.Context, spans []source.Span, each func(*source.Entry) error) error {
	if err := s.call(ctx, "Entries", spanTables(spans)...); err != nil {
		return err
	}
	row := s.rows("Entries")
	return s.Warehouse.Entries(ctx, spans, func(e *source.Entry) error {
		if err := row(); err != nil || s.hidden {
			return err
		}
		return each(e)
	})
}

func (s *spy) Strays(ctx context.Context, table source.Table, limit int) ([]source.Stray, error) {
	if err := s.call(ctx, "Strays"); err != nil {
		return nil, err
	}
	return s.Warehouse.Strays(ctx, table, limit)
}

func (s *spy) Versions(ctx context.Context, table source.Table, first, last int64, each func(source.Row) error) error {
	if err := s.call(ctx, "Versions", table); err != nil {
		return err
	}
	return s.Warehouse.Versions(ctx, table, first, last, each)
}

// A counter folds and counts events, where there are too many to keep.
type counter struct {
	producer.Output
	state          *State
	edits, notices int
}

var mainName = "main"

func (c *counter) Append(_ context.Context, e *schemas.Event) error {
	if e.Edit != nil {
		c.edits++
	} else {
		c.notices++
	}
	e.SourceName = &mainName
	c.state.Fold(e)
	return nil
}
