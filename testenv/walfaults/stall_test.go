package walfaults_test

import (
	"context"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/check"
	"github.com/auditfeed/auditfeed/testenv/editors"
)

// The table is long enough that it changes between any two statements that scan it.
func TestEightWritersAndSmallPurgesDoNotStallNewEdits(t *testing.T) {
	const oldRows = 20_000
	s := newSite(t)
	table := s.wh.NewInputTable(oldRows)
	s.runOnce()

	purged := 0
	stops := []func(){s.wh.Keep(5*time.Millisecond, func(ctx context.Context) error {
		purged = min(purged+1, oldRows)
		return table.Purge(ctx, purged)
	})}
	for range 8 {
		rng := testenv.Rand(t)
		stops = append(stops, s.wh.Keep(20*time.Millisecond, func(ctx context.Context) error {
			return table.Append(ctx, 1, time.Duration(rng.IntN(40))*time.Millisecond)
		}))
	}
	s.start()
	for range 3 {
		// All of this happens while the writers and the purge go on.
		s.edit(table, 1)
		written := table.Rows()
		testenv.Eventually(t, func() error { return check.Current(s.events(table), written) })
	}
	for _, stop := range stops {
		stop()
	}
	s.awaitComplete(table)
}

func TestALockedTableIsReportedAndHoldsUpNoOther(t *testing.T) {
	for kind, nameOf := range map[string]func(*editors.InputTable) string{
		"WAL":  func(table *editors.InputTable) string { return table.WAL },
		"data": func(table *editors.InputTable) string { return table.Data },
	} {
		t.Run(kind, func(t *testing.T) {
			s := newSite(t)
			locked, other := s.wh.NewInputTable(10), s.wh.NewInputTable(10)
			s.runOnce()
			s.edit(locked, 1) // so that there is something to read from both its tables
			unlock := s.wh.Lock(nameOf(locked))
			p := s.start()
			s.edit(other, 1)
			s.awaitComplete(other)
			s.awaitProblem(p, nameOf(locked))
			s.edit(other, 1)
			s.awaitComplete(other)
			s.contains(p.Output(), nameOf(locked))

			unlock()
			s.awaitComplete(locked)
			s.awaitProblem(p, "")
			s.wantFeed(locked, "11")
			s.wantFeed(other, "11 12")
		})
	}
}

func TestAWALTableThatIsLockedWhileRunIsUpHoldsUpNoOther(t *testing.T) {
	s := newSite(t)
	locked, other := s.wh.NewInputTable(10), s.wh.NewInputTable(10)
	p := s.start()
	s.awaitComplete(locked)
	unlock := s.wh.Lock(locked.WAL)
	s.edit(other, 1)
	s.awaitComplete(other)
	s.awaitProblem(p, locked.WAL)

	unlock()
	s.edit(locked, 1)
	s.awaitComplete(locked)
	s.awaitProblem(p, "")
}

func TestABackfillOutlastsTheRolesStatementTimeout(t *testing.T) {
	s := newSite(t)
	table := s.wh.NewInputTable(20_000)
	s.exec("ALTER ROLE " + s.readAsNewRole() + " SET statement_timeout = '10ms'")
	s.start()
	s.awaitComplete(table)
}
