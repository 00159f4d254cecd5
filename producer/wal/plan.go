package wal

import (
	"math"

	"github.com/auditfeed/auditfeed/internal/intervals"
	"github.com/auditfeed/auditfeed/internal/ledger"
	"github.com/auditfeed/auditfeed/internal/optional"
	"github.com/auditfeed/auditfeed/source"
)

// A situation is all that planRead needs to know of one input table.
type situation struct {
	ledger   ledger.View
	holdings []holding // those in tables that can be read

	hidden     bool          // it may have rows elsewhere too
	verify     bool          // its rows are to be compared with those that were published
	rewritten  bool          // they were found to differ
	uncompared intervals.Set // numbers whose rows, if there are several, may differ
	passable   intervals.Set // holes that need no more waiting for
	passOld    bool          // a row that turns out to be old may pass any hole
}

// held is what a situation's holdings have between them.
type held struct {
	numbers, repeated intervals.Set
	listed, changed   bool
}

func (s *situation) held() held {
	all := held{listed: true}
	for _, h := range s.holdings {
		all.repeated = all.repeated.Union(h.Repeated).Union(all.numbers.Intersect(h.Numbers))
		all.numbers = all.numbers.Union(h.Numbers)
		all.listed = all.listed && h.Listed
		all.changed = all.changed || h.changed
	}
	return all
}

// holes returns the numbers that are absent, and that a later edit has to pass.
func (s *situation) holes() intervals.Set { return s.ledger.Passed.Union(s.held().numbers).Holes() }

// A plan is the rows that one read asks for.
type plan struct {
	// compare is true if the rows are to be compared with the topic, not published.
	compare bool
	// anchor is a published row that the read begins with. If it is still the row that
	// was published, so are all before it, unless one was changed in place.
	anchor  optional.Value[int64]
	numbers intervals.Set
	spans   []source.Span
	rows    int64 // about how many; a tail can have more
}

const (
	// maxRuns is how many separate runs of late or repeated rows are asked for before
	// one span takes in them all.
	maxRuns = 8
	// maxReread is how many rows that wait behind a hole are read again with each tail.
	maxReread = 1_000
)

// planRead says what to read next, if anything. It is a pure function.
//
// Usually that is the tail: the last published row and all after it. The tail has no
// upper end, so it needs no count, and it takes in the holes, so a row that commits
// there is seen rather than overtaken. Rows that a reconciliation found behind it are
// read with it.
//
// The ledger remembers the contents of only that one row. When another is the highest
// published row that the WAL still has, as after a restore, or when a number that went
// missing is back, the topic must be read to learn what was published there. The tail
// waits until that has been compared, since its edits would replace the last row, and
// a crash could then hide the rewrite for good.
func planRead(s situation) (p plan, ok bool) {
	all, published, last := s.held(), s.ledger.Published, s.ledger.Last
	if len(s.holdings) == 0 {
		return plan{}, false
	}
	from := int64(math.MinInt64)
	surviving := published.Intersect(all.numbers)
	returned := surviving.Intersect(s.ledger.Missing)
	switch {
	case len(published) == 0:
	case !s.verify:
		from = s.ledger.Passed.Last()
	case s.rewritten:
		return s.planComparison(nil, surviving), true
	case !all.listed && !last.Known():
		return plan{}, false
	case !all.listed, len(surviving) > 0 && last.Known() && surviving.Last() == last.Number && len(returned) == 0:
		p.anchor, from = optional.Of(last.Number), last.Number
	case len(surviving) > 0 && last.Known():
		return s.planComparison(surviving.Intersect(intervals.UpTo(last.Number)), surviving), true
	case len(surviving) > 0:
		return s.planComparison(surviving, surviving), true
	}

	var wanted, waiting intervals.Set
	if all.listed {
		wanted = all.numbers.Minus(published)
		if blocking := s.holes().Minus(s.passable); len(blocking) > 0 && !s.passOld {
			waiting = wanted.Intersect(intervals.From(blocking.First()))
		}
		unnoticed := s.uncompared.Intersect(all.repeated).Intersect(published).Minus(s.ledger.Conflicts)
		wanted = wanted.Minus(waiting).Union(unnoticed)
	}
	if len(wanted) == 0 && !all.changed {
		return plan{}, false
	}
	behind := wanted.Minus(intervals.From(from))
	if len(behind) > maxRuns {
		behind = behind.Hull()
	}
	p.numbers = behind.Union(intervals.From(from))
	if waiting.Count() > maxReread {
		p.numbers = p.numbers.Minus(waiting.Hull())
	}
	p.rows = wanted.Count()
	for _, h := range s.holdings {
		if !h.Listed {
			p.rows += int64(min(float64(h.Count), max(0, float64(h.Max)-float64(from))))
		}
	}
	passing := s.passOld || len(s.holes().Intersect(s.passable)) > 0
	p.spans = s.spans(p.numbers, passing)
	return p, true
}

// planComparison reads the published numbers from the highest of anchors onwards, and
// any that have come back. With no anchor it reads them all.
func (s *situation) planComparison(anchors, surviving intervals.Set) plan {
	p := plan{compare: true, numbers: intervals.UpTo(s.ledger.Published.Last())}
	if len(anchors) > 0 {
		p.anchor = optional.Of(anchors.Last())
		p.numbers = p.numbers.Intersect(intervals.From(p.anchor.V).Union(surviving.Intersect(s.ledger.Missing).Hull()))
	}
	p.rows = surviving.Intersect(p.numbers).Count()
	p.spans = s.spans(p.numbers, true)
	return p
}

// spans leaves out a table that is known to have none of a range, such as an old WAL
// that Sigma no longer writes to, unless a row's absence is going to be believed.
func (s *situation) spans(numbers intervals.Set, everyTable bool) (spans []source.Span) {
	for _, h := range s.holdings {
		for _, r := range numbers {
			if h.changed || !h.Listed || everyTable || h.Numbers.Overlaps(r) {
				for _, part := range h.Parts {
					spans = append(spans, source.Span{Part: part, First: r.First, Last: r.Last})
				}
			}
		}
	}
	return spans
}
