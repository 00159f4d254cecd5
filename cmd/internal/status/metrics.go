package status

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/auditfeed/auditfeed/schemas"
)

// metrics reads a Monitor at each scrape, so that an event costs no label look-up.
// No label names an input table: there can be thousands.
type metrics struct {
	*Monitor
	build, role, events, notices, statements     *prometheus.Desc
	healthy, polled, lagEdits, lagSeconds, delay *prometheus.Desc
}

// newRegistry has the metrics of the Go runtime and of the process.
func newRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

func (m *Monitor) registry() *prometheus.Registry {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("auditfeed_"+name, help, labels, prometheus.Labels{"feed": m.opts.Feed})
	}
	registry := newRegistry()
	registry.MustRegister(&metrics{
		Monitor:    m,
		build:      desc("build_info", "Always 1.", "version"),
		role:       desc("role", "1 for the role that this process has, and 0 for the others.", "role"),
		events:     desc("events_total", "Changes that this process has queued for Kafka.", "source", "kind"),
		notices:    desc("notices_total", "Notices about the sources that this process has queued for Kafka.", "type"),
		statements: desc("warehouse_statements_total", "Statements sent to the warehouse.", "source"),
		healthy:    desc("source_healthy", "1 if the last poll found nothing wrong.", "source", "stream"),
		polled:     desc("last_good_poll_timestamp_seconds", "When a poll last worked, or 0 if none has.", "source", "stream"),
		lagEdits:   desc("lag_edits", "Edits seen in the WAL and not yet published.", "source"),
		lagSeconds: desc("lag_seconds", "The longest that an input table has had edits waiting.", "source"),
		delay:      desc("edit_delay_seconds", "From the time of the latest live edit to its publication.", "source"),
	})
	return registry
}

func (x *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{x.build, x.role, x.events, x.notices, x.statements, x.healthy, x.polled, x.lagEdits, x.lagSeconds, x.delay} {
		out <- d
	}
}

func (x *metrics) Collect(out chan<- prometheus.Metric) {
	for _, m := range x.read() {
		out <- m
	}
}

func (x *metrics) read() (all []prometheus.Metric) {
	gauge := func(d *prometheus.Desc, v float64, labels ...string) {
		all = append(all, prometheus.MustNewConstMetric(d, prometheus.GaugeValue, v, labels...))
	}
	counter := func(d *prometheus.Desc, n int64, labels ...string) {
		all = append(all, prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(n), labels...))
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	gauge(x.build, 1, x.opts.Version)
	for _, role := range []string{Starting, Publisher, Standby} {
		gauge(x.role, oneIf(role == x.Monitor.role), role)
	}
	for noticeType, n := range x.Monitor.notices {
		counter(x.notices, n, noticeType)
	}
	for _, s := range x.summary.sources {
		var at float64
		if s.CheckedAt != nil {
			at = float64(s.CheckedAt.UnixMilli()) / 1000
		}
		gauge(x.healthy, oneIf(s.Healthy), s.Name, s.Stream)
		gauge(x.polled, at, s.Name, s.Stream)
	}
	now := x.opts.Now()
	for _, t := range x.counters {
		counter(x.events, t.events.Edits, t.source, schemas.KindEdit)
		counter(x.events, t.events.DDL, t.source, schemas.KindDDL)
		counter(x.events, t.events.Jobs, t.source, schemas.KindJob)
		counter(x.statements, t.statements, t.source)
		if x.Monitor.role == Publisher {
			edits, longest := x.summary.lag(t.source, now)
			gauge(x.lagEdits, float64(edits), t.source)
			gauge(x.lagSeconds, longest.Seconds(), t.source)
			gauge(x.delay, max(0, t.delay.Seconds()), t.source)
		}
	}
	return all
}

func (b *summary) lag(source string, now time.Time) (edits int64, longest time.Duration) {
	for _, t := range b.tables {
		if t.source == source {
			edits += t.waiting
			longest = max(longest, t.lag(now))
		}
	}
	return edits, longest
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
