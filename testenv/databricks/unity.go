package databricks

import (
	"net/http"
	"slices"
	"strconv"
)

// Table is a table as Unity Catalog's listing spells it. One without a Name
// only shows that its schema exists.
type Table struct {
	Catalog   string   `json:"catalog_name"`
	Schema    string   `json:"schema_name"`
	Name      string   `json:"name"`
	Type      string   `json:"table_type"`
	ID        string   `json:"table_id,omitempty"`
	UpdatedAt int64    `json:"updated_at,omitempty"`
	UpdatedBy string   `json:"updated_by,omitempty"`
	Columns   []Column `json:"columns,omitempty"`
}

// Column is a column of a Table.
type Column struct {
	Name     string `json:"name"`
	TypeText string `json:"type_text"`
	TypeJSON string `json:"type_json,omitempty"`
	Position int    `json:"position"`
	Nullable bool   `json:"nullable"`
	Comment  string `json:"comment,omitempty"`
}

const unityPage = 50

// serveUnity lists catalogs, schemas or tables. The first page is always empty.
func (w *Workspace) serveUnity(out http.ResponseWriter, r *http.Request) {
	if w.config.Unity == nil {
		http.NotFound(out, r)
		return
	}
	kind, q := r.PathValue("kind"), r.URL.Query()
	var items []any
	visible := kind == "catalogs"
	tables, catalog, schema := w.config.Unity(), q.Get("catalog_name"), q.Get("schema_name")
	for i := range tables {
		t := &tables[i]
		inCatalog := t.Catalog == catalog
		switch {
		case kind == "catalogs":
			items = appendName(items, t.Catalog)
		case kind == "schemas" && inCatalog:
			visible = true
			items = appendName(items, t.Schema)
		case kind == "tables" && inCatalog && t.Schema == schema:
			visible = true
			if t.Name != "" {
				items = append(items, t)
			}
		}
	}
	if !visible {
		Refuse(http.StatusForbidden, "PERMISSION_DENIED", "User does not have USE SCHEMA on Schema")(out, r)
		return
	}
	from, err := strconv.Atoi(q.Get("page_token"))
	if err != nil {
		reply(out, http.StatusOK, map[string]any{"next_page_token": "0"})
		return
	}
	to := min(from+unityPage, len(items))
	page := map[string]any{kind: items[min(from, to):to]}
	for i := from; i < to && q.Get("omit_columns") == "true"; i++ {
		bare := *items[i].(*Table)
		bare.Columns = nil
		items[i] = &bare
	}
	if to < len(items) {
		page["next_page_token"] = strconv.Itoa(to)
	}
	reply(out, http.StatusOK, page)
}

type named struct {
	Name string `json:"name"`
}

func appendName(items []any, name string) []any {
	if slices.Contains(items, any(named{name})) {
		return items
	}
	return append(items, named{name})
}
