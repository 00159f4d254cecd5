package postgres

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/pg"
	"github.com/auditfeed/auditfeed/testenv/warehousetest"
)

func TestMain(m *testing.M) { warehousetest.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, url string, opts warehouse.Options) *Warehouse {
	t.Helper()
	w, err := Open(url, opts)
	check(t, err)
	t.Cleanup(func() { w.Close() })
	return w
}

func connect(t testing.TB, url string) *pgx.Conn {
	conn, err := pgx.Connect(t.Context(), url)
	check(t, err)
	t.Cleanup(func() { conn.Close(t.Context()) })
	return conn
}

func TestConformance(t *testing.T) {
	type types = []warehousetest.Type
	named := func(name string) warehousetest.Type { return warehousetest.Type{Name: name} }
	warehousetest.Run(t, warehousetest.Harness{
		Open: func(t *testing.T, opts warehouse.Options) warehousetest.Site {
			url := pg.URL(t)
			conn := connect(t, url)
			database := conn.Config().Database
			pg.Exec(t, url, `CREATE SCHEMA "Other Place"`, "ALTER DATABASE "+database+" SET timezone = 'America/Los_Angeles'",
				"ALTER DATABASE "+database+" SET datestyle = 'German'", "ALTER DATABASE "+database+" SET standard_conforming_strings = off")
			return warehousetest.Site{
				Warehouse: open(t, url, opts),
				Exec: func(sql string) error {
					_, err := conn.Exec(t.Context(), sql)
					return err
				},
				Home: source.Table{Database: database, Schema: "public"}, Other: source.Table{Database: database, Schema: "Other Place"},
			}
		},
		Quote: dialect.Quote, Literal: literal, OddName: `It's "Odd" \ a.b $1 %d`,
		Series: func(n int) string { return fmt.Sprintf("SELECT generate_series(0, %d) AS i", n-1) },
		Text:   named("text"), Integer: named("bigint"), Decimal: named("numeric(38, 2)"), Boolean: named("boolean"), Date: named("date"), UUID: named("uuid"),
		Binary: warehousetest.Type{Name: "bytea", Literal: func(hex string) string { return "decode('" + hex + "', 'hex')" }},
		JSON:   types{named("json"), named("jsonb")}, Zoned: types{named("timestamptz")}, Unzoned: types{named("timestamp")},
		ManyTables: 250, LargeRead: 120000,
	})
}

const password = "s3cret-w0rd"

func refused(t *testing.T, err error, hint string) {
	t.Helper()
	if !refusal.Is(err) || !strings.Contains(err.Error(), hint) || strings.Contains(err.Error(), "s3cret") || strings.Contains(err.Error(), "w0rd") {
		t.Errorf("got %v, want a refusal with %q and no secret", err, hint)
	}
}

func TestAMalformedURLNeverShowsItsSecret(t *testing.T) {
	for _, url := range []string{
		"postgres://u:s3cret@127.0.0.1:port/db", "postgres://u:s3cret/w0rd@127.0.0.1/db", "postgres://u:12/s3cret@127.0.0.1/db?sslmode=disable",
		"postgres://u:s3cret%zz@127.0.0.1/db", "postgres:u:s3cret@127.0.0.1", "host=127.0.0.1 password=s3cret",
		"postgres://u:s3cret@127.0.0.1/db?sslmode=maybe&sslpassword=w0rd", "postgres://127.0.0.1/db?password=s3cret&connect_timeout=x",
	} {
		_, err := Open(url, warehouse.Options{})
		refused(t, err, "")
	}
}

// reader makes a role that may use the schema app, and returns its name and a URL with no password.
func reader(t *testing.T, admin string) (string, *url.URL) {
	role := "reader_" + strings.ToLower(rand.Text())
	pg.Exec(t, admin, "CREATE ROLE "+role+" LOGIN PASSWORD '"+password+"'", "CREATE SCHEMA app", "GRANT USAGE ON SCHEMA app TO "+role)
	t.Cleanup(func() { pg.Exec(t, admin, "DROP OWNED BY "+role, "DROP ROLE "+role) })
	u, err := url.Parse(admin)
	check(t, err)
	u.User, u.RawQuery = url.User(role), "sslmode=disable&schema=app"
	return role, u
}

func TestWrongSettingsAndGrantsAreRefused(t *testing.T) {
	admin := pg.URL(t)
	role, u := reader(t, admin)
	pg.Exec(t, admin, "CREATE SCHEMA closed", "CREATE TABLE app."+walName(1)+walColumns)
	good := u.String() + "&password=" + password
	for hint, url := range map[string]string{
		"check the user": good + "-not", "database's name": strings.Replace(good, "/test_", "/no_", 1), "closed": good + "&schema=closed",
		"lower sslmode": strings.Replace(good, "sslmode=disable", "sslmode=require", 1),
		"shema":         good + "&shema=app", "NO_SUCH_VARIABLE": u.String() + "&password_env=NO_SUCH_VARIABLE",
	} {
		_, err := open(t, url, warehouse.Options{}).Probe(t.Context(), source.Scope{})
		refused(t, err, hint)
	}
	_, err := Open(good+"&pool_max_conns=4", warehouse.Options{})
	refused(t, err, "at least 5")

	w := open(t, good, warehouse.Options{})
	stamps, err := w.Probe(t.Context(), source.Scope{})
	check(t, err)
	_, err = w.Tally(t.Context(), []source.Table{stamps[0].Table})
	refused(t, err, "SELECT on the table")
	for want := range 2 {
		if all, err := w.Catalog(t.Context(), source.Scope{}); len(all) != want || err != nil {
			t.Errorf("the catalog is %v, %v; want %d tables", all, err, want)
		}
		pg.Exec(t, admin, "GRANT SELECT ON ALL TABLES IN SCHEMA app TO "+role)
	}
	_, err = w.Tally(t.Context(), []source.Table{stamps[0].Table})
	check(t, err)

	super := open(t, strings.Replace(admin, "127.0.0.1", "localhost", 1), warehouse.Options{})
	mine, err := w.Identity(t.Context())
	check(t, err)
	if theirs, err := super.Identity(t.Context()); mine != theirs {
		t.Errorf("one database is both %s and %s, %v", mine, theirs, err)
	}
	if super.Query(t.Context(), "CREATE TABLE t ()", nil) == nil {
		t.Error("a write went through")
	}
}

func TestARotatedPasswordIsReadAtTheNextConnect(t *testing.T) {
	admin := pg.URL(t)
	role, u := reader(t, admin)
	file := filepath.Join(t.TempDir(), "password")
	w := open(t, u.String()+"&password_file="+url.QueryEscape(file), warehouse.Options{})
	for _, p := range []string{"first", "second"} {
		pg.Exec(t, admin, "ALTER ROLE "+role+" PASSWORD '"+p+"'")
		check(t, os.WriteFile(file, []byte(p+"\n"), 0o600))
		w.pool.Reset()
		_, err := w.Identity(t.Context())
		check(t, err)
	}
}

func TestAnOutageIsNoRefusal(t *testing.T) {
	testenv.NeedReal(t, "PostgreSQL")
	server, err := pg.Start()
	check(t, err)
	defer server.Close()
	w := open(t, server.URL, warehouse.Options{})
	probe := func() error {
		_, err := w.Probe(t.Context(), source.Scope{})
		if refusal.Is(err) {
			t.Fatal(err)
		}
		return err
	}
	check(t, probe())
	server.Stop()
	for range 2 { // on the broken connection, then on a new one
		if probe() == nil {
			t.Fatal("a stopped server answered")
		}
	}
	check(t, server.Restart())
	testenv.Eventually(t, probe)
}

func TestCatalogShowsWholeDefinitions(t *testing.T) {
	url := pg.URL(t)
	pg.Exec(t, url, `CREATE TABLE t (gone int, "a.b" varchar(7) NOT NULL DEFAULT 'x', n numeric(9, 3))`, "ALTER TABLE t DROP gone")
	w := open(t, url, warehouse.Options{})
	token := func(after string) string {
		pg.Exec(t, url, after)
		token, err := w.CatalogToken(t.Context(), source.Scope{})
		check(t, err)
		return token
	}
	if first := token(""); first != token("INSERT INTO t DEFAULT VALUES") || first == token("COMMENT ON COLUMN t.n IS 'why'") {
		t.Error("the token must change with DDL, and only then")
	}
	all, err := w.Catalog(t.Context(), source.Scope{})
	check(t, err)
	if diff := cmp.Diff([]schemas.Column{
		{ColumnName: "a.b", DataType: "character varying(7)", Nullable: new(false), MaxLength: new(int64(7)), ColumnDefault: new("'x'::character varying"), CatalogID: new("2")},
		{ColumnName: "n", DataType: "numeric(9,3)", Nullable: new(true), NumericPrecision: new(int64(9)), NumericScale: new(int64(3)), ColumnComment: new("why"), CatalogID: new("3")},
	}, all[0].Columns); diff != "" {
		t.Error(diff)
	}
}
