package bench_test

import (
	"crypto/md5"
	"fmt"
	"strconv"

	"github.com/google/uuid"

	"github.com/auditfeed/auditfeed/testenv/pg"
)

// The workload is SQL functions of an input table's number t and an edit number n.
// Each table adds 500 rows, and then updates two cells of each in turn. A WAL row
// is about 530 bytes, of which the hashes keep some 100 from compressing.
var functions = []string{
	`CREATE FUNCTION ds(t int) RETURNS bytea IMMUTABLE RETURN decode(md5(t::text), 'hex')`,
	`CREATE FUNCTION note(t int, n bigint) RETURNS text IMMUTABLE RETURN 'Reviewed with finance, ref ' || md5(t::text || '/' || n::text)`,
	`CREATE FUNCTION amount(t int, n bigint) RETURNS numeric IMMUTABLE RETURN (n * 7919 + t * 104729) % 10000000 + 0.25`,
	`CREATE FUNCTION editor(t int, n bigint) RETURNS text IMMUTABLE RETURN 'editor' || ((t + n / 3) % 40)::text || '@example.com'`,
	`CREATE FUNCTION edit(t int, n bigint) RETURNS text IMMUTABLE RETURN CASE WHEN n <= 500
		THEN '{"addRow":{"blameInfo":{"updatedBy":"' || editor(t, n) || '"},"rowVersion":' || n::text || '}}'
		ELSE '{"updateRow":{"blameInfo":{"updatedBy":"' || editor(t, n) || '"},"prevRowVersion":' || (n - 500)::text ||
			',"updates":{"SAKZ1N4J3M":{"type":"text","value":"' || note(t, n) || '"},"3HNOK9IT3B":{"type":"number","value":' || amount(t, n)::text || '}}}}' END`,
	`CREATE FUNCTION metadata(t int, n bigint) RETURNS text IMMUTABLE RETURN
		'{"elementTitle":"Regional forecast ' || t::text || '","userEmail":"' || editor(t, n) || '","workbookId":"' || md5('w' || t::text)::uuid::text ||
		'","sigmaUrl":"https://app.example.com/acme/workbook/Quarterly-plan-' || md5('u' || t::text) || '?:nodeId=n' || t::text || '"}'`,
}

const (
	walColumns = `(ds_id bytea, edit_num bigint, "timestamp" timestamp, edit text, metadata text)`
	sharedWAL  = "sigds_wal_00000000_0000_4000_8000_000000000000"
)

func inName(t int) string {
	id := uuid.UUID(md5.Sum([]byte(strconv.Itoa(t))))
	return fmt.Sprintf("%x_%x_%x_%x_%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

func ownWAL(t int) string { return "sigds_wal_ds_" + inName(t) }

// entries selects edits first to last of input tables t0 to t1, interleaved as
// editors who work side by side would leave them.
func entries(t0, t1, first, last int, at string) string {
	return fmt.Sprintf(`SELECT ds(t), n, %s, edit(t, n), metadata(t, n) FROM (SELECT %d + (i %% %d)::int AS t, %d + i / %[3]d AS n FROM generate_series(0::bigint, %[5]d) i OFFSET 0) x`,
		at, t0, t1-t0+1, first, (t1-t0+1)*(last-first+1)-1)
}

const past = `timestamp '2026-01-01' + n * interval '1 second'`

// database returns a new one, after running statements in it.
func (r *rig) database(statements ...string) string {
	url := pg.URL(r)
	pg.Exec(r, url, functions...)
	pg.Exec(r, url, append(statements, "VACUUM (FREEZE, ANALYZE)", "CHECKPOINT")...)
	return url
}

// oneWAL is n rows of 200 input tables in one unindexed table.
func oneWAL(n int) []string {
	return []string{"CREATE TABLE " + sharedWAL + walColumns, "INSERT INTO " + sharedWAL + " " + entries(1, 200, 1, n/200, past)}
}

// ownWALs is a WAL table for each input table.
func ownWALs(tables, each int) (statements []string) {
	for t := 1; t <= tables; t++ {
		statements = append(statements, "CREATE TABLE "+ownWAL(t)+walColumns, "INSERT INTO "+ownWAL(t)+" "+entries(t, t, 1, each, past))
	}
	return statements
}

// dataTables holds every row version that oneWAL's entries made.
func dataTables(n int) (statements []string) {
	for t := 1; t <= 200; t++ {
		statements = append(statements, fmt.Sprintf(`CREATE TABLE sigds_%s AS SELECT decode(md5('r' || ((n - 1) %% 500)), 'hex') AS "ID",
			int8send((n - 1) %% 500) AS "SEQ_NUM", n AS "ROW_VERSION", NULL::bigint AS "TOMBSTONE_VERSION", editor(%[2]d, n) AS "UPDATED_BY", %[4]s AS "UPDATED_AT",
			CASE WHEN n > 500 THEN note(%[2]d, n) END AS "SAKZ1N4J3M", CASE WHEN n > 500 THEN amount(%[2]d, n) END AS "3HNOK9IT3B"
			FROM generate_series(1::bigint, %[3]d) n`, inName(t), t, n/200, past))
	}
	return statements
}
