package sqlite

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

const notInternal = `t.name NOT LIKE 'sqlite\_%' ESCAPE '\'`

// Catalog gives no ids, as SQLite reuses and renumbers all of its own. It leaves
// out virtual tables, whose columns only their module knows.
func (w *Warehouse) Catalog(ctx context.Context, scope source.Scope) ([]source.Definition, error) {
	const sql = `SELECT t.name, c.name, c.type, c."notnull", c.dflt_value FROM sqlite_schema t, pragma_table_xinfo(t.name) c` +
		` WHERE t.type = 'table' AND t.rootpage > 0 AND ` + notInternal + ` ORDER BY t.name, c.cid`
	var all []source.Definition
	err := w.Query(ctx, sql, func(_ []source.Field, cells [][]byte) error {
		if len(all) == 0 || all[len(all)-1].Table.Name != string(cells[0]) {
			all = append(all, source.Definition{Table: source.Table{Name: string(cells[0])}})
		}
		c := schemas.Column{ColumnName: string(cells[1]), DataType: string(cells[2]), Nullable: new(string(cells[3]) == "0")}
		if cells[4] != nil {
			c.ColumnDefault = new(string(cells[4]))
		}
		setSize(&c)
		last := &all[len(all)-1]
		last.Columns = append(last.Columns, c)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all, func(d source.Definition) bool { return !warehouse.Wanted(scope, d.Table) }), nil
}

var size = regexp.MustCompile(`\(\s*(\d{1,18})\s*(?:,\s*(\d{1,18})\s*)?\)`)

// setSize reads the size in a declared type, which SQLite keeps but does not enforce.
func setSize(c *schemas.Column) {
	m := size.FindStringSubmatch(c.DataType)
	if m == nil {
		return
	}
	first, _ := strconv.ParseInt(m[1], 10, 64)
	scale, _ := strconv.ParseInt(m[2], 10, 64) // none is 0
	switch typ := strings.ToUpper(c.DataType); {
	case strings.Contains(typ, "CHAR"):
		c.MaxLength = &first
	case strings.HasPrefix(typ, "DEC"), strings.HasPrefix(typ, "NUM"):
		c.NumericPrecision, c.NumericScale = &first, &scale
	}
}

func (w *Warehouse) columns(ctx context.Context, tables []source.Table) (map[source.Table][]source.Field, error) {
	names := make([]string, len(tables))
	for i, t := range tables {
		names[i] = "(" + literal(t.Name) + ")"
	}
	found := map[source.Table][]source.Field{}
	err := w.Query(ctx, "SELECT t.column1, c.name, c.type FROM (VALUES "+strings.Join(names, ", ")+") t, pragma_table_xinfo(t.column1) c",
		func(_ []source.Field, cells [][]byte) error {
			t := source.Table{Name: string(cells[0])}
			found[t] = append(found[t], source.Field{Name: string(cells[1]), Type: string(cells[2])})
			return nil
		})
	return found, err
}
