package bench_test

import (
	"crypto/md5"
	"fmt"
	"slices"
	"strconv"
	"strings"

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
	inputTables = 200
	walColumns  = `(ds_id bytea, edit_num bigint, "timestamp" timestamp, edit text, metadata text)`
	sharedWAL   = "sigds_wal_00000000_0000_4000_8000_000000000000"
	past        = `timestamp '2026-01-01' + n * interval '1 second'`
)

func dsID(t int) string { return uuid.UUID(md5.Sum([]byte(strconv.Itoa(t)))).String() }

func walTable(t int) string  { return "sigds_wal_ds_" + strings.ReplaceAll(dsID(t), "-", "_") }
func dataTable(t int) string { return "sigds_" + strings.ReplaceAll(dsID(t), "-", "_") }

// walRow and dataRow select what edit n of input table t writes, at a time.
func walRow(at string) string { return "SELECT ds(t), n, " + at + ", edit(t, n), metadata(t, n)" }

func dataRow(at string) string {
	return `SELECT decode(md5('r' || ((n - 1) % 500)::text), 'hex') AS "ID", int8send((n - 1) % 500) AS "SEQ_NUM",
		n AS "ROW_VERSION", NULL::bigint AS "TOMBSTONE_VERSION", editor(t, n) AS "UPDATED_BY", ` + at + ` AS "UPDATED_AT",
		CASE WHEN n > 500 THEN note(t, n) END AS "SAKZ1N4J3M", CASE WHEN n > 500 THEN amount(t, n) END AS "3HNOK9IT3B"`
}

// firstEdits is a FROM clause with the first edits of one input table.
func firstEdits(t, count int) string {
	return fmt.Sprintf(" FROM (SELECT %d AS t, generate_series(1::bigint, %d) AS n) x", t, count)
}

// newEdit writes one edit to an input table's WAL and data table. Its number n is
// SQL, such as 1001 or $1.
func newEdit(t int, n any) string {
	from := fmt.Sprintf(" FROM (SELECT %d AS t, %v::bigint AS n) x", t, n)
	return "WITH entry AS (INSERT INTO " + walTable(t) + " " + walRow("now()") + from + ") INSERT INTO " + dataTable(t) + " " + dataRow("now()") + from
}

// database returns a new one, after running statements in it.
func (r *rig) database(statements ...[]string) string {
	url := pg.URL(r)
	pg.Exec(r, url, slices.Concat(functions, slices.Concat(statements...), []string{"VACUUM (FREEZE, ANALYZE)", "CHECKPOINT"})...)
	return url
}

func createData(t, edits int) string {
	return "CREATE TABLE " + dataTable(t) + " AS " + dataRow(past) + firstEdits(t, edits)
}

// inputTable is what Sigma keeps for one input table: a WAL and a data table, with no index.
func inputTable(t, edits int) []string {
	return []string{
		"CREATE TABLE " + walTable(t) + walColumns,
		"INSERT INTO " + walTable(t) + " " + walRow(past) + firstEdits(t, edits),
		createData(t, edits),
	}
}

// ownWALs spreads edits evenly over input tables that each have a WAL of their own.
func ownWALs(tables, edits int) (statements []string) {
	for t := 1; t <= tables; t++ {
		statements = append(statements, inputTable(t, edits/tables)...)
	}
	return statements
}

// oneWAL is the older layout, in which the input tables share a WAL. Their rows are
// interleaved, as editors who work side by side would leave them.
func oneWAL(tables, edits int) []string {
	from := fmt.Sprintf(" FROM (SELECT 1 + (i %% %d)::int AS t, 1 + i / %[1]d AS n FROM generate_series(0::bigint, %d) i OFFSET 0) x", tables, edits-1)
	statements := []string{"CREATE TABLE " + sharedWAL + walColumns, "INSERT INTO " + sharedWAL + " " + walRow(past) + from}
	for t := 1; t <= tables; t++ {
		statements = append(statements, createData(t, edits/tables))
	}
	return statements
}

// indexes are on the columns by which edits and row versions are looked up.
func indexes(tables int) (statements []string) {
	for t := 1; t <= tables; t++ {
		statements = append(statements, "CREATE INDEX ON "+walTable(t)+" (edit_num)")
		for _, columns := range []string{`"ROW_VERSION"`, `"TOMBSTONE_VERSION"`, `"ID", "ROW_VERSION"`} {
			statements = append(statements, "CREATE INDEX ON "+dataTable(t)+" ("+columns+")")
		}
	}
	return statements
}
