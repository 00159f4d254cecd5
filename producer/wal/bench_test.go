package wal

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/memfeed"
)

// synthetic is a WAL of one input table that costs next to nothing to read, so
// that a benchmark measures the source alone.
type synthetic struct {
	Warehouse
	rows int64
}

func (w synthetic) Probe(context.Context, source.Scope) ([]source.Stamp, error) {
	return []source.Stamp{{Table: source.Table{Name: walA}, Token: "1"}, {Table: source.Table{Name: dataA}}}, nil
}

func (w synthetic) Tally(_ context.Context, tables []source.Table) ([]source.Tally, error) {
	return []source.Tally{{Part: source.Part{Table: tables[0], DSID: dsA}, Count: w.rows, Min: 1, Max: w.rows, Sum: w.rows * (w.rows + 1) / 2}}, nil
}

func (w synthetic) Entries(_ context.Context, spans []source.Span, each func(*source.Entry) error) error {
	e := source.Entry{Table: spans[0].Table, DSID: dsA, At: epoch}
	e.Edit.Text = `{"updateRow":{"blameInfo":{"updatedBy":"ana@example.com"},"updates":{` +
		`"SAKZ1N4J3M":{"type":"text","value":"Northern Europe"},"3HNOK9IT3B":{"type":"number","value":1200.5}}}}`
	var metadata [2]string
	for i := range metadata {
		metadata[i] = fmt.Sprintf(`{"elementTitle":"Forecast","workbookId":"%s","tableName":"%s","sigmaUrl":"https://app.example.com/%s","userEmail":"%d@example.com"}`,
			dsB, dataA, strings.Repeat("x", 150), i)
	}
	for e.EditNum = 1; e.EditNum <= w.rows; e.EditNum++ {
		e.Metadata.Text = metadata[e.EditNum%2] // the worst case for the cache
		if err := each(&e); err != nil {
			return err
		}
	}
	return nil
}

func (w synthetic) Versions(_ context.Context, _ source.Table, first, last int64, each func(source.Row) error) error {
	row := source.Row{
		Columns: []source.Field{{Name: "ID"}, {Name: "ROW_VERSION"}, {Name: "TOMBSTONE_VERSION"}, {Name: "SAKZ1N4J3M"}, {Name: "3HNOK9IT3B"}},
		Values:  []source.Value{{Text: "r"}, {}, {Null: true}, {Text: "Northern Europe"}, {Text: "1200.50"}},
	}
	for n := first - 1; n <= last; n++ {
		row.Values[1].Text = fmt.Sprint(n)
		if err := each(row); err != nil {
			return err
		}
	}
	return nil
}

func BenchmarkBackfill(b *testing.B) {
	for _, oldValues := range []bool{false, true} {
		b.Run(fmt.Sprint("oldValues=", oldValues), func(b *testing.B) {
			b.ReportAllocs()
			state := NewState()
			out := &counter{Output: memfeed.New(b, "main", state), state: state}
			s := New(state, synthetic{rows: int64(b.N)}, Options{NoOldValues: !oldValues})
			if _, err := s.Poll(b.Context(), out); err != nil || s.Close() != nil || out.edits != b.N {
				b.Fatalf("published %d of %d: %v", out.edits, b.N, err)
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.HeapSys)/1e6, "heap-MB")
		})
	}
}
