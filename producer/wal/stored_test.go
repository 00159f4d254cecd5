package wal

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/memfeed"
)

// heap stores the rows of all input tables in turn, and then as arrange likes.
type heap struct {
	Warehouse
	arrange func([]source.Entry) []source.Entry
	scans   int
}

func (h *heap) EntriesAsStored(ctx context.Context, spans []source.Span, each func(*source.Entry) error) error {
	var rows []source.Entry
	err := h.Entries(ctx, spans, func(e *source.Entry) error {
		row := *e
		row.Metadata.Text = strings.Repeat(" ", 1000) // so that not all can be held
		rows = append(rows, row)
		return nil
	})
	slices.SortStableFunc(rows, func(a, b source.Entry) int { return int(a.EditNum - b.EditNum) })
	if h.scans++; h.scans == 1 {
		rows = h.arrange(rows)
	}
	for i := 0; i < len(rows) && err == nil; i++ {
		err = each(&rows[i])
	}
	return err
}

func TestAnUnsortedBackfillIsInOrderHoweverTheRowsAreStored(t *testing.T) {
	type rows = []source.Entry
	rng := testenv.Rand(t)
	for name, c := range map[string]struct {
		arrange func(rows) rows
		reads   int
	}{
		"as appended": {func(all rows) rows { return all }, 1},
		"a little shuffled": {func(all rows) rows {
			for some := range slices.Chunk(all, 500) {
				rng.Shuffle(len(some), func(i, j int) { some[i], some[j] = some[j], some[i] })
			}
			return all
		}, 1},
		"repeated":  {func(all rows) rows { return slices.Concat(all[100:200], all[:300], all) }, 1},
		"backwards": {func(all rows) rows { slices.Reverse(all); return all }, 2},
		"one short": {func(all rows) rows { return slices.Delete(all, 9000, 9001) }, 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := onSQLite(t)
			r.fill(oldWAL, dsA, 1, 6000, 1)
			r.fill(oldWAL, dsB, 1, 6000, 1)
			h := &heap{Warehouse: r.spy, arrange: c.arrange}
			r.ctx, r.cancel = context.WithCancel(context.Background())
			r.source = New(r.state, h, r.opts)
			r.catchUp()
			r.want("A:1-6000 B:1-6000")
			if reads := r.spy.calls["Entries"]; h.scans != 1 || reads != c.reads {
				t.Errorf("%d reads, of which %d unsorted; want %d and 1", reads, h.scans, c.reads)
			}
		})
	}
}

func TestAnUnsortedBackfillThatCannotPublishEndsAndIsTakenUpAgain(t *testing.T) {
	for _, published := range []int{10, 5000, 11_999} { // in the first round, a later one and the last
		r := onSQLite(t)
		r.fill(oldWAL, dsA, 1, 6000, 1)
		r.fill(oldWAL, dsB, 1, 6000, 1)
		r.ctx, r.cancel = context.WithCancel(context.Background())
		r.source = New(r.state, &heap{Warehouse: r.spy, arrange: slices.Clone[[]source.Entry]}, r.opts)
		r.feed.CrashAfter(published)
		<-r.poll().Wake
		if _, err := r.tryPoll(); !errors.Is(err, memfeed.ErrCrash) {
			t.Fatalf("after %d events: got %v, want the crash", published, err)
		}
		r.restart()
		r.catchUp()
		r.want("A:1-6000 B:1-6000")
	}
}
