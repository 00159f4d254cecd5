package main_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/check"
	"github.com/auditfeed/auditfeed/testenv/cli"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

func TestRandomDDLThroughKillsRebuildsTheCatalog(t *testing.T) {
	s, rng, dialect := newSite(t, "checkpoint_every: 200ms"), testenv.Rand(t), sourcetest.SQLite()
	if testenv.Real() {
		dialect = sourcetest.PostgreSQL()
	}
	statements := sourcetest.NewRandomDDL(testenv.Rand(t), dialect)
	stop := s.wh.Keep(10*time.Millisecond, func(ctx context.Context) error {
		_, err := s.wh.DB.ExecContext(ctx, statements.Next())
		return err
	})
	const kills = 12
	for range kills {
		// Killed with an append on its way, which the broker then gets or does not.
		var left atomic.Int64
		left.Store(1 + rng.Int64N(15))
		fate := []broker.Fate{broker.LoseRequest, broker.LoseReply}[rng.IntN(2)]
		p := cli.Start(t, s.args("run", "--no-election")...)
		s.proxy.SetRule(func(r broker.Request) broker.Fate {
			if r.Topic != s.feed+".ddl" || left.Add(-1) != 0 {
				return broker.Pass
			}
			p.Kill()
			return fate
		})
		testenv.Eventually(t, func() error {
			if left.Load() > 0 {
				return errors.New("the appends have stopped")
			}
			return nil
		})
		if p.Wait() != -1 {
			t.Fatal("it had ended by itself")
		}
	}
	stop()
	before := len(check.Topic(t, s.feed+".ddl"))
	cli.Run(t, 0, s.args("run", "--once")...)
	events := check.Topic(t, s.feed+".ddl")
	if err := errors.Join(check.Numbered(events), check.Quiet(events), statements.Check(events), sourcetest.CheckSchemas(events, s.wh.Catalog())); err != nil {
		t.Fatal(err)
	}
	t.Logf("%d events, %d of them from the killed processes", len(events), before)
	if before < kills {
		t.Fatal("the kills left too little time to publish")
	}
}
