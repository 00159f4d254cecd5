package sqlite

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/warehousetest"
)

func TestMain(m *testing.M) { warehousetest.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// create makes a database, and returns its path and a writer.
func create(t testing.TB, setUp string) (string, func(string) error) {
	path := filepath.Join(t.TempDir(), "a %41 #1.db")
	db, err := sql.Open("sqlite", path+"?_pragma=synchronous(off)")
	check(t, err)
	t.Cleanup(func() { db.Close() })
	exec := func(sql string) error {
		_, err := db.Exec(sql)
		return err
	}
	check(t, exec(setUp))
	return path, exec
}

func open(t testing.TB, path string, opts warehouse.Options) *Warehouse {
	w, err := Open("sqlite:"+path, opts)
	check(t, err)
	t.Cleanup(func() { w.Close() })
	return w
}

func TestConformance(t *testing.T) {
	quoted := warehouse.QuoteWith("'")
	declared := func(name string) warehousetest.Type { return warehousetest.Type{Name: name, Literal: quoted} }
	warehousetest.Run(t, warehousetest.Harness{
		Open: func(t *testing.T, opts warehouse.Options) warehousetest.Site {
			path, exec := create(t, "PRAGMA journal_mode = WAL")
			return warehousetest.Site{Warehouse: open(t, path, opts), Exec: exec}
		},
		Quote: warehouse.QuoteWith(`"`), Literal: quoted, OddName: "It's \"Odd\" `\\ a.b ?",
		Series: func(n int) string {
			return fmt.Sprintf("WITH RECURSIVE r (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM r LIMIT %d) SELECT i FROM r", n)
		},
		Text: declared("TEXT"), Integer: declared("INTEGER"), Decimal: declared("DECIMAL(38, 2)"), Date: declared("DATE"), UUID: declared("UUID"),
		Binary:  warehousetest.Type{Name: "BLOB", Literal: func(hex string) string { return "x" + quoted(hex) }},
		Boolean: warehousetest.Type{Name: "BOOLEAN", Literal: strings.ToUpper},
		JSON:    []warehousetest.Type{declared("JSON"), {Name: "BLOB"}},
		Zoned:   []warehousetest.Type{declared("TIMESTAMP")}, Unzoned: []warehousetest.Type{declared("DATETIME")},
		ManyTables: 250, LargeRead: 20000,
	})
}

func TestWhatIsNoDatabaseIsRefused(t *testing.T) {
	dir := t.TempDir()
	csv := filepath.Join(dir, "wal.csv")
	check(t, os.WriteFile(csv, []byte(strings.Repeat("ds_id,edit_num\n", 100)), 0o600))
	for _, path := range []string{filepath.Join(dir, "missing.db"), csv, dir} {
		w := open(t, path, warehouse.Options{})
		_, probe := w.Probe(t.Context(), source.Scope{})
		_, catalog := w.Catalog(t.Context(), source.Scope{})
		for _, err := range []error{probe, catalog} {
			if !refusal.Is(err) || !strings.Contains(err.Error(), path) {
				t.Errorf("%s gave %v, want a refusal that names it", path, err)
			}
		}
	}
	if files, _ := os.ReadDir(dir); len(files) != 1 {
		t.Errorf("reading left the files %v", files)
	}
	if _, err := Open("sqlite:", warehouse.Options{}); !refusal.Is(err) {
		t.Errorf("no path gave %v", err)
	}
}

func TestTheFileIsOpenedReadOnly(t *testing.T) {
	path, _ := create(t, "CREATE TABLE t (n)")
	if err := open(t, path, warehouse.Options{}).Query(t.Context(), "DROP TABLE t", nil); err == nil {
		t.Error("a write went through")
	}
}

func TestIdentityIsTheAbsolutePath(t *testing.T) {
	path, _ := create(t, "CREATE TABLE t (n)")
	t.Chdir(filepath.Dir(path))
	for _, spelt := range []string{filepath.Base(path), "//" + path} {
		if id, err := open(t, spelt, warehouse.Options{}).Identity(t.Context()); id != "sqlite:"+path {
			t.Errorf("%s is %q, %v", spelt, id, err)
		}
	}
}

func TestTokensChangeOnlyWithTheFile(t *testing.T) {
	path, exec := create(t, "CREATE TABLE t (n); INSERT INTO t VALUES (1)")
	w := open(t, path, warehouse.Options{})
	probe := func() []source.Stamp {
		stamps, err := w.Probe(t.Context(), source.Scope{Schemas: []string{"ignored"}})
		check(t, err)
		return stamps
	}
	first := probe()
	if again := probe(); len(first) != 1 || !slices.Equal(first, again) {
		t.Errorf("idle, the stamps went from %v to %v", first, again)
	}
	check(t, exec("UPDATE t SET n = 2"))
	updated := probe()
	if slices.Equal(first, updated) {
		t.Error("an update left the token as it was")
	}
	other, _ := create(t, "CREATE TABLE t (n); INSERT INTO t VALUES (3)")
	check(t, os.Rename(other, path))
	if replaced := probe(); slices.Equal(replaced, first) || slices.Equal(replaced, updated) {
		t.Error("another file has a token of the one that it replaced")
	}
}

func TestOneColumnCanHoldIDsOfEveryKind(t *testing.T) {
	path, _ := create(t, `CREATE TABLE w (ds_id COLLATE NOCASE, edit_num, timestamp, edit, metadata);
		INSERT INTO w (ds_id, edit_num) VALUES (7, 1), ('7', 2.0), (x'37', '3'), ('a', 1), ('A', 2), ('a' || char(0) || 'b', 1)`)
	w := open(t, path, warehouse.Options{})
	tallies, err := w.Tally(t.Context(), []source.Table{{Name: "w"}})
	check(t, err)
	var spans []source.Span
	for _, tally := range tallies {
		spans = append(spans, source.Span{Part: tally.Part, First: tally.Min, Last: tally.Max})
	}
	var got []string
	check(t, w.Entries(t.Context(), spans, func(e *source.Entry) error {
		got = append(got, fmt.Sprint(e.DSID, ":", e.EditNum))
		return nil
	}))
	slices.Sort(got)
	if !slices.Equal(got, []string{"7:1", "7:2", "7:3", "A:2", "a\x00b:1", "a:1"}) {
		t.Errorf("the entries are %q", got)
	}
}
