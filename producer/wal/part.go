package wal

import (
	"slices"

	"github.com/auditfeed/auditfeed/source"
)

// A part is the rows of one input table in one WAL table.
type part struct {
	table *table
	input *input
	tally source.Tally
	// Unless doubted, numbers and repeated agree with tally.
	doubted           bool
	numbers, repeated set
	surplus           int64 // rows beyond one for each number
}

// explain takes in new figures. They are explained if they are the old ones
// plus a run of higher numbers; otherwise the part must be listed.
func (p *part) explain(next source.Tally) {
	last := p.tally
	p.tally = next
	added := next.Count - last.Count
	fresh := run{next.Max - added + 1, next.Max}
	if last.Count == 0 {
		last.Min = fresh.first
	}
	if p.doubted || added <= 0 || fresh.first > fresh.last || next.Min != last.Min ||
		last.Count > 0 && fresh.first <= last.Max || next.Sum != last.Sum+sum(set{fresh}) {
		p.doubted = true
		return
	}
	p.replace(slices.Clone(p.numbers).extend(fresh), p.repeated)
}

// A listing is the numbers that one read of a part gave.
type listing struct {
	collector
	rows, sum int64
}

func (l *listing) add(n int64) {
	l.collector.add(n)
	l.rows++
	l.sum += n % source.SumModulus
}

// accept takes in a listing if it agrees with the part's figures, either as it
// came or once its repeats, which a driver can invent, are dropped.
func (p *part) accept(l *listing) bool {
	l.merge()
	switch t := p.tally; {
	case len(l.numbers) == 0 || l.numbers[0].first != t.Min || l.numbers.last() != t.Max:
		return false
	case l.rows == t.Count && l.sum == t.Sum:
		p.replace(l.numbers, l.repeated)
	case l.numbers.count() == t.Count && sum(l.numbers) == t.Sum:
		p.replace(l.numbers, nil)
	default:
		return false
	}
	return true
}

// replace sets the part's numbers. Any that gained a row must be compared again.
func (p *part) replace(numbers, repeated set) {
	gained := numbers.minus(p.numbers)
	surplus := p.tally.Count - numbers.count()
	if surplus != p.surplus || !slices.Equal(repeated, p.repeated) {
		gained = gained.union(repeated)
	}
	p.input.uncompared = p.input.uncompared.union(gained)
	p.numbers, p.repeated, p.surplus, p.doubted = numbers, repeated, surplus, false
}

// sum is Tally.Sum for a set of numbers that rows have.
func sum(s set) (total int64) {
	for _, r := range s {
		for i := range r.last - r.first + 1 {
			total += (r.first + i) % source.SumModulus
		}
	}
	return total
}
