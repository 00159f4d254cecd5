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
	// tailRest is the least time between two reads for the page.
	tailRest = 5 * time.Second
	// A page waits up to tailWait for a tail that is older than tailStale.
	tailStale = 15 * time.Second
	tailWait  = 3 * time.Second
)

// Tail knows a feed from the recent end of its topics and from its checkpoint. It
// joins no group and writes nothing.
type Tail struct {
	feed   *feed.Feed
	reader *consumer.Reader
	store  checkpoint.Store
	wanted chan struct{}

	// These belong to whoever calls Refresh.
	reached map[kafka.Partition]consumer.Position
	beats   map[string]time.Time // by stream, the heartbeat that the sources are from
	skipped bool                 // some edits were never read

	mu     sync.Mutex
	board  *board
	unread []string
	fresh  chan struct{} // closed while the tail is fresh enough to show
}

// NewTail connects to nothing. reader and store are f's, and stay the caller's to close.
func NewTail(f *feed.Feed, reader *consumer.Reader, store checkpoint.Store) *Tail {
	return &Tail{
		feed: f, reader: reader, store: store, wanted: make(chan struct{}, 1), board: newBoard(), fresh: make(chan struct{}),
		reached: map[kafka.Partition]consumer.Position{}, beats: map[string]time.Time{},
	}
}

// Read returns a report from the topics alone.
func Read(ctx context.Context, opts Options) (*Report, error) {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	if err := opts.Tail.Refresh(ctx); err != nil {
		return nil, err
	}
	b := newBoard()
	unread := opts.Tail.copyTo(b)
	return opts.report(b, "", unread), nil
}

// Keep refreshes the tail while someone looks at it, until ctx ends. A process
// that nobody looks at reads nothing.
func (t *Tail) Keep(ctx context.Context) {
	var stale <-chan time.Time // nil while it is
	for {
		select {
		case <-ctx.Done():
			return
		case <-stale:
			t.mu.Lock()
			t.fresh, stale = make(chan struct{}), nil
			t.mu.Unlock()
		case <-t.wanted:
			_ = t.Refresh(ctx) // the next report says what could not be read
			if stale == nil {
				close(t.fresh)
			}
			_ = retry.Sleep(ctx, tailRest)
			stale = time.After(tailStale - tailRest)
		}
	}
}

// want asks Keep for a refresh, and waits a little for it if the tail is stale: an
// old one would make a working publisher look silent.
func (t *Tail) want(ctx context.Context) {
	select {
	case t.wanted <- struct{}{}:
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

// copyTo fills an empty board.
func (t *Tail) copyTo(b *board) (unread []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	b.merge(t.board)
	maps.Copy(b.sources, t.board.sources)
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
		unread = append(unread, line(fmt.Sprintf("%s: %v", stream, readErr), maxDetail))
		if r, ok := errors.AsType[*refusal.Error](readErr); !ok || !r.Setting {
			err = readErr
			break // an outage, which each further topic would wait out again
		} else if err == nil {
			err = readErr
		}
	}
	if t.skipped {
		if err := t.readCheckpoint(ctx); err != nil {
			unread = append(unread, line(fmt.Sprintf("input tables without a recent edit: %v", err), maxDetail))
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
		at := t.reached[p]
		if from := max(start, end-tailRecords); at.Offset < from {
			at, t.skipped = consumer.Position{Offset: from}, t.skipped || stream == feed.Edits
		}
		at.Topic, at.Partition = topic, i
		opts.From = append(opts.From, at)
	}
	return true, t.reader.Read(ctx, opts, func(_ context.Context, b *consumer.Batch) error {
		t.reached[kafka.Partition{Topic: topic, Index: b.Next.Partition}] = b.Next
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
	newest := t.board.newest
	if t.board.add(e); stream == feed.Alerts {
		t.board.newest = newest
	}
	if e.Heartbeat == nil || len(e.Heartbeat.SourceStates) == 0 || e.PublishedAt.Before(t.beats[stream]) {
		return
	}
	t.beats[stream] = e.PublishedAt
	maps.DeleteFunc(t.board.sources, func(k sourceKey, _ Source) bool { return k.stream == stream })
	for _, h := range e.Heartbeat.SourceStates {
		s := newSource(stream, h)
		t.board.sources[sourceKey{s.Name, stream}] = s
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
		if table := t.board.table(key); table != nil {
			table.seq = max(table.seq, seq)
		}
	}
	return nil
}
