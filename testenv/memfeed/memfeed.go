// Package memfeed is a topic in memory, for testing a source without a broker.
// Events pass through Avro, and a restart folds them back, as with Kafka.
package memfeed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
)

// ErrCrash is what every call returns between a planned crash and Restart.
var ErrCrash = errors.New("memfeed: crashed")

// Feed is a producer.Output.
type Feed struct {
	t    testing.TB
	name string

	mu         sync.Mutex
	state      producer.State
	events     []*schemas.Event
	seq        map[string]int64
	marks      map[string]string
	writesLeft int // writes before the crash; negative if none is planned
	snapshot   []byte
	covered    int // the events in snapshot
}

// New returns an empty feed for one source, folding into state.
func New(t testing.TB, sourceName string, state producer.State) *Feed {
	return &Feed{t: t, name: sourceName, state: state, writesLeft: -1, seq: map[string]int64{}, marks: map[string]string{}}
}

// Events returns all that has been published.
func (f *Feed) Events() []*schemas.Event {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.events)
}

// CrashAfter lets n more events or marks through, and fails the rest.
func (f *Feed) CrashAfter(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.writesLeft = n
}

// Checkpoint snapshots the state for later restarts, and returns the size.
func (f *Feed) Checkpoint() int {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	snapshot, err := f.state.Snapshot()
	if err != nil {
		f.t.Fatal(err)
	}
	f.snapshot, f.covered = snapshot, len(f.events)
	return len(snapshot)
}

// LoseCheckpoint makes the next restart fold the whole topic.
func (f *Feed) LoseCheckpoint() { f.snapshot, f.covered = nil, 0 }

// Restart recovers into state: the checkpoint, then the later events key by key.
func (f *Feed) Restart(state producer.State) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := state.Restore(f.snapshot); err != nil {
		f.t.Fatal(err)
	}
	rest := slices.Clone(f.events[f.covered:])
	slices.SortStableFunc(rest, func(a, b *schemas.Event) int { return strings.Compare(b.EventKey, a.EventKey) })
	for _, e := range rest {
		state.Fold(e)
	}
	f.state = state
	f.writesLeft = -1
}

// Append implements producer.Output.
func (f *Feed) Append(ctx context.Context, e *schemas.Event) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.write(ctx, e)
}

func (f *Feed) write(ctx context.Context, e *schemas.Event) error {
	if f.writesLeft == 0 {
		return ErrCrash
	}
	f.writesLeft--
	if e == nil {
		return nil
	}
	f.seq[e.EventKey]++
	e.Feed, e.Generation, e.Seq, e.SourceName = "test", "1", f.seq[e.EventKey], &f.name
	e.PublishedAt = time.Now().UTC()
	if e.EventID == "" {
		e.EventID = fmt.Sprintf("%s#%d", e.EventKey, e.Seq)
	}
	value, err := schemas.NewEncoder().Encode(e)
	if err != nil {
		return err
	}
	stored, err := new(schemas.Decoder).Decode(ctx, value)
	if err != nil {
		return err
	}
	f.events = append(f.events, stored)
	f.state.Fold(e)
	return nil
}

// Flush implements producer.Output.
func (f *Feed) Flush(context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.writesLeft == 0 {
		return ErrCrash
	}
	return nil
}

// ReadBack gives the events of some keys, as the producer's Output does.
func (f *Feed) ReadBack(_ context.Context, keys []string, each func(*schemas.Event)) error {
	for _, e := range f.Events() {
		if slices.Contains(keys, e.EventKey) {
			each(e)
		}
	}
	return nil
}

// Mark implements producer.Output.
func (f *Feed) Mark(name string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.marks[name]
}

// SetMark implements producer.Output.
func (f *Feed) SetMark(ctx context.Context, name, value string, notice *schemas.Event) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.write(ctx, notice); err != nil {
		return err
	}
	f.marks[name] = value
	return nil
}

// Expect implements producer.Output.
func (f *Feed) Expect(string, int64) {}
