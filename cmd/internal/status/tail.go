package status

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/auditfeed/auditfeed/checkpoint"
	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/retry"
	"github.com/auditfeed/auditfeed/internal/seal"
	"github.com/auditfeed/auditfeed/schemas"
)

const (
	// tailRecords is how far back a partition is read, however long it is.
	tailRecords = 1000
	// tailRefreshEvery is the least time between two reads for the page.
	tailRefreshEvery = 5 * time.Second
	// A page waits up to tailWait for a tail that is older than tailStale.
	tailStale = 15 * time.Second
	tailWait  = 3 * time.Second
)

// Tail knows a feed from the recent end of its topics and from its checkpoint. It
// joins no group and writes nothing.
type Tail struct {
	feed            *feed.Feed
	reader          *consumer.Reader
	store           checkpoint.Store
	refreshRequests chan struct{}

	// These belong to whoever calls Refresh.
	positions   map[kafka.Partition]consumer.Position
	heartbeatAt map[string]time.Time // by stream, the heartbeat that the sources are from
	skipped     bool                 // some edits were never read

	mu      sync.Mutex
	summary *summary
	unread  []string
	fresh   chan struct{} // closed while the tail is fresh enough to show
}

// NewTail connects to nothing. reader and store are f's, and stay the caller's to close.
func NewTail(f *feed.Feed, reader *consumer.Reader, store checkpoint.Store) *Tail {
	return &Tail{
		feed: f, reader: reader, store: store, refreshRequests: make(chan struct{}, 1), summary: newSummary(), fresh: make(chan struct{}),
		positions: map[kafka.Partition]consumer.Position{}, heartbeatAt: map[string]time.Time{},
	}
}

// Read returns a report from the topics alone.
func Read(ctx context.Context, opts Options) (*Report, error) {
	if err := opts.Tail.Refresh(ctx); err != nil {
		return nil, err
	}
	b := newSummary()
	unread := opts.Tail.copyTo(b)
	return NewMonitor(opts).report(b, "", unread), nil
}

// RefreshLoop refreshes the tail while someone looks at it, until ctx ends. A process
// that nobody looks at reads nothing.
func (t *Tail) RefreshLoop(ctx context.Context) {
	var stale <-chan time.Time // nil while the tail is stale
	for {
		select {
		case <-ctx.Done():
			return
		case <-stale:
			t.mu.Lock()
			t.fresh = make(chan struct{})
			t.mu.Unlock()
			stale = nil
		case <-t.refreshRequests:
			_ = t.Refresh(ctx) // the next report says what could not be read
			if stale == nil {
				close(t.fresh)
			}
			_ = retry.Sleep(ctx, tailRefreshEvery)
			stale = time.After(tailStale - tailRefreshEvery)
		}
	}
}

// requestRefresh asks RefreshLoop for a refresh, and waits a little for it if the tail
// is stale: an old one would make a working publisher look silent.
func (t *Tail) requestRefresh(ctx context.Context) {
	select {
	case t.refreshRequests <- struct{}{}:
	default:
	}
	t.mu.Lock()
	fresh := t.fresh
	t.mu.Unlock()
	select {
	case <-fresh:
	case <-ctx.Done():
	case <-time.After(tailWait):
	}
}

// copyTo fills an empty summary.
func (t *Tail) copyTo(b *summary) (unread []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	b.merge(t.summary)
	maps.Copy(b.sources, t.summary.sources)
	return t.unread
}

// Refresh reads what is new. It does without a topic that is absent or forbidden,
// and fails only if it can read none. Calls must not overlap.
func (t *Tail) Refresh(ctx context.Context) (err error) {
	var unread []string
	found := false
	for _, stream := range feed.EventStreams() {
		exists, readErr := t.read(ctx, stream)
		if readErr == nil {
			found = found || exists
			continue
		}
		unread = append(unread, firstLine(fmt.Sprintf("%s: %v", stream, readErr), maxDetail))
		if r, ok := errors.AsType[*refusal.Error](readErr); !ok || !r.Setting {
			err = readErr
			break // an outage, which each further topic would wait out again
		} else if err == nil {
			err = readErr
		}
	}
	if t.skipped {
		if err := t.readCheckpoint(ctx); err != nil {
			unread = append(unread, firstLine(fmt.Sprintf("input tables without a recent edit: %v", err), maxDetail))
		}
	}
	t.mu.Lock()
	t.unread = unread
	t.mu.Unlock()
	switch {
	case found:
		return nil
	case err == nil:
		return refusal.Setting(fmt.Errorf("feed %s has no topics", t.feed.Name()), `check --feed and --brokers, or start the feed with "auditfeed run"`)
	}
	return err
}

func (t *Tail) read(ctx context.Context, stream string) (exists bool, err error) {
	topic := t.feed.Topic(stream)
	n, err := t.feed.Kafka.Partitions(ctx, topic)
	if err != nil || n == 0 {
		return false, err
	}
	// What is foreign or broken is for verify to report.
	opts := consumer.Options{Streams: []string{stream}, Heartbeats: true, OnProblem: func(consumer.Problem) error { return nil }}
	for i := range n {
		p := kafka.Partition{Topic: topic, Index: i}
		start, end, err := t.feed.Kafka.Bounds(ctx, p)
		if err != nil {
			return true, err
		}
		at := t.positions[p]
		if from := max(start, end-tailRecords); at.Offset < from {
			at = consumer.Position{Offset: from}
			t.skipped = t.skipped || stream == feed.Edits
		}
		at.Topic, at.Partition = topic, i
		opts.From = append(opts.From, at)
	}
	return true, t.reader.Read(ctx, opts, func(_ context.Context, b *consumer.Batch) error {
		t.positions[kafka.Partition{Topic: topic, Index: b.Next.Partition}] = b.Next
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, e := range b.Events {
			t.add(stream, e)
		}
		return nil
	})
}

func (t *Tail) add(stream string, e *schemas.Event) {
	if stream == feed.Alerts && e.Heartbeat != nil {
		return // the alerter's, which says nothing of the publisher
	}
	newest := t.summary.newest
	t.summary.add(e)
	if stream == feed.Alerts {
		t.summary.newest = newest
	}
	if e.Heartbeat == nil || len(e.Heartbeat.SourceStates) == 0 || e.PublishedAt.Before(t.heartbeatAt[stream]) {
		return
	}
	t.heartbeatAt[stream] = e.PublishedAt
	maps.DeleteFunc(t.summary.sources, func(k sourceKey, _ Source) bool { return k.stream == stream })
	for _, h := range e.Heartbeat.SourceStates {
		s := newSource(stream, h)
		t.summary.sources[sourceKey{s.Name, stream}] = s
	}
}

// readCheckpoint adds the input tables whose edits all lie before the tail.
func (t *Tail) readCheckpoint(ctx context.Context) error {
	data, err := t.store.Load(ctx, t.feed.Stream(feed.Edits))
	if err != nil {
		return err
	}
	if data == nil {
		return errors.New("there is no checkpoint")
	}
	c, err := journal.ParseCheckpoint(data, seal.NewKeys(t.feed.PublicKeys...))
	if err != nil {
		return fmt.Errorf("read the checkpoint: %w", err)
	}
	t.skipped = false
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, seq := range c.Seqs {
		// Notices about a source or the feed have keys too, which are names.
		if uuid.Validate(key) != nil {
			continue
		}
		if table := t.summary.table(key); table != nil {
			table.seq = max(table.seq, seq)
		}
	}
	return nil
}
