package warehousetest

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
)

func manyTablesInFewStatements(f *fixture) {
	var tables []table
	want := map[string][]int64{}
	for i := range f.h.ManyTables {
		types := walTypes{upper: i%2 == 0}
		if i%3 == 0 {
			types.number = f.h.Text
		}
		tables = append(tables, f.wal(f.Home, newWAL(i), types))
		if !f.h.Slow || i%40 == 0 {
			f.insert(tables[i], row{uuid(i), i + 1}, row{uuid(i), i}, row{"shared", -i})
			want[uuid(i)] = []int64{int64(i), int64(i + 1)}
			want["shared"] = slices.Insert(want["shared"], 0, int64(-i))
		}
	}
	few := func(what string, do func()) {
		before := f.statements.Load()
		do()
		if n := f.statements.Load() - before; n > int64(4+len(tables)/10) {
			f.Errorf("%s of %d tables took %d statements", what, len(tables), n)
		}
	}
	var spans []source.Span
	few("Probe", func() { f.equal("tables", len(f.probed(source.Scope{Match: source.IsWAL})), len(tables)) })
	few("Tally", func() { spans = whole(f.tally(tables...)) })
	few("Entries and Numbers", func() { f.equal("numbers", f.numbers(spans), want) })
}

// series fills a WAL with n rows. Row i has the id i%ids, the number i, and i for its edit.
func (f *fixture) series(n, ids int) table {
	t := f.wal(f.Home, oldWAL(1), walTypes{})
	f.exec("INSERT INTO %s SELECT CAST(i %% %d AS %[3]s), i, CAST(NULL AS %[4]s), CAST(i AS %[3]s), 'm', 'n' FROM (%[5]s) s",
		t.sql, ids, f.h.Text.Name, f.h.Zoned[0].Name, f.h.Series(n))
	return t
}

func largeRead(f *fixture) {
	ids := min(2000, f.h.LargeRead)
	t := f.series(f.h.LargeRead, ids)
	spans := whole(f.tally(t))
	f.equal("parts", len(spans), ids)

	before, total := f.statements.Load(), 0
	for id, entries := range f.entries(spans) {
		for i, e := range entries {
			if e.Edit.Text != fmt.Sprint(e.EditNum) || id != fmt.Sprint(e.EditNum-int64(i*ids)) {
				f.Fatalf("entry %d of %s is %+v", i, id, e)
			}
			total++
		}
	}
	f.equal("entries", total, f.h.LargeRead)
	f.equal("statements", f.statements.Load()-before, int64(1))

	seen := map[string]int{}
	total = 0
	f.check(f.Warehouse.Rows(f.Context(), t.Table, func(r source.Row) error {
		seen[r.Values[1].Text]++
		total++
		return nil
	}))
	f.equal("rows, and distinct rows", []int{total, len(seen)}, []int{f.h.LargeRead, f.h.LargeRead})

	stop, calls := errors.New("stop"), 0
	err := f.Warehouse.Entries(f.Context(), spans, func(*source.Entry) error {
		calls++
		f.equal("parts seen in the midst of a read", len(f.tally(t)), ids)
		return stop
	})
	if !errors.Is(err, stop) || calls != 1 {
		f.Errorf("a read that was stopped gave %v after %d rows", err, calls)
	}
}

func thousandsOfSpans(f *fixture) {
	const n, ids = 30000, 2
	random := testenv.Rand(f)
	var spans []source.Span
	want := map[string][]int64{}
	for _, t := range f.tally(f.series(n, ids)) {
		id, err := strconv.ParseInt(t.DSID, 10, 64)
		f.check(err)
		for first := int64(-20); first < n; {
			last := first + random.Int64N(3)
			if random.IntN(500) == 0 {
				last += random.Int64N(400)
			}
			spans = append(spans, source.Span{Part: t.Part, First: first, Last: last})
			for i := max(first, 0); i <= min(last, n-1); i++ {
				if i%ids == id {
					want[t.DSID] = append(want[t.DSID], i)
				}
			}
			first = last + 2 + random.Int64N(2)
		}
	}
	random.Shuffle(len(spans), func(i, j int) { spans[i], spans[j] = spans[j], spans[i] })
	f.equal("numbers", f.numbers(spans), want)
}
