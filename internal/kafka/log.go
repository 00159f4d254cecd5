package kafka

import (
	"context"
	"time"
)

// Log is one partition as a plain list of keys and values, where a repeated
// record does no harm. It is safe for concurrent use.
type Log struct {
	Client    *Client
	Partition Partition
}

// Append returns once the record is on all in-sync replicas.
func (l Log) Append(ctx context.Context, key, value []byte) error {
	_, err := l.Client.Appender(l.Partition, Anonymous).Append(ctx, []Record{{Time: time.Now(), Key: key, Value: value}})
	return err
}

// Bounds returns the first offset, and the one after the last.
func (l Log) Bounds(ctx context.Context) (start, end int64, err error) {
	return l.Client.Bounds(ctx, l.Partition)
}

// Read calls each for the records from offset from up to to.
func (l Log) Read(ctx context.Context, from, to int64, each func(key, value []byte)) error {
	return l.Client.Read(ctx, l.Partition, from, to, func(records []Record, _ Progress) error {
		for _, r := range records {
			each(r.Key, r.Value)
		}
		return nil
	})
}
