package databricks

import (
	"fmt"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	standin "github.com/auditfeed/auditfeed/testenv/databricks"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
	"github.com/auditfeed/auditfeed/testenv/warehousetest"
)

func TestConformanceOnSpark(t *testing.T) {
	spark := standin.Spark(t)
	type typ = warehousetest.Type
	warehousetest.Run(t, warehousetest.Harness{
		Open: func(t *testing.T, opts warehouse.Options) warehousetest.Site {
			s := newSite(t, spark, neverStopping)
			other := s.newSchema(s.home.Schema[:10] + "_other")
			return warehousetest.Site{Warehouse: s.open(opts), Exec: s.admin.Exec, Home: s.home, Other: other}
		},
		Quote: quote, Fold: strings.ToLower,
		// Not the adapter's own, or a fault in that would cancel out.
		Literal: func(s string) string { return fmt.Sprintf("CAST(X'%x' AS STRING)", s) },
		OddName: "1e5_Select", // Spark's catalog takes only letters, digits and underscores
		Series:  func(n int) string { return fmt.Sprintf("SELECT id AS i FROM range(%d)", n) },

		Text: typ{Name: "STRING"}, Integer: typ{Name: "BIGINT"}, Decimal: typ{Name: "DECIMAL(38, 2)"},
		Boolean: typ{Name: "BOOLEAN"}, Date: typ{Name: "DATE"},
		Binary: typ{Name: "BINARY", Literal: func(hex string) string { return "X'" + hex + "'" }},
		JSON: []typ{
			{Name: "VARIANT", Literal: func(s string) string { return "parse_json(" + literal(s) + ")" }},
			{Name: "STRING COLLATE UTF8_LCASE"},
		},
		Zoned: []typ{{Name: "TIMESTAMP"}}, Unzoned: []typ{{Name: "TIMESTAMP_NTZ"}},
		ManyTables: 210, LargeRead: 120_000, Slow: true,
	})
}

func openForSources(d sourcetest.Dialect, adjust ...func(*standin.Config)) sourcetest.Open {
	return func(t *testing.T) sourcetest.DB {
		s := newSite(t, bestEngine(t), adjust...)
		d := d
		d.Quote, d.Prefix = "`", quote(s.home.Database)+"."+quote(s.home.Schema)+"."
		d.Text, d.BigInt, d.Bool, d.Slow = "STRING", "BIGINT", "BOOLEAN", true
		exec := func(sql string) error {
			s.advance(defaultMaxDelay)
			return s.admin.Exec(sql)
		}
		return sourcetest.DB{Warehouse: s.open(warehouse.Options{}), Exec: exec, Dialect: d}
	}
}

const deltaWithRenames = " USING delta TBLPROPERTIES ('delta.columnMapping.mode' = 'name')"

func TestDDLOnDeltaTables(t *testing.T) {
	standin.Spark(t)
	sourcetest.DDL(t, openForSources(sourcetest.Dialect{
		Suffix: deltaWithRenames, DropColumn: true, RenameColumn: true,
		ChangeColumn: []string{"ALTER TABLE %[1]s ALTER COLUMN %[2]s COMMENT 'changed'"},
	}))
}

func TestDDLWithoutUnityCatalog(t *testing.T) {
	sourcetest.DDL(t, openForSources(sourcetest.Dialect{PlainNames: true}, withoutUnity))
}

func TestHevoJobs(t *testing.T) {
	sourcetest.Jobs(t, openForSources(sourcetest.Dialect{}))
}
