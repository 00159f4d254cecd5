package databricks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
	standin "github.com/auditfeed/auditfeed/testenv/databricks"
)

func alterations(t *testing.T, w *Warehouse, table source.Table, since time.Time) (lines []string) {
	t.Helper()
	all, err := w.Alterations(t.Context(), []source.Table{table}, since)
	check(t, err)
	for _, a := range all[table] {
		if a.At.IsZero() {
			t.Errorf("%+v has no time", a)
		}
		line := fmt.Sprint(a.By, a.Columns, a.RenamedFrom)
		if a.LastOnly {
			line += "?"
		}
		lines = append(lines, line)
	}
	return lines
}

func wantLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("\ngot  %q\nwant %q", got, want)
	}
}

// Delta Lake records no user outside Databricks.
func TestAlterationsFromDeltasOwnHistory(t *testing.T) {
	s := newSite(t, standin.Spark(t))
	w, orders, plain := s.open(warehouse.Options{}), s.table("orders"), s.table("plain")
	s.exec("CREATE TABLE %s (id BIGINT, note STRING)%s", dialect.Name(orders), deltaWithRenames)
	for _, change := range []string{"ADD COLUMNS (`a.b` INT, c INT)", "RENAME COLUMN `a.b` TO `2024 Q1 %`", "ALTER COLUMN note COMMENT 'x'", "DROP COLUMN c"} {
		s.exec("ALTER TABLE %s %s", dialect.Name(orders), change)
	}
	wantLines(t, alterations(t, w, orders, time.Time{}), "[]", "[a.b c]", "[2024 Q1 %]a.b", "[note]", "[c]")

	s.exec("CREATE TABLE %s (id BIGINT)", dialect.Name(plain))
	wantLines(t, alterations(t, w, plain, time.Time{}), standin.AdminUser+"[]?")
	wantLines(t, alterations(t, w, s.table("gone"), time.Time{}))
}

func TestAlterationsNameTheirUsers(t *testing.T) {
	start := time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC)
	history := standin.Result{Columns: []string{"version", "timestamp", "userName", "operation", "operationParameters"}}
	commit := func(user, operation string, parameters map[string]string) {
		asJSON, err := json.Marshal(parameters)
		check(t, err)
		version := len(history.Rows) + 5 // the first five have expired
		at := start.Add(time.Duration(version) * time.Minute).Format(time.DateTime)
		history.Rows = slices.Insert(history.Rows, 0, []any{int64(version), at, user, operation, string(asJSON)})
	}
	commit("old", "DROP COLUMNS", map[string]string{"columns": `["x"]`})
	commit("ann", "ADD COLUMNS", map[string]string{"columns": `[{"column":{"name":"say \"hi\"","type":"string"}}]`})
	commit("bob", "RENAME COLUMN", map[string]string{"oldColumnPath": "note", "newColumnPath": "remark"})
	commit("cy", "RENAME COLUMN", map[string]string{"oldColumnPath": "address.zip", "newColumnPath": "address.code"})
	commit("sigma", "WRITE", map[string]string{"mode": "Append"})

	engine := standin.Script(func(_ context.Context, statement string) (standin.Result, error) {
		if strings.HasPrefix(statement, "DESCRIBE HISTORY") {
			return history, nil
		}
		return standin.Result{}, nil
	})
	var orders source.Table
	s := newSite(t, engine, func(c *standin.Config) {
		c.Unity = func() []standin.Table {
			return []standin.Table{{Catalog: orders.Database, Schema: orders.Schema, Name: orders.Name, UpdatedAt: start.Add(9 * time.Minute).UnixMilli(), UpdatedBy: "dee"}}
		}
	})
	orders = s.table("orders")
	w := s.open(warehouse.Options{})
	since := func(minutes time.Duration) []string { return alterations(t, w, orders, start.Add(minutes*time.Minute)) }
	wantLines(t, since(6), `ann[say "hi"]`, "bob[remark]note", "cy[address]")
	wantLines(t, since(0)[:1], "old[x]?")
	wantLines(t, since(9), "dee[]?") // the write widened the schema
	wantLines(t, since(10))

	s.spoilOnce("HISTORY", standin.Fault{After: 2, Repeat: true})
	if _, err := w.Alterations(t.Context(), []source.Table{orders}, start); !errors.Is(err, warehouse.ErrIncomplete) {
		t.Errorf("a history that repeats gave %v", err)
	}
}
