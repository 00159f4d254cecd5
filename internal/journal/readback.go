package journal

import (
	"context"
	"fmt"

	"github.com/auditfeed/auditfeed/schemas"
)

// ReadBack flushes, and then calls each with every event of those keys that the
// topic holds up to that point, in order per key. The calls never overlap, and
// each may keep the events.
//
// It believes what a recovery without a checkpoint would believe. So it leaves out
// foreign records, batches signed by a key that was not given and, of course,
// whatever retention has trimmed. Heartbeats are left out too.
//
// It reads the keys' partitions from their start, and holds up no Append meanwhile.
// After an error, what each was given is incomplete, but the session goes on.
func (s *Session) ReadBack(ctx context.Context, keys []string, each func(*schemas.Event)) error {
	s.mu.Lock()
	last := s.cutAll()
	s.mu.Unlock()
	if err := s.await(ctx, last); err != nil {
		return err
	}

	sv := &survey{Writer: s.Writer, topic: s.topic, decoder: s.newDecoder(), onlyKeys: map[string]bool{}}
	sv.each = func(e *schemas.Event) {
		if e.Heartbeat == nil {
			each(e)
		}
	}
	partitions := map[int]bool{}
	for _, key := range keys {
		sv.onlyKeys[key] = true
		partitions[s.router.Route([]byte(key))] = true
	}
	for i := range partitions {
		sv.trails = append(sv.trails, &trail{Partition: s.lanes[i].partition})
	}
	return sv.eachTrail(ctx, func(ctx context.Context, t *trail) error {
		flushed := last[t.Index].place
		start, end, err := s.cfg.Kafka.Bounds(ctx, t.Partition)
		if err != nil {
			return err
		}
		t.start, t.end = start, min(end, flushed.Offset)
		if err := sv.readPartition(ctx, t, new(Checkpoint)); err != nil {
			return err
		}
		if start < flushed.Offset && t.chain.Head() != flushed.Head {
			return fmt.Errorf("read back %s: its seals do not lead to batch %d, which was stored before offset %d", t.Partition, flushed.Head.Number, flushed.Offset)
		}
		return nil
	})
}
