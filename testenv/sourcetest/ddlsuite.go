package sourcetest

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/producer/ddl"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
)

// DDL runs the DDL source against a warehouse.
func DDL(t *testing.T, open Open) {
	t.Run("EachChangeIsOneEvent", func(t *testing.T) { eachChange(t, open(t)) })
	t.Run("RandomDDLWithCrashesRebuildsTheCatalog", func(t *testing.T) { randomDDL(t, open(t)) })
}

func eachChange(t *testing.T, db DB) {
	const dsID, data = "0a1b2c3d-0000-4000-8000-00000000000f", "sigds_0a1b2c3d_0000_4000_8000_00000000000f"
	db.run(t, db.create("orders", column{"id", db.BigInt}, column{"middle", db.Bool}, column{"note", db.Text}, column{"paid", db.Bool}))
	w := &readCounter{Warehouse: db.Warehouse}
	rig := DDLRig(t, w, &ddl.Options{})
	if e := rig.Want("table_seen orders")[0]; !e.Backfill || e.EventKey != Name+"/"+e.DDL.TableName {
		t.Errorf("the first scan gave backfill %t and key %s", e.Backfill, e.EventKey)
	}

	names := []string{"a_b"}
	if !db.PlainNames {
		names = append(names, "a.b", "2024 Q1 %")
	}
	var want []string
	for _, name := range names {
		db.run(t, db.addColumn("orders", column{name, db.Text}))
		want = append(want, "column_added orders."+name)
	}
	if e := rig.Want(want...)[0]; e.Backfill || e.DDL.NotBefore == nil {
		t.Errorf("a change has backfill %t and not_before %v", e.Backfill, e.DDL.NotBefore)
	}
	if db.DropColumn {
		db.run(t, db.dropColumn("orders", "middle"))
		rig.Want("column_dropped orders.middle")
	}
	if len(db.ChangeColumn) > 0 {
		db.run(t, fmt.Sprintf(db.ChangeColumn[0], db.table("orders"), db.name("note")))
		rig.Want("column_changed orders.note")
	}
	if db.RenameColumn {
		db.run(t, db.renameColumn("orders", "note", "remark"))
		if d := rig.Want("column_dropped orders.note", "column_added orders.remark")[1].DDL; prefixed("", d.RenamedFrom) != "note" {
			t.Errorf("the rename is not linked: %+v", d)
		}
	}

	db.run(t, db.create(data, column{"id", db.Text}))
	if e := rig.Want("table_created " + data)[0]; e.EventKey != dsID || prefixed("", e.DSID) != dsID {
		t.Errorf("an input table has key %s and ds_id %v", e.EventKey, e.DSID)
	}
	db.run(t, "DROP TABLE "+db.table(data))
	rig.Want("table_dropped " + data)

	rig.Restart()
	rig.Want()
	w.awaitIdle(rig)
	if err := matchesCatalog(t, rig, db); err != nil {
		t.Error(err)
	}
}

func randomDDL(t *testing.T, db DB) {
	rnd := testenv.Rand(t)
	g := NewRandomDDL(rnd, db.Dialect)
	rig := DDLRig(t, db.Warehouse, &ddl.Options{})
	for range db.rounds(60) {
		for range 1 + rnd.IntN(5) {
			db.run(t, g.Next())
		}
		if rnd.IntN(2) == 0 {
			rig.Crash(rnd)
		}
		if rnd.IntN(3) > 0 { // or else more DDL lands on a half-published scan
			rig.Until(func() error { return g.Check(rig.Events()) })
		}
	}
	rig.Until(func() error { return errors.Join(g.Check(rig.Events()), matchesCatalog(t, rig, db)) })
	rig.Take()
	rig.LoseCheckpoint()
	rig.Restart()
	rig.Want()
}

func matchesCatalog(t *testing.T, rig *Rig, db DB) error {
	catalog, err := db.Warehouse.Catalog(t.Context(), source.Scope{})
	if err != nil {
		t.Fatal(err)
	}
	return CheckSchemas(rig.Events(), catalog)
}

// readCounter counts the reads that could wake a warehouse.
type readCounter struct {
	warehouse.Warehouse
	reads int
}

func (w *readCounter) Catalog(ctx context.Context, scope source.Scope) ([]source.Definition, error) {
	w.reads++
	return w.Warehouse.Catalog(ctx, scope)
}

func (w *readCounter) Rows(ctx context.Context, table source.Table, each func(source.Row) error) error {
	w.reads++
	return w.Warehouse.Rows(ctx, table, each)
}

// awaitIdle waits for three polls in a row that read nothing.
func (w *readCounter) awaitIdle(rig *Rig) {
	rig.Until(func() error {
		w.reads = 0
		for range 3 {
			rig.Once()
		}
		if w.reads > 0 {
			return fmt.Errorf("three idle polls made %d reads", w.reads)
		}
		return nil
	})
}
