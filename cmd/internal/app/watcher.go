package app

import (
	"sync"

	"github.com/auditfeed/auditfeed/cmd/internal/progress"
	"github.com/auditfeed/auditfeed/schemas"
)

// watcher drives the backfill's progress bar, and passes all on to another Watcher.
type watcher struct {
	next  Watcher // may be nil
	meter *progress.Meter

	mu      sync.Mutex
	waiting map[waitKey]*int64
	count   int64
}

type waitKey struct{ topic, key string }

func (w *watcher) Appended(topic string, e *schemas.Event) {
	w.mu.Lock()
	w.count++
	if n := w.waiting[waitKey{topic, e.EventKey}]; n != nil && *n > 0 && e.Notice == nil {
		*n--
		w.meter.Add(1)
	}
	w.mu.Unlock()
	if w.next != nil {
		w.next.Appended(topic, e)
	}
}

func (w *watcher) Backlog(topic, source, key string, n int64) {
	w.mu.Lock()
	if old := w.waiting[waitKey{topic, key}]; old != nil {
		w.meter.Expect(-*old)
	}
	w.meter.Expect(n)
	w.waiting[waitKey{topic, key}] = new(n)
	w.mu.Unlock()
	if w.next != nil {
		w.next.Backlog(topic, source, key, n)
	}
}

func (w *watcher) Polled(topic string, h schemas.SourceHealth) {
	if w.next != nil {
		w.next.Polled(topic, h)
	}
}

func (w *watcher) Role(publishing bool) {
	if w.next != nil {
		w.next.Role(publishing)
	}
}

func (w *watcher) Statement(source string) {
	if w.next != nil {
		w.next.Statement(source)
	}
}

func (w *watcher) published() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.count
}
