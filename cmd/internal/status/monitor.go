package status

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/auditfeed/auditfeed/cmd/internal/progress"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/schemas"
)

// streams are those that the publisher writes.
var streams = feed.SourceStreams()

// Options describe the feed that is shown.
type Options struct {
	Feed, Version string
	// Sources are the configured names. They alone become labels of metrics.
	Sources []string
	// Heartbeat is the publisher's. Zero is its default of five minutes.
	Heartbeat time.Duration
	// Tail, if not nil, adds what other processes have published.
	Tail *Tail
	// Progress, if not nil, is told how many edits wait, and of each that is published.
	Progress *progress.Meter
	Now      func() time.Time
}

// Monitor watches one process publish. It is safe for concurrent use.
type Monitor struct {
	opts Options

	mu        sync.Mutex
	role      string
	summary   *summary
	counters  []sourceCounters // by source; there are too few for a map to be quicker
	notices   map[string]int64
	published int64
}

// sourceCounters is one source's counters.
type sourceCounters struct {
	source     string
	events     Step
	statements int64
	// delay is from the time of the latest live edit to its publication.
	delay time.Duration
}

// otherNotice counts the types that this release does not know.
const otherNotice = "other"

// NewMonitor returns the monitor of a process that has no role yet.
func NewMonitor(opts Options) *Monitor {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	opts.Progress = cmp.Or(opts.Progress, new(progress.Meter))
	m := &Monitor{opts: opts, role: Starting, summary: newSummary(), notices: map[string]int64{}}
	for _, name := range opts.Sources {
		m.counters = append(m.counters, sourceCounters{source: name})
	}
	// Prometheus sees a counter's first rise only if it has seen the zero.
	for _, t := range []string{
		schemas.NoticeGap, schemas.NoticeConflict, schemas.NoticeUnreadable, schemas.NoticeRowsMissing,
		schemas.NoticeSchemaMissing, schemas.NoticeConfigChanged, otherNotice,
	} {
		m.notices[t] = 0
	}
	return m
}

// countersOf returns nil for a source that is not configured.
func (m *Monitor) countersOf(source string) *sourceCounters {
	for i := range m.counters {
		if m.counters[i].source == source {
			return &m.counters[i]
		}
	}
	return nil
}

// Appended implements producer.Observer. It is on the path of every event.
func (m *Monitor) Appended(_ string, e *schemas.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.published++
	m.summary.add(e)
	if e.Edit != nil {
		if t := m.summary.table(e.EventKey); t != nil && t.waiting > 0 {
			t.waiting--
			m.opts.Progress.Add(1)
		}
	}
	if e.Notice != nil {
		noticeType := m.noticeType(e.Notice.NoticeType)
		m.notices[noticeType]++
	}
	if e.SourceName == nil {
		return
	}
	switch t := m.countersOf(*e.SourceName); {
	case t == nil:
	case e.Edit != nil:
		t.events.Edits++
		if !e.Backfill && !e.Edit.Late && e.OccurredAt != nil {
			t.delay = e.PublishedAt.Sub(*e.OccurredAt)
		}
	case e.DDL != nil:
		t.events.DDL++
	case e.Job != nil:
		t.events.Jobs++
	}
}

// noticeType returns the monitor's own string for a type, and never keeps the event's.
func (m *Monitor) noticeType(given string) string {
	for known := range m.notices {
		if known == given {
			return known
		}
	}
	return otherNotice
}

// Backlog implements producer.Observer.
func (m *Monitor) Backlog(topic, source, key string, n int64) {
	if topic != feed.Edits {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if t := m.summary.table(key); t != nil {
		if t.waiting == 0 {
			t.since = m.opts.Now()
		}
		m.opts.Progress.Expect(n - t.waiting)
		t.source, t.waiting = source, n
	}
}

// Polled implements producer.Observer.
func (m *Monitor) Polled(topic string, h schemas.SourceHealth) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key := sourceKey{h.SourceName, topic}
	s := newSource(topic, h)
	// A new session knows nothing of the last one's polls.
	s.CheckedAt = cmp.Or(s.CheckedAt, m.summary.sources[key].CheckedAt)
	m.summary.sources[key] = s
}

// Role is told when the process starts to publish, or to stand by.
func (m *Monitor) Role(publishing bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if publishing {
		m.role = Publisher
		return
	}
	// Health and lag are now another process's to report.
	m.role = Standby
	clear(m.summary.sources)
	for _, t := range m.summary.tables {
		m.opts.Progress.Expect(-t.waiting)
		t.waiting = 0
	}
}

// Statement is told of each statement to a source's warehouse.
func (m *Monitor) Statement(source string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if t := m.countersOf(source); t != nil {
		t.statements++
	}
}

// Published counts the events that this process has queued.
func (m *Monitor) Published() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.published
}

func (m *Monitor) currentRole() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.role
}

// Report returns what is known now. It waits for Kafka only briefly.
func (m *Monitor) Report(ctx context.Context) *Report {
	b, unread := newSummary(), []string(nil)
	if m.opts.Tail != nil {
		m.opts.Tail.requestRefresh(ctx)
		unread = m.opts.Tail.copyTo(b)
	}
	m.mu.Lock()
	role := m.role
	b.merge(m.summary)
	if role == Publisher {
		b.sources = maps.Clone(m.summary.sources)
	}
	m.mu.Unlock()
	return m.report(b, role, unread)
}

func (m *Monitor) report(b *summary, role string, unread []string) *Report {
	r := &Report{Feed: m.opts.Feed, At: m.opts.Now().UTC(), Role: role, Unread: append([]string{}, unread...)}
	b.fill(r)
	r.State = r.computeState(cmp.Or(m.opts.Heartbeat, 5*time.Minute))
	return r
}
