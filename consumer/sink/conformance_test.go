package sink_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/auditfeed/auditfeed/consumer/sink"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/samples"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A place is a new, empty destination.
type place struct {
	url     string
	options sink.Options
	// read returns each event that has arrived, as JSON.
	read func() []string
	// unique: it drops repeats. unordered: it keeps no order, even within a key.
	// lagging: it shows events a moment after it has taken them.
	unique, unordered, lagging bool
}

var places = map[string]func(*testing.T) place{
	"stdout": stdoutPlace, "file": filePlace, "sqlite": sqlitePlace, "postgres": postgresPlace, "kafka": kafkaPlace, "webhook": webhookPlace,
	"splunk stand-in": splunkPlace, "opentelemetry hec": receiverPlace, "elastic stand-in": elasticPlace, "opensearch": opensearchPlace,
	"syslog stand-in": syslogPlace, "rsyslog tcp": rsyslogPlace(false), "rsyslog tls": rsyslogPlace(true),
}

func TestConformance(t *testing.T) {
	for name, newPlace := range places {
		t.Run(name, func(t *testing.T) {
			for behaviour, check := range behaviours {
				t.Run(behaviour, func(t *testing.T) { check(t, newPlace(t)) })
			}
		})
	}
}

var behaviours = map[string]func(*testing.T, place){
	"every kind has arrived whole when Write returns": func(t *testing.T, p place) {
		write(t, p.open(t), samples.All()...)
		p.expect(t, samples.All())
	},
	"batches of any size keep their order": func(t *testing.T, p place) {
		s, events, rng := p.open(t), samples.Edits(300), testenv.Rand(t)
		write(t, s)
		for rest := events; len(rest) > 0; {
			n := min(1+rng.IntN(120), len(rest))
			write(t, s, rest[:n]...)
			rest = rest[n:]
		}
		p.expect(t, events)
	},
	"a second replay adds to the first, or only what is new": func(t *testing.T, p place) {
		s, events := p.open(t), samples.Edits(8)
		write(t, s, events[:5]...)
		must(0, s.Close())
		write(t, p.open(t), events...)
		if !p.unique {
			events = slices.Concat(events[:5], events)
		}
		p.expect(t, events)
	},
	"an event that cannot be written is rejected alone": func(t *testing.T, p place) {
		events := samples.Edits(3)
		events[1].OccurredAt = new(time.Date(20000, 1, 1, 0, 0, 0, 0, time.UTC))
		writeRejecting(t, p.open(t), events, 1)
		p.expect(t, slices.Delete(events, 1, 2))
	},
	"a cancelled Write fails, and the next one works": func(t *testing.T, p place) {
		s, events := p.open(t), samples.Edits(2)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := s.Write(ctx, events); !errors.Is(err, context.Canceled) || sink.Fatal(err) {
			t.Fatalf("got %v", err)
		}
		write(t, s, events...)
		p.expect(t, events)
	},
}

func (p place) open(t *testing.T) sink.Sink {
	t.Helper()
	s, err := sink.Open(t.Context(), p.url, p.options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func open(t *testing.T, url string) sink.Sink {
	t.Helper()
	return place{url: url}.open(t)
}

func (p place) expect(t *testing.T, want []*schemas.Event) {
	t.Helper()
	if p.lagging {
		testenv.Eventually(t, func() error {
			if len(p.read()) < len(want) {
				return errors.New("events are missing")
			}
			return nil
		})
	}
	var got []*schemas.Event
	for _, text := range p.read() {
		got = append(got, decode[*schemas.Event](text))
	}
	want = slices.Clone(want)
	for _, events := range [][]*schemas.Event{got, want} {
		slices.SortStableFunc(events, func(a, b *schemas.Event) int {
			if p.unordered {
				return strings.Compare(a.EventID, b.EventID)
			}
			return strings.Compare(a.EventKey, b.EventKey)
		})
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%.3000s", diff)
	}
}

func write(t *testing.T, s sink.Sink, events ...*schemas.Event) {
	t.Helper()
	writeRejecting(t, s, events)
}

func writeRejecting(t *testing.T, s sink.Sink, events []*schemas.Event, want ...int) {
	t.Helper()
	rejected, err := s.Write(t.Context(), events)
	if err != nil {
		t.Fatal(err)
	}
	var got []int
	for _, r := range rejected {
		got = append(got, r.Index)
		if r.Reason == "" || strings.Contains(r.Reason, hush) {
			t.Errorf("the reason is %q", r.Reason)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("rejected %v, want %v", rejected, want)
	}
}

// hush is the tests' secret and their confidential cell. No error may show it.
const hush = "s3cr3t"

// fails checks that a Write fails in the right way, and names the cause.
func fails(t *testing.T, s sink.Sink, fatal bool, cause string) {
	t.Helper()
	_, err := s.Write(t.Context(), []*schemas.Event{samples.Edit(1, hush)})
	if err == nil || sink.Fatal(err) != fatal || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), hush) {
		t.Errorf("got %v; want %q with Fatal %t", err, cause, fatal)
	}
}
