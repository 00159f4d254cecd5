// Package checkpoint keeps the checkpoints from which auditfeed's publisher and alerter
// start, so that they need not read their topics from the beginning. To a Store they
// are opaque bytes under a name, in files or in a Kafka topic.
//
// A checkpoint only saves time: the producer checks it against the event topics,
// and can rebuild it from them. So a store may return an older one than the last
// that was saved, but never part of one.
//
// The package is a part of the auditfeed command, and is not meant for other modules:
// what writes and reads a checkpoint is internal. To read a feed, use package consumer.
package checkpoint

import "context"

// Store keeps one checkpoint per name. Names hold letters, digits and . _ -
// Calls for different names may overlap.
type Store interface {
	// Load returns the latest whole checkpoint, or nil if there is none.
	Load(ctx context.Context, name string) ([]byte, error)
	// Save returns once data is durable. After an error, Load gives either data or
	// what it would have given before. The caller retries.
	Save(ctx context.Context, name string, data []byte) error
}
