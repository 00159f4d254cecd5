package wal

import (
	"context"
	"fmt"
	"time"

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
	loaded bool
	began  time.Time // zero once the read is done
	ours   bool      // this Source began it
	// left has, for each input table not yet read through, the highest number
	// that this Source's first poll saw.
	left map[string]int64
}

// begin marks the start of the first read, or takes it up again.
func (f *firstRead) begin(ctx context.Context, out producer.Output, now time.Time, inputs map[string]*input) error {
	if f.loaded || out.Mark(markFirstReadDone) != "" {
		f.loaded = true
		return nil
	}
	began, err := time.Parse(time.RFC3339Nano, out.Mark(markFirstRead))
	if err != nil {
		if err := out.SetMark(ctx, markFirstRead, now.UTC().Format(time.RFC3339Nano), nil); err != nil {
			return fmt.Errorf("mark the first read: %w", err)
		}
		began, f.ours = now, true
	}
	f.loaded, f.began, f.left = true, began, map[string]int64{}
	for key, in := range inputs {
		in.firstRead = true
		for i, p := range in.parts {
			if i == 0 || p.tally.Max > f.left[key] {
				f.left[key] = p.tally.Max
			}
		}
	}
	return nil
}

// note takes in the numbers of an input table that are not yet published.
func (f *firstRead) note(key string, pending set) {
	if len(pending) == 0 || pending[0].first > f.left[key] {
		delete(f.left, key)
	}
}

// reached takes in that an input table is published up to n.
func (f *firstRead) reached(key string, n int64) {
	if n >= f.left[key] {
		delete(f.left, key)
	}
}

// end marks the first read as done, if it is.
func (f *firstRead) end(ctx context.Context, out producer.Output, now time.Time) error {
	if f.began.IsZero() || len(f.left) > 0 {
		return nil
	}
	if err := out.SetMark(ctx, markFirstReadDone, now.UTC().Format(time.RFC3339Nano), nil); err != nil {
		return fmt.Errorf("mark the end of the first read: %w", err)
	}
	f.began = time.Time{}
	return nil
}

func (f *firstRead) rule(key string) backfillRule {
	highest, ok := f.left[key]
	return backfillRule{before: f.began, upTo: optional[int64]{highest, ok && f.ours}}
}

// A backfillRule picks out the edits of one input table that predate the first read.
type backfillRule struct {
	before time.Time
	upTo   optional[int64]
}

func (r *backfillRule) covers(e *source.Entry) bool {
	return r.upTo.ok && e.EditNum <= r.upTo.value || !r.before.IsZero() && e.At.Before(r.before)
}
