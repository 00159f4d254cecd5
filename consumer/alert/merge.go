package alert

import (
	"context"
	"slices"
	"sync"

	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/internal/feed"
)

// lane is one partition of the feed.
type lane struct {
	stream string
	// at follows the last batch that was judged whole.
	at consumer.Position
	// end is the partition's as of the last look, and read as of the last round.
	// at can stay short of them, behind records that are not the feed's.
	end, read int64

	batches chan *consumer.Batch
	err     error // set before batches is closed
	batch   *consumer.Batch
	next    int     // in batch
	origin  *origin // of batch, and nil between batches
}

// origin is where to read a batch again.
type origin struct {
	lane      *lane
	at        consumer.Position
	published int64 // its first event's
	number    int64 // orders origins, as offsets do not when a topic is made anew
}

// ends calls each with the present end of every partition that rules read.
func ends(ctx context.Context, r Reader, each func(stream string, end consumer.Position)) error {
	for _, stream := range []string{feed.Edits, feed.DDL, feed.Jobs} {
		opts := consumer.Options{Streams: []string{stream}, Latest: true, OnStart: func(_, ends []consumer.Position) {
			for _, end := range ends {
				each(stream, end)
			}
		}}
		if err := r.Read(ctx, opts, func(context.Context, *consumer.Batch) error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

// look returns the lanes that have news.
func (g *engine) look(ctx context.Context) (behind []*lane, err error) {
	err = ends(ctx, g.Reader, func(stream string, end consumer.Position) {
		i := slices.IndexFunc(g.lanes, func(l *lane) bool { return l.at.Topic == end.Topic && l.at.Partition == end.Partition })
		if i < 0 {
			i, g.lanes = len(g.lanes), append(g.lanes, &lane{at: consumer.Position{Topic: end.Topic, Partition: end.Partition}})
		}
		l := g.lanes[i]
		if l.stream, l.end = stream, end.Offset; l.end != l.read {
			behind = append(behind, l)
		}
	})
	return behind, err
}

// catchUp judges all that was published before it was called, in the order of
// publishing. One Read of all partitions would give them in any order, and windows
// would then have to stay open, in memory, until the last had been read.
func (g *engine) catchUp(ctx context.Context) error {
	lanes, err := g.look(ctx)
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, l := range lanes {
		l.batches = make(chan *consumer.Batch)
		opts := consumer.Options{Streams: []string{l.stream}, From: []consumer.Position{l.at}, OnlyFrom: true, Heartbeats: true}
		wg.Go(func() { l.fetch(ctx, g.Reader, opts) })
	}
	for {
		var first *lane
		for _, l := range lanes {
			if err := g.fill(ctx, l); err != nil {
				return err
			}
			if l.batch != nil && (first == nil || l.batch.Events[l.next].PublishedAt.Before(first.batch.Events[first.next].PublishedAt)) {
				first = l
			}
		}
		if first == nil {
			return nil
		}
		if err := g.judge(ctx, first.batch.Events[first.next], first.origin); err != nil {
			return err
		}
		if first.next++; first.next == len(first.batch.Events) {
			first.at, first.batch, first.origin = first.batch.Next, nil, nil
		}
	}
}

func (l *lane) fetch(ctx context.Context, r Reader, opts consumer.Options) {
	defer close(l.batches)
	l.err = r.Read(ctx, opts, func(ctx context.Context, b *consumer.Batch) error {
		select {
		case l.batches <- b:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
}

// fill waits until a lane has an event to judge, or has reached its end.
func (g *engine) fill(ctx context.Context, l *lane) error {
	for l.batch == nil && l.batches != nil {
		b, more := <-l.batches
		switch {
		case !more:
			l.batches, l.read = nil, l.end
			return l.err
		case len(b.Events) == 0:
			l.at = b.Next
		default:
			g.batches++
			l.batch, l.next, l.origin = b, 0, &origin{l, l.at, b.Events[0].PublishedAt.UnixMilli(), g.batches}
			return g.saveIfDue(ctx)
		}
	}
	return nil
}
