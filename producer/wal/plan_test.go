package wal

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/intervals"
	"github.com/auditfeed/auditfeed/internal/ledger"
	"github.com/auditfeed/auditfeed/internal/optional"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
)

// A randomSituation has edit numbers from 0 to below universe.
const universe = 24

func randomSet(random *rand.Rand) intervals.Set {
	var b intervals.Builder
	first, end, density := random.Int64N(universe)*random.Int64N(2), random.Int64N(universe+1), pick(random, []float64{0.5, 0.9, 1})
	for n := first; n < end; n++ {
		if random.Float64() < density {
			b.Add(n)
		}
	}
	return b.Set()
}

func randomSituation(random *rand.Rand) situation {
	rarely := func() bool { return random.IntN(5) == 0 }
	s := situation{verify: !rarely(), rewritten: rarely(), passOld: rarely(), uncompared: randomSet(random), passable: randomSet(random)}
	if published := randomSet(random); len(published) > 0 {
		s.ledger = ledger.View{Published: published, Passed: intervals.UpTo(published.Last()), Conflicts: randomSet(random)}
		if rarely() {
			s.ledger.Missing = published.Intersect(randomSet(random))
		}
		if !rarely() {
			s.ledger.Last.Fingerprint = ledger.FingerprintOf(&source.Entry{}, strings.Clone)
			s.ledger.Last.Number = published.Last()
			if rarely() {
				s.ledger.Last.Number = pick(random, published).Last
			}
		}
	}
	for i := range random.IntN(4) {
		h := holding{changed: rarely()}
		h.Parts = []source.Part{{Table: source.Table{Name: fmt.Sprint(i)}}}
		h.Listed, h.Numbers = !rarely(), randomSet(random)
		if rarely() {
			h.Repeated = h.Numbers.Intersect(randomSet(random))
		}
		s.holdings = append(s.holdings, h)
	}
	return s
}

// checkPlan holds a plan to the rules, one number at a time.
func checkPlan(s *situation, p plan, planned bool) error {
	asks := func(h holding, n int64) bool {
		return planned && slices.ContainsFunc(p.spans, func(span source.Span) bool { return span.Part == h.Parts[0] && span.First <= n && n <= span.Last })
	}
	l := &s.ledger
	listed := !slices.ContainsFunc(s.holdings, func(h holding) bool { return !h.Listed })
	rowsOf := func(n int64) (rows int) {
		for _, h := range s.holdings {
			rows += len(h.Numbers.Intersect(intervals.Between(n, n))) + len(h.Repeated.Intersect(intervals.Between(n, n)))
		}
		return rows
	}
	highest := int64(-1) // of the published rows that are left
	returned := false
	for n := range int64(universe) {
		if l.Published.Has(n) && rowsOf(n) > 0 {
			highest = n
			returned = returned || l.Missing.Has(n)
		}
	}
	unverified := s.verify && highest >= 0 && (s.rewritten || !l.Last.Known() || listed && (returned || highest != l.Last.Number))
	switch {
	case planned && len(p.spans) == 0:
		return errors.New("it asks for nothing")
	case p.anchor.OK && !l.Published.Has(p.anchor.V):
		return errors.New("its anchor was never published")
	case planned && !p.compare && unverified:
		return errors.New("it publishes after a row that is not known to be the published one")
	case listed && unverified && !p.compare:
		return errors.New("it does not compare")
	case planned && !p.compare && s.verify && highest >= 0 && p.anchor != optional.Of(l.Last.Number):
		return errors.New("it does not check the last row")
	case p.compare && s.rewritten && p.anchor.OK:
		return errors.New("it takes rewritten rows for granted")
	case p.compare && p.anchor.OK && l.Last.Known() && p.anchor.V > l.Last.Number:
		return errors.New("it passes over rows that have come back")
	case !planned && !listed && s.verify && !l.Last.Known():
		return nil // it waits for the listing
	}
	blocked, begun := false, len(l.Published) > 0
	for n := range int64(universe + 2) {
		present, ahead := rowsOf(n) > 0, !l.Passed.Has(n)
		blocked = blocked || begun && ahead && !present && !s.passable.Has(n) && !s.passOld
		begun = begun || present
		for _, h := range s.holdings {
			var must bool
			switch {
			case p.anchor == optional.Of(n):
				must = h.Numbers.Has(n)
			case p.compare:
				must = h.Numbers.Has(n) && l.Published.Has(n) && (!p.anchor.OK || n > p.anchor.V || l.Missing.Has(n))
			case h.changed && ahead:
				must = true // a row may have come anywhere in the tail
			case listed && l.Published.Has(n):
				must = h.Numbers.Has(n) && rowsOf(n) > 1 && s.uncompared.Has(n) && !l.Conflicts.Has(n)
			case listed:
				must = h.Numbers.Has(n) && !blocked
			}
			if must && !asks(h, n) {
				return fmt.Errorf("it does not ask table %s for %d", h.Parts[0].Table, n)
			}
		}
		if planned && !p.compare && !ahead && l.Published.Has(n) && n < l.Last.Number && len(s.uncompared) == 0 && p.anchor.OK &&
			len(s.held().numbers.Minus(l.Published).Intersect(l.Passed)) == 0 && p.numbers.Has(n) {
			return fmt.Errorf("it reads %d again for no reason", n)
		}
	}
	return nil
}

func TestAPlanAsksForAllThatIsDueAndTrustsNoUncheckedHistory(t *testing.T) {
	random, kinds := testenv.Rand(t), map[string]int{}
	for range 5000 {
		s := randomSituation(random)
		before := fmt.Sprintf("%+v", s)
		p, planned := planRead(s)
		if again, _ := planRead(s); !reflect.DeepEqual(p, again) || fmt.Sprintf("%+v", s) != before {
			t.Fatalf("planRead is not pure for %s", before)
		}
		if err := checkPlan(&s, p, planned); err != nil {
			t.Fatalf("%v\nplan %+v\nfor %s", err, p, before)
		}
		kinds[fmt.Sprint(planned, p.compare, p.anchor.OK)]++
	}
	if len(kinds) != 5 {
		t.Fatalf("the situations led to only these kinds of plan: %v", kinds)
	}
}

func TestATailSkipsManyRowsThatWaitBehindAHole(t *testing.T) {
	h := holding{changed: true}
	h.Parts, h.Listed = []source.Part{{}}, true
	h.Numbers = intervals.Between(1, 5).Union(intervals.Between(7, 50_000))
	p, _ := planRead(situation{ledger: ledger.View{Published: intervals.Between(1, 5), Passed: intervals.UpTo(5)}, holdings: []holding{h}})
	if want := intervals.Between(5, 6).Union(intervals.From(50_001)); !slices.Equal(p.numbers, want) {
		t.Fatalf("it reads %v, want %v", p.numbers, want)
	}
}
