package databricks

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
	standin "github.com/auditfeed/auditfeed/testenv/databricks"
)

// catalogLines gives a line for each column, with all that is known of it.
func catalogLines(t *testing.T, w *Warehouse, schemas ...string) (lines []string) {
	t.Helper()
	definitions, err := w.Catalog(t.Context(), source.Scope{Schemas: schemas})
	check(t, err)
	for _, d := range definitions {
		for _, c := range d.Columns {
			rest, err := json.Marshal([]any{c.Nullable, c.MaxLength, c.NumericPrecision, c.NumericScale, c.ColumnDefault, c.ColumnComment})
			check(t, err)
			lines = append(lines, fmt.Sprintf("%s.%s %s %s", d.Table.Name, c.ColumnName, c.DataType, rest))
		}
	}
	return lines
}

func TestTheCatalogIsReadWithoutWakingAnything(t *testing.T) {
	id := []standin.Column{{Name: "id", TypeText: "bigint"}}
	tables := []standin.Table{
		{Catalog: "main", Schema: "sales", Name: "orders", ID: "1", Type: "MANAGED", Columns: []standin.Column{
			{Name: "total", TypeText: "decimal(10,2)", Position: 1, Nullable: true, TypeJSON: `{"metadata":{"CURRENT_DEFAULT":"0"}}`},
			{Name: "code", TypeText: "varchar(8)", Comment: "As printed"},
		}},
		{Catalog: "main", Schema: "sales", Name: "totals", Type: "MATERIALIZED_VIEW", Columns: id},
		{Catalog: "main", Schema: "information_schema", Name: "tables", Type: "EXTERNAL", Columns: id},
		{Catalog: "other", Schema: "sales", Name: "z", Type: "STREAMING_TABLE", Columns: id},
	}
	for i := range 120 {
		tables = append(tables, standin.Table{Catalog: "big", Schema: "many", Name: fmt.Sprint("t", i), Columns: id})
	}
	s := newSite(t, standin.SQLite(t), func(c *standin.Config) { c.Unity = func() []standin.Table { return tables } })
	w := s.open(warehouse.Options{})
	orders := []string{`orders.code varchar(8) [false,8,null,null,null,"As printed"]`, `orders.total decimal(10,2) [true,null,10,2,"0",null]`}
	wantLines(t, catalogLines(t, w, "MAIN.*"), orders...)
	wantLines(t, catalogLines(t, w, "*.sales", "absent.*"), append(orders, "z.id bigint [false,null,null,null,null,null]")...)
	if n := len(catalogLines(t, w, "big.many")); n != 120 {
		t.Errorf("three pages and an empty one gave %d tables", n)
	}

	token := func() string {
		token, err := w.CatalogToken(t.Context(), source.Scope{Schemas: []string{"main.sales"}})
		check(t, err)
		return token
	}
	first := token()
	slices.Reverse(tables) // the API promises no order
	s.advance(2 * defaultMaxDelay)
	if token() != first {
		t.Error("the token changed by itself")
	}
	tables[len(tables)-1].ID = "2"
	if token() == first {
		t.Error("a replaced table left the token as it was")
	}
	if s.Usage().Starts > 0 {
		t.Errorf("the warehouse was started by %q", s.Statements())
	}
}

func TestAListThatBreaksOffIsAnError(t *testing.T) {
	s := newSite(t, standin.SQLite(t))
	w := s.open(warehouse.Options{})
	const page = `{"tables":[{"name":"a"}],"next_page_token":"2"}`
	for name, second := range map[string]http.HandlerFunc{
		"forbidden":  standin.Refuse(http.StatusForbidden, "PERMISSION_DENIED", "no"),
		"cut short":  func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, page[:20]) },
		"in circles": func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, page) },
	} {
		s.Override(tablesPath, func(out http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("page_token") {
				second(out, r)
			} else {
				fmt.Fprint(out, page)
			}
		})
		if tables, err := w.Catalog(t.Context(), source.Scope{}); err == nil || refusal.Is(err) {
			t.Errorf("%s, the list gave %v and %v", name, tables, err)
		}
	}
}

func TestWithoutUnityCatalogTablesAreListedBySQL(t *testing.T) {
	s := newSite(t, bestEngine(t), withoutUnity)
	w := s.open(warehouse.Options{})
	s.exec("CREATE TABLE %s (id BIGINT, note STRING)", dialect.Name(s.table("a")))
	s.exec("CREATE VIEW %s AS SELECT 1 AS one", dialect.Name(s.table("v")))
	for _, part := range []string{"SHOW TABLES", "DESCRIBE"} {
		s.spoilOnce(part, standin.Fault{End: true})
		wantLines(t, catalogLines(t, w), "a.id bigint [null,null,null,null,null,null]", "a.note string [null,null,null,null,null,null]")
	}
	if n := s.log.count("listed by SQL"); n != 1 {
		t.Errorf("the log tells of it %d times", n)
	}
}

func TestSchemasAreFoundBySQL(t *testing.T) {
	s := newSite(t, standin.Spark(t), withoutUnity)
	w := s.open(warehouse.Options{})
	s.exec("CREATE TABLE %s (id DECIMAL(5, 1) COMMENT 'key', day INT) PARTITIONED BY (day)", dialect.Name(s.table("a")))
	wantLines(t, catalogLines(t, w, "spark_*."+s.home.Schema[:12]+"*", "absent"),
		`a.id decimal(5,1) [null,null,5,1,null,"key"]`, "a.day int [null,null,null,null,null,null]")
	_, err := w.Probe(t.Context(), source.Scope{Schemas: []string{"absent"}})
	wantRefusal(t, err, "absent")
}

// Ordinary tables stand in for information_schema, which Spark lacks.
func TestWhereTheAPIIsForbiddenInformationSchemaIsRead(t *testing.T) {
	s := newSite(t, bestEngine(t))
	for _, path := range []string{tablesPath, catalogsPath} {
		s.Override(path, standin.Refuse(http.StatusForbidden, "PERMISSION_DENIED", "The token lacks the scope unity-catalog"))
	}
	views := s.newSchema("information_schema")
	fill := func(name, columns, rows string) {
		views.Name = name
		s.exec("CREATE TABLE %s (%s)", dialect.Name(views), columns)
		s.exec("INSERT INTO %s VALUES %s", dialect.Name(views), rows)
	}
	fill("schemata", "schema_name STRING", "('sales'), ('empty')")
	fill("tables", "table_schema STRING, table_name STRING, table_type STRING, last_altered TIMESTAMP, last_altered_by STRING",
		"('sales', 'a', 'MANAGED', TIMESTAMP '2026-03-02 08:00:00Z', 'ann'), ('sales', 'v', 'VIEW', NULL, NULL)")
	fill("columns", "table_schema STRING, table_name STRING, column_name STRING, ordinal_position BIGINT, full_data_type STRING, is_nullable STRING, column_default STRING, comment STRING",
		"('sales', 'a', 'late', 10, 'string', 'YES', NULL, 'x'), ('sales', 'a', 'early', 9, 'int', 'NO', '1', NULL), ('sales', 'v', 'one', 0, 'int', 'NO', NULL, NULL)")

	w := s.open(warehouse.Options{})
	wantLines(t, catalogLines(t, w, "sales", "absent"), `a.early int [false,null,null,null,"1",null]`, `a.late string [true,null,null,null,null,"x"]`)
	if stamps, err := w.Probe(t.Context(), source.Scope{Schemas: []string{"sales", "empty"}}); len(stamps) != 1 || err != nil {
		t.Errorf("a schema of one table and an empty one gave %v and %v", stamps, err)
	}
	_, err := w.Probe(t.Context(), source.Scope{Schemas: []string{"absent"}})
	wantRefusal(t, err, "absent")

	s.spoilOnce("HISTORY", standin.Fault{Fail: "[DELTA_ONLY_OPERATION] Only supported for Delta tables.", SQLState: "0AKDD"})
	wantLines(t, alterations(t, w, source.Table{Database: views.Database, Schema: "sales", Name: "a"}, time.Time{}), "ann[]?")
}

func TestATableThatAReadMissesLeavesTheNextProbe(t *testing.T) {
	s := newSite(t, standin.SQLite(t), withoutUnity)
	w := s.open(warehouse.Options{})
	_, err := w.RunsToken(t.Context()) // begins the one round of this test
	check(t, err)
	tables := []source.Table{s.newWAL(0, 1), s.newWAL(1, 1)}
	probed := func(want int) {
		t.Helper()
		if stamps, err := w.Probe(t.Context(), source.Scope{}); len(stamps) != want || err != nil {
			t.Errorf("got %v and %v, want %d tables", stamps, err, want)
		}
	}
	s.advance(time.Second)
	probed(2)
	for i, read := range []func() error{
		func() error { _, err := w.Tally(t.Context(), tables[:1]); return err },
		func() error { _, err := countRows(t, w, tables[1]); return err },
	} {
		s.exec("DROP TABLE %s", dialect.Name(tables[i]))
		probed(2 - i) // the round's listing
		if err := read(); !errors.Is(err, warehouse.ErrNoTable) {
			t.Errorf("a dropped table gave %v", err)
		}
		probed(1 - i)
	}
}

func TestAReplacedTableIsReadByItsNewTypes(t *testing.T) {
	s := newSite(t, standin.SQLite(t), neverStopping)
	f := s.followWAL(s.open(warehouse.Options{}))
	name := dialect.Name(s.newWAL(0, 1))
	check(t, f.poll())
	s.exec("DROP TABLE %s", name)
	s.exec("CREATE TABLE %s (ds_id BINARY, edit_num BIGINT, `timestamp` STRING, edit STRING, metadata STRING)", name)
	for n := 1; n <= 2; n++ {
		s.exec(`INSERT INTO %s VALUES (X'abcdef012345467889ab000000000000', %d, '%s', '{"addRow":{}}', '{}')`, name, n, s.now().Format(time.RFC3339))
	}
	if err := f.poll(); err == nil || !strings.Contains(err.Error(), "the type of ds_id has changed") {
		t.Fatalf("the tail, which is read before the count, gave %v", err)
	}
	s.run(3*walPoll, f)
	if events := f.Events(); len(events) != 2 || events[1].EventKey != dsID(0) {
		t.Errorf("got %d events, the last with the key %s", len(events), events[len(events)-1].EventKey)
	}
}
