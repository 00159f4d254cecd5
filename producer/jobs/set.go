package jobs

import (
	"bytes"
	"iter"
	"slices"
)

// entry begins with bytes of a hash. At 80 bits, the chance that any two of ten
// million fingerprints collide is 4 in 100 billion.
type entry [10]byte

func compare(a, b entry) int { return bytes.Compare(a[:], b[:]) }

// set is a sorted set that costs little more than its entries, where a map would
// cost twice as much. Hashes spread evenly over the buckets, so an insertion
// moves a thousandth of the set.
type set [1024][]entry

func (s *set) bucket(e entry) *[]entry { return &s[int(e[0])<<2|int(e[1])>>6] }

// from returns the entries of e's bucket that are not below e.
func (s *set) from(e entry) []entry {
	b := *s.bucket(e)
	i, _ := slices.BinarySearchFunc(b, e, compare)
	return b[i:]
}

func (s *set) has(e entry) bool {
	rest := s.from(e)
	return len(rest) > 0 && rest[0] == e
}

func (s *set) add(e entry) {
	b := s.bucket(e)
	i, found := slices.BinarySearchFunc(*b, e, compare)
	if found {
		return
	}
	if n := len(*b); n == cap(*b) { // append would leave up to half of it empty
		*b = append(make([]entry, 0, n+n/16+4), *b...)
	}
	*b = slices.Insert(*b, i, e)
}

func (s *set) all() iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for _, b := range s {
			for _, e := range b {
				if !yield(e) {
					return
				}
			}
		}
	}
}
