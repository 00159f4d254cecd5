package ddl_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/producer/ddl"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

func TestColumnChangesSurviveEveryCrash(t *testing.T) {
	for _, c := range []struct{ name, before, after, events string }{
		{"three changes", "a,b:int,c", "a:int,c,d:date", "column_dropped t.b|column_changed t.a|column_added t.d"},
		{"middle column dropped", "a,b,c,d", "a,c,d", "column_dropped t.b"},
		{"odd names", "a_b", "a_b,a.b,2024 Q1 %,A_B", "column_added t.a.b|column_added t.2024 Q1 %|column_added t.A_B"},
		{"not UTF-8", "a", "a,\xfe,\xff", `column_added t."\xfe"|column_added t."\xff"`},
		{"added first", "a,b", "c,a,b", "column_added t.c"},
		{"moved last", "a,b,c,d", "b,c,d,a", "column_changed t.a"},
		{"moved first", "a,b,c,d", "d,a,b,c", "column_changed t.d"},
		{"likely rename", "a,b,c", "a,x,c", "column_dropped t.b >x|column_added t.x <b"},
		{"two likely renames", "a,b,c", "x,y,c", "column_dropped t.a >x|column_dropped t.b >y|column_added t.x <a|column_added t.y <b"},
		{"another type", "a,b", "a,x:int", "column_dropped t.b|column_added t.x"},
		{"another place", "a,b", "b,x", "column_dropped t.a|column_added t.x"},
		{"another id", "a#1,b#2", "a#1,x#3", "column_dropped t.b|column_added t.x"},
		{"dropped and added again", "a#1,b#2", "a#1,b#3", "column_dropped t.b|column_added t.b"},
		{"renamed and retyped", "a#1", "x:int#1", "column_dropped t.a >x!|column_added t.x <a!"},
		{"names swapped", "a#1,b#2", "b#1,a#2", "column_dropped t.a >b!|column_dropped t.b >a!|column_added t.b <a!|column_added t.a <b!"},
	} {
		t.Run(c.name, func(t *testing.T) {
			everyCrash(t, func() *sourcetest.Rig {
				w := newCatalog().set("t", strings.Split(c.before, ",")...)
				rig := follow(t, w, &ddl.Options{})
				w.set("t", strings.Split(c.after, ",")...)
				return rig
			}, strings.Split(c.events, "|")...)
		})
	}
}

func TestEveryPartOfADefinitionIsCompared(t *testing.T) {
	w := newCatalog().set("t", "a")
	rig := follow(t, w, &ddl.Options{})
	c := &w.tables["t"].Columns[0]
	for _, change := range []func(){
		func() { c.DataType = "number" },
		func() { c.Nullable = new(false) },
		func() { c.MaxLength = new(int64(0)) },
		func() { c.NumericPrecision = new(int64(38)) },
		func() { c.NumericScale = new(int64(2)) },
		func() { c.ColumnDefault = new("") },
		func() { c.ColumnComment = new("net") },
	} {
		change()
		w.version++
		want(t, rig, "column_changed t.a")
	}
	if err := sourcetest.CheckSchemas(rig.Events(), w.list(source.Scope{})); err != nil {
		t.Error(err)
	}
}

func TestTableChangesSurviveEveryCrash(t *testing.T) {
	everyCrash(t, func() *sourcetest.Rig {
		w := newCatalog().set("gone#1", "a").set("old#2", "a").set("swapped#3", "a")
		rig := follow(t, w, &ddl.Options{})
		w.set("fresh#4", "a").set("new#2", "a").set("swapped#5", "a").drop("gone", "old")
		return rig
	}, "table_created fresh", "table_created new <db.home.old!", "table_replaced swapped", "table_dropped gone", "table_dropped old >db.home.new!")
}

func TestTwoTablesShareAKey(t *testing.T) {
	const name = "SIGDS_0a1b2c3d_0000_4000_8000_00000000000f"
	w := newCatalog().set("one."+name, "a").set("two."+name, "b:int")
	rig := follow(t, w, &ddl.Options{Schemas: []string{"*"}})
	w.set("two."+name, "b:int", "c")
	rig.Restart()
	if e := want(t, rig, "column_added "+name+".c")[0]; e.EventKey != "0a1b2c3d-0000-4000-8000-00000000000f" || e.Seq != 3 {
		t.Errorf("seq %d of key %s", e.Seq, e.EventKey)
	}
}

func TestSourcesShareAStateAndNotTheirTables(t *testing.T) {
	w := newCatalog().set("t", "a")
	rig := follow(t, w, &ddl.Options{})
	other := *rig.Events()[0]
	other.SourceName = new("other")
	state := ddl.NewState()
	state.Fold(&other)
	rig.Feed = newFeed(t, state)
	poll(t, state, w, rig.Feed)
	if got := describe(rig.Events()); len(got) != 1 {
		t.Errorf("got %q, want the table seen", got)
	}
}

func TestActorAndTime(t *testing.T) {
	type statements = []source.Alteration
	for _, c := range []struct {
		name     string
		history  statements
		actor    string
		inferred bool
	}{
		{"unknown", nil, "", false},
		{"the only statement", statements{{By: "ann"}}, "ann", false},
		{"the last that is remembered", statements{{By: "ann", LastOnly: true}}, "ann", true},
		{"the last of several", statements{{By: "ann"}, {By: "bob"}}, "bob", true},
		{"the one that names the column", statements{{By: "ann", Columns: []string{"B"}}, {By: "bob"}, {By: "cy", Columns: []string{"z"}}}, "ann", false},
		{"none about the column", statements{{By: "cy", Columns: []string{"z"}}}, "", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newCatalog().set("t", "a")
			rig := follow(t, w, &ddl.Options{})
			at := rig.Now().Truncate(time.Millisecond).Add(time.Second)
			for _, a := range c.history {
				a.At = at
				w.history = append(w.history, a)
			}
			w.set("t", "a", "b")
			e := want(t, rig, "column_added t.b")[0]
			if c.actor == "" && (e.Actor != nil || e.OccurredAt != nil) || c.actor != "" && (*e.Actor != c.actor || !e.OccurredAt.Equal(at)) ||
				e.DDL.ActorInferred != c.inferred {
				t.Errorf("got %+v, inferred %t", e, e.DDL.ActorInferred)
			}
		})
	}
}

func TestHistoryConfirmsARename(t *testing.T) {
	everyCrash(t, func() *sourcetest.Rig {
		w := newCatalog().set("t", "a", "b")
		rig := follow(t, w, &ddl.Options{})
		w.history = []source.Alteration{{At: rig.Now(), RenamedFrom: "a", Columns: []string{"m"}}, {At: rig.Now(), RenamedFrom: "m", Columns: []string{"x"}}}
		w.set("t", "b", "x:int")
		return rig
	}, "column_dropped t.a >x!", "column_added t.x <a!")
}

func TestUnreadableHistoryCostsOnlyTheActor(t *testing.T) {
	w := newCatalog().set("t", "a")
	rig := follow(t, w, &ddl.Options{})
	w.set("t", "a", "b").historyErr = errors.New("timeout")
	for range 2 {
		if _, err := rig.Poll(); !errors.Is(err, w.historyErr) {
			t.Fatalf("got %v, want another try", err)
		}
	}
	want(t, rig, "column_added t.b")
	w.set("t", "a", "b", "c").historyErr = refusal.Setting(errors.New("denied"), "")
	want(t, rig, "column_added t.c")
}

func TestNotBeforeIsTheLastScanWithoutTheChange(t *testing.T) {
	w := newCatalog().set("t", "a").set("u", "a")
	first := time.Now().Truncate(time.Millisecond)
	rig := follow(t, w, &ddl.Options{Sweep: time.Hour})
	rig.Advance(24 * time.Hour)
	last := rig.Now().Truncate(time.Millisecond)
	rig.Once()
	rig.Advance(24 * time.Hour)
	rig.Checkpoint()
	rig.Restart()
	w.set("t", "a", "b").drop("u")
	for _, e := range want(t, rig, "column_added t.b", "table_dropped u") {
		if got := e.DDL.NotBefore; got.Before(last) || got.After(last.Add(time.Hour)) {
			t.Errorf("%s is not before %v, want %v", e.DDL.Op, got, last)
		}
	}
	rig.LoseCheckpoint()
	rig.Restart()
	w.set("t", "a")
	if got := want(t, rig, "column_dropped t.b")[0].DDL.NotBefore; got.Before(first) || got.After(first.Add(time.Hour)) {
		t.Errorf("without a checkpoint got %v, want the first scan at %v", got, first)
	}
}

// narrow is a topic whose events have room for three columns and short texts.
type narrow struct{ producer.Output }

func (n narrow) Append(ctx context.Context, e *schemas.Event) error {
	if d := e.DDL; d != nil {
		columns := []*schemas.Column{d.OldDefinition, d.NewDefinition}
		if len(d.TableColumns) > 3 {
			d.TableColumns, e.Truncated = d.TableColumns[:3], true
		}
		for i := range d.TableColumns {
			columns = append(columns, &d.TableColumns[i])
		}
		for _, c := range columns {
			if c != nil && c.ColumnComment != nil && len(*c.ColumnComment) > 256 {
				*c.ColumnComment, e.Truncated = (*c.ColumnComment)[:256], true
			}
		}
	}
	return n.Output.Append(ctx, e)
}

func narrowRig(t *testing.T, w *catalog) *sourcetest.Rig {
	rig := sourcetest.DDLRig(t, w, &ddl.Options{})
	rig.Output = narrow{rig.Feed}
	return rig
}

func TestColumnsCutFromAnEventFollowIt(t *testing.T) {
	everyCrash(t, func() *sourcetest.Rig { return narrowRig(t, newCatalog().set("t", "a", "b", "c", "d", "e")) },
		"table_seen t", "column_seen t.d", "column_seen t.e")

	w := newCatalog().set("t", "a", "b", "c", "d")
	rig := narrowRig(t, w)
	rig.CrashAfter(2)
	want(t, rig, "table_seen t")
	rig.Restart()
	w.set("t", "a", "b", "c") // before d was ever published
	want(t, rig, "table_seen t")
	w.set("t", "a", "b", "c", "e")
	want(t, rig, "column_added t.e")
}

func TestACutTextChangesOnlyWhenItChanges(t *testing.T) {
	w := newCatalog().set("t", "a")
	comment := strings.Repeat("long ", 100)
	w.tables["t"].Columns[0].ColumnComment = new(comment)
	rig := narrowRig(t, w)
	want(t, rig, "table_seen t")
	rig.Restart()
	want(t, rig)
	w.tables["t"].Columns[0].ColumnComment = new(comment + "tail")
	rig.Restart()
	want(t, rig, "column_changed t.a")
	rig.Checkpoint()
	rig.Restart()
	want(t, rig)
}

// No engine at hand reorders columns, so this draws whole definitions at random.
func TestAnyTwoDefinitionsAreBridged(t *testing.T) {
	rnd := testenv.Rand(t)
	w := newCatalog()
	rig := narrowRig(t, w)
	for round := range 300 {
		var columns []string
		for _, i := range rnd.Perm(8)[:rnd.IntN(9)] {
			columns = append(columns, fmt.Sprintf("c%d:type%d", i, rnd.IntN(2)))
		}
		w.set(fmt.Sprint("t#", round/5), columns...)
		rig.Crash(rnd)
		if rnd.IntN(2) == 0 {
			continue
		}
		rig.Once()
		if err := sourcetest.CheckSchemas(rig.Events(), w.list(source.Scope{})); err != nil {
			t.Fatal(err)
		}
	}
}
