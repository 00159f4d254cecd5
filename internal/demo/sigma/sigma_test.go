package sigma_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/pg"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openSQLite(t *testing.T) *sql.DB {
	db := must(sql.Open("sqlite", filepath.Join(t.TempDir(), "sigma.db")+"?_pragma=synchronous(off)"))
	t.Cleanup(func() { db.Close() })
	return db
}

// query returns a result's rows by column name.
func query(t *testing.T, db *sql.DB, text string, args ...any) (result []sigma.Cells) {
	t.Helper()
	rows, err := db.Query(text, args...)
	check(t, err)
	defer rows.Close()
	names := must(rows.Columns())
	for rows.Next() {
		targets := make([]any, len(names))
		for i := range targets {
			targets[i] = new(any)
		}
		check(t, rows.Scan(targets...))
		cells := sigma.Cells{}
		for i, name := range names {
			switch v := (*targets[i].(*any)).(type) {
			case nil:
				cells[name] = source.Value{Null: true}
			case []byte:
				cells[name] = source.Value{Text: fmt.Sprintf("%x", v)}
			case time.Time:
				cells[name] = source.Value{Text: v.UTC().Format(time.RFC3339Nano)}
			default:
				cells[name] = source.Value{Text: fmt.Sprint(v)}
			}
		}
		result = append(result, cells)
	}
	check(t, rows.Err())
	return result
}

// stored reads an input table as its data table had it after an edit.
func stored(t *testing.T, db *sql.DB, dsID string, editNum int64, columns map[string]bool) map[string]sigma.Cells {
	rows := map[string]sigma.Cells{}
	for _, version := range query(t, db, `SELECT *, CASE WHEN "TOMBSTONE_VERSION" <= $1 THEN 1 END AS gone FROM "SIGDS_`+
		strings.ReplaceAll(dsID, "-", "_")+`" WHERE "ROW_VERSION" <= $1 ORDER BY "ROW_VERSION"`, editNum) {
		id := version["ID"].Text
		rows[id] = sigma.Cells{}
		for code := range columns {
			rows[id][code] = version[code]
		}
		if !version["gone"].Null {
			delete(rows, id)
		}
	}
	return rows
}

func TestTheDatabaseHoldsWhatTheRecordSays(t *testing.T) {
	for _, opts := range []sigma.Options{{}, {Naming: sigma.PerConnection, TextIDs: true}, {Naming: sigma.Both, TombstoneInPlace: true}} {
		agree(t, openSQLite(t), opts)
	}
}

func agree(t *testing.T, db *sql.DB, opts sigma.Options) {
	opts.Seed = testenv.Rand(t).Uint64()
	opts.DataTables = true
	sim := sigma.New(db, opts)
	for range 10 {
		held, lagging := must(sim.Hold(t.Context())), must(sim.Lag(t.Context()))
		check(t, sim.Steps(t.Context(), 15))
		check(t, held.Commit(t.Context()))
		check(t, lagging.Commit(t.Context()))
	}
	for dsID, edits := range sim.ByTable() {
		columns := map[string]bool{}
		for i, e := range edits {
			var got []sigma.Cells
			for _, row := range query(t, db, `SELECT * FROM "`+e.WAL+`" WHERE edit_num = $1`, e.EditNum) {
				if source.DSID(row["ds_id"].Text) == dsID {
					got = append(got, row)
				}
			}
			if e.EditNum != int64(i+1) || !source.IsWAL(source.Table{Name: e.WAL}) || len(got) != 1 ||
				got[0]["edit"].Text != e.RawEdit || got[0]["metadata"].Text != e.RawMetadata ||
				got[0]["timestamp"].Text != e.At.Format(time.RFC3339Nano) {
				t.Fatalf("edit %d: the record has %+v, the WAL %v", i+1, e, got)
			}
			if e.Column.Code != "" {
				columns[e.Column.Code] = true
			}
			if got, want := stored(t, db, dsID, e.EditNum, columns), sim.Contents(dsID, e.EditNum); !reflect.DeepEqual(got, want) {
				t.Fatalf("after edit %d the data table has\n%v\nand the record\n%v", e.EditNum, got, want)
			}
		}
	}
}

func TestAHeldEditIsInvisibleUntilCommitted(t *testing.T) {
	db := openSQLite(t)
	sim := sigma.New(db, sigma.Options{Seed: testenv.Rand(t).Uint64(), Tables: 1})
	held := must(sim.Hold(t.Context()))
	if later := must(sim.Step(t.Context())); later.EditNum != held.Edit.EditNum+1 {
		t.Fatalf("edit %d follows the held edit %d", later.EditNum, held.Edit.EditNum)
	}
	count := func() int {
		return len(query(t, db, `SELECT 1 FROM "`+held.Edit.WAL+`" WHERE edit_num = $1`, held.Edit.EditNum))
	}
	before := count()
	check(t, held.Commit(t.Context()))
	if before != 0 || count() != 1 || held.Commit(t.Context()) == nil {
		t.Errorf("%d rows before the commit and %d after, or a second commit passed", before, count())
	}
}

func TestASeedRepeatsAndCoversEveryOperationWithKnownKeys(t *testing.T) {
	run := func() []sigma.Edit {
		sim := sigma.New(openSQLite(t), sigma.Options{Seed: 1})
		check(t, sim.Steps(t.Context(), 600))
		return sim.Edits()
	}
	edits := run()
	if !reflect.DeepEqual(edits, run()) {
		t.Error("two runs of one seed differ")
	}
	ops, names := map[string]bool{}, sigma.ColumnNames()
	for _, e := range edits {
		var entry map[string]map[string]any
		check(t, json.Unmarshal([]byte(e.RawEdit), &entry))
		ops[e.Op] = true
		for key := range entry[e.Op] {
			if !strings.Contains(" type updatedBy blameInfo rowVersion prevRowVersion updates ", " "+key+" ") {
				t.Errorf("invented the key %s", key)
			}
		}
		if names[e.Column.Code] != e.Column.Name {
			t.Errorf("ColumnNames lacks %v", e.Column)
		}
	}
	if len(ops) != 7 {
		t.Errorf("operations: %v", ops)
	}
}

func TestJobsAndDDLReachTheDatabase(t *testing.T) {
	jobsAndDDL(t, openSQLite(t), sigma.Options{})
}

func jobsAndDDL(t *testing.T, db *sql.DB, opts sigma.Options) {
	opts.Seed = testenv.Rand(t).Uint64()
	sim := sigma.New(db, opts)
	for i := range 12 {
		id, status, err := sim.StepJob(t.Context())
		check(t, err)
		job := query(t, db, "SELECT * FROM job_details WHERE job_id = $1", id)
		objects := query(t, db, "SELECT * FROM object_details WHERE job_id = $1 AND status = $2", id, status)
		if len(job) != 1 || job[0]["status"].Text != status || job[0]["end_timestamp"].Null != (i%3 < 2) || (len(objects) == 0) != (i%3 == 0) {
			t.Fatalf("step %d is %s, and left %v and %v", i, status, job, objects)
		}
		op, column, err := sim.StepDDL(t.Context())
		check(t, err)
		_, err = db.Exec("SELECT " + column + " FROM orders")
		if i > 0 && (err == nil) != (op == schemas.OpColumnAdded) {
			t.Fatalf("after %s %s: %v", op, column, err)
		}
	}
}

func TestMain(m *testing.M) { testenv.Main(m) }

func TestPostgreSQLHoldsTheSame(t *testing.T) {
	db := must(sql.Open("pgx", pg.URL(t)))
	defer db.Close()
	agree(t, db, sigma.Options{Postgres: true, Naming: sigma.Both, TombstoneInPlace: true})
	jobsAndDDL(t, db, sigma.Options{Postgres: true, Schema: "public"})
}
