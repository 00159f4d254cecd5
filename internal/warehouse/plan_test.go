package warehouse

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
)

func TestEntriesKeepTheirOrderOverManyStatements(t *testing.T) {
	random := testenv.Rand(t)
	for _, maxBytes := range []int{1500, 4000, 100_000} {
		var setUp strings.Builder
		var spans []source.Span
		want := map[string][]int64{}
		for table := range 3 {
			name := fmt.Sprint("w", table)
			fmt.Fprintf(&setUp, "CREATE TABLE %s (ds_id, edit_num, timestamp, edit, metadata);", name)
			for _, id := range []string{"a", "b", "only in " + name} {
				// Spans overlap, and lie around zero and at both ends of the range.
				for _, base := range []int64{math.MinInt64, -100, math.MaxInt64 - 220} {
					fmt.Fprintf(&setUp, "INSERT INTO %s (ds_id, edit_num) WITH RECURSIVE r (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM r LIMIT 221) SELECT '%s', %d + i FROM r;", name, id, base)
					asked := map[int64]bool{}
					for range random.IntN(25) {
						first, more := base+random.Int64N(201), random.Int64N(1+random.Int64N(21))
						spans = append(spans, source.Span{Part: source.Part{Table: source.Table{Name: name}, DSID: id, Stored: storedText + id}, First: first, Last: first + more})
						for i := range more + 1 {
							asked[first+i] = true
						}
					}
					for n := range asked {
						want[id] = append(want[id], n)
					}
				}
				slices.Sort(want[id])
			}
		}
		r, _ := newFaulty(t, Config{Dialect: Dialect{MaxBytes: maxBytes, MaxTables: 2}, Options: Options{OnStatement: func(sql string) {
			if len(sql) > maxBytes {
				t.Errorf("a statement has %d bytes, over %d", len(sql), maxBytes)
			}
		}}}, setUp.String())
		got, current := map[string][]int64{}, ""
		check(t, r.Entries(t.Context(), spans, func(e *source.Entry) error {
			if e.DSID != current && got[e.DSID] != nil {
				return fmt.Errorf("%s came in two runs", e.DSID)
			}
			current, got[e.DSID] = e.DSID, append(got[e.DSID], e.EditNum)
			return nil
		}))
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("within %d bytes: %s", maxBytes, diff)
		}
	}
}

func TestTwoThousandTablesTakeTwentyStatements(t *testing.T) {
	statements := 0
	r, _ := newFaulty(t, Config{Dialect: Dialect{Exact: true}, Options: Options{OnStatement: func(string) { statements++ }}}, "SELECT 1")
	r.querier = noRows{}
	var spans []source.Span
	for i := range 2000 {
		spans = append(spans, source.Span{Part: source.Part{Table: source.Table{Name: fmt.Sprint(i)}, DSID: fmt.Sprint(i)}, Last: 500})
	}
	check(t, r.Entries(t.Context(), spans, nil))
	if statements != 20 {
		t.Errorf("they took %d", statements)
	}
}

type noRows struct{}

func (noRows) Query(context.Context, string, RowFunc) error { return nil }
