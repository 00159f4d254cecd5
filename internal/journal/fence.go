package journal

import (
	"context"
	"fmt"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/seal"
	"github.com/auditfeed/auditfeed/schemas"
)

// fence shuts every earlier writer out of a partition, and folds whatever they
// wrote until then.
func (r *recovery) fence(ctx context.Context, p *partitionProgress, enc *schemas.Encoder) (*kafka.Appender, error) {
	// A new epoch fences only its own producer id, and the id changes when the
	// transactional id expires or its epochs run out.
	for id, unfenced := range p.producers {
		if unfenced && id != r.held.ID {
			if _, _, err := r.writeOpening(ctx, p, enc, kafka.Producer{ID: id, Epoch: kafka.LastEpoch}); err != nil {
				return nil, err
			}
			p.producers[id] = false
		}
	}
	appender, offset, err := r.writeOpening(ctx, p, enc, r.held)
	if err != nil {
		return nil, err
	}
	if offset < p.next {
		return nil, fmt.Errorf("%s went back to offset %d while it was being opened", p.Partition, offset)
	}
	if err := r.readTo(ctx, p, offset+1); err != nil {
		return nil, err
	}
	for id, unfenced := range p.producers {
		if unfenced && id != r.held.ID {
			return nil, fmt.Errorf("producer %d wrote to %s while it was being opened", id, p.Partition)
		}
	}
	return appender, nil
}

// writeOpening writes a producer's first record to a partition. It has no seal,
// because the head of the chain is known only after it.
func (r *recovery) writeOpening(ctx context.Context, p *partitionProgress, enc *schemas.Encoder, producer kafka.Producer) (*kafka.Appender, int64, error) {
	e := &schemas.Event{Kind: schemas.KindHeartbeat, Heartbeat: &schemas.Heartbeat{
		Opening: true, SourceHealthy: true, ProducerID: producer.ID, ProducerEpoch: int64(producer.Epoch),
	}}
	r.mu.Lock()
	r.state.prepare(e, r.now())
	r.mu.Unlock()
	if e.Generation == "" {
		e.Generation = r.generation
	}
	value, err := enc.Encode(e)
	if err != nil {
		return nil, 0, err
	}
	appender := r.cfg.Kafka.Appender(p.Partition, producer)
	offset, err := appender.Append(ctx, []kafka.Record{{
		Time: e.PublishedAt, Key: []byte(e.EventKey), Value: value, Headers: r.heartbeatHeaders(seal.Opening, r.topic),
	}})
	return appender, offset, err
}
