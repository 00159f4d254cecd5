package snowflake

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
)

const walPoll = 5 * time.Second

func TestAnIdleHourWakesNoWarehouse(t *testing.T) {
	t.Parallel()
	for _, tables := range []int{1, 2000} {
		t.Run(fmt.Sprint(tables), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			for n := range tables {
				r.addWAL(n, 1)
			}
			f := r.follow()
			f.catchUp()
			f.wantEdits(tables, 1)
			t.Logf("the first read took %d statements", len(r.Drain().Statements))

			poll := walPoll
			if tables > 1 && !testenv.Real() {
				poll = 5 * time.Minute // all 720 listings are too slow for a plain test
			}
			for range time.Hour / poll {
				r.Advance(poll)
				f.catchUp()
				if h := r.Drain(); len(h.Statements) != 1 || len(h.Waking())+len(h.Logins) > 0 {
					t.Fatalf("an idle poll took %d sign-ins and %.500q", len(h.Logins), h.Statements)
				}
			}

			r.addEdits(0, 2, 2)
			for range 3 {
				r.Advance(walPoll)
				f.catchUp()
			}
			waking := r.Drain().Waking()
			t.Logf("one edit took %d statements that need a warehouse", len(waking))
			if len(f.feed.Events()) != tables+1 || len(waking) > 4 {
				t.Errorf("%d events after %.2000q", len(f.feed.Events()), waking)
			}
		})
	}
}

func TestARowThatIsListedBeforeItCanBeReadIsNotLeftForTheSweep(t *testing.T) {
	t.Parallel()
	for _, atStart := range []bool{false, true} {
		r := newRig(t)
		name := dialect.Name(r.addWAL(1, 1))
		f := r.follow()
		if !atStart {
			f.catchUp()
		}
		r.Unseen(name, 1)
		f.catchUp()
		f.wantEdits(1, 1)

		r.Unseen(name, 0)
		r.addEdits(1, 2, 2) // SHOW TABLES says just what it said before
		r.Advance(walPoll)
		r.probe() // another caller
		f.catchUp()
		f.wantEdits(1, 2)

		r.Drain()
		r.Advance(walPoll)
		f.catchUp()
		if len(r.Drain().Waking()) > 0 {
			t.Error("the table was read a third time")
		}
	}
}

func TestTablesArePagedPastTenThousand(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.addTables(showLimit-1, 1)
	for _, name := range []string{`U it's \`, "V", "W"} { // the first ends a page
		r.Exec("CREATE TABLE " + home + quote(name) + " (a INT)")
	}
	names := map[string]bool{}
	stamps := r.probe()
	for _, s := range stamps {
		names[s.Table.Name] = true
	}
	if len(stamps) != showLimit+2 || len(names) != len(stamps) {
		t.Errorf("%d tables with %d names, want %d", len(stamps), len(names), showLimit+2)
	}
	r.sent.parse(t, ` FROM 'U it''s \\'`)
}

func TestSchemasAreFoundAsSnowflakeWouldOrElseInAnyCase(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, s := range []string{`"SIGMA"."both"`, `"SIGMA"."BOTH"`, `"SIGMA"."Mixed"`, `"lake"."RAW"`} {
		r.Exec("CREATE SCHEMA " + s)
		r.Exec("CREATE TABLE " + s + ".t (a INT)")
	}
	for _, c := range []struct {
		path     string
		patterns []string
		want     string
	}{
		{"sigma/both", nil, "SIGMA.BOTH.T"},
		{"sigma/%22both%22", nil, "SIGMA.both.T"},
		{"sigma/mixed", nil, "SIGMA.Mixed.T"},
		{"LAKE/raw", nil, "lake.RAW.T"},
		{"sigma/both", []string{"both", "raw*"}, "SIGMA.BOTH.T SIGMA.both.T"},
		{"sigma/both", []string{"*.?a*", "mixed"}, "SIGMA.Mixed.T lake.RAW.T"},
	} {
		r.reopen(strings.Replace(r.URL(), "SIGMA/WRITEBACK", c.path, 1), warehouse.Options{})
		stamps, err := r.w.Probe(t.Context(), source.Scope{Schemas: c.patterns})
		var got []string
		for _, s := range stamps {
			got = append(got, s.Table.String())
		}
		slices.Sort(got)
		if err != nil || strings.Join(got, " ") != c.want {
			t.Errorf("%s %q: %q and %v, want %s", c.path, c.patterns, got, err, c.want)
		}
	}
}
