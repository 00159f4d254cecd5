// Package tasks runs warehouse statements in the background for an owner that has
// one goroutine, and keeps one bad table from holding up the others.
//
// Tables are read many to a statement, because a warehouse charges by the statement.
// When such a statement fails or falls silent, nothing says which table is at fault.
// So its tables are tried again in ever smaller groups, until the one at fault is
// alone. Runner notices the silence, and Retry remembers how small the groups are.
package tasks

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// ErrSlow ends a task that fell silent, so that it can be split.
var ErrSlow = errors.New("the statement gave no row for too long")

// Kind is a sort of task. Kinds do not take each other's room.
type Kind struct {
	// Limit is how many may run at once. Slow ones are not counted, up to three
	// times as many in all.
	Limit int
	// Patience multiplies how long one may be silent before it is slow.
	Patience time.Duration
}

// Task is work in a goroutine. The owner sets the exported fields before Start.
type Task struct {
	Kind *Kind
	// Split is true if the task is one of the groups that a failed task left.
	Split bool

	cancel  context.CancelCauseFunc
	steps   atomic.Uint64 // odd while the task waits for something else than the warehouse
	subject atomic.Pointer[subject]

	// These are the owner's.
	began, movedAt time.Time
	seenSteps      uint64
	slow, wasSlow  bool
}

type subject struct {
	name      string
	divisible bool
}

// WaitsFor names what the task's present statement reads, and says whether smaller
// groups would let some of the task's work go on without it.
func (t *Task) WaitsFor(name string, divisible bool) {
	t.subject.Store(&subject{name, divisible})
	t.Step()
}

// Step is a sign of life, such as a row.
func (t *Task) Step() { t.steps.Add(2) }

// Elsewhere runs f, whose time is not the warehouse's fault.
func (t *Task) Elsewhere(f func() error) error {
	t.steps.Add(1)
	defer t.steps.Add(1)
	return f()
}

// Slow reports whether the task was silent for too long at the last Collect.
func (t *Task) Slow() bool { return t.slow }

// Runner runs tasks. Only its owner calls its methods, except for Post and Signal.
type Runner struct {
	// SlowAfter is the shortest silence that makes a task slow.
	SlowAfter time.Duration

	running     []*Task
	succeededAt time.Time
	usual       time.Duration // how long the last good task of an ordinary kind took
	goroutines  sync.WaitGroup

	mu     sync.Mutex
	posted []func() error
	wake   chan struct{}
}

// NewRunner returns a Runner with no tasks.
func NewRunner() *Runner { return &Runner{SlowAfter: 3 * time.Second, wake: make(chan struct{})} }

// Start runs work in a goroutine. Its context is for statements only, since it ends
// if the task is to be split. A later Collect calls done with work's error.
func (r *Runner) Start(ctx context.Context, t *Task, work func(context.Context) error, done func(error) error) {
	ctx, t.cancel = context.WithCancelCause(ctx)
	t.began = time.Now()
	t.movedAt = t.began
	r.running = append(r.running, t)
	r.goroutines.Go(func() {
		err := work(ctx)
		if err != nil && errors.Is(context.Cause(ctx), ErrSlow) {
			err = ErrSlow
		}
		t.cancel(nil)
		took := time.Since(t.began)
		r.post(func() error {
			r.end(t, took, err)
			return done(err)
		})
		r.Signal()
	})
}

func (r *Runner) end(t *Task, took time.Duration, err error) {
	r.running = slices.DeleteFunc(r.running, func(other *Task) bool { return other == t })
	if err != nil {
		return
	}
	r.succeededAt = time.Now()
	if s := t.subject.Load(); s != nil && s.divisible && t.Kind.Patience == 1 {
		r.usual = took // a lone table that is slow says nothing of the warehouse
	}
}

// Post has the next Collect call apply, in the owner's goroutine.
func (r *Runner) Post(apply func()) {
	r.post(func() error {
		apply()
		return nil
	})
}

func (r *Runner) post(apply func() error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.posted = append(r.posted, apply)
}

// Signal closes Wake, as the end of a task does.
func (r *Runner) Signal() {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.wake:
	default:
		close(r.wake)
	}
}

// Wake is closed once a task has ended since the last Collect. It is nil if none is running.
func (r *Runner) Wake() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.running) == 0 {
		return nil
	}
	return r.wake
}

// Wait returns when a task ends, when a positive limit has passed, or when it is
// time to look for slow tasks.
func (r *Runner) Wait(ctx context.Context, limit time.Duration) error {
	if limit <= 0 || limit > r.SlowAfter/4 {
		limit = r.SlowAfter / 4
	}
	select {
	case <-r.Wake():
	case <-time.After(limit):
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return nil
}

// Collect applies what tasks have posted, and ends the slow ones that can be split.
// It returns the errors of the done functions.
func (r *Runner) Collect() (err error) {
	r.mu.Lock()
	posted := r.posted
	r.posted, r.wake = nil, make(chan struct{})
	r.mu.Unlock()
	for _, apply := range posted {
		err = errors.Join(err, apply())
	}
	for _, t := range r.running {
		r.watch(t)
	}
	return err
}

// watch must tell a slow table from a slow warehouse, such as one that is starting,
// where splitting would only multiply the statements. So patience grows with how long
// good statements take, and a group is split again only if another has got through.
func (r *Runner) watch(t *Task) {
	if steps := t.steps.Load(); steps != t.seenSteps || steps%2 == 1 {
		t.seenSteps, t.movedAt = steps, time.Now()
	}
	t.slow = time.Since(t.movedAt) > max(r.SlowAfter, 4*r.usual)*t.Kind.Patience
	t.wasSlow = t.wasSlow || t.slow
	if s := t.subject.Load(); t.slow && s != nil && s.divisible && (!t.Split || r.succeededAt.After(t.began)) {
		t.cancel(ErrSlow)
	}
}

// Running counts the tasks of a kind.
func (r *Runner) Running(kind *Kind) (n int) {
	for _, t := range r.running {
		if t.Kind == kind {
			n++
		}
	}
	return n
}

// HasRoom reports whether another task of a kind may start.
func (r *Runner) HasRoom(kind *Kind) bool {
	moving := 0
	for _, t := range r.running {
		if t.Kind == kind && !t.slow {
			moving++
		}
	}
	return moving < kind.Limit && r.Running(kind) < 3*kind.Limit
}

// Stuck names what tasks have been waiting for so long that someone should be told.
func (r *Runner) Stuck() (names []string) {
	for _, t := range r.running {
		if s := t.subject.Load(); s != nil && time.Since(t.movedAt) > 4*r.SlowAfter*t.Kind.Patience {
			names = append(names, s.name)
		}
	}
	return names
}

// Close waits for the goroutines, whose context must have ended.
func (r *Runner) Close() { r.goroutines.Wait() }
