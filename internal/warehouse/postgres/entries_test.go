package postgres

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/pg"
)

// tails gives a span from the last row of each Part onwards.
func tails(t testing.TB, w *Warehouse, tables ...source.Table) (spans []source.Span) {
	tallies, err := w.Tally(t.Context(), tables)
	check(t, err)
	for _, tally := range tallies {
		spans = append(spans, source.Span{Part: tally.Part, First: tally.Max, Last: math.MaxInt64})
	}
	return spans
}

func TestATailReadsFewRowsWithAnIndexAndScansOnceWithout(t *testing.T) {
	const rows = 30_000
	url := pg.URL(t)
	conn := connect(t, url)
	var statements []string
	w := open(t, url, warehouse.Options{OnStatement: func(sql string) { statements = append(statements, sql) }})
	for n, c := range []struct {
		id, number string
		ids        int
		indexes    []string
	}{
		{"text", "bigint", 1, []string{"edit_num", "ds_id, edit_num"}}, {"text", "bigint", 200, []string{"ds_id, edit_num"}},
		{"uuid", "bigint", 1, []string{"edit_num", "ds_id, edit_num"}}, {"uuid", "bigint", 200, []string{"ds_id, edit_num"}},
		{"bytea", "int", 1, []string{"edit_num", "ds_id, edit_num"}}, {"bytea", "int", 200, []string{"ds_id, edit_num"}},
		{"varchar(36)", "numeric", 1, []string{"edit_num", "ds_id, edit_num"}}, {"varchar(36)", "numeric", 200, []string{"ds_id, edit_num"}},
	} {
		table := source.Table{Schema: "public", Name: walName(n)}
		pg.Exec(t, url, fmt.Sprintf(`CREATE UNLOGGED TABLE %s WITH (autovacuum_enabled = off) AS SELECT md5((i %% %[2]d)::text)::%[3]s AS ds_id, (i / %[2]d)::%[4]s AS edit_num,
			now() AS "timestamp", repeat('e', 200) AS edit, '{}' AS metadata FROM generate_series(0, %[5]d - 1) i`, table, c.ids, c.id, c.number, rows))
		spans := tails(t, w, table)
		statements = nil
		found := 0
		check(t, w.Entries(t.Context(), spans, func(*source.Entry) error { found++; return nil }))
		if found != c.ids || len(statements) != 1 {
			t.Fatalf("%+v: read %d rows in %d statements", c, found, len(statements))
		}

		// The statement is run again here, where a transaction's own statistics can be had.
		expectAtMost := func(most int, setUp ...string) {
			const rowsRead = "SELECT pg_stat_get_xact_tuples_returned(oid) FROM pg_class WHERE relname IN ($1, 'i')"
			count := func() (n int) {
				check(t, conn.QueryRow(t.Context(), "SELECT sum(n)::int FROM ("+rowsRead+") r (n)", table.Name).Scan(&n))
				return n
			}
			_, err := conn.Exec(t.Context(), "BEGIN; "+strings.Join(setUp, "; "))
			check(t, err)
			before := count()
			_, err = conn.Exec(t.Context(), statements[0])
			check(t, err)
			if read := count() - before; read < c.ids || read > most {
				t.Errorf("%+v after %q: the server read %d rows, want at most %d", c, setUp, read, most)
			}
			_, err = conn.Exec(t.Context(), "ROLLBACK")
			check(t, err)
		}
		for _, analyze := range []string{"", "ANALYZE " + table.Name} {
			expectAtMost(rows, analyze)
			for _, index := range c.indexes {
				expectAtMost(2*c.ids+10, fmt.Sprintf("CREATE INDEX i ON %s (%s)", table, index), analyze)
			}
		}
	}
}
