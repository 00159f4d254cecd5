// Package intervals keeps sets of 64-bit integers as ranges. A WAL without holes is
// one range however long it is, and so is a hole however wide, which a bitmap could
// not hold.
package intervals

import (
	"math"
	"slices"
	"sort"
)

// Range is the numbers from First to Last, both included.
type Range struct{ First, Last int64 }

// Set is ranges in ascending order that do not touch. Nil is the empty set. Only
// Extend changes a set in place.
type Set []Range

// Between returns the numbers from first to last, of which there may be none.
func Between(first, last int64) Set {
	if first > last {
		return nil
	}
	return Set{{first, last}}
}

// UpTo returns n and all numbers below it.
func UpTo(n int64) Set { return Between(math.MinInt64, n) }

// From returns n and all numbers above it.
func From(n int64) Set { return Between(n, math.MaxInt64) }

// All returns every number.
func All() Set { return From(math.MinInt64) }

// First returns the lowest number of a set that is not empty.
func (s Set) First() int64 { return s[0].First }

// Last returns the highest number of a set that is not empty.
func (s Set) Last() int64 { return s[len(s)-1].Last }

// Count returns how many numbers the set has. It overflows for an open-ended set.
func (s Set) Count() (n int64) {
	for _, r := range s {
		n += r.Last - r.First + 1
	}
	return n
}

// Search returns the index of the first range that ends at or after n.
func (s Set) Search(n int64) int {
	return sort.Search(len(s), func(i int) bool { return s[i].Last >= n })
}

// Has reports whether n is in the set.
func (s Set) Has(n int64) bool { return s.Covers(Range{n, n}) }

// Covers reports whether all of r is in the set.
func (s Set) Covers(r Range) bool {
	i := s.Search(r.Last)
	return i < len(s) && s[i].First <= r.First
}

// Overlaps reports whether any of r is in the set.
func (s Set) Overlaps(r Range) bool {
	i := s.Search(r.First)
	return i < len(s) && s[i].First <= r.Last
}

// Extend appends a range that starts no lower than the set's last range does.
func (s Set) Extend(r Range) Set {
	if len(s) == 0 || r.First > s.Last() && r.First-1 != s.Last() {
		return append(s, r)
	}
	s[len(s)-1].Last = max(s.Last(), r.Last)
	return s
}

// Union returns the numbers that are in either set.
func (s Set) Union(t Set) (u Set) {
	for len(s) > 0 || len(t) > 0 {
		if len(s) == 0 || len(t) > 0 && t[0].First < s[0].First {
			s, t = t, s
		}
		u = u.Extend(s[0])
		s = s[1:]
	}
	return u
}

// Intersect returns the numbers that are in both sets.
func (s Set) Intersect(t Set) (u Set) {
	for len(s) > 0 && len(t) > 0 {
		if t[0].Last < s[0].Last {
			s, t = t, s
		}
		if first := max(s[0].First, t[0].First); first <= s[0].Last {
			u = append(u, Range{first, s[0].Last})
		}
		s = s[1:]
	}
	return u
}

// Minus returns the numbers of s that are not in t.
func (s Set) Minus(t Set) (u Set) {
ranges:
	for _, r := range s {
		for ; len(t) > 0 && t[0].First <= r.Last; t = t[1:] {
			if t[0].First > r.First {
				u = append(u, Range{r.First, t[0].First - 1})
			}
			if t[0].Last >= r.Last {
				continue ranges
			}
			r.First = max(r.First, t[0].Last+1)
		}
		u = append(u, r)
	}
	return u
}

// Hull returns all the numbers from the set's lowest to its highest.
func (s Set) Hull() Set {
	if len(s) == 0 {
		return nil
	}
	return Between(s.First(), s.Last())
}

// Holes returns the numbers that lie between the set's ranges.
func (s Set) Holes() Set { return s.Hull().Minus(s) }

// Builder makes a Set of numbers that come in any order, in n log n time. Inserting
// each in its place would take quadratic time, so those that are out of order are
// merged in batches. The zero Builder is empty.
type Builder struct {
	numbers, repeated Set
	unsorted          []int64
}

// NewBuilder returns a Builder that takes over s.
func NewBuilder(s Set) Builder { return Builder{numbers: s} }

// Add adds one number.
func (b *Builder) Add(n int64) {
	if len(b.numbers) == 0 || n > b.numbers.Last() {
		b.numbers = b.numbers.Extend(Range{n, n})
		return
	}
	b.unsorted = append(b.unsorted, n)
	if len(b.unsorted) > max(1024, len(b.numbers)+len(b.repeated)) {
		b.merge()
	}
}

// Empty reports whether no number has been added.
func (b *Builder) Empty() bool { return len(b.numbers) == 0 }

// Set returns the numbers so far. The next Add may change it.
func (b *Builder) Set() Set {
	b.merge()
	return b.numbers
}

// Repeated returns the numbers that were added more than once.
func (b *Builder) Repeated() Set {
	b.merge()
	return b.repeated
}

func (b *Builder) merge() {
	if len(b.unsorted) == 0 {
		return
	}
	slices.Sort(b.unsorted)
	var once, twice Set
	for i, n := range b.unsorted {
		once = once.Extend(Range{n, n})
		if i > 0 && n == b.unsorted[i-1] {
			twice = twice.Extend(Range{n, n})
		}
	}
	b.repeated = b.repeated.Union(twice).Union(b.numbers.Intersect(once))
	b.numbers = b.numbers.Union(once)
	b.unsorted = nil
}
