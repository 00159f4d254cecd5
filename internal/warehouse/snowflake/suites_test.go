package snowflake

import (
	"context"
	"fmt"
	"path"
	"strconv"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	standin "github.com/auditfeed/auditfeed/testenv/snowflake"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
	"github.com/auditfeed/auditfeed/testenv/warehousetest"
)

// peer is fakesnow or the stand-in.
type peer interface {
	URL() string
	Exec(sql string)
}

func execOn(p peer) func(string) error {
	return func(sql string) error {
		p.Exec(sql) // it fails the test itself
		return nil
	}
}

func harness(sent *forms, start func(*testing.T) (p peer, database string)) warehousetest.Harness {
	return warehousetest.Harness{
		Open: func(t *testing.T, opts warehouse.Options) warehousetest.Site {
			p, database := start(t)
			p.Exec("CREATE SCHEMA " + database + `."Other"`)
			count := opts.OnStatement
			opts.OnStatement = func(sql string) {
				count(sql)
				sent.add(sql)
			}
			return warehousetest.Site{
				Warehouse: open(t, p.URL(), opts), Exec: execOn(p),
				Home: source.Table{Database: database, Schema: standin.Schema}, Other: source.Table{Database: database, Schema: "Other"},
			}
		},
		Quote: quote, Literal: literal, OddName: `it's "odd" \ a.b %_é`,
		Text: warehousetest.Type{Name: "VARCHAR"}, Integer: warehousetest.Type{Name: "BIGINT"}, Decimal: warehousetest.Type{Name: "NUMBER(38,2)"},
		Binary:  warehousetest.Type{Name: "BINARY", Literal: func(hex string) string { return "TO_BINARY('" + hex + "', 'HEX')" }},
		Boolean: warehousetest.Type{Name: "BOOLEAN", Literal: func(word string) string { return word }},
		Date:    warehousetest.Type{Name: "DATE"},
		JSON:    []warehousetest.Type{{Name: "VARIANT", Literal: func(s string) string { return "PARSE_JSON(" + literal(s) + ")" }}},
		Zoned:   []warehousetest.Type{{Name: "TIMESTAMP_TZ"}, {Name: "TIMESTAMP_LTZ"}}, Unzoned: []warehousetest.Type{{Name: "TIMESTAMP_NTZ"}},
		ManyTables: 200, LargeRead: 10_000,
	}
}

// These run only on the stand-in.
var beyondFakesnow = map[string]string{
	"Rows":             "fakesnow's Arrow results give a null timestamp as the start of 1970",
	"ThousandsOfSpans": "fakesnow takes minutes over lists of thousands of VALUES",
}

func TestConformanceOnFakesnow(t *testing.T) {
	testenv.NeedReal(t, "fakesnow")
	t.Parallel()
	h := harness(new(forms), func(t *testing.T) (peer, string) {
		if why := beyondFakesnow[path.Base(t.Name())]; why != "" {
			t.Skip(why)
		}
		f := standin.StartFakesnow(t)
		return f, f.Database
	})
	h.Series = func(n int) string {
		return fmt.Sprintf("SELECT ROW_NUMBER() OVER (ORDER BY 1) - 1 AS i FROM TABLE(GENERATOR(ROWCOUNT => %d))", n)
	}
	h.OddName = strings.ReplaceAll(h.OddName, "'", "") // with which it cannot create a table
	h.Slow, h.ManyTables = true, 110
	h.BlindProbe = true // it lists every table as empty
	warehousetest.Run(t, h)
}

func TestConformanceOnTheStandIn(t *testing.T) {
	t.Parallel()
	var sent forms
	h := harness(&sent, func(t *testing.T) (peer, string) { return standin.Start(t, nil), standin.Database })
	h.Series = func(n int) string {
		return fmt.Sprintf("WITH RECURSIVE c (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM c WHERE i + 1 < %d) SELECT i FROM c", n)
	}
	for _, typ := range []*warehousetest.Type{&h.Date, &h.Zoned[0], &h.Zoned[1], &h.Unzoned[0]} {
		typ.Literal = literal // it keeps times as text
	}
	warehousetest.Run(t, h)
	sent.parse(t)
}

func sourceDialect(database string) sourcetest.Dialect {
	return sourcetest.Dialect{
		Prefix: database + "." + standin.Schema + ".", Text: "VARCHAR", BigInt: "BIGINT", Bool: "BOOLEAN",
		Update: true, DropColumn: true, RenameColumn: true,
		ChangeColumn: []string{"ALTER TABLE %s ALTER COLUMN %s SET NOT NULL", "ALTER TABLE %s ALTER COLUMN %s DROP NOT NULL"},
	}
}

func TestSourcesOnTheStandIn(t *testing.T) {
	t.Parallel()
	var sent forms
	start := func(t *testing.T) sourcetest.DB {
		s, d := standin.Start(t, nil), sourceDialect(standin.Database)
		d.ChangeColumn = append(d.ChangeColumn, "ALTER TABLE %s ALTER COLUMN %s SET DATA TYPE VARCHAR(40)", "ALTER TABLE %s ALTER COLUMN %s COMMENT 'it''s new'")
		return sourcetest.DB{Warehouse: open(t, s.URL(), warehouse.Options{OnStatement: sent.add}), Exec: execOn(s), Dialect: d}
	}
	t.Run("DDL", func(t *testing.T) { sourcetest.DDL(t, start) })
	t.Run("Jobs", func(t *testing.T) { sourcetest.Jobs(t, start) })
	sent.parse(t)
}

// counting supplies the tokens that fakesnow cannot, as it counts no rows.
type counting struct {
	*Warehouse
	writes int
}

func (c *counting) Probe(ctx context.Context, scope source.Scope) ([]source.Stamp, error) {
	stamps, err := c.Warehouse.Probe(ctx, scope)
	for i := range stamps {
		stamps[i].Token = strconv.Itoa(c.writes)
	}
	return stamps, err
}

func TestSourcesOnFakesnow(t *testing.T) {
	testenv.NeedReal(t, "fakesnow")
	t.Parallel()
	start := func(t *testing.T) sourcetest.DB {
		f := standin.StartFakesnow(t)
		w, d := &counting{Warehouse: open(t, f.URL(), warehouse.Options{})}, sourceDialect(f.Database)
		d.Slow = true
		return sourcetest.DB{Warehouse: w, Dialect: d, Exec: func(sql string) error {
			w.writes++
			return execOn(f)(sql)
		}}
	}
	t.Run("DDL", func(t *testing.T) { sourcetest.DDL(t, start) })
	t.Run("Jobs", func(t *testing.T) { sourcetest.Jobs(t, start) })
}
