package producer_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/producer/mask"
	"github.com/auditfeed/auditfeed/schemas"
)

// resumable is a source whose polls and resumes are answered by one function,
// which is given the call and its time, as in "poll 1m0s".
type resumable struct {
	answer func(call string, out producer.Output) (producer.Report, error)
	// session may wrap the session.
	session func(producer.Session) producer.Session

	began  time.Time
	calls  []string
	events []schemas.Event
}

func (s *resumable) Poll(_ context.Context, out producer.Output) (producer.Report, error) {
	return s.call("poll", out)
}

func (s *resumable) Resume(_ context.Context, out producer.Output) (producer.Report, error) {
	return s.call("resume", out)
}

func (s *resumable) call(method string, out producer.Output) (producer.Report, error) {
	call := fmt.Sprint(method, " ", time.Since(s.began).Truncate(time.Second))
	s.calls = append(s.calls, call)
	return s.answer(call, out)
}

// run polls s every minute, for limit at most, on a clock that jumps.
func (s *resumable) run(t *testing.T, cfg producer.Config, limit time.Duration) (err error) {
	synctest.Test(t, func(t *testing.T) {
		cfg.Topics = []producer.Topic{{
			Name: "edits",
			Start: func() (producer.State, []producer.Input, error) {
				return noState{}, []producer.Input{{Name: "a", Source: s, Every: time.Minute}}, nil
			},
			Open: func(_ context.Context, state producer.State) (producer.Session, error) {
				session := journal.NewMemory(journal.Config{}, state, func(e *schemas.Event) error {
					s.events = append(s.events, *e)
					return nil
				}, func() error { return nil })
				if s.session != nil {
					return s.session(session), nil
				}
				return session, nil
			},
		}}
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		s.began = time.Now()
		err = producer.Run(ctx, cfg)
	})
	return err
}

func wakeIn(d time.Duration) producer.Report {
	wake := make(chan struct{})
	time.AfterFunc(d, func() { close(wake) })
	return producer.Report{Wake: wake}
}

func TestResumesComeBetweenPollsThatKeepTheirSchedule(t *testing.T) {
	s := &resumable{answer: func(call string, _ producer.Output) (report producer.Report, err error) {
		switch call {
		case "poll 0s":
			report = wakeIn(10 * time.Second)
		case "poll 1m0s":
			report = wakeIn(5 * time.Second)
			report.Again = 20 * time.Second
		case "resume 1m5s":
			report.Again = 30 * time.Second // later than the poll asked for
		case "poll 1m20s":
			report = wakeIn(5 * time.Second)
		case "resume 1m25s":
			err = errors.New("the read failed")
		}
		return report, err
	}}
	err := s.run(t, producer.Config{}, 2*time.Minute)
	want := []string{"poll 0s", "resume 10s", "poll 1m0s", "resume 1m5s", "poll 1m20s", "resume 1m25s", "poll 1m25s"}
	if err != nil || !slices.Equal(s.calls, want) {
		t.Errorf("got %q, %v; want %q", s.calls, err, want)
	}
}

func TestOnceEndsWithASettledResume(t *testing.T) {
	s := &resumable{answer: func(call string, _ producer.Output) (producer.Report, error) {
		if call == "poll 0s" {
			return wakeIn(time.Second), nil
		}
		return producer.Report{}, nil
	}}
	if err := s.run(t, producer.Config{Once: true}, time.Hour); err != nil || !slices.Equal(s.calls, []string{"poll 0s", "resume 1s"}) {
		t.Errorf("got %q, %v", s.calls, err)
	}
}

func TestABackgroundReadThatAlwaysFailsIsOneOutage(t *testing.T) {
	s := &resumable{answer: func(call string, _ producer.Output) (producer.Report, error) {
		if strings.HasPrefix(call, "poll") {
			return wakeIn(time.Second), nil
		}
		return producer.Report{}, errors.New("the read failed")
	}}
	if err := s.run(t, producer.Config{RetryFor: 2 * time.Minute}, time.Hour); err == nil || !strings.Contains(err.Error(), "gave up after 2m0s") {
		t.Errorf("got %v", err)
	}
}

func TestFailuresFarApartAreSeparateOutagesOfABusySource(t *testing.T) {
	s := &resumable{}
	s.answer = func(string, producer.Output) (producer.Report, error) {
		if len(s.calls)%100 == 0 {
			return producer.Report{}, errors.New("the read failed")
		}
		return wakeIn(7 * time.Second), nil
	}
	if err := s.run(t, producer.Config{RetryFor: 2 * time.Minute}, time.Hour); err != nil || len(s.calls) < 300 {
		t.Errorf("after %d calls: %v", len(s.calls), err)
	}
}

func TestAProblemIsLoggedWhenItAppearsChangesAndEnds(t *testing.T) {
	problems := []string{"", "locked", "locked", "denied", "", ""}
	s := &resumable{}
	s.answer = func(string, producer.Output) (producer.Report, error) {
		return producer.Report{Problem: problems[len(s.calls)-1]}, nil
	}
	var log strings.Builder
	err := s.run(t, producer.Config{Log: slog.New(slog.NewTextHandler(&log, nil))}, 330*time.Second)
	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	if err != nil || len(lines) != 3 || !strings.Contains(lines[0], "locked") || !strings.Contains(lines[1], "denied") || !strings.Contains(lines[2], "healthy again") {
		t.Errorf("%v\n%s", err, &log)
	}
}

func TestMaskDigestGivesWhatAppendPublishes(t *testing.T) {
	masker, err := mask.New(mask.Rules{Values: mask.Hash, Key: []byte(strings.Repeat("k", 32))})
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range []producer.Masker{nil, masker} {
		var got string
		s := &resumable{answer: func(_ string, out producer.Output) (producer.Report, error) {
			got = out.(interface{ MaskDigest(string) string }).MaskDigest("plain")
			return producer.Report{}, out.Append(context.Background(), &schemas.Event{Kind: schemas.KindEdit, EventKey: "k", SourceDigest: new("plain")})
		}}
		if err := s.run(t, producer.Config{Once: true, Mask: m}, time.Hour); err != nil {
			t.Fatal(err)
		}
		if want := *s.events[0].SourceDigest; got != want || (got == "plain") != (m == nil) {
			t.Errorf("got %q, and %q was published", got, want)
		}
	}
}

// readableSession holds one event of every key.
type readableSession struct{ producer.Session }

func (readableSession) ReadBack(_ context.Context, keys []string, each func(*schemas.Event)) error {
	for _, key := range keys {
		each(&schemas.Event{EventKey: key})
	}
	return nil
}

func TestReadBackGivesWhatTheSessionCanRead(t *testing.T) {
	for want, session := range map[string]func(producer.Session) producer.Session{
		"ab": func(s producer.Session) producer.Session { return readableSession{s} },
		"":   func(s producer.Session) producer.Session { return struct{ producer.Session }{s} },
	} {
		got := ""
		s := &resumable{session: session, answer: func(_ string, out producer.Output) (producer.Report, error) {
			reader := out.(interface {
				ReadBack(context.Context, []string, func(*schemas.Event)) error
			})
			return producer.Report{}, reader.ReadBack(context.Background(), []string{"a", "b"}, func(e *schemas.Event) { got += e.EventKey })
		}}
		if err := s.run(t, producer.Config{Once: true}, time.Hour); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}
