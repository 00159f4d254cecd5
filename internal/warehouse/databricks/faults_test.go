package databricks

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
	standin "github.com/auditfeed/auditfeed/testenv/databricks"
)

// spoilOnce spoils the next statement that holds part, and reports whether it has.
func (s *site) spoilOnce(part string, fault standin.Fault) (spent *atomic.Bool) {
	spent = new(atomic.Bool)
	s.Spoil(func(statement string) standin.Fault {
		if strings.Contains(statement, part) && spent.CompareAndSwap(false, true) {
			return fault
		}
		return standin.Fault{}
	})
	return spent
}

func TestAllEditsArePublishedOnceWhateverTheResultDoes(t *testing.T) {
	for name, fault := range map[string]standin.Fault{
		"ends after 40 of 100": {After: 40, End: true},
		"ends before any":      {End: true},
		"repeats":              {After: 40, Repeat: true},
		"stalls":               {After: 40, Stall: true},
		"never runs":           {Hang: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, standin.SQLite(t))
			s.newWAL(0, 100)
			spent := s.spoilOnce("ORDER BY g, n", fault)
			f := s.followWAL(s.open(warehouse.Options{Stall: 500 * time.Millisecond}))
			// The warehouse's clock stands still, so no new token prompts the second read.
			for try := 0; len(f.edits()) < 100; try++ {
				err := f.poll()
				if err != nil && !errors.Is(err, warehouse.ErrStalled) && !errors.Is(err, warehouse.ErrIncomplete) || try == 50 {
					t.Fatalf("after %d edits: %v", len(f.edits()), err)
				}
				s.sourceAhead.Add(int64(time.Second))
			}
			check(t, f.poll())
			if got := f.edits(); !spent.Load() || len(f.Events()) != 100 || !slices.IsSorted(got) || len(slices.Compact(got)) != 100 {
				t.Errorf("got %d events, with the edits %v", len(f.Events()), f.edits())
			}
		})
	}
}

func TestAWholeReadIsWholeOrAnError(t *testing.T) {
	s := newSite(t, bestEngine(t))
	w, table := s.open(warehouse.Options{}), s.newWAL(0, 100)
	s.spoilOnce("SELECT", standin.Fault{After: 40, End: true})
	if n, err := countRows(t, w, table); !errors.Is(err, warehouse.ErrIncomplete) {
		t.Errorf("a result that ended early gave %d rows and %v", n, err)
	}
	s.spoilOnce("SELECT", standin.Fault{After: 40, Repeat: true})
	if n, err := countRows(t, w, table); n != 100 || err != nil {
		t.Errorf("a result that repeated gave %d rows and %v", n, err)
	}
}

func TestExpiredSessionsAreReplaced(t *testing.T) {
	s := newSite(t, bestEngine(t))
	w, table := s.open(warehouse.Options{}), s.newWAL(0, 1)
	check(t, w.Rows(t.Context(), table, func(source.Row) error { // so that two are pooled
		_, err := countRows(t, w, table)
		return err
	}))
	s.ExpireSessions()
	if n, err := countRows(t, w, table); n != 1 || err != nil {
		t.Errorf("got %d rows and %v", n, err)
	}
}

func TestAStartingWarehouseIsWaitedFor(t *testing.T) {
	s := newSite(t, standin.SQLite(t), func(c *standin.Config) { c.StartTries = 60 })
	w, table := s.open(warehouse.Options{}), s.newWAL(0, 1)
	for range 2 { // the second time, with a session from before it stopped
		if n, err := countRows(t, w, table); n != 1 || err != nil {
			t.Errorf("got %d rows and %v", n, err)
		}
		s.advance(autoStop)
	}
}

func TestCloseGivesUpOnASilentWarehouse(t *testing.T) {
	s := newSite(t, standin.SQLite(t))
	w := s.open(warehouse.Options{})
	_, err := countRows(t, w, s.newWAL(0, 1))
	check(t, err)
	abandoned := make(chan struct{})
	s.Override(thriftPath, func(_ http.ResponseWriter, r *http.Request) {
		defer close(abandoned)
		_, _ = io.Copy(io.Discard, r.Body) // until then the server does not notice a client leave
		select {
		case <-r.Context().Done():
		case <-time.After(2 * time.Minute):
			t.Error("the client is still waiting")
		}
	})
	check(t, w.Close())
	<-abandoned
}

func TestAnOutageIsLeftToTheCaller(t *testing.T) {
	s := newSite(t, standin.SQLite(t), neverStopping)
	w, table := s.open(warehouse.Options{}), s.newWAL(0, 1)
	for _, status := range []int{http.StatusServiceUnavailable, http.StatusTooManyRequests, http.StatusBadGateway} {
		for _, path := range []string{thriftPath, tablesPath} {
			s.Override(path, func(out http.ResponseWriter, _ *http.Request) {
				out.Header().Set("Retry-After", "0")
				out.WriteHeader(status)
			})
		}
		for _, err := range bothWays(t, w, table) {
			if err == nil || refusal.Is(err) || !strings.Contains(err.Error(), http.StatusText(status)) {
				t.Errorf("status %d gave %v", status, err)
			}
		}
	}
	if s.log.count("level=WARN") > 0 {
		t.Error("an outage was taken for a missing API")
	}
}

func TestLostPrivilegesAreRefusedWithTheGrant(t *testing.T) {
	s := newSite(t, standin.SQLite(t), neverStopping)
	w, table := s.open(warehouse.Options{}), s.newWAL(0, 1)
	s.spoilOnce("SELECT", standin.Fault{SQLState: "42501",
		Fail: "[INSUFFICIENT_PERMISSIONS] Insufficient privileges: User does not have SELECT on Table 'wal'. SQLSTATE: 42501"})
	_, err := w.Tally(t.Context(), []source.Table{table})
	wantRefusal(t, err, "does not have SELECT", "USE SCHEMA and SELECT")

	s.Override(tablesPath, standin.Refuse(http.StatusForbidden, "PERMISSION_DENIED", "User does not have USE SCHEMA"))
	sent := len(s.Statements())
	_, err = w.Probe(t.Context(), source.Scope{})
	wantRefusal(t, err, s.home.Schema, "USE SCHEMA")
	if tables, err := w.Catalog(t.Context(), source.Scope{}); len(tables) > 0 || err != nil || len(s.Statements()) > sent {
		t.Errorf("a hidden schema gave %v and %v, by %d statements", tables, err, len(s.Statements())-sent)
	}

	s.Override(thriftPath, standin.Refuse(http.StatusForbidden, "PERMISSION_DENIED", "You do not have permission to use the SQL Warehouse"))
	_, err = countRows(t, w, table)
	wantRefusal(t, err, "CAN USE")

	s.Override(statePath, func(out http.ResponseWriter, _ *http.Request) { _, _ = out.Write([]byte(`{"state":"DELETED"}`)) })
	_, err = w.Probe(t.Context(), source.Scope{})
	wantRefusal(t, err, "has been deleted")
}

func TestAStatementsErrorHoldsNoCell(t *testing.T) {
	s := newSite(t, standin.SQLite(t))
	w, table := s.open(warehouse.Options{}), s.newWAL(0, 1)
	for _, fault := range []standin.Fault{
		{Fail: "[CAST_INVALID_INPUT] The value 'salary 90000' cannot be cast. SQLSTATE: 22018", SQLState: "22018"},
		{Fail: "java.lang.NumberFormatException: salary 90000"},
		{Fail: "Malformed record [SALARY_90000] SQLSTATE: 22023"},
	} {
		s.spoilOnce("SELECT", fault)
		if _, err := countRows(t, w, table); err == nil || refusal.Is(err) || strings.Contains(err.Error(), "90000") {
			t.Errorf("%q gave %v", fault.Fail, err)
		}
	}
}
