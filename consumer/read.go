package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/retry"
)

// Read calls handle until the present end is reached, or with Options.Follow
// until ctx ends. It returns handle's first error, and then has committed nothing
// of that Batch. Partitions come in any order among themselves.
func (r *Reader) Read(ctx context.Context, opts Options, handle Handler) error {
	if len(opts.Streams) == 0 {
		opts.Streams = feed.EventStreams()
	}
	x := &read{feed: r.feed, opts: opts, handle: handle, streams: map[string]string{}, reached: map[kafka.Partition]Position{}}
	for _, stream := range opts.Streams {
		if !slices.Contains(feed.EventStreams(), stream) {
			return refusal.Setting(fmt.Errorf("a feed has no stream %q", stream), "use "+strings.Join(feed.EventStreams(), ", "))
		}
		x.streams[r.feed.Topic(stream)] = stream
	}
	for _, p := range opts.From {
		x.reached[kafka.Partition{Topic: p.Topic, Index: p.Partition}] = p
	}
	if opts.OnlyFrom && opts.Group != "" {
		return refusal.Setting(errors.New("a group deals out its own partitions"), "set OnlyFrom or Group, not both")
	}
	round := x.alone
	if opts.Group != "" {
		if r.feed.Kafka == nil {
			return refusal.Setting(errors.New("a consumer group needs Kafka"), "give --brokers")
		}
		m := &member{read: x, group: r.feed.Kafka.Group(opts.Group, r.feed.SessionTimeout)}
		defer m.group.Leave(ctx)
		round = m.round
	}
	for {
		if err := x.round(ctx, round); !errors.Is(err, errChanged) && !errors.Is(err, kafka.ErrRebalance) {
			return err
		}
	}
}

// read is one call of Read. It goes in rounds, each over one set of partitions.
type read struct {
	feed    *feed.Feed
	opts    Options
	handle  Handler
	streams map[string]string // by topic
	// known are the partitions of the first round, less those that the group was
	// waiting for. Any other is read from its beginning, whatever Options.Latest says.
	known []kafka.Partition
	begun bool

	calling sync.Mutex // held while the caller's code runs

	mu      sync.Mutex
	reached map[kafka.Partition]Position
}

var errChanged = errors.New("the feed's partitions have changed")

// lookEvery is how often a follower looks for topics and partitions that are new or gone.
const lookEvery = 2 * time.Second

func (x *read) round(ctx context.Context, run func(context.Context, []kafka.Partition) error) error {
	all, err := x.partitions(ctx, x.topics())
	if err != nil {
		return err
	}
	if len(all) == 0 {
		none := fmt.Errorf("there is no topic %s", strings.Join(x.topics(), " or "))
		if !x.opts.Follow {
			return x.refuseIfNoFeed(ctx, none)
		}
		x.feed.Log.Warn("waiting for the feed to begin", "cause", none)
	}
	if !x.begun {
		x.known, x.begun = all, true
	}
	if !x.opts.Follow {
		return run(ctx, all)
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return run(ctx, all) })
	g.Go(func() error {
		for {
			if err := retry.Sleep(ctx, lookEvery); err != nil {
				return err
			}
			if now, err := x.partitions(ctx, x.topics()); err != nil {
				return err
			} else if !slices.Equal(now, all) {
				return errChanged
			}
		}
	})
	return g.Wait()
}

// refuseIfNoFeed tells a feed that has no alerts yet, say, from a misspelt name.
func (x *read) refuseIfNoFeed(ctx context.Context, cause error) error {
	for _, stream := range feed.EventStreams() {
		if n, _ := x.feed.Records.Partitions(ctx, x.feed.Topic(stream)); n > 0 {
			return nil
		}
	}
	return refusal.Setting(cause, `check --feed and --brokers, or start the feed with "auditfeed run"`)
}

func (x *read) topics() (topics []string) {
	for _, stream := range x.opts.Streams {
		topics = append(topics, x.feed.Topic(stream))
	}
	return slices.Compact(slices.Sorted(slices.Values(topics)))
}

func (x *read) partitions(ctx context.Context, topics []string) (all []kafka.Partition, err error) {
	for _, topic := range topics {
		n, err := x.feed.Records.Partitions(ctx, topic)
		if err != nil {
			return nil, err
		}
		for i := range n {
			all = append(all, kafka.Partition{Topic: topic, Index: i})
		}
	}
	return all, nil
}

// alone reads partitions side by side.
func (x *read) alone(ctx context.Context, partitions []kafka.Partition) error {
	if x.opts.OnlyFrom {
		var named []kafka.Partition
		for _, at := range x.opts.From {
			p := kafka.Partition{Topic: at.Topic, Index: at.Partition}
			if !slices.Contains(partitions, p) {
				return refusal.Setting(fmt.Errorf("there is no partition %s", p), "check the stream and the partition's number, which counts from 0")
			}
			if !slices.Contains(named, p) {
				named = append(named, p)
			}
		}
		partitions = named
	}
	cursors, err := x.place(ctx, partitions)
	if err != nil {
		return err
	}
	return x.drive(ctx, cursors)
}

// place finds where each partition starts and ends.
func (x *read) place(ctx context.Context, partitions []kafka.Partition) ([]*cursor, error) {
	cursors := make([]*cursor, len(partitions))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(8)
	for i, p := range partitions {
		g.Go(func() (err error) {
			cursors[i], err = x.newCursor(ctx, p)
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	if x.opts.OnStart != nil {
		var from, end []Position
		for _, c := range cursors {
			from, end = append(from, c.position(min(c.from, c.end), "")), append(end, c.position(c.end, ""))
		}
		x.opts.OnStart(from, end)
	}
	return cursors, nil
}

// atOnce is how many partitions a bounded read has in memory. Two cores are busy
// with fewer.
const atOnce = 4

func (x *read) drive(ctx context.Context, cursors []*cursor) error {
	g, ctx := errgroup.WithContext(ctx)
	if !x.opts.Follow {
		g.SetLimit(atOnce)
	}
	for _, c := range cursors {
		g.Go(func() error { return c.run(ctx) })
	}
	return g.Wait()
}

func (x *read) deliver(ctx context.Context, p kafka.Partition, b *Batch) error {
	x.calling.Lock()
	defer x.calling.Unlock()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	next := b.Next
	if err := x.handle(ctx, b); err != nil {
		return err
	}
	x.reach(p, next)
	return nil
}

func (x *read) reach(p kafka.Partition, at Position) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.reached[p] = at
}

func (x *read) at(p kafka.Partition) (Position, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	at, ok := x.reached[p]
	return at, ok
}

func (x *read) report(p Problem) error {
	if x.opts.OnProblem == nil {
		x.feed.Log.Warn(p.String())
		return nil
	}
	x.calling.Lock()
	defer x.calling.Unlock()
	return x.opts.OnProblem(p)
}
