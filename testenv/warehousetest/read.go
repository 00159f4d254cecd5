package warehousetest

import (
	"fmt"
	"math"
	"slices"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/auditfeed/auditfeed/source"
)

func (f *fixture) equal(what string, got, want any) {
	f.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		f.Errorf("%s (-want +got):\n%.4000s", what, diff)
	}
}

func names(tables []table) []source.Table {
	var names []source.Table
	for _, t := range tables {
		names = append(names, t.Table)
	}
	return names
}

func (f *fixture) tally(tables ...table) []source.Tally {
	f.Helper()
	tallies, err := f.Warehouse.Tally(f.Context(), names(tables))
	f.check(err)
	return tallies
}

// whole gives a span for every Part that has a DSID.
func whole(tallies []source.Tally) []source.Span {
	var spans []source.Span
	for _, t := range tallies {
		if t.DSID != "" {
			spans = append(spans, source.Span{Part: t.Part, First: math.MinInt64, Last: math.MaxInt64})
		}
	}
	return spans
}

// entries reads spans, and checks that each DSID comes together and in order.
func (f *fixture) entries(spans []source.Span) map[string][]source.Entry {
	f.Helper()
	got := map[string][]source.Entry{}
	var current string
	f.check(f.Warehouse.Entries(f.Context(), spans, func(e *source.Entry) error {
		if before := got[e.DSID]; len(before) > 0 && (e.DSID != current || e.EditNum < before[len(before)-1].EditNum) {
			return fmt.Errorf("%s:%d is out of order", e.DSID, e.EditNum)
		}
		current, got[e.DSID] = e.DSID, append(got[e.DSID], *e)
		return nil
	}))
	return got
}

// numbers reads spans by both Entries and Numbers, which must agree.
func (f *fixture) numbers(spans []source.Span) map[string][]int64 {
	f.Helper()
	read, listed := map[string][]int64{}, map[string][]int64{}
	for id, entries := range f.entries(spans) {
		for _, e := range entries {
			read[id] = append(read[id], e.EditNum)
		}
	}
	f.check(f.Warehouse.Numbers(f.Context(), spans, func(i int, n int64) error {
		s := spans[i]
		if n < s.First || n > s.Last {
			return fmt.Errorf("%d is not in its span, %d to %d", n, s.First, s.Last)
		}
		listed[s.DSID] = append(listed[s.DSID], n)
		return nil
	}))
	for id, ns := range listed {
		slices.Sort(ns)
		if !slices.Equal(ns, read[id]) {
			f.Errorf("for %s, Numbers gave %d rows and Entries %d, or others", id, len(ns), len(read[id]))
		}
	}
	f.equal("DSIDs from Numbers", len(listed), len(read))
	return read
}

type figures struct{ Count, Min, Max, Sum int64 }

// figuresOf keys tallies by table name and DSID.
func figuresOf(tallies []source.Tally) map[[2]string]figures {
	m := map[[2]string]figures{}
	for _, t := range tallies {
		key := [2]string{t.Table.Name, t.DSID}
		m[key] = figures{m[key].Count + t.Count, t.Min, t.Max, t.Sum}
	}
	return m
}

func text(s string) source.Value { return source.Value{Text: s} }

var null = source.Value{Null: true}
