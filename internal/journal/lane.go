package journal

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/seal"
)

// A lane has this many batches: one in flight, one waiting and one being filled.
const batchesPerLane = 3

// A lane writes one partition. Its first half is guarded by the session's lock,
// and its second belongs to run.
type lane struct {
	s     *Session
	size  int         // at which a batch is full
	free  chan *batch // to take one is to wait for room
	queue chan *batch // has room for all, so sending never blocks
	open  *batch
	last  *receipt // of the last batch that was cut

	partition kafka.Partition
	appender  *kafka.Appender
	place     Place
	ackedAt   atomic.Int64 // Unix milliseconds
}

type batch struct {
	data    []byte // the keys and values of records
	records []kafka.Record
	weight  int
	receipt *receipt
}

// A receipt's place is set before stored is closed.
type receipt struct {
	stored chan struct{}
	place  Place
}

func (s *Session) newLane(t *trail, appender *kafka.Appender, size int) *lane {
	l := &lane{
		s: s, size: size, free: make(chan *batch, batchesPerLane), queue: make(chan *batch, batchesPerLane),
		partition: t.Partition, appender: appender, place: t.place(),
	}
	l.last = &receipt{make(chan struct{}), l.place}
	close(l.last.stored)
	for range batchesPerLane {
		l.free <- new(batch)
	}
	l.ackedAt.Store(s.began.UnixMilli())
	appender.Guard = func() error {
		if idle := l.idle(); idle > staleAfter {
			return fmt.Errorf("its last acknowledgement is %s old, so another producer may have come and been forgotten", idle.Round(time.Minute))
		}
		return nil
	}
	return l
}

func (l *lane) idle() time.Duration { return l.s.now().Sub(time.UnixMilli(l.ackedAt.Load())) }

// weight is the most that a record takes up in a Kafka batch.
func weight(r *kafka.Record) int {
	n := kafka.RecordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += kafka.RecordOverhead + len(h.Key) + len(h.Value)
	}
	return n
}

// add copies r into the open batch, and waits if the lane has none to spare.
func (l *lane) add(ctx context.Context, r kafka.Record) error {
	w := weight(&r)
	if b := l.open; b != nil && (b.weight+w > l.size || len(b.records) == seal.MaxRecords) {
		l.cut()
	}
	if l.open == nil {
		select {
		case l.open = <-l.free:
		case <-l.s.ctx.Done():
			return l.s.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	b := l.open
	if need := len(b.data) + w; need > cap(b.data) && need > l.size/8 {
		// A batch that has come this far will fill, and growing by steps would overshoot.
		// Earlier records keep the old copy, which is whole.
		b.data = make([]byte, 0, max(w, l.size))
	}
	start := len(b.data)
	b.data = append(append(b.data, r.Key...), r.Value...)
	r.Key, r.Value = b.data[start:start+len(r.Key)], b.data[start+len(r.Key):]
	b.records, b.weight = append(b.records, r), b.weight+w
	return nil
}

// cut sends off the open batch, if there is one.
func (l *lane) cut() {
	if l.open != nil {
		l.last = &receipt{stored: make(chan struct{})}
		l.open.receipt = l.last
		l.queue <- l.open
		l.open = nil
	}
}

// run stores one batch at a time, and none after a failure.
func (l *lane) run() {
	for {
		select {
		case <-l.s.ctx.Done():
			return
		case b := <-l.queue:
			if err := l.store(b); err != nil {
				l.s.fail(err)
				return
			}
			b.receipt.place = l.place
			close(b.receipt.stored)
			if cap(b.data) > 2*l.size {
				b.data = nil // one huge event must not keep its memory
			}
			clear(b.records)
			l.free <- &batch{data: b.data[:0], records: b.records[:0]}
		}
	}
}

func (l *lane) store(b *batch) error {
	cfg := &l.s.cfg
	sealed := seal.New(cfg.Stream, l.partition.Index, l.place.Head, b.records, cfg.Key)
	last := &b.records[len(b.records)-1]
	last.Headers = append(last.Headers, kafka.Header{Key: seal.Header, Value: []byte(sealed.String())})

	sentAt := l.s.now()
	offset, err := l.appender.Append(l.s.ctx, b.records)
	if err != nil {
		return err
	}
	if offset != l.place.Offset {
		return fmt.Errorf("a batch went to offset %d of %s, not %d: something else has written there", offset, l.partition, l.place.Offset)
	}
	l.place = Place{offset + int64(len(b.records)), sealed.Head()}
	l.ackedAt.Store(sentAt.UnixMilli())
	return nil
}
