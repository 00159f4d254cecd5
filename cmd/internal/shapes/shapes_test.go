package shapes_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/cmd/internal/shapes"
	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/internal/warehouse/sqlite"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// describe simulates 200 edits, adds entries with the given edit columns, and
// returns the report, both its forms in lower case, and the edits.
func describe(t *testing.T, extra ...string) (*shapes.Report, string, []sigma.Edit) {
	path := filepath.Join(t.TempDir(), "sigma.db")
	db := must(sql.Open("sqlite", path+"?_pragma=synchronous(off)"))
	defer db.Close()
	sim := sigma.New(db, sigma.Options{Seed: testenv.Rand(t).Uint64(), Naming: sigma.PerConnection, DataTables: true})
	must(0, sim.Steps(t.Context(), 200))
	edits := sim.Edits()
	for _, edit := range extra {
		must(db.Exec(`INSERT INTO "`+edits[0].WAL+`" (edit, metadata) VALUES (?, '{"elementTitle":"Merger Plans","orgId":7}')`, edit))
	}
	w := must(sqlite.Open("sqlite:"+path, warehouse.Options{}))
	defer w.Close()
	report := must(shapes.Read(t.Context(), w, source.Scope{}))
	var text strings.Builder
	must(0, report.WriteText(&text))
	t.Log(text.String())
	return report, strings.ToLower(text.String() + string(must(json.Marshal(report)))), edits
}

func want(t *testing.T, list []shapes.Count, name string, count, notUnderstood int64) {
	t.Helper()
	if n := (shapes.Count{Name: name, Count: count, NotUnderstood: notUnderstood}); !slices.Contains(list, n) {
		t.Errorf("the report lacks %+v", n)
	}
}

func TestAKnownWALIsCountedAndAllUnderstood(t *testing.T) {
	report, text, edits := describe(t)
	ops := map[string]int64{}
	for _, e := range edits {
		ops[e.Op]++
		private := []string{e.Actor, e.Title, e.URL, e.DSID, e.Column.Code}
		for _, v := range e.After {
			private = append(private, v.Text)
		}
		for _, value := range private {
			if len(value) > 5 && strings.Contains(text, strings.ToLower(value)) {
				t.Fatalf("the report holds %q", value)
			}
		}
	}
	for op, n := range ops {
		want(t, report.Operations, op, n, 0)
	}
	want(t, report.Columns, "edit_num BIGINT", 1, 0)
	want(t, report.Paths, "edit.updateRow.updates", ops["updateRow"], 0)
	if i := slices.IndexFunc(report.Paths, func(n shapes.Count) bool { return n.NotUnderstood > 0 }); i >= 0 || report.Tables != 1 || report.Rows != 200 {
		t.Errorf("%d tables, %d rows, path %d not understood", report.Tables, report.Rows, i)
	}
}

func TestWhatIsNewIsNamedAndMarked(t *testing.T) {
	report, _, _ := describe(t, slices.Repeat([]string{
		`{"moveRow":{"afterRow":4}}`, `{"updateRow":{"updates":[{"fieldKey":"A1","newVal":3}]}}`, `{"updateRow":`, `[]`,
	}, 6)...)
	want(t, report.Operations, "moveRow", 6, 6)
	want(t, report.Operations, "(none)", 6, 6)
	want(t, report.Paths, "edit.moveRow.afterRow", 6, 6)
	want(t, report.Paths, "edit.updateRow.updates[].fieldKey", 6, 6)
	want(t, report.Paths, "metadata.orgId", 24, 24)
	if report.BrokenEdits != 6 {
		t.Errorf("%d broken edits", report.BrokenEdits)
	}
}

func TestDataIsHiddenEvenAsAKeyOrAnOperation(t *testing.T) {
	extra := slices.Repeat([]string{
		`{"zoe@example.com":{}}`,
		`{"merger":{"mergerPlans":1}}`,
		`{"shareTable":{"https://example.com/x":1,"Close date":2,"zoe":"zoe@example.com"}}`,
		`{"updateRow":{"updates":{"salary":{"bonus":1}}}}`,
		`{"updateRow":{"updates":[{"pension":1,"shares":2}]}}`,
		`{"moveRow":{"updates":{"overtime":1}}}`,
	}, 20)
	extra = append(extra, `{"rareword":{}}`, `{"deleteRow":{"seldom":[{"scarce":1}]}}`)
	for i := range 200 {
		extra = append(extra, fmt.Sprintf(`{"pivotTable":{"customer%c":1}}`, 'a'+i%20))
	}
	report, text, _ := describe(t, extra...)
	for _, word := range strings.Fields("zoe example merger close salary bonus pension shares overtime rareword seldom scarce customer") {
		if strings.Contains(text, word) {
			t.Errorf("the report holds %q", word)
		}
	}
	want(t, report.Operations, "*", 41, 41)
	want(t, report.Paths, "edit.pivotTable.*", 200, 200)
}
