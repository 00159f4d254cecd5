package bench_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver for reading the server's statistics

	"github.com/auditfeed/auditfeed/testenv/pg"
)

// statisticsDelay is the longest that PostgreSQL holds a session's counters back,
// with a few polls to spare.
const statisticsDelay = 14 * time.Second

// BenchmarkOneEdit asks the server what one new edit has cost it while run is up.
func BenchmarkOneEdit(b *testing.B) {
	r := newRig(b)
	source := r.database(inputTable(1, rows), indexes(1), []string{"CREATE SCHEMA statistics", "CREATE EXTENSION pg_stat_statements SCHEMA statistics"})
	db, err := sql.Open("pgx", source)
	r.must(err)
	defer db.Close()
	var name string
	r.must(db.QueryRow("SELECT current_database()").Scan(&name))
	pg.Exec(b, source, "ALTER DATABASE "+name+" SET pg_stat_statements.track = top")

	live := r.startLive(source, rows)
	defer live.stop()
	time.Sleep(statisticsDelay) // until the reads that follow a start have been counted
	before := r.walRowsRead(db)
	pg.Exec(b, source, "SELECT statistics.pg_stat_statements_reset()")
	live.expect(1, rows+1)
	pg.Exec(b, source, "SET pg_stat_statements.track = none", newEdit(1, rows+1))
	live.awaitAll()
	time.Sleep(statisticsDelay) // the late statistics may set off another read, which counts too

	fmt.Printf("One new edit in a table of %d, with edit_num indexed\n", rows)
	statements, err := db.Query("SELECT calls, query FROM statistics.pg_stat_statements WHERE query LIKE '%sigds\\_%'")
	r.must(err)
	defer statements.Close()
	reads := 0
	for statements.Next() {
		var (
			calls int
			text  string
		)
		r.must(statements.Scan(&calls, &text))
		fmt.Printf("  %3d of %.150s\n", calls, strings.Join(strings.Fields(text), " "))
		// The probe names the WAL table too, but none of its columns.
		if strings.Contains(text, walTable(1)) && strings.Contains(text, "edit_num") {
			reads += calls
		}
	}
	r.must(statements.Err())
	if reads == 0 {
		b.Fatal("no statement was seen to read the WAL")
	}
	atMost("statements beyond the probe and the old values", float64(reads), 1)
	atMost("WAL rows read, the probe's included", float64(r.walRowsRead(db)-before), 1000)
}

// walRowsRead counts the first input table's, by scans of the table and of its index.
func (r *rig) walRowsRead(db *sql.DB) (n int) {
	r.must(db.QueryRow(`SELECT t.seq_tup_read + i.idx_tup_read
		FROM pg_stat_user_tables t JOIN pg_stat_user_indexes i USING (relid) WHERE t.relname = $1`, walTable(1)).Scan(&n))
	return n
}
