package journal

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/internal/retry"
	"github.com/auditfeed/auditfeed/schemas"
)

// linger is the longest that an event waits for its batch to fill, if nobody flushes.
const linger = 100 * time.Millisecond

var errRenew = errors.New("the epoch is a day old, and is renewed")

// tend sends off lingering batches and writes heartbeats, until the session ends.
func (s *Session) tend() {
	lastBeat := s.now()
	for retry.Sleep(s.ctx, linger) == nil {
		s.mu.Lock()
		var err error
		now := s.now()
		if now.Sub(lastBeat) >= s.cfg.HeartbeatEvery {
			lastBeat, err = now, s.heartbeat(s.ctx, nil, schemas.Heartbeat{})
		}
		for _, l := range s.lanes {
			if err == nil && l.idle() > idleAfter && len(l.free) == batchesPerLane {
				err = s.heartbeat(s.ctx, l, schemas.Heartbeat{})
			}
		}
		last := s.cutAll()
		if err == nil && now.Sub(s.began) > renewAfter {
			err = errors.Join(s.await(s.ctx, last), errRenew)
		}
		s.mu.Unlock()
		if err != nil {
			s.fail(err)
		}
	}
}

// heartbeat completes h and queues it in a lane, or in the feed's own if that is
// nil. h may bring a mark that is new.
func (s *Session) heartbeat(ctx context.Context, l *lane, h schemas.Heartbeat) error {
	marks := s.ledger.allMarks()
	for _, m := range h.Marks {
		marks = append(slices.DeleteFunc(marks, func(old schemas.Mark) bool { return old.MarkName == m.MarkName }), m)
	}
	h.Marks, h.SourceStates, h.SourceHealthy = marks, s.health, true
	h.ProducerID, h.ProducerEpoch = s.producer.ID, int64(s.producer.Epoch)
	for _, source := range s.health {
		h.SourceHealthy = h.SourceHealthy && source.Healthy
		if at := source.CheckedAt; at != nil && (h.SourceCheckedAt == nil || at.Before(*h.SourceCheckedAt)) {
			h.SourceCheckedAt = at
		}
	}
	return s.put(ctx, &schemas.Event{Kind: schemas.KindHeartbeat, Heartbeat: &h}, l)
}

// SetHealth says what heartbeats tell of one source. A source that is new, or
// has fallen ill or recovered, gets a heartbeat at once.
func (s *Session) SetHealth(ctx context.Context, h schemas.SourceHealth) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h.Problem != nil { // an outside system's words, of any length and encoding
		h.Problem = new(cut(strings.ToValidUTF8(*h.Problem, "\uFFFD"), 1000))
	}
	i := slices.IndexFunc(s.health, func(old schemas.SourceHealth) bool { return old.SourceName == h.SourceName })
	news := i < 0 || s.health[i].Healthy != h.Healthy || s.health[i].Backlog > 0 && h.Backlog == 0
	if i < 0 {
		s.health = append(s.health, h)
	} else {
		s.health[i] = h
	}
	if !news {
		return nil
	}
	return s.heartbeat(ctx, nil, schemas.Heartbeat{})
}

// keepCheckpoints saves one now and then, until the session ends. A checkpoint
// that cannot be saved only costs time at the next start, so publishing goes on.
func (s *Session) keepCheckpoints() {
	for wait := s.cfg.CheckpointEvery; retry.Sleep(s.ctx, wait) == nil; {
		began := time.Now()
		if err := s.checkpoint(s.ctx); err != nil && s.ctx.Err() == nil {
			s.cfg.Log.Warn("cannot save the checkpoint", "error", err)
		}
		// A large state is saved less often, so that saving takes a tenth of the time at most.
		wait = min(max(s.cfg.CheckpointEvery, 10*time.Since(began)), s.cfg.CheckpointEvery+time.Minute)
	}
}

// checkpoint saves the ledger as it is now, once the topic has caught up with it.
func (s *Session) checkpoint(ctx context.Context) (err error) {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	last, unsaved := s.cutAll(), s.unsaved
	var c *Checkpoint
	if unsaved {
		c, err = s.ledger.snapshot()
	}
	s.unsaved = false
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		s.unsaved = s.unsaved || err != nil
		s.mu.Unlock()
	}()

	err = errors.Join(err, s.await(ctx, last))
	if err != nil || !unsaved {
		return err
	}
	c.ProducerID = s.producer.ID
	for _, r := range last {
		c.Places = append(c.Places, r.place)
	}
	data, err := c.marshal(s.cfg.Key)
	if err != nil {
		return err
	}
	return s.cfg.Store.Save(ctx, s.cfg.Stream, data)
}
