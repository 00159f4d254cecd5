package producer_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
)

type noState struct{}

func (noState) Fold(*schemas.Event)       {}
func (noState) Snapshot() ([]byte, error) { return nil, nil }
func (noState) Restore([]byte) error      { return nil }

// script is a source that publishes one event at each poll that does not fail.
type script func(poll int) (producer.Report, error)

type scripted struct {
	script
	polls int
}

func (s *scripted) Poll(ctx context.Context, out producer.Output) (producer.Report, error) {
	s.polls++
	report, err := s.script(s.polls)
	if err == nil {
		err = out.Append(ctx, &schemas.Event{Kind: schemas.KindEdit, EventKey: "k"})
	}
	return report, err
}

// outcome is what a run did, in a bubble whose clock jumps.
type outcome struct {
	err      error
	took     time.Duration
	events   map[string]int // by source
	sessions int
}

// run runs sources for an hour at most. The topic fails at its failAt'th event.
func run(t *testing.T, cfg producer.Config, failAt int, sources map[string]script) (o outcome) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		o.events = map[string]int{}
		cfg.Topics = []producer.Topic{{
			Name: "edits",
			Start: func() (_ producer.State, inputs []producer.Input, _ error) {
				for name, s := range sources {
					inputs = append(inputs, producer.Input{Name: name, Source: &scripted{script: s}, Every: time.Minute})
				}
				return noState{}, inputs, nil
			},
			Open: func(_ context.Context, state producer.State) (producer.Session, error) {
				o.sessions++
				return journal.NewMemory(journal.Config{}, state, func(e *schemas.Event) error {
					mu.Lock()
					defer mu.Unlock()
					failAt--
					if failAt == 0 {
						return errors.New("in doubt")
					}
					o.events[*e.SourceName]++
					return nil
				}, func() error { return nil }), nil
			},
		}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour-time.Second)
		defer cancel()
		began := time.Now()
		o.err = producer.Run(ctx, cfg)
		o.took = time.Since(began)
	})
	return o
}

func steady(int) (producer.Report, error) { return producer.Report{}, nil }
func down(int) (producer.Report, error)   { return producer.Report{}, errors.New("no answer") }

func deniedAt(n int) script {
	return func(poll int) (report producer.Report, err error) {
		if poll == n {
			err = refusal.Setting(errors.New("denied"), "grant it")
		}
		return report, err
	}
}

func TestASourceThatIsDownHoldsUpNoOther(t *testing.T) {
	sources := map[string]script{"up": steady, "down": down}
	if o := run(t, producer.Config{}, 0, sources); o.err != nil || o.events["up"] != 60 {
		t.Errorf("running on: %+v", o)
	}
	o := run(t, producer.Config{Once: true, RetryFor: time.Hour}, 0, sources)
	if o.err == nil || !strings.Contains(o.err.Error(), "source down") || o.events["up"] != 1 || o.took > time.Minute {
		t.Errorf("running once: %+v", o)
	}
}

func TestARefusalEndsTheRunOnlyIfTheSourceNeverWorked(t *testing.T) {
	if o := run(t, producer.Config{}, 0, map[string]script{"a": deniedAt(1), "b": steady}); !refusal.Is(o.err) || o.took != 0 {
		t.Errorf("at first: %+v", o)
	}
	if o := run(t, producer.Config{}, 0, map[string]script{"a": deniedAt(2)}); o.err != nil || o.events["a"] < 59 {
		t.Errorf("later: %+v", o)
	}
}

func TestOnceGoesOnUntilSettledAndReportsAProblem(t *testing.T) {
	o := run(t, producer.Config{Once: true}, 0, map[string]script{"a": func(poll int) (producer.Report, error) {
		if poll < 3 {
			return producer.Report{Again: time.Second}, nil
		}
		return producer.Report{Problem: "unreadable rows"}, nil
	}})
	if o.err == nil || !strings.Contains(o.err.Error(), "unreadable rows") || o.took != 2*time.Second {
		t.Errorf("%+v", o)
	}
}

func TestADoubtStartsANewSession(t *testing.T) {
	if o := run(t, producer.Config{}, 5, map[string]script{"a": steady, "b": steady}); o.err != nil || o.sessions != 2 || o.events["a"] < 59 {
		t.Errorf("%+v", o)
	}
}
