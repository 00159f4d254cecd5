package wal

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/auditfeed/auditfeed/producer"
)

const (
	// pollRows is how many rows a poll reads itself. More go to a lane.
	pollRows = 10_000
	// liveRows is the largest plan that is read apart from a backfill.
	liveRows = 1_000
	// maxLanes leaves room for a large paste beside a long backfill, which may take two.
	maxLanes = 3
)

// lanes run long reads beside the polls. A backfill is one statement, not a
// series of chunks, because each chunk would scan an unindexed table again.
type lanes struct {
	open    int // started and not yet collected; for Poll alone
	running sync.WaitGroup

	mu       sync.Mutex
	finished []*plan
	ended    []*reading
	wake     chan struct{} // closed, and replaced, when a lane ends
}

// dispatch reads the small plans now, and hands the rest to a lane.
func (s *Source) dispatch(ctx context.Context, out producer.Output, plans []*plan) error {
	if err := s.prepareLookups(ctx, plans); err != nil {
		s.abandon(plans)
		return err
	}
	small, large := split(plans)
	switch {
	case len(large) == 0:
	case s.lanes.open == 0 && len(large) > 1 && slices.ContainsFunc(large, func(p *plan) bool { return p.lookup.table != nil }):
		// While one half waits for its old values, the other is published.
		var halves [2][]*plan
		for i, p := range large {
			halves[i%2] = append(halves[i%2], p)
		}
		s.startLane(ctx, out, halves[0])
		s.startLane(ctx, out, halves[1])
	case s.lanes.open < maxLanes:
		s.startLane(ctx, out, large)
	default:
		s.abandon(large)
		for _, p := range large {
			p.input.queued = true
		}
	}
	if len(small) == 0 {
		return nil
	}
	r := s.newReading(ctx, out, small)
	r.run(s.settle)
	return s.outcomeOf(r)
}

func (s *Source) startLane(ctx context.Context, out producer.Output, plans []*plan) {
	r := s.newReading(ctx, out, plans)
	run := r.run
	if w, ok := s.warehouse.(storedScanner); ok && !s.disordered && !slices.ContainsFunc(plans, func(p *plan) bool { return !p.plain() }) {
		run = func(finished func(*plan)) { r.runStored(w, finished) }
	}
	s.lanes.start(r, run)
}

func split(plans []*plan) (small, large []*plan) {
	var total int64
	sizes := make(map[*plan]int64, len(plans))
	for _, p := range plans {
		sizes[p] = p.want.count()
		total += sizes[p]
	}
	if total <= pollRows {
		return plans, nil
	}
	slices.SortStableFunc(plans, func(a, b *plan) int { return cmp.Compare(sizes[a], sizes[b]) })
	n, room := 0, int64(pollRows)
	for ; sizes[plans[n]] <= min(liveRows, room); n++ {
		room -= sizes[plans[n]]
	}
	return plans[:n], plans[n:]
}

func (l *lanes) start(r *reading, run func(finished func(*plan))) {
	l.open++
	l.running.Go(func() {
		run(func(p *plan) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.finished = append(l.finished, p)
		})
		l.mu.Lock()
		defer l.mu.Unlock()
		l.ended = append(l.ended, r)
		close(l.wake)
		l.wake = make(chan struct{})
	})
}

// collect takes in what the lanes have finished since the last poll. It returns
// a channel that is closed when the next lane ends.
func (s *Source) collect() (wake <-chan struct{}, err error) {
	l := &s.lanes
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.finished {
		s.settle(p)
	}
	for _, r := range l.ended {
		err = errors.Join(err, s.outcomeOf(r))
	}
	l.open -= len(l.ended)
	l.finished, l.ended = nil, nil
	return l.wake, err
}

func (s *Source) outcomeOf(r *reading) error {
	if r.appendErr != nil {
		return r.appendErr
	}
	if errors.Is(r.readErr, errDisordered) {
		s.disordered = true
		return nil
	}
	return s.tolerate("read WAL rows", r.readErr)
}
