package journal

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/seal"
	"github.com/auditfeed/auditfeed/schemas"
)

// Session is a topic that is open under one epoch; see producer.Journal. It is
// safe for concurrent use, and must be closed.
type Session struct {
	*Writer
	producer kafka.Producer
	topic    kafka.Topic
	maxBatch int // the most that a batch's records may weigh
	began    time.Time

	ctx  context.Context // ends at the first failure, which is its cause
	fail context.CancelCauseFunc
	wg   sync.WaitGroup

	saving sync.Mutex // one checkpoint at a time; taken before mu

	mu       sync.Mutex
	ledger   *ledger
	encoder  *schemas.Encoder
	router   kafka.Router
	lanes    []*lane
	lastKey  []byte // events come in runs of one key, so its route is kept
	lastLane *lane
	health   []schemas.SourceHealth
	unsaved  bool // the checkpoint is behind
}

// queueBytes bounds the memory of a session's batches, however many partitions it has.
const queueBytes = 10 << 20

func (w *Writer) newSession(ctx context.Context, sv *survey, appenders []*kafka.Appender, enc *schemas.Encoder) *Session {
	s := &Session{Writer: w, producer: w.held, topic: sv.topic, began: w.now(), ledger: sv.ledger, encoder: enc}
	s.maxBatch = min(sv.topic.MaxBatch(), 64<<20) - kafka.BatchOverhead - len(seal.Header) - seal.MaxSize
	s.ctx, s.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	batchSize := min(s.maxBatch, max(32<<10, min(512<<10, queueBytes/(batchesPerLane*len(sv.trails)))))
	for i, t := range sv.trails {
		l := s.newLane(t, appenders[i], batchSize)
		s.lanes = append(s.lanes, l)
		s.wg.Go(l.run)
	}
	return s
}

// Append numbers e, folds it and queues it.
func (s *Session) Append(ctx context.Context, e *schemas.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.put(ctx, e, nil)
}

// put queues e in a lane, or in its key's if that is nil. Unless it returns nil,
// the ledger has not changed.
func (s *Session) put(ctx context.Context, e *schemas.Event, l *lane) error {
	if s.ctx.Err() != nil {
		return s.Err()
	}
	s.ledger.stamp(e, s.now())
	if s.lastLane == nil || string(s.lastKey) != e.EventKey {
		s.lastKey = append(s.lastKey[:0], e.EventKey...)
		s.lastLane = s.lanes[s.router.Route(s.lastKey)]
	}
	if l == nil {
		l = s.lastLane
	}
	r := kafka.Record{Time: e.PublishedAt, Key: s.lastKey}
	if e.Kind == schemas.KindHeartbeat {
		r.Headers = s.heartbeatHeaders(seal.Sealed, s.topic)
	}
	var err error
	r.Value, err = fit(s.encoder, e, s.maxBatch-weight(&r))
	if err != nil {
		return err
	}
	if err := l.add(ctx, r); err != nil {
		return err
	}
	s.ledger.fold(e)
	// A heartbeat alone is worth a checkpoint too: retention moves on regardless.
	s.unsaved = true
	return nil
}

// Flush returns once all that was appended before it is durable.
func (s *Session) Flush(ctx context.Context) error {
	s.mu.Lock()
	last := s.cutAll()
	s.mu.Unlock()
	return s.await(ctx, last)
}

// cutAll sends off every open batch, and returns each lane's last receipt.
func (s *Session) cutAll() []*receipt {
	last := make([]*receipt, len(s.lanes))
	for i, l := range s.lanes {
		l.cut()
		last[i] = l.last
	}
	return last
}

func (s *Session) await(ctx context.Context, receipts []*receipt) error {
	for _, r := range receipts {
		select {
		case <-r.stored:
		case <-s.ctx.Done():
			return s.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return s.Err()
}

// Mark returns a fact that SetMark stored, or "".
func (s *Session) Mark(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ledger.mark(name)
}

// Marks returns all the stored facts.
func (s *Session) Marks() []schemas.Mark {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ledger.allMarks()
}

// SetMark stores a fact in a notice or, if that is nil, a heartbeat. It holds the
// lock throughout, so that no other heartbeat can carry the fact into the topic
// ahead of what it covers, or of its notice.
func (s *Session) SetMark(ctx context.Context, name, value string, notice *schemas.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.await(ctx, s.cutAll())
	if err != nil {
		return err
	}
	if mark := s.ledger.revise(name, value); notice != nil {
		notice.Notice.Marks = mark
		err = s.put(ctx, notice, nil)
	} else {
		err = s.heartbeat(ctx, nil, schemas.Heartbeat{Marks: mark})
	}
	if err == nil {
		err = s.awaitOrFail(ctx)
	}
	return err
}

// awaitOrFail ends the session if the caller will not wait for the queued batches.
func (s *Session) awaitOrFail(ctx context.Context) error {
	err := s.await(ctx, s.cutAll())
	if err != nil {
		s.fail(err)
	}
	return err
}

// Done is closed when the session has failed or is closed.
func (s *Session) Done() <-chan struct{} { return s.ctx.Done() }

// Err says why Done is closed. Unless it is a refusal, the Writer can open again.
func (s *Session) Err() error { return final(context.Cause(s.ctx)) }

var errClosed = errors.New("the journal is closed")

// Close makes all that was appended durable and saves a checkpoint, unless the
// session has failed or ctx ends first.
func (s *Session) Close(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { s.fail(context.Cause(ctx)) })()
	err := context.Cause(ctx)
	if err == nil {
		err = s.checkpoint(ctx)
	}
	s.stop(errClosed)
	return err
}

func (s *Session) stop(cause error) {
	s.fail(cause)
	s.wg.Wait()
}
