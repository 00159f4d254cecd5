package wal

import (
	"context"

	"github.com/auditfeed/auditfeed/internal/tasks"
	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
)

// A feed is the Output as a task uses it. Its context outlasts the task's own, since
// to give up on a slow statement is no reason to give up on an append.
type feed struct {
	ctx  context.Context
	out  producer.Output
	task *tasks.Task
}

// A feedError is no table's fault.
type feedError struct{ error }

func (e feedError) Unwrap() error { return e.error }

func (f feed) do(call func() error) error {
	if err := f.task.Elsewhere(call); err != nil {
		return feedError{err}
	}
	return nil
}

func (f feed) append(events ...*schemas.Event) error {
	return f.do(func() error {
		for _, e := range events {
			if err := f.out.Append(f.ctx, e); err != nil {
				return err
			}
		}
		return nil
	})
}

// readBack gives the events of some keys that the topic still has, if there is a topic.
func (f feed) readBack(keys []string, each func(*schemas.Event)) error {
	topic, ok := f.out.(interface {
		ReadBack(context.Context, []string, func(*schemas.Event)) error
	})
	if !ok {
		return nil
	}
	return f.do(func() error { return topic.ReadBack(f.ctx, keys, each) })
}

// maskDigest is a ledger.Mask.
func (f feed) maskDigest(digest string) string {
	if masker, ok := f.out.(interface{ MaskDigest(string) string }); ok {
		return masker.MaskDigest(digest)
	}
	return digest
}
