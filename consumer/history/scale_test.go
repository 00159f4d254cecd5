package history_test

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/consumer/history"
	"github.com/auditfeed/auditfeed/schemas"
)

// A longFeed makes its events as they are read: updates of 1,000 rows in each of
// its tables, with 1 KB of raw text.
type longFeed struct{ events, tables int64 }

func (f longFeed) Read(ctx context.Context, _ consumer.Options, handle consumer.Handler) error {
	for i := range f.events {
		n, table := i/f.tables, fmt.Sprint("table ", i%f.tables)
		e := but(update(n, n-1000, fmt.Sprint("C", n%7, "=", n)), titled(strings.ToUpper(table)+".", table))
		e.Edit.RawEdit = new(strings.Repeat("x", 1000))
		if err := handle(ctx, &consumer.Batch{Events: []*schemas.Event{e}}); err != nil {
			return err
		}
	}
	return nil
}

func heap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func (f longFeed) held(t testing.TB) (*history.Table, int64) {
	before := heap()
	table, err := history.Load(t.Context(), f, "table 0", history.Options{})
	check(t, err)
	return table, heap() - before
}

func TestOnlyTheAskedTableIsKeptAndNoRawText(t *testing.T) {
	table, bytes := longFeed{50_000, 5}.held(t)
	if table.Edits != 10_000 || bytes/table.Edits > 500 {
		t.Errorf("%d edits take %d bytes", table.Edits, bytes)
	}
}

func BenchmarkAMillionEditsOfOneTable(b *testing.B) {
	for b.Loop() {
		table, bytes := longFeed{1_000_000, 1}.held(b)
		all, _, err := table.Entries(history.Filter{})
		check(b, err)
		check(b, history.Text.WriteEntries(io.Discard, table, all))
		_, err = table.At(500_000, history.Filter{})
		check(b, err)
		b.ReportMetric(float64(bytes/table.Edits), "B/edit")
	}
}
