package app

import (
	"context"

	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/internal/archive"
	"github.com/auditfeed/auditfeed/internal/kafka"
)

// ArchiveHandler returns a handler that keeps each Batch's records in the archive
// in dir. It needs consumer.Options.Raw. What it has handled is durable.
func (a *App) ArchiveHandler(dir string) (handle consumer.Handler, closer func() error, err error) {
	f, err := a.Feed(true)
	if err != nil {
		return nil, nil, err
	}
	w, err := archive.NewWriter(dir, f.Decoder.Lookup, a.Log)
	if err != nil {
		f.Close()
		return nil, nil, err
	}
	handle = func(ctx context.Context, b *consumer.Batch) error {
		records := make([]kafka.Record, len(b.Records))
		for i, r := range b.Records {
			records[i] = kafka.Record{Offset: r.Offset, Time: r.Time, Key: r.Key, Value: r.Value}
			for _, h := range r.Headers {
				records[i].Headers = append(records[i].Headers, kafka.Header(h))
			}
		}
		return w.Append(ctx, kafka.Partition{Topic: b.Next.Topic, Index: b.Next.Partition}, records)
	}
	return handle, func() error { f.Close(); return nil }, nil
}
