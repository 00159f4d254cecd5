package ddl_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/producer/ddl"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

// catalog is a warehouse in memory, for the faults that no real one shows on demand.
type catalog struct {
	home       string
	tables     map[string]source.Definition
	history    []source.Alteration
	hidden     string // a schema that cannot be seen
	version    int
	scans      int
	spoil      func([]source.Definition) ([]source.Definition, error)
	historyErr error
}

func newCatalog() *catalog { return &catalog{home: "home", tables: map[string]source.Definition{}} }

// set defines "table" or "schema.table", with "#id" if it has one. Each column
// is "name", then ":type" unless it is text, then "#id" if it has one.
func (c *catalog) set(name string, columns ...string) *catalog {
	name, id, _ := strings.Cut(name, "#")
	def := source.Definition{Table: source.Table{Database: "db", Schema: "home", Name: name}, ID: id}
	if schema, table, ok := strings.Cut(name, "."); ok {
		def.Table.Schema, def.Table.Name = schema, table
	}
	for _, text := range columns {
		text, id, hasID := strings.Cut(text, "#")
		column := schemas.Column{ColumnName: text, DataType: "text"}
		if name, kind, ok := strings.Cut(text, ":"); ok {
			column.ColumnName, column.DataType = name, kind
		}
		if hasID {
			column.CatalogID = &id
		}
		def.Columns = append(def.Columns, column)
	}
	c.tables[name] = def
	c.version++
	return c
}

func (c *catalog) drop(names ...string) {
	for _, name := range names {
		delete(c.tables, name)
	}
	c.version++
}

func (c *catalog) list(scope source.Scope) (defs []source.Definition) {
	patterns := warehouse.ParseScope(scope, "db", c.home)
	for _, name := range slices.Sorted(maps.Keys(c.tables)) {
		if t := c.tables[name].Table; patterns.Match(t.Database, t.Schema) && warehouse.Wanted(scope, t) && t.Schema != c.hidden {
			defs = append(defs, c.tables[name])
		}
	}
	return defs
}

func (c *catalog) visible(scope source.Scope) error {
	if c.hidden != "" && warehouse.ParseScope(scope, "db", c.home).Match("db", c.hidden) {
		return refusal.Setting(errors.New("the schema cannot be seen"), "grant usage")
	}
	return nil
}

func (c *catalog) CatalogToken(_ context.Context, scope source.Scope) (string, error) {
	return fmt.Sprint(c.version), c.visible(scope)
}

func (c *catalog) Catalog(_ context.Context, scope source.Scope) ([]source.Definition, error) {
	c.scans++
	if c.spoil != nil {
		return c.spoil(c.list(scope))
	}
	return c.list(scope), nil
}

func (c *catalog) Probe(_ context.Context, scope source.Scope) (stamps []source.Stamp, err error) {
	for _, def := range c.list(scope) {
		stamps = append(stamps, source.Stamp{Table: def.Table})
	}
	return stamps, c.visible(scope)
}

func (c *catalog) Alterations(_ context.Context, tables []source.Table, since time.Time) (map[source.Table][]source.Alteration, error) {
	history := map[source.Table][]source.Alteration{}
	for _, t := range tables {
		history[t] = slices.DeleteFunc(slices.Clone(c.history), func(a source.Alteration) bool { return a.At.Before(since) })
	}
	return history, c.historyErr
}

// follow returns a rig whose first scan of c is behind it.
func follow(t testing.TB, c *catalog, opts *ddl.Options) *sourcetest.Rig {
	rig := sourcetest.DDLRig(t, c, opts)
	rig.Once()
	rig.Take()
	return rig
}

// want is Rig.Want without its patience, since this warehouse never lags.
func want(t *testing.T, rig *sourcetest.Rig, lines ...string) []*schemas.Event {
	t.Helper()
	rig.Once()
	events := rig.Take()
	if got := describe(events); !slices.Equal(got, lines) {
		t.Fatalf("got  %q\nwant %q", got, lines)
	}
	return events
}

// describe adds "<from" or ">to" to each half of a rename, and "!" if confirmed.
func describe(events []*schemas.Event) []string {
	lines := sourcetest.Describe(events)
	for i, e := range events {
		if e.DDL == nil {
			continue
		}
		if e.DDL.RenamedFrom != nil {
			lines[i] += " <" + *e.DDL.RenamedFrom
		}
		if e.DDL.RenamedTo != nil {
			lines[i] += " >" + *e.DDL.RenamedTo
		}
		if e.DDL.Confirmed {
			lines[i] += "!"
		}
	}
	return lines
}

// everyCrash checks that a scenario gives exactly lines, wherever the producer
// dies and whatever becomes of its checkpoint.
func everyCrash(t *testing.T, scenario func() *sourcetest.Rig, lines ...string) {
	t.Helper()
	for n, crashed := 0, true; crashed; n++ {
		for _, checkpoint := range []string{"lost", "stale", "fresh"} {
			rig := scenario()
			if checkpoint == "stale" {
				rig.Checkpoint()
			}
			rig.CrashAfter(n)
			crashed = !rig.Once()
			if checkpoint == "fresh" {
				rig.Checkpoint()
			}
			rig.Restart()
			rig.Once()
			if got := describe(rig.Take()); !slices.Equal(got, lines) {
				t.Fatalf("crash after %d writes, checkpoint %s:\ngot  %q\nwant %q", n, checkpoint, got, lines)
			}
		}
	}
}
