package wal

import (
	"math"
	"slices"
	"sort"
)

// A run is the numbers from first to last, both included.
type run struct{ first, last int64 }

// A set is edit numbers as ascending runs that do not touch. A WAL without
// holes is one run, however long, and a hole is one run, however wide, which a
// bitmap could not hold. Only add changes a set in place.
type set []run

func upTo(n int64) set { return set{{math.MinInt64, n}} }

// last returns the highest number of a set that is not empty.
func (s set) last() int64 { return s[len(s)-1].last }

func (s set) count() (n int64) {
	for _, r := range s {
		n += r.last - r.first + 1
	}
	return n
}

// search returns the index of the first run that ends at or after n.
func (s set) search(n int64) int {
	return sort.Search(len(s), func(i int) bool { return s[i].last >= n })
}

func (s set) has(n int64) bool { return s.covers(run{n, n}) }

func (s set) covers(r run) bool {
	i := s.search(r.last)
	return i < len(s) && s[i].first <= r.first
}

// extend appends a run that starts no lower than the set's last run does.
func (s set) extend(r run) set {
	if len(s) == 0 || r.first > s.last() && r.first-1 != s.last() {
		return append(s, r)
	}
	s[len(s)-1].last = max(s.last(), r.last)
	return s
}

func (s *set) add(n int64) {
	t := *s
	if len(t) == 0 || n >= t[len(t)-1].first {
		*s = t.extend(run{n, n})
		return
	}
	i := t.search(n)
	if t[i].first <= n {
		return
	}
	switch below, above := i > 0 && t[i-1].last == n-1, t[i].first == n+1; {
	case below && above:
		t[i-1].last = t[i].last
		*s = slices.Delete(t, i, i+1)
	case below:
		t[i-1].last = n
	case above:
		t[i].first = n
	default:
		*s = slices.Insert(t, i, run{n, n})
	}
}

func (s set) union(t set) (u set) {
	for len(s) > 0 || len(t) > 0 {
		if len(s) == 0 || len(t) > 0 && t[0].first < s[0].first {
			s, t = t, s
		}
		u, s = u.extend(s[0]), s[1:]
	}
	return u
}

func (s set) intersect(t set) (u set) {
	for len(s) > 0 && len(t) > 0 {
		if t[0].last < s[0].last {
			s, t = t, s
		}
		if first := max(s[0].first, t[0].first); first <= s[0].last {
			u = append(u, run{first, s[0].last})
		}
		s = s[1:]
	}
	return u
}

func (s set) minus(t set) (u set) {
runs:
	for _, r := range s {
		for ; len(t) > 0 && t[0].first <= r.last; t = t[1:] {
			if t[0].first > r.first {
				u = append(u, run{r.first, t[0].first - 1})
			}
			if t[0].last >= r.last {
				continue runs
			}
			r.first = max(r.first, t[0].last+1)
		}
		u = append(u, r)
	}
	return u
}

// hull returns one run from the set's lowest number to its highest.
func (s set) hull() set {
	if len(s) == 0 {
		return nil
	}
	return set{{s[0].first, s.last()}}
}

// holes returns the numbers that lie between the set's runs.
func (s set) holes() set { return s.hull().minus(s) }

// A collector makes a set of numbers that come in any order, in n log n time.
type collector struct {
	numbers, repeated set
	unsorted          []int64
}

func (c *collector) add(n int64) {
	if len(c.numbers) == 0 || n > c.numbers.last() {
		c.numbers = c.numbers.extend(run{n, n})
	} else if c.unsorted = append(c.unsorted, n); len(c.unsorted) > max(1024, len(c.numbers)+len(c.repeated)) {
		c.merge()
	}
}

// merge brings numbers and repeated up to date.
func (c *collector) merge() {
	slices.Sort(c.unsorted)
	var once, twice set
	for i, n := range c.unsorted {
		if once = once.extend(run{n, n}); i > 0 && n == c.unsorted[i-1] {
			twice = twice.extend(run{n, n})
		}
	}
	c.repeated = c.repeated.union(twice).union(c.numbers.intersect(once))
	c.numbers, c.unsorted = c.numbers.union(once), c.unsorted[:0]
}
