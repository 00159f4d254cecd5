package postgres

import (
	"fmt"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/pg"
)

const walColumns = ` (ds_id bytea, edit_num bigint, "timestamp" timestamptz, edit text, metadata text) WITH (autovacuum_enabled = off)`

func walName(n int) string { return fmt.Sprintf("sigds_wal_%032x", n) }

// fill adds rows of about 530 bytes, spread over some ids.
func fill(table string, rows, ids int) string {
	return fmt.Sprintf("INSERT INTO %s SELECT decode(md5((i %% %[3]d)::text), 'hex'), i / %[3]d, now(), repeat('e', 250), repeat('m', 248) FROM generate_series(0, %[2]d - 1) i", table, rows, ids)
}

func TestEachWriteChangesItsOwnTokenOnce(t *testing.T) {
	url := pg.URL(t)
	conn := connect(t, url)
	exec := func(statements ...string) {
		for _, sql := range statements {
			_, err := conn.Exec(t.Context(), sql)
			check(t, err)
		}
	}
	const flush = "SELECT pg_stat_force_next_flush()"
	a, b := walName(1), walName(2)
	exec("CREATE TABLE "+a+walColumns, "CREATE TABLE "+b+walColumns, "CREATE TABLE other (n int)", fill(a, 1400, 1), fill(b, 1400, 1), flush)

	now, statements := time.Now(), 0
	w := open(t, url, warehouse.Options{Now: func() time.Time { return now }, OnStatement: func(string) { statements++ }})
	seen := map[string]source.Stamp{}
	var moved int64 // how far the last probe moved Rows, over all tables
	expect := func(after, want string) {
		t.Helper()
		now = now.Add(statisticsEvery)
		stamps, err := w.Probe(t.Context(), source.Scope{Match: source.IsWAL})
		check(t, err)
		var changed string
		moved = 0
		for _, s := range stamps {
			if seen[s.Table.Name].Token != s.Token {
				changed += s.Table.Name
			}
			moved += s.Rows - seen[s.Table.Name].Rows
			seen[s.Table.Name] = s
		}
		if changed != want {
			t.Fatalf("after %s, %q changed; want %q", after, changed, want)
		}
	}
	expectAppends := func(after, want string, rows int) {
		t.Helper()
		expect(after, want)
		if moved != int64(rows) {
			t.Fatalf("after %s, Rows moved by %d; want %d", after, moved, rows)
		}
	}
	expectOther := func(after, want string) {
		t.Helper()
		expect(after, want)
		if moved < otherChange {
			t.Fatalf("after %s, Rows moved by %d, as if for appends", after, moved)
		}
	}
	expect("the start", a+b)
	for i := range 40 { // enough to move the first page several times
		exec(fill(a, 1+i%3*10, 1))
		expectAppends("an insert", a, 1+i%3*10)
		if i%4 == 0 {
			exec(flush, "INSERT INTO other VALUES (1)")
			expectAppends("its statistics and an unrelated write", "", 0)
		}
	}
	exec("BEGIN", fill(b, 1, 1))
	pg.Exec(t, url, "INSERT INTO other VALUES (1)")
	expect("an insert that is not committed", "")
	exec("COMMIT")
	expectAppends("its commit", b, 1)

	exec("DELETE FROM "+b+" WHERE edit_num < 100", flush)
	expectOther("a delete far from the tail", b)
	exec("UPDATE "+b+" SET edit = edit WHERE edit_num BETWEEN 500 AND 599", flush)
	expectOther("an update that moves rows into the tail", b)
	exec("VACUUM "+b, flush)
	expect("a vacuum", "")
	other := connect(t, url) // it looks for free space afresh
	for _, sql := range []string{fill(b, 5, 1), flush} {
		_, err := other.Exec(t.Context(), sql)
		check(t, err)
	}
	expectOther("an insert into the freed space", b)
	exec("TRUNCATE "+a, flush)
	expectOther("a truncation", a)
	exec(fill(a, 3, 1), flush)
	expectAppends("an insert into an empty table", a, 3)
	exec("DELETE FROM "+a+" WHERE edit_num = 1", fill(a, 2, 1), flush)
	expectOther("a delete among inserts", a)
	exec("ALTER TABLE " + a + " RENAME edit TO was")
	expectOther("a renamed column", a)

	statements = 0
	expect("nothing", "")
	if statements > 2 {
		t.Errorf("an idle probe took %d statements", statements)
	}

	exec("CREATE VIEW " + walName(3) + " AS SELECT * FROM " + a)
	expect("a new view", walName(3))
	exec(fill(a, 1, 1))
	expect("an insert under the view", a+walName(3))
}
