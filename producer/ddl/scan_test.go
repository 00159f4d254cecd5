package ddl_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/producer/ddl"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

func TestAnInterruptedFirstScanCreatesNothing(t *testing.T) {
	everyCrash(t, func() *sourcetest.Rig {
		return sourcetest.DDLRig(t, newCatalog().set("a", "x").set("b", "x").set("c", "x"), &ddl.Options{})
	}, "table_seen a", "table_seen b", "table_seen c")
}

func TestTheFirstTableOfAnEmptySchemaIsCreated(t *testing.T) {
	w := newCatalog()
	rig := follow(t, w, &ddl.Options{})
	w.set("t", "a")
	rig.Restart()
	want(t, rig, "table_created t")
}

func TestIdlePollsScanOnlyAtASweep(t *testing.T) {
	w := newCatalog().set("t", "a")
	rig := follow(t, w, &ddl.Options{Sweep: 2 * time.Hour})
	w.set("t", "a", "b").version-- // the token misses it
	for range 60 {
		rig.Advance(time.Minute)
		want(t, rig)
	}
	if w.scans != 1 {
		t.Errorf("%d scans in an idle hour", w.scans-1)
	}
	rig.Advance(time.Hour)
	want(t, rig, "column_added t.b")
}

func TestARevokedGrantIsAnUnconfirmedDropThenSeen(t *testing.T) {
	for _, c := range []struct{ before, after, column, op string }{
		{"t#1", "t#1", "changed", "table_seen"},
		{"t#1", "t#2", "a", "table_created"},
		{"t", "t", "a", "table_seen"},
		{"t", "t", "changed", "table_created"},
	} {
		w := newCatalog().set("other", "a").set(c.before, "a")
		rig := follow(t, w, &ddl.Options{})
		w.drop("t")
		if report, err := rig.Poll(); err != nil || report.Again == 0 || len(rig.Take()) > 0 {
			t.Fatalf("one scan gave %+v, %v and %q", report, err, describe(rig.Events()))
		}
		want(t, rig, "table_dropped t")
		rig.Checkpoint()
		rig.Restart()
		w.set(c.after, c.column)
		if want(t, rig, c.op+" t")[0].Backfill {
			t.Error("a table that came back is marked backfill")
		}
	}
}

func TestABadScanDropsNothing(t *testing.T) {
	type defs = []source.Definition
	for name, spoil := range map[string]func(defs) (defs, error){
		"cut at 10,000 columns": func(all defs) (defs, error) { return all[:250], nil },
		"empty":                 func(defs) (defs, error) { return nil, nil },
		"failed":                func(all defs) (defs, error) { return all[:1], errors.New("cut short") },
	} {
		t.Run(name, func(t *testing.T) {
			w := wideCatalog(260)
			rig := follow(t, w, &ddl.Options{})
			for range 2 { // two misses that are not in a row
				w.spoil = spoil
				w.version++
				if _, err := rig.Poll(); (err != nil) != (name == "failed") {
					t.Fatalf("got %v", err)
				}
				w.spoil = nil
				want(t, rig)
			}
		})
	}
}

func wideCatalog(tables int) *catalog {
	w, columns := newCatalog(), make([]string, 40)
	for i := range columns {
		columns[i] = fmt.Sprint("column_", i)
	}
	for i := range tables {
		w.set(fmt.Sprint("table_", i), columns...)
	}
	return w
}

func TestAVanishedSchemaIsOneNotice(t *testing.T) {
	for name, vanish := range map[string]func(*catalog){
		"emptied":                   func(w *catalog) { w.set("u", "a") },
		"hidden":                    func(w *catalog) { w.hidden = "home" },
		"its one table not scanned": func(w *catalog) { w.spoil = func([]source.Definition) ([]source.Definition, error) { return nil, nil } },
	} {
		t.Run(name, func(t *testing.T) {
			var w *catalog
			var rig *sourcetest.Rig
			everyCrash(t, func() *sourcetest.Rig {
				w = newCatalog().set("t", "a")
				rig = follow(t, w, &ddl.Options{})
				vanish(w)
				if name == "emptied" {
					want(t, rig, "table_created u")
					w.drop("t", "u")
				}
				w.version++
				return rig
			}, "schema_missing")
			scans := w.scans
			if report, _ := rig.Poll(); w.scans != scans || (report.Problem != "") != (name == "hidden") {
				t.Errorf("an idle poll made %d scans and reported %+v", w.scans-scans, report)
			}
		})
	}
}

func TestASchemaComesBackAndVanishesAgain(t *testing.T) {
	w := newCatalog().set("t", "a").set("u", "a")
	rig := follow(t, w, &ddl.Options{})
	w.hidden = "home"
	want(t, rig, "schema_missing")
	w.drop("u")
	w.hidden = ""
	want(t, rig, "schema_restored", "table_dropped u")
	w.hidden = "home"
	want(t, rig, "schema_missing")
}

func TestTheLastTableOfAVisibleSchemaIsDropped(t *testing.T) {
	w := newCatalog().set("t", "a")
	rig := follow(t, w, &ddl.Options{})
	w.drop("t")
	want(t, rig, "table_dropped t")
}

func TestASchemaThatWasNeverSeenIsRefused(t *testing.T) {
	w := newCatalog()
	w.hidden = "home"
	if _, err := sourcetest.DDLRig(t, w, &ddl.Options{}).Poll(); !refusal.Is(err) {
		t.Errorf("got %v", err)
	}
}

func TestSigmasScratchTablesArePublishedOnlyIfTheyLast(t *testing.T) {
	w := newCatalog().set("t", "a")
	rig := follow(t, w, &ddl.Options{})
	w.set("SIGDS_PROBE", "a")
	for range 3 {
		if _, err := rig.Poll(); err != nil {
			t.Fatal(err)
		}
	}
	w.drop("SIGDS_PROBE")
	want(t, rig)
	w.set("SIGDS_LASTING", "a")
	want(t, rig, "table_created SIGDS_LASTING")
}

func threeSchemas() *catalog {
	return newCatalog().set("orders", "a").set("tmp_1", "a").set("sales.Leads", "a").set("sales.tmp_2", "a").set("hr.staff", "a")
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct{ schemas, include, exclude, tables string }{
		{"", "", "", "orders tmp_1"},
		{"", "ORD*", "", "orders"},
		{"", "", "tmp_?", "orders"},
		{"", "", "tmp_??", "orders tmp_1"},
		{"", "sales.*", "", "Leads tmp_2"},
		{"", "* db.SALES.l*s", "", "orders tmp_1 Leads"},
		{"", "other.sales.*", "", ""},
		{"", `"sales"."leads"`, "", "Leads"},
		{"*", "", "tmp_* db.hr.*", "orders Leads"},
		{"db.h?", "* sales.tmp*", "", "staff tmp_2"},
	} {
		rig := sourcetest.DDLRig(t, threeSchemas(), &ddl.Options{
			Schemas: strings.Fields(c.schemas), Include: strings.Fields(c.include), Exclude: strings.Fields(c.exclude),
		})
		rig.Once()
		if got := strings.ReplaceAll(strings.Join(describe(rig.Events()), " "), "table_seen ", ""); got != c.tables {
			t.Errorf("%+v: got %q", c, got)
		}
	}
	for _, bad := range []string{"", "a..b", "a.b.c.d", `"open`} {
		if _, err := ddl.New(ddl.NewState(), newCatalog(), ddl.Options{Exclude: []string{bad}}); !refusal.Is(err) {
			t.Errorf("pattern %q gave %v", bad, err)
		}
	}
}

func TestAChangeOfScopeInventsNothing(t *testing.T) {
	everyCrash(t, func() *sourcetest.Rig {
		w, opts := threeSchemas(), &ddl.Options{}
		rig := follow(t, w, opts)
		opts.Include, opts.Exclude = []string{"*", "sales.*"}, []string{"tmp_1"}
		w.set("invoices", "a") // really created, in a schema that was already followed
		rig.Restart()
		return rig
	}, "config_changed", "table_created invoices", "table_seen Leads", "table_seen tmp_2")
}

func TestATableBackInScopeShowsWhatItMissed(t *testing.T) {
	w, opts := threeSchemas(), &ddl.Options{Schemas: []string{"home", "sales"}}
	rig := follow(t, w, opts)
	opts.Schemas = []string{"SALES", "home", "home"}
	rig.Restart()
	want(t, rig)
	opts.Schemas = nil
	rig.Restart()
	want(t, rig, "config_changed")
	w.set("sales.Leads", "a", "b").drop("sales.tmp_2")
	want(t, rig)
	opts.Schemas = []string{"home", "sales"}
	rig.Restart()
	want(t, rig, "config_changed", "column_added Leads.b", "table_dropped tmp_2")
}

func TestAnotherSchemaInTheURLIsAChangeOfScope(t *testing.T) {
	everyCrash(t, func() *sourcetest.Rig {
		w := threeSchemas()
		rig := follow(t, w, &ddl.Options{})
		w.home = "sales"
		rig.Restart()
		return rig
	}, "config_changed", "table_seen Leads", "table_seen tmp_2")
}
