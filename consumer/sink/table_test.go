package sink_test

import (
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/auditfeed/auditfeed/testenv/pg"
	"github.com/auditfeed/auditfeed/testenv/samples"
)

// A database is a sink's URL, ready for parameters, and a connection of the test's own.
type database struct {
	url string
	*sql.DB
}

func connect(t *testing.T, url, driver, dsn string) database {
	db := must(sql.Open(driver, dsn))
	t.Cleanup(func() { _ = db.Close() })
	if !strings.Contains(url, "?") {
		url += "?"
	}
	return database{url + "&", db}
}

func newSQLite(t *testing.T) database {
	path := filepath.Join(t.TempDir(), "100% audit.db")
	return connect(t, "sqlite:"+path, "sqlite", path)
}

func newPostgres(t *testing.T) database {
	url := pg.URL(t)
	return connect(t, url, "pgx", url)
}

func (d database) column(query string) (all []string) {
	rows := must(d.Query(query))
	defer rows.Close()
	for rows.Next() {
		var s string
		must(0, rows.Scan(&s))
		all = append(all, s)
	}
	return must(all, rows.Err())
}

func (d database) place() place {
	return place{url: d.url, unique: true, unordered: true, read: func() []string {
		return d.column(`SELECT coalesce(event_exact, CAST(event AS text)) FROM auditfeed_events`)
	}}
}

func sqlitePlace(t *testing.T) place   { return newSQLite(t).place() }
func postgresPlace(t *testing.T) place { return newPostgres(t).place() }

func eachDatabase(t *testing.T, check func(*testing.T, database)) {
	t.Run("sqlite", func(t *testing.T) { check(t, newSQLite(t)) })
	t.Run("postgres", func(t *testing.T) { check(t, newPostgres(t)) })
}

func TestColumnsAndJSONCanBeQueriedDespiteNUL(t *testing.T) {
	eachDatabase(t, func(t *testing.T, d database) {
		e := samples.Edit(7, "a\x00b\\u0000")
		e.Edit.TableTitle = new("Q\x003")
		write(t, open(t, d.url+"table="+url.QueryEscape(`Odd"; name`)), e)
		got := d.column(`SELECT actor || ' ' || op || ' ' || subject || ' ' || edit_num || ' ' || (event->'edit'->'changes'->0->>'new_value')
			FROM "Odd""; name" WHERE occurred_at = '2026-03-17T14:05:07.123Z'`)
		if want := `dana@example.com updateRow Q␀3 7 a␀b\u0000`; !slices.Equal(got, []string{want}) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestARowThatAnEarlierReleasesTableRefusesIsRejectedAlone(t *testing.T) {
	eachDatabase(t, func(t *testing.T, d database) {
		must(d.Exec(strings.Replace(read("testdata/layout1.sql"), "actor text", "actor text CHECK (actor LIKE '%@%')", 1)))
		events := samples.Edits(20)
		events[13].Actor = new(hush)
		writeRejecting(t, open(t, d.url), events, 13)
		d.place().expect(t, slices.Delete(events, 13, 14))
	})
}

func TestATableOfAnotherShapeIsRefused(t *testing.T) {
	eachDatabase(t, func(t *testing.T, d database) {
		s := open(t, d.url+"table=orders")
		must(d.Exec(`DROP TABLE IF EXISTS orders; CREATE TABLE orders (id int)`))
		fails(t, s, true, "table=")
	})
}

func TestATableOfALaterLayoutIsRefused(t *testing.T) {
	eachDatabase(t, func(t *testing.T, d database) {
		s := open(t, d.url)
		write(t, s, samples.Edits(1)...)
		if strings.HasPrefix(d.url, "sqlite") {
			statement := d.column(`SELECT sql FROM sqlite_schema WHERE type = 'table'`)[0]
			must(d.Exec("DROP TABLE auditfeed_events; " + strings.Replace(statement, "layout 1", "layout 2", 1)))
		} else {
			comment := d.column(`SELECT obj_description('auditfeed_events'::regclass)`)[0]
			must(d.Exec("COMMENT ON TABLE auditfeed_events IS '" + strings.Replace(comment, "layout 1", "layout 2", 1) + "'"))
			s = open(t, d.url)
		}
		fails(t, s, true, "layout 2")
	})
}

func TestForwardersThatStartTogetherShareOneTable(t *testing.T) {
	p := postgresPlace(t)
	var group errgroup.Group
	for range 4 {
		s := p.open(t)
		group.Go(func() error {
			_, err := s.Write(t.Context(), samples.Edits(50))
			return err
		})
	}
	must(0, group.Wait())
	p.expect(t, samples.Edits(50))
}

func TestPostgresReconnectsAndNeedsOnlyTheDocumentedGrants(t *testing.T) {
	d := newPostgres(t)
	write(t, open(t, d.url), samples.Edits(1)...)
	u := must(url.Parse(d.url))
	role := "writer_" + u.Path[1:]
	must(d.Exec(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", role, hush)))
	t.Cleanup(func() { must(d.Exec(fmt.Sprintf("DROP OWNED BY %s; DROP ROLE %[1]s", role))) })
	u.User = url.User(role)
	s := open(t, u.String()+"password_file="+tempFile(t, hush+"\n"))
	fails(t, s, true, "grant")

	must(d.Exec("GRANT SELECT, INSERT ON auditfeed_events TO " + role))
	write(t, s, samples.Edits(2)...)
	must(d.Exec("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = $1", role))
	fails(t, s, false, "auditfeed_events")
	write(t, s, samples.Edits(3)...)
	d.place().expect(t, samples.Edits(3))

	u.User, u.Path = url.UserPassword(role, hush), "/missing"
	fails(t, open(t, u.String()), true, "create that database")
}
