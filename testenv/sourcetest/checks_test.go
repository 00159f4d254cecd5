package sourcetest_test

import (
	"slices"
	"testing"

	"github.com/auditfeed/auditfeed/producer/ddl"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

func run(t *testing.T, db sourcetest.DB, statements ...string) {
	t.Helper()
	for _, s := range statements {
		if err := db.Exec(s); err != nil {
			t.Fatal(err)
		}
	}
}

// failsOnBrokenFeeds loses and repeats each event in turn, and reverses them all.
func failsOnBrokenFeeds(t *testing.T, events []*schemas.Event, check func([]*schemas.Event) error) {
	if err := check(events); err != nil {
		t.Fatal(err)
	}
	for i, e := range events {
		if check(slices.Delete(slices.Clone(events), i, i+1)) == nil {
			t.Errorf("losing event %d went unnoticed", i)
		}
		if check(slices.Insert(slices.Clone(events), i, e)) == nil {
			t.Errorf("repeating event %d went unnoticed", i)
		}
	}
	slices.Reverse(events)
	if check(events) == nil {
		t.Error("the wrong order went unnoticed")
	}
}

func TestCheckSchemasFailsOnBrokenFeeds(t *testing.T) {
	db := openSQLite(t)
	rig := sourcetest.DDLRig(t, db.Warehouse, &ddl.Options{})
	for _, s := range []string{
		"CREATE TABLE t (a text, b text, c text)", "CREATE TABLE u (a text)", "ALTER TABLE t RENAME b TO x",
		"ALTER TABLE t DROP a", "DROP TABLE u", "DROP TABLE t; CREATE TABLE t (x text, c bigint)",
	} {
		run(t, db, s)
		rig.Once()
	}
	catalog, err := db.Warehouse.Catalog(t.Context(), source.Scope{})
	if err != nil {
		t.Fatal(err)
	}
	failsOnBrokenFeeds(t, rig.Events(), func(events []*schemas.Event) error { return sourcetest.CheckSchemas(events, catalog) })
}

func TestHevoCheckFailsOnBrokenFeeds(t *testing.T) {
	db := openSQLite(t)
	db.Update = false // an overwritten state may rightly be lost
	h := sourcetest.NewHevo(testenv.Rand(t), db.Dialect)
	run(t, db, h.Create()...)
	for range 30 {
		run(t, db, h.Next())
	}
	rig := sourcetest.HevoRig(t, db.Warehouse)
	rig.Once()
	failsOnBrokenFeeds(t, rig.Events(), h.Check)
}
