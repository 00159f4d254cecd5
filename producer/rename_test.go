package producer_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
)

// markedTopic is a session whose marks outlast it.
type markedTopic struct {
	producer.Session
	mu    sync.Mutex
	marks map[string]string
	// names has, by configured name, the name of the Source that was polled.
	names map[string]string
	// observed has the source names of the events that the Observer was given.
	observed []string
}

func (m *markedTopic) Backlog(_, _, _ string, _ int64)     {}
func (m *markedTopic) Polled(string, schemas.SourceHealth) {}

func (m *markedTopic) Appended(_ string, e *schemas.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.observed = append(m.observed, *e.SourceName)
}

func (m *markedTopic) Mark(name string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.marks[name]
}

func (m *markedTopic) SetMark(_ context.Context, name, value string, _ *schemas.Event) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.marks[name] = value
	return nil
}

func (m *markedTopic) Marks() (marks []schemas.Mark) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, value := range m.marks {
		marks = append(marks, schemas.Mark{MarkName: name, MarkValue: value})
	}
	return marks
}

// run runs sources once. Each is NAME=WAREHOUSE, with a ! at the end if it has
// moved. Those that come first answer last.
func (m *markedTopic) run(t *testing.T, sources string) (err error) {
	m.names = map[string]string{}
	var inputs []producer.Input
	for i, text := range strings.Fields(sources) {
		text, moved := strings.CutSuffix(text, "!")
		configured, warehouse, _ := strings.Cut(text, "=")
		named := func(name string) producer.Source {
			return &scripted{script: func(int) (producer.Report, error) {
				m.mu.Lock()
				defer m.mu.Unlock()
				m.names[configured] = name
				return producer.Report{}, nil
			}}
		}
		var asked atomic.Bool
		inputs = append(inputs, producer.Input{
			Name: configured, Source: named(configured), Moved: moved,
			NewSource: func(name string) (producer.Source, error) { return named(name), nil },
			Identity: func(context.Context) (string, error) {
				if !asked.Swap(true) {
					time.Sleep(time.Duration(10-i) * time.Second)
				}
				return warehouse, nil
			},
		})
	}
	synctest.Test(t, func(t *testing.T) {
		err = producer.Run(t.Context(), producer.Config{Once: true, Observer: m, Topics: []producer.Topic{{
			Name:  "jobs",
			Start: func() (producer.State, []producer.Input, error) { return noState{}, inputs, nil },
			Open: func(_ context.Context, state producer.State) (producer.Session, error) {
				m.Session = journal.NewMemory(journal.Config{}, state, func(*schemas.Event) error { return nil }, func() error { return nil })
				return m, nil
			},
		}}})
	})
	return err
}

func TestTheNameThatASourcePublishesUnder(t *testing.T) {
	type names = map[string]string
	for _, c := range []struct {
		about   string
		runs    []string
		want    names
		refusal string
	}{
		{about: "renamed", runs: []string{"a=1", "b=1"}, want: names{"b": "a"}},
		{about: "renamed twice", runs: []string{"a=1", "b=1", "c=1"}, want: names{"c": "a"}},
		{about: "renamed back", runs: []string{"a=1", "b=1", "a=1"}, want: names{"a": "a"}},
		{about: "all renamed", runs: []string{"a=1 b=2", "c=2 d=1"}, want: names{"c": "b", "d": "a"}},
		{about: "renamed beside another of its warehouse", runs: []string{"a=1 b=1", "a=1 c=1"}, want: names{"a": "a", "c": "b"}},
		{about: "split", runs: []string{"a=1", "b=1 c=1"}, want: names{"b": "a", "c": "c"}},
		{about: "added", runs: []string{"a=1", "b=1 a=1"}, want: names{"a": "a", "b": "b"}},
		{about: "added after a rename", runs: []string{"a=1", "b=1", "c=1 b=1"}, want: names{"b": "a", "c": "c"}},
		{about: "replaced", runs: []string{"a=1", "b=2"}, want: names{"b": "b"}},
		{about: "two exports", runs: []string{"a=", "b="}, want: names{"b": "b"}},
		{about: "two earlier names", runs: []string{"a=1 b=1", "c=1"}, want: names{"c": "c"}},
		{about: "renamed, then an export", runs: []string{"a=1", "b=1", "b="}, want: names{"b": "a"}},
		{about: "renamed, then moved", runs: []string{"a=1", "b=1", "b=2!", "b=2"}, want: names{"b": "a"}},
		{about: "renamed, then a copy", runs: []string{"a=1", "b=1", "b=2"}, refusal: "--moved b"},
		{about: "the earlier name given to another", runs: []string{"a=1", "b=1", "a=1 b=1"}, refusal: "would both be published as a"},
	} {
		t.Run(c.about, func(t *testing.T) {
			topic := &markedTopic{marks: map[string]string{}}
			var err error
			for _, sources := range c.runs {
				if err != nil {
					t.Fatal(err)
				}
				err = topic.run(t, sources)
			}
			if c.refusal != "" {
				if !refusal.Is(err) || !strings.Contains(err.Error(), c.refusal) {
					t.Errorf("got %v, want a refusal with %q", err, c.refusal)
				}
			} else if err != nil || !maps.Equal(topic.names, c.want) {
				t.Errorf("got %v, %v; want %v", topic.names, err, c.want)
			}
		})
	}
}

func TestTheObserverKnowsARenamedSourceByItsNewName(t *testing.T) {
	topic := &markedTopic{marks: map[string]string{}}
	for _, sources := range []string{"a=1", "b=1"} {
		if err := topic.run(t, sources); err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(topic.observed, []string{"a", "b"}) {
		t.Errorf("got %q", topic.observed)
	}
}
