package history_test

import (
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/consumer/history"
	"github.com/auditfeed/auditfeed/schemas"
)

// bulk is an operation with its rows, each "id:code=value:code=value" at one version.
func bulk(n int64, op string, version int64, rows ...string) *schemas.Event {
	e := edit(n, op)
	for _, row := range rows {
		fields := strings.Split(row, ":")
		cells := update(n, 0, fields[1:]...).Edit.Changes
		for i := range cells {
			if op == schemas.OpAppendFromQuery {
				cells[i].OldState = schemas.StateKnown
			}
		}
		e.Edit.BulkRows = append(e.Edit.BulkRows, schemas.BulkRow{RowID: fields[0], RowVersion: version, Cells: cells})
	}
	return e
}

func TestCopiedAndComputedCellsAreToldAndFound(t *testing.T) {
	copied := bulk(6, schemas.OpAppendFromQuery, 6, "q", "r:A=x")
	// The formula fills the versions that the copy wrote.
	filled := begun(
		columnAdded("A", minute(2)), columnAdded("F", minute(7)),
		bulk(6, schemas.OpAppendFromQuery, 6, "q", "r:A=x:F=42"), bulk(7, schemas.OpAddColumnFromFormula, 6, "q", "r:A=x:F=42"))
	where := func(condition string) history.Filter { return history.Filter{Where: []string{condition}} }
	for name, c := range map[string]struct {
		feed   feed
		filter history.Filter
		want   string
	}{
		"all":                    {begun(copied), history.Filter{}, "6:appendFromQuery(bulk) 6:A:null>x(bulk)"},
		"by value":               {begun(copied), where("A=x"), "6:A:null>x(bulk)"},
		"by null":                {begun(copied), where("A="), "6:appendFromQuery(bulk)"},
		"by a formula's value":   {filled, where("F=42"), "6:A:null>x(bulk) 7:addColumnFromFormula(bulk)"},
		"a row that it lacks":    {begun(copied, but(update(7, 6, "A=y"), inRow("s"))), history.Filter{}, "6:appendFromQuery(bulk) 7:A:?>y"},
		"a column since dropped": {begun(copied, but(update(7, 6, "X=y"), inRow("r"))), history.Filter{Columns: []string{"X"}}, "7:X:?>y"},
	} {
		if got := told(t, c.feed, c.filter); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
