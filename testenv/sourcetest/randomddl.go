package sourcetest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/auditfeed/auditfeed/schemas"
)

// RandomDDL makes statements over few names, so that changes collide. Its tables
// are named ddl_0 to ddl_4, and the first is never dropped: a schema that loses
// all its tables gets a notice instead of drops.
type RandomDDL struct {
	rnd     *rand.Rand
	dialect Dialect
	names   []string
	tables  map[string][]column
}

// NewRandomDDL returns a generator for a schema that has none of its tables.
func NewRandomDDL(rnd *rand.Rand, d Dialect) *RandomDDL {
	g := &RandomDDL{rnd: rnd, dialect: d, tables: map[string][]column{}, names: []string{"a", "b", "c", "d", "e", "a_b"}}
	if !d.PlainNames {
		g.names = append(g.names, "a.b", "2024 Q1 %")
	}
	return g
}

func pick[T any](rnd *rand.Rand, all []T) T { return all[rnd.IntN(len(all))] }

// Next returns a statement, and takes it to have been run.
func (g *RandomDDL) Next() string {
	if len(g.tables) == 0 {
		return g.create("ddl_0")
	}
	for {
		table := fmt.Sprint("ddl_", g.rnd.IntN(5))
		if g.tables[table] == nil {
			return g.create(table)
		}
		if sql := g.alter(table); sql != "" {
			return sql
		}
	}
}

func (g *RandomDDL) column(name string) column {
	return column{name, pick(g.rnd, []string{g.dialect.Text, g.dialect.Text, g.dialect.BigInt, g.dialect.Bool})}
}

func (g *RandomDDL) create(table string) string {
	for _, i := range g.rnd.Perm(len(g.names))[:1+g.rnd.IntN(5)] {
		g.tables[table] = append(g.tables[table], g.column(g.names[i]))
	}
	return g.dialect.create(table, g.tables[table]...)
}

// alter returns "" if the statement that it drew is not possible.
func (g *RandomDDL) alter(table string) string {
	d, columns := g.dialect, g.tables[table]
	i, name, other := g.rnd.IntN(len(columns)), pick(g.rnd, g.names), fmt.Sprint("ddl_", g.rnd.IntN(5))
	old, free := columns[i], !slices.ContainsFunc(columns, func(c column) bool { return c.name == name })
	switch op := g.rnd.IntN(11); {
	case op < 3 && free:
		c := g.column(name)
		g.tables[table] = append(columns, c)
		return d.addColumn(table, c)
	case op/2 == 2 && d.DropColumn && len(columns) > 1:
		g.tables[table] = slices.Delete(columns, i, i+1)
		return d.dropColumn(table, old.name)
	case op/2 == 3 && d.RenameColumn && free:
		columns[i].name = name
		return d.renameColumn(table, old.name, name)
	case (op == 3 || op == 8) && len(d.ChangeColumn) > 0 && old.kind == d.Text:
		return fmt.Sprintf(pick(g.rnd, d.ChangeColumn), d.table(table), d.name(old.name))
	case op == 9 && table != "ddl_0":
		delete(g.tables, table)
		return "DROP TABLE " + d.table(table)
	case op == 10 && table != "ddl_0" && d.RenameTable && g.tables[other] == nil:
		delete(g.tables, table)
		g.tables[other] = columns
		return "ALTER TABLE " + d.table(table) + " RENAME TO " + d.name(other)
	}
	return ""
}

// Check returns an error unless the events give the generator's tables the
// columns that its own record has, by name and in order.
func (g *RandomDDL) Check(events []*schemas.Event) error {
	rebuilt, err := Rebuild(events)
	if err != nil {
		return err
	}
	got, want := map[string][]string{}, map[string][]string{}
	for table, columns := range rebuilt {
		if name := lastName(table); len(name) == len("ddl_0") && name[:4] == "ddl_" {
			for _, c := range columns {
				got[name] = append(got[name], c.ColumnName)
			}
		}
	}
	for table, columns := range g.tables {
		for _, c := range columns {
			want[table] = append(want[table], c.name)
		}
	}
	if !maps.EqualFunc(got, want, slices.Equal) {
		return fmt.Errorf("the topic gives %q, and the statements made %q", got, want)
	}
	return nil
}
