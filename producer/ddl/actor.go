package ddl

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

const (
	// clockSkew is how far the warehouse's clock may be behind ours.
	clockSkew = time.Minute
	// historyTries is how many polls in a row may fail for want of an actor,
	// before the changes are published without one.
	historyTries = 3
)

// readHistory returns what the warehouse remembers of DDL on tables since a time.
func (s *Source) readHistory(ctx context.Context, tables []source.Table, since time.Time) (map[source.Table][]source.Alteration, error) {
	if len(tables) == 0 {
		return nil, nil
	}
	history, err := s.warehouse.Alterations(ctx, tables, since.Add(-clockSkew))
	if err != nil {
		s.historyFailures++
		if ctx.Err() != nil || s.historyFailures < historyTries && !refusal.Is(err) {
			return nil, fmt.Errorf("read who changed the tables: %w", err)
		}
		s.opts.Log.Warn("publishing DDL without its actor and time", "source", s.opts.Name, "error", err)
		history = nil
	}
	s.historyFailures = 0
	return history, nil
}

// attribute sets e's actor and time from the statement most likely behind it.
// The candidates are those that name e's column, or name no column. Any since the
// last scan are preferred, and then any that name the column. Of those that remain,
// the latest is taken, or the earliest for a table's creation.
func attribute(e *schemas.Event, history []source.Alteration, since time.Time) {
	d := e.DDL
	candidates := where(history, func(a source.Alteration) bool {
		names := append([]string{a.RenamedFrom}, a.Columns...)
		return d.ColumnName != nil && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, *d.ColumnName) })
	})
	candidates = append(candidates, where(history, func(a source.Alteration) bool { return len(a.Columns) == 0 })...)
	named := func(a source.Alteration) bool { return len(a.Columns) > 0 }
	recent := func(a source.Alteration) bool { return !a.At.Before(since.Truncate(time.Millisecond)) }
	for _, better := range []func(source.Alteration) bool{recent, named} {
		if slices.ContainsFunc(candidates, better) {
			candidates = where(candidates, better)
		}
	}
	if len(candidates) == 0 {
		return
	}
	a := candidates[len(candidates)-1]
	if d.Op == schemas.OpTableCreated {
		a = candidates[0]
	}
	e.Actor = optional(a.By)
	if !a.At.IsZero() {
		e.OccurredAt = new(a.At.UTC())
	}
	d.ActorInferred = (e.Actor != nil || e.OccurredAt != nil) && (a.LastOnly || len(candidates) > 1)
}

func where[T any](all []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(v T) bool { return !wanted(v) })
}
