package databricks

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Admin changes an Engine's tables without going through a Workspace, so that
// nothing is woken or counted. It keeps a Unity Catalog listing of them, from the
// engine's own account of each table after each DDL statement.
type Admin struct {
	engine  Engine
	session fields

	mu            sync.Mutex
	tables        map[[2]string]Table
	listed        []Table // tables in order; nil if stale
	tablesCreated int
}

// AdminUser is whom Unity Catalog names for an Admin's statements.
const AdminUser = "admin@example.com"

// NewAdmin opens a session that lasts as long as the test.
func NewAdmin(t testing.TB, engine Engine) *Admin {
	t.Helper()
	a := &Admin{engine: engine, tables: map[[2]string]Table{}}
	response, err := a.call("OpenSession", fields{fClientProtocol: hiveV10})
	if err != nil {
		t.Fatal(err)
	}
	a.session = response.at(fSessionHandle)
	t.Cleanup(func() {
		if _, err := a.call("CloseSession", fields{fHandle: a.session}); err != nil {
			t.Error(err)
		}
	})
	return a
}

func (a *Admin) call(method string, request fields) (fields, error) {
	response, err := a.engine.call(context.Background(), method, request)
	if err == nil && response.failed() {
		err = fmt.Errorf("%s: %.1000s", method, response.at(fStatus)[fStatusMessage])
	}
	return response, err
}

// run returns the first page of a result, column by column.
func (a *Admin) run(statement string) ([]fields, error) {
	response, err := a.call("ExecuteStatement", fields{fHandle: a.session, fStatement: statement})
	if err != nil {
		return nil, err
	}
	operation := response.at(fOperation)
	status, err := a.call("GetOperationStatus", fields{fHandle: operation})
	if err != nil {
		return nil, err
	}
	if status[fState] != stateFinished {
		return nil, fmt.Errorf("%.1000v", status[fMessage])
	}
	response, err = a.call("FetchResults", fields{fHandle: operation, 2: int32(0), fMaxRows: int64(10_000)})
	if err != nil {
		return nil, err
	}
	_, err = a.call("CloseOperation", fields{fHandle: operation})
	return columnsOf(response.at(fRowSet)), err
}

const identifier = "`?([^` .]+)`?"

var ddl = regexp.MustCompile(`^(CREATE|ALTER|DROP) (SCHEMA|TABLE|VIEW) (?:` + "`?(?:system|" + SparkCatalog + ")`?" + `\.)?` + identifier + `(?:\.` + identifier + `)?`)

// Exec runs a statement. DDL must name a table with its schema.
func (a *Admin) Exec(statement string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, err := a.run(statement)
	m := ddl.FindStringSubmatch(statement)
	if err != nil || m == nil {
		return err
	}
	verb, kind, key := m[1], m[2], [2]string{strings.ToLower(m[3]), strings.ToLower(m[4])}
	a.listed = nil
	if verb == "DROP" {
		maps.DeleteFunc(a.tables, func(k [2]string, _ Table) bool { return k == key || kind == "SCHEMA" && k[0] == key[0] })
		return nil
	}
	t := a.tables[key]
	if verb == "CREATE" {
		a.tablesCreated++
		t = Table{Catalog: SparkCatalog, Schema: key[0], Name: key[1], ID: fmt.Sprint("table-", a.tablesCreated), Type: "MANAGED"}
	}
	t.UpdatedAt, t.UpdatedBy = time.Now().UnixMilli(), AdminUser
	switch kind {
	case "VIEW":
		t.Type = kind
	case "TABLE":
		t.Columns, err = a.describe(t)
	}
	a.tables[key] = t
	return err
}

func (a *Admin) describe(t Table) ([]Column, error) {
	result, err := a.run(fmt.Sprintf("DESCRIBE TABLE `%s`.`%s`.`%s`", t.Catalog, t.Schema, t.Name))
	if err != nil {
		return nil, err
	}
	var columns []Column
	for row := range result[0][fValues].(list).items {
		cell := func(column int) string { return result[column][fValues].(list).items[row].(string) }
		columns = append(columns, Column{Name: cell(0), TypeText: cell(1), Comment: cell(2), Position: row, Nullable: true})
	}
	return columns, nil
}

// Unity is a Config.Unity.
func (a *Admin) Unity() []Table {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.listed == nil {
		a.listed = slices.SortedFunc(maps.Values(a.tables), func(x, y Table) int { return strings.Compare(x.ID, y.ID) })
	}
	return a.listed
}
