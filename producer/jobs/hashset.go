package jobs

import (
	"bytes"
	"iter"
	"slices"
)

// hashEntry begins with bytes of a hash. At 80 bits, the chance that any two of ten
// million fingerprints collide is 4 in 100 billion.
type hashEntry [10]byte

func compareEntries(a, b hashEntry) int { return bytes.Compare(a[:], b[:]) }

// hashSet is a sorted set that costs little more than its entries, where a map would
// cost twice as much. Hashes spread evenly over the buckets, so an insertion
// moves a thousandth of the set.
type hashSet [1024][]hashEntry

func (s *hashSet) bucket(e hashEntry) *[]hashEntry { return &s[int(e[0])<<2|int(e[1])>>6] }

// entriesFrom returns the entries of e's bucket that are not below e.
func (s *hashSet) entriesFrom(e hashEntry) []hashEntry {
	b := *s.bucket(e)
	i, _ := slices.BinarySearchFunc(b, e, compareEntries)
	return b[i:]
}

func (s *hashSet) has(e hashEntry) bool {
	rest := s.entriesFrom(e)
	return len(rest) > 0 && rest[0] == e
}

func (s *hashSet) add(e hashEntry) {
	b := s.bucket(e)
	i, found := slices.BinarySearchFunc(*b, e, compareEntries)
	if found {
		return
	}
	if n := len(*b); n == cap(*b) { // append would leave up to half of it empty
		*b = append(make([]hashEntry, 0, n+n/16+4), *b...)
	}
	*b = slices.Insert(*b, i, e)
}

func (s *hashSet) all() iter.Seq[hashEntry] {
	return func(yield func(hashEntry) bool) {
		for _, b := range s {
			for _, e := range b {
				if !yield(e) {
					return
				}
			}
		}
	}
}
