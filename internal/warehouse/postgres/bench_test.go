package postgres

import (
	"fmt"
	"io"
	"testing"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/pg"
)

func BenchmarkMillionRows(b *testing.B) {
	const rows = 1_000_000
	url := pg.URL(b)
	pg.Exec(b, url, "CREATE UNLOGGED TABLE w"+walColumns, fill("w", rows, 200))
	w, conn := open(b, url, warehouse.Options{}), connect(b, url)
	tallies, err := w.Tally(b.Context(), []source.Table{{Schema: "public", Name: "w"}})
	check(b, err)
	var spans []source.Span
	for _, t := range tallies {
		spans = append(spans, source.Span{Part: t.Part, First: t.Min, Last: t.Max})
	}
	b.Run("COPY", func(b *testing.B) {
		for b.Loop() {
			_, err := conn.PgConn().CopyTo(b.Context(), io.Discard, "COPY (SELECT * FROM w ORDER BY ds_id, edit_num) TO STDOUT")
			check(b, err)
		}
	})
	b.Run("Entries", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			n := 0
			check(b, w.Entries(b.Context(), spans, func(*source.Entry) error { n++; return nil }))
			if n != rows {
				b.Fatalf("read %d rows", n)
			}
		}
	})
}

func BenchmarkProbeOf200TablesAfterAWrite(b *testing.B) {
	url := pg.URL(b)
	var setUp []string
	for i := range 200 {
		setUp = append(setUp, fmt.Sprint("CREATE TABLE ", walName(i), walColumns), fill(walName(i), 1000, 1))
	}
	pg.Exec(b, url, setUp...)
	w, conn := open(b, url, warehouse.Options{}), connect(b, url)
	for b.Loop() {
		_, err := conn.Exec(b.Context(), fill(walName(0), 1, 1))
		check(b, err)
		_, err = w.Probe(b.Context(), source.Scope{})
		check(b, err)
	}
}

func BenchmarkTailsOf100Tables(b *testing.B) {
	url := pg.URL(b)
	var setUp []string
	var tables []source.Table
	for i := range 100 {
		setUp = append(setUp, fmt.Sprint("CREATE TABLE ", walName(i), walColumns), fill(walName(i), 1000, 1), "CREATE INDEX ON "+walName(i)+" (edit_num)")
		tables = append(tables, source.Table{Schema: "public", Name: walName(i)})
	}
	pg.Exec(b, url, append(setUp, "ANALYZE")...)
	w := open(b, url, warehouse.Options{})
	spans := tails(b, w, tables...)
	for b.Loop() {
		check(b, w.Entries(b.Context(), spans, func(*source.Entry) error { return nil }))
	}
}

func BenchmarkCatalogOf5000Tables(b *testing.B) {
	url := pg.URL(b)
	columns := "c0 int"
	for i := 1; i < 40; i++ {
		columns += fmt.Sprintf(", c%d int", i)
	}
	var setUp []string
	for i := range 5000 {
		setUp = append(setUp, fmt.Sprintf("CREATE TABLE t%d (%s)", i, columns))
	}
	pg.Exec(b, url, setUp...)
	w := open(b, url, warehouse.Options{})
	for b.Loop() {
		if all, err := w.Catalog(b.Context(), source.Scope{}); len(all) != 5000 {
			b.Fatalf("read %d tables: %v", len(all), err)
		}
	}
}
