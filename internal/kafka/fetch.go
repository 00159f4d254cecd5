package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/auditfeed/auditfeed/internal/refusal"
)

// Forever is the end of a Read that follows the partition.
const Forever = math.MaxInt64

// ErrOutOfRange is wrapped by Read when its next offset is not in the partition:
// it was trimmed away, or the topic was made anew.
var ErrOutOfRange = errors.New("the offset is not in the partition")

const (
	fetchBytes = 1 << 20
	fetchWait  = 2 * time.Second
)

// Read calls each with the records from offset from up to to, one Kafka batch
// at a time, and returns each's first error. each may keep the records.
func (c *Client) Read(ctx context.Context, p Partition, from, to int64, each func(records []Record, at Progress) error) error {
	for from < to {
		fetched, err := c.fetch(ctx, p, from)
		if err != nil {
			return err
		}
		raw, rest, ok := splitBatch(fetched.RecordBatches)
		for ok && from < to {
			records, next, err := decodeBatch(raw)
			if err != nil {
				return refusal.State(fmt.Errorf("read the batch at %s offset %d: %w", p, from, err), "check the broker's disk")
			}
			for len(records) > 0 && records[0].Offset < from {
				records = records[1:]
			}
			for len(records) > 0 && records[len(records)-1].Offset >= to {
				records = records[:len(records)-1]
			}
			from = max(from, min(next, to))
			raw, rest, ok = splitBatch(rest)
			if err := each(records, Progress{Next: from, End: fetched.HighWatermark, More: ok && from < to}); err != nil {
				return err
			}
		}
	}
	return nil
}

// Progress is where a Read stands after some records.
type Progress struct {
	Next int64 // the offset to go on from
	End  int64 // the offset after the partition's last
	More bool  // further records have already arrived
}

func (c *Client) fetch(ctx context.Context, p Partition, offset int64) (fetched kmsg.FetchResponseTopicPartition, err error) {
	part := kmsg.NewFetchRequestTopicPartition()
	part.Partition, part.FetchOffset, part.PartitionMaxBytes = int32(p.Index), offset, fetchBytes
	req := kmsg.NewPtrFetchRequest()
	req.Version = 10 // the first that allows zstd
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes = int32(fetchWait.Milliseconds()), 1, fetchBytes
	req.Topics = []kmsg.FetchRequestTopic{{Topic: p.Topic, Partitions: []kmsg.FetchRequestTopicPartition{part}}}

	err = c.withRetries(ctx, fmt.Sprintf("read %s at offset %d", p, offset), func(ctx context.Context) error {
		reply, err := c.sendRaw(ctx, rawRequest{request: req, topic: p.Topic, partition: p.Index})
		if err != nil {
			return err
		}
		r := reply.(*kmsg.FetchResponse)
		if len(r.Topics) != 1 || len(r.Topics[0].Partitions) != 1 {
			return errors.Join(errors.New("the response lacks the partition"), codeError(r.ErrorCode))
		}
		fetched = r.Topics[0].Partitions[0]
		err = codeError(fetched.ErrorCode)
		if errors.Is(err, kafkago.OffsetOutOfRange) {
			return finalError{ErrOutOfRange}
		}
		return err
	})
	return fetched, err
}
