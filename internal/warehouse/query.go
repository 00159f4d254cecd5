package warehouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/auditfeed/auditfeed/source"
)

// None of these is a refusal.
var (
	// ErrStalled is a statement that gave no row for Options.Stall.
	ErrStalled = errors.New("the statement stalled")
	// ErrIncomplete is a result that the driver cut short.
	ErrIncomplete = errors.New("the result is incomplete")
	// ErrNoTable is a table that is no longer there, or no longer visible.
	ErrNoTable = errors.New("the table does not exist")
	// ErrLocked is a table that cannot be read until another session lets go of it.
	ErrLocked = errors.New("another session has locked the table, or is waiting to")
)

// RowFunc receives one row. A cell is nil for NULL, and otherwise text as a
// source.Value has it. The cells are valid only during the call.
type RowFunc func(fields []source.Field, cells [][]byte) error

// Querier runs one statement. It returns each's error as it is, has classified
// any other, and gives up soon after ctx ends.
type Querier interface {
	Query(ctx context.Context, sql string, each RowFunc) error
}

// Query runs any statement, telling Options.OnStatement and watching for a
// stall. It does not prove that the result is whole: Select does.
func (r *Reader) Query(ctx context.Context, sql string, each RowFunc) error {
	r.opts.OnStatement(sql)
	ctx, cancel := context.WithCancelCause(ctx)
	var steps atomic.Uint64
	var watcher sync.WaitGroup
	watcher.Go(func() { cancel(watchForStall(ctx, &steps, r.opts.Stall)) })
	defer watcher.Wait()
	defer cancel(nil)

	var stopped error
	err := r.querier.Query(ctx, sql, func(fields []source.Field, cells [][]byte) error {
		steps.Add(1)
		stopped = each(fields, cells)
		steps.Add(1)
		return stopped
	})
	// A driver may report the end of its context as the end of the result.
	return cmp.Or(stopped, context.Cause(ctx), err)
}

// selectAll is Select for several statements, as many at once as the dialect allows.
// Their rows and errors come as if each had begun after the one before.
func (r *Reader) selectAll(ctx context.Context, statements iter.Seq[string], orderBy string, each RowFunc) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(r.dialect.AtOnce)
	before := make(chan struct{})
	close(before)
	for sql := range statements {
		turn, done := before, make(chan struct{})
		before = done
		await := sync.OnceValue(func() error {
			select {
			case <-turn:
			case <-ctx.Done():
			}
			return context.Cause(ctx)
		})
		g.Go(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			err := r.Select(ctx, sql, orderBy, func(fields []source.Field, cells [][]byte) error {
				if err := await(); err != nil {
					return err
				}
				return each(fields, cells)
			})
			err = cmp.Or(await(), err)
			if err == nil {
				close(done)
			}
			return err
		})
	}
	return g.Wait()
}

// watchForStall returns when ctx ends or steps has stayed at one even value for limit.
// It is odd while the caller has a row. Sampling it spares each row a timer.
func watchForStall(ctx context.Context, steps *atomic.Uint64, limit time.Duration) error {
	const samples = 8
	tick := time.NewTicker(max(limit/samples, time.Millisecond))
	defer tick.Stop()
	var last uint64
	for still := 0; still < samples; still++ {
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
		if now := steps.Load(); now != last || now%2 == 1 {
			last, still = now, -1
		}
	}
	return fmt.Errorf("%w: no row for %s", ErrStalled, limit)
}

// selectOverhead is more than the bytes that Select adds to a statement.
const selectOverhead = 200

// Select runs a SELECT whose columns have distinct names, sorted by orderBy,
// which may be empty. It returns nil only if each saw every row exactly once.
//
// Unless the dialect is Exact, each row comes with its number and the total. A
// count alone would let a repeat hide a loss.
func (r *Reader) Select(ctx context.Context, sql, orderBy string, each RowFunc) error {
	if r.dialect.Exact {
		if orderBy != "" {
			sql = fmt.Sprintf("SELECT * FROM (%s) q ORDER BY %s", sql, orderBy)
		}
		return r.Query(ctx, sql, each)
	}
	numbered := fmt.Sprintf("SELECT q.*, ROW_NUMBER() OVER (ORDER BY %s) AS auditfeed_row, COUNT(*) OVER () AS auditfeed_rows FROM (%s) q ORDER BY auditfeed_row",
		cmp.Or(orderBy, "1"), sql)
	var seen, total int64
	// The second try is for a first row that commits between the two statements.
	for range 2 {
		err := r.Query(ctx, numbered, func(fields []source.Field, cells [][]byte) error {
			own := len(cells) - 2
			var row int64
			if err := integers(cells[own:], &row, &total); err != nil || row <= seen {
				return err
			}
			seen++
			if row != seen {
				return fmt.Errorf("%w: row %d of %d is missing", ErrIncomplete, seen, total)
			}
			return each(fields[:own], cells[:own])
		})
		if err == nil && seen == 0 {
			total, err = r.count(ctx, sql) // no row came to tell the total
		}
		if err != nil || seen == total {
			return err
		}
		if seen > 0 {
			break
		}
	}
	return fmt.Errorf("%w: it ended after %d of %d rows", ErrIncomplete, seen, total)
}

func (r *Reader) count(ctx context.Context, sql string) (int64, error) {
	total := int64(-1)
	err := r.Query(ctx, "SELECT COUNT(*) FROM ("+sql+") q", func(_ []source.Field, cells [][]byte) error {
		return integers(cells, &total)
	})
	if err == nil && total < 0 {
		err = fmt.Errorf("%w: a count gave no row", ErrIncomplete)
	}
	return total, err
}
