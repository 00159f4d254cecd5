package intervals

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/auditfeed/auditfeed/testenv"
)

func TestSetsAgreeWithPlainLists(t *testing.T) {
	random := testenv.Rand(t)
	var universe []int64
	for i := range int64(6) {
		universe = append(universe, math.MinInt64+i, i-3, math.MaxInt64-i)
	}
	slices.Sort(universe)
	where := func(keep func(int64) bool) (s Set) {
		for _, n := range universe {
			if keep(n) && len(s) > 0 && s[len(s)-1].Last == n-1 {
				s[len(s)-1].Last = n
			} else if keep(n) {
				s = append(s, Range{n, n})
			}
		}
		return s
	}
	for range 2000 {
		var first, b Builder
		inA, inB := map[int64]int{}, map[int64]int{}
		for range random.IntN(30) {
			m, n := pick(random, universe), pick(random, universe)
			first.Add(m)
			b.Add(n)
			inA[m]++
			inB[n]++
			if random.IntN(10) == 0 {
				b.merge()
			}
		}
		a := first.Set()
		for name, c := range map[string][2]Set{
			"add":       {a, where(func(n int64) bool { return inA[n] > 0 })},
			"has":       {a, where(a.Has)},
			"overlaps":  {a, where(func(n int64) bool { return a.Overlaps(Range{n, n}) })},
			"repeated":  {b.Repeated(), where(func(n int64) bool { return inB[n] > 1 })},
			"union":     {a.Union(b.Set()), where(func(n int64) bool { return inA[n]+inB[n] > 0 })},
			"intersect": {a.Intersect(b.Set()), where(func(n int64) bool { return inA[n]*inB[n] > 0 })},
			"minus":     {a.Minus(b.Set()), where(func(n int64) bool { return inA[n] > 0 && inB[n] == 0 })},
		} {
			if !slices.Equal(c[0], c[1]) {
				t.Fatalf("%s of %v and %v is %v, want %v", name, inA, inB, c[0], c[1])
			}
		}
	}
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func TestFillingHolesOneByOneMergesOnlyNowAndThen(t *testing.T) {
	const holes = 100_000
	var b Builder
	for n := range int64(holes + 1) {
		b.Add(2 * n)
	}
	moved := 0 // the ranges that merges have gone through
	for n := range int64(holes) {
		before := len(b.numbers)
		b.Add(2*n + 1)
		if len(b.unsorted) == 0 {
			moved += before
		}
	}
	if got := b.Set(); !slices.Equal(got, Between(0, 2*holes)) || moved > 3*holes {
		t.Fatalf("got %d ranges, after going through %d", len(got), moved)
	}
}
