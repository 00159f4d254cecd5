package journal

import (
	"context"
	"sync"
	"time"

	"github.com/auditfeed/auditfeed/schemas"
)

// Memory numbers and folds events as a Session does, but hands them to a
// function and remembers nothing when it is gone. It serves "run --stdout".
type Memory struct {
	emit  func(*schemas.Event) error
	flush func() error

	ctx  context.Context
	fail context.CancelCauseFunc

	mu    sync.Mutex
	state *topicState
}

// NewMemory takes the Feed, Stream and Generation from cfg.
func NewMemory(cfg Config, state State, emit func(*schemas.Event) error, flush func() error) *Memory {
	m := &Memory{emit: emit, flush: flush, state: newTopicState(cfg.Feed, cfg.Stream, state)}
	m.ctx, m.fail = context.WithCancelCause(context.Background())
	m.state.mergeMarks(m.state.nextRevision(markGeneration, cfg.Generation))
	return m
}

// Append numbers e, folds it and emits it.
func (m *Memory) Append(_ context.Context, e *schemas.Event) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state.prepare(e, time.Now())
	m.state.fold(e)
	return m.failOn(m.emit(e))
}

func (m *Memory) failOn(err error) error {
	if err != nil {
		m.fail(err)
	}
	return m.Err()
}

// Flush calls the flush function.
func (m *Memory) Flush(context.Context) error { return m.failOn(m.flush()) }

// Mark returns a fact that SetMark stored, or "".
func (m *Memory) Mark(name string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state.mark(name)
}

// SetMark stores a fact, and appends the notice if there is one.
func (m *Memory) SetMark(ctx context.Context, name, value string, notice *schemas.Event) error {
	m.mu.Lock()
	m.state.mergeMarks(m.state.nextRevision(name, value))
	m.mu.Unlock()
	if notice == nil {
		return nil
	}
	return m.Append(ctx, notice)
}

// SetHealth does nothing, as there are no heartbeats.
func (m *Memory) SetHealth(context.Context, schemas.SourceHealth) error { return nil }

// Done is closed when emit or flush has failed.
func (m *Memory) Done() <-chan struct{} { return m.ctx.Done() }

// Err says why Done is closed.
func (m *Memory) Err() error { return context.Cause(m.ctx) }

// Close flushes.
func (m *Memory) Close(ctx context.Context) error { return m.Flush(ctx) }
