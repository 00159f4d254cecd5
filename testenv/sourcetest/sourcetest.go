// Package sourcetest holds the suites that the DDL and job sources pass on every
// warehouse, and the workloads and checks that those are made of.
//
//	func TestSources(t *testing.T) {
//		t.Run("DDL", func(t *testing.T) { sourcetest.DDL(t, open) })
//		t.Run("Jobs", func(t *testing.T) { sourcetest.Jobs(t, open) })
//	}
package sourcetest

import (
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/warehouse"
)

// Open returns a warehouse whose URL names an empty schema, until the test ends.
type Open func(t *testing.T) DB

// DB is a warehouse under test.
type DB struct {
	Warehouse warehouse.Warehouse
	// Exec runs set-up SQL as the schema's owner. The warehouse's tokens must show
	// its effect sooner or later; where that takes a clock, Exec moves the clock.
	Exec func(sql string) error
	Dialect
}

func (db DB) run(t testing.TB, statements ...string) {
	t.Helper()
	for _, s := range statements {
		if err := db.Exec(s); err != nil {
			t.Fatalf("%.300s: %v", s, err)
		}
	}
}

// Dialect is the SQL that an engine takes. What it lacks is not tested.
type Dialect struct {
	// Quote is the character around a name. Empty means a double quote.
	Quote string
	// Prefix goes before a table's quoted name, as in `my_schema.`.
	Prefix string
	// Suffix ends a CREATE TABLE, as in ` USING parquet`.
	Suffix string

	Text, BigInt, Bool string // type names

	Update, DropColumn, RenameColumn, RenameTable bool
	// ChangeColumn are statements that change a column of type Text which holds
	// no rows, in a way that the catalog shows. In each, %[1]s is the table and
	// %[2]s the column. Each must be valid any number of times, in any order.
	ChangeColumn []string

	// PlainNames keeps spaces and punctuation out of column names.
	PlainNames bool
	// Slow shortens the random tests, for an engine that takes seconds a statement.
	Slow bool
}

// SQLite returns that engine's dialect.
func SQLite() Dialect {
	return Dialect{Text: "TEXT", BigInt: "BIGINT", Bool: "BOOLEAN", Update: true, DropColumn: true, RenameColumn: true, RenameTable: true}
}

// PostgreSQL returns that engine's dialect.
func PostgreSQL() Dialect {
	d := SQLite()
	d.ChangeColumn = []string{
		"ALTER TABLE %[1]s ALTER %[2]s TYPE varchar(40)",
		"ALTER TABLE %[1]s ALTER %[2]s TYPE varchar(80)",
		"ALTER TABLE %[1]s ALTER %[2]s SET NOT NULL",
		"ALTER TABLE %[1]s ALTER %[2]s DROP NOT NULL",
		"ALTER TABLE %[1]s ALTER %[2]s SET DEFAULT 'none'",
		"ALTER TABLE %[1]s ALTER %[2]s DROP DEFAULT",
		"COMMENT ON COLUMN %[1]s.%[2]s IS '" + strings.Repeat("A long comment. ", 20) + "'",
	}
	return d
}

func (d Dialect) name(name string) string {
	q := d.Quote
	if q == "" {
		q = `"`
	}
	return q + strings.ReplaceAll(name, q, q+q) + q
}

func (d Dialect) table(name string) string { return d.Prefix + d.name(name) }

// column is a name and a type.
type column struct{ name, kind string }

func (d Dialect) create(table string, columns ...column) string {
	list := make([]string, len(columns))
	for i, c := range columns {
		list[i] = d.name(c.name) + " " + c.kind
	}
	return "CREATE TABLE " + d.table(table) + " (" + strings.Join(list, ", ") + ")" + d.Suffix
}

func (d Dialect) addColumn(table string, c column) string {
	return "ALTER TABLE " + d.table(table) + " ADD COLUMN " + d.name(c.name) + " " + c.kind
}

func (d Dialect) dropColumn(table, name string) string {
	return "ALTER TABLE " + d.table(table) + " DROP COLUMN " + d.name(name)
}

func (d Dialect) renameColumn(table, from, to string) string {
	return "ALTER TABLE " + d.table(table) + " RENAME COLUMN " + d.name(from) + " TO " + d.name(to)
}

// insert takes each row as its SQL values.
func (d Dialect) insert(table string, rows ...string) string {
	return "INSERT INTO " + d.table(table) + " VALUES (" + strings.Join(rows, "), (") + ")"
}

// rounds is how long a random test runs.
func (d Dialect) rounds(usual int) int {
	if d.Slow {
		return 4
	}
	return usual
}
