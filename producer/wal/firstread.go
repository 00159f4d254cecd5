package wal

import (
	"context"
	"fmt"
	"time"

	"github.com/auditfeed/auditfeed/internal/intervals"
	"github.com/auditfeed/auditfeed/internal/optional"
	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/source"
)

// The source's marks. Each holds a time.
const (
	markFirstRead     = "first_read"
	markFirstReadDone = "first_read_done"
)

// firstRead follows the feed's first read of the source, whose edits are
// backfill. It can span restarts.
type firstRead struct {
	began time.Time // zero once the read is done
	ours  bool      // this Source began it
	// left has, for each input table not yet read through, the highest number
	// that this Source first counted.
	left map[string]int64
}

// begin marks the start of the first read, or takes it up again.
func (f *firstRead) begin(ctx context.Context, out producer.Output, now time.Time) (err error) {
	if out.Mark(markFirstReadDone) != "" {
		return nil
	}
	f.began, err = time.Parse(time.RFC3339Nano, out.Mark(markFirstRead))
	if err == nil {
		return nil
	}
	if err := out.SetMark(ctx, markFirstRead, now.UTC().Format(time.RFC3339Nano), nil); err != nil {
		return fmt.Errorf("mark the first read: %w", err)
	}
	f.began, f.ours = now, true
	return nil
}

func (f *firstRead) found(key string, highest int64) {
	if f.left == nil {
		f.left = map[string]int64{}
	}
	if before, ok := f.left[key]; !ok || highest > before {
		f.left[key] = highest
	}
}

// advance takes in the numbers of an input table that are not yet published.
func (f *firstRead) advance(key string, pending intervals.Set) {
	if len(pending) == 0 || pending.First() > f.left[key] {
		delete(f.left, key)
	}
}

// endFirstRead marks the first read as done, if it is.
func (s *Source) endFirstRead(ctx context.Context, out producer.Output) error {
	if s.firstRead.began.IsZero() || len(s.firstRead.left) > 0 {
		return nil
	}
	for _, t := range s.tables {
		if t.initial && !t.counted && t.refusal() == nil {
			return nil
		}
	}
	if err := out.SetMark(ctx, markFirstReadDone, s.opts.Now().UTC().Format(time.RFC3339Nano), nil); err != nil {
		return fmt.Errorf("mark the end of the first read: %w", err)
	}
	s.firstRead.began = time.Time{}
	return nil
}

// A backfillRule picks out the edits of one input table that predate the first read.
type backfillRule struct {
	before time.Time
	upTo   optional.Value[int64]
}

func (f *firstRead) rule(key string) backfillRule {
	highest, ok := f.left[key]
	return backfillRule{before: f.began, upTo: optional.Value[int64]{V: highest, OK: ok && f.ours}}
}

func (r *backfillRule) covers(e *source.Entry) bool {
	return r.upTo.OK && e.EditNum <= r.upTo.V || !r.before.IsZero() && e.At.Before(r.before)
}
