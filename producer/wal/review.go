package wal

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// An input is what the source has seen of one input table. Only Poll uses it.
type input struct {
	key   string
	parts []*part
	// appeared is when it was first seen, if that was after the first poll.
	appeared time.Time

	recounted bool // every table was tallied since then
	firstRead bool // its rows have not been read through yet
	reading   bool // a plan for it is being read
	queued    bool // it waits for a lane
	retry     bool // it wants another poll soon
	hidden    bool // it may have rows in a table that was never counted
	fruitless int  // reads in a row that disagreed with the figures and gave nothing

	holes      []sighting // oldest first
	ripe       set        // the holes that had outlasted the wait when this poll began
	gone       set        // the published numbers that the last poll did not find
	uncompared set        // numbers whose rows, if there are several, may differ

	lagging         sighting // edits that wait, or waited, for their row versions
	versionFailures int
}

// A sighting is numbers that were first seen to lack something at one time.
type sighting struct {
	numbers set
	since   time.Time
}

// doubt has the input table counted and listed afresh.
func (in *input) doubt() {
	for _, p := range in.parts {
		p.doubted, p.table.dirty = true, true
	}
}

// obscured reports whether some of its rows are in a table that cannot be read.
func (in *input) obscured() bool {
	return in.hidden || slices.ContainsFunc(in.parts, func(p *part) bool { return p.table.refused != nil })
}

// mayBeginElsewhere reports whether a new input table could have earlier edits
// in another WAL table, whose token has yet to move.
func (in *input) mayBeginElsewhere(tables int) bool {
	return in.firstRead && !in.appeared.IsZero() && !in.recounted && len(in.parts) > 0 && len(in.parts) < tables &&
		!slices.ContainsFunc(in.parts, func(p *part) bool { return p.tally.Min <= 1 })
}

// ripen finds the holes that were seen by a deadline, and has them looked for
// once more.
func (in *input) ripen(deadline time.Time) {
	if in.ripe = nil; in.reading || in.obscured() {
		return
	}
	for _, h := range in.holes {
		if !h.since.After(deadline) {
			in.ripe = in.ripe.union(h.numbers)
		}
	}
	for _, p := range in.parts {
		p.table.dirty = p.table.dirty || len(in.ripe) > 0
	}
}

// watch starts the wait for the holes that are new, and ends it for those that
// are no longer among holes.
func (in *input) watch(holes set, now time.Time) {
	var kept []sighting
	for _, h := range in.holes {
		if h.numbers = h.numbers.intersect(holes); len(h.numbers) > 0 {
			kept, holes = append(kept, h), holes.minus(h.numbers)
		}
	}
	if in.holes = kept; len(holes) > 0 {
		in.holes = append(kept, sighting{holes, now})
	}
}

// A plan is the rows that one read should publish for one input table. It holds
// the table's claim, and shares nothing that changes, so a lane can take it.
type plan struct {
	input  *input // for Poll alone
	key    string
	dsID   string
	ledger ledger
	parts  []part
	spans  []source.Span

	want     set // the numbers to publish, and those to compare
	repeated set // those of want that have several rows
	ripe     set // the holes that may be passed
	// oldBefore, unless zero, lets rows from before it pass any hole.
	oldBefore time.Time
	backfill  backfillRule
	lookup    lookup

	// The reading fills in the rest.
	outcome outcome
	done    set // the numbers of want that were dealt with
}

// An outcome is why a plan's reading ended.
type outcome int

const (
	cutShort       outcome = iota // the rows were not those planned
	complete                      // all of want is done
	atHole                        // a hole must be waited for
	versionLags                   // the data table is behind the WAL
	versionsFailed                // the data table could not be read this time
)

// review makes the plans, and reports the rows that have gone.
func (s *Source) review(ctx context.Context, out producer.Output, recounted bool) (plans []*plan, err error) {
	for _, key := range slices.Sorted(maps.Keys(s.unsettled)) {
		in := s.inputs[key]
		if in.reading {
			continue
		}
		in.retry, in.queued = false, false
		if slices.ContainsFunc(in.parts, func(p *part) bool { return p.doubted && p.table.refused == nil }) {
			in.retry, in.fruitless = true, in.fruitless+1
			continue
		}
		if in.recounted = in.recounted || recounted; in.mayBeginElsewhere(len(s.tables)) {
			in.retry, s.recount = true, true
			continue
		}
		l, ok := s.state.claim(key)
		if !ok {
			in.retry = true
			continue
		}
		var present, repeated set
		for _, p := range in.parts {
			if p.table.refused == nil {
				repeated = repeated.union(p.repeated).union(present.intersect(p.numbers))
				present = present.union(p.numbers)
			}
		}
		if err := s.reportGone(ctx, out, in, &l, present, recounted); err != nil {
			s.state.release(key)
			s.abandon(plans)
			return nil, err
		}
		out.Expect(key, present.minus(l.published).count())
		if p := s.plan(in, l, present, repeated); p != nil {
			plans = append(plans, p)
			continue
		}
		s.state.release(key)
		if in.fruitless = 0; !in.retry && len(in.holes) == 0 && !in.obscured() {
			delete(s.unsettled, key)
		}
	}
	return plans, nil
}

func (s *Source) abandon(plans []*plan) {
	for _, p := range plans {
		s.state.release(p.key)
	}
}

// reportGone gives notice of the published rows that two polls in a row have not
// found. The second counts every table, in case the rows have only moved. It also
// gives notice of numbers that come back, which may now be other rows.
func (s *Source) reportGone(ctx context.Context, out producer.Output, in *input, l *ledger, present set, recounted bool) error {
	var gone, agreed set
	if !s.opts.Partial && l.onlyFrom(s.opts.Name) && !in.obscured() {
		gone = l.published.minus(present).minus(l.missing)
	}
	if recounted {
		agreed = gone.intersect(in.gone)
	}
	if in.gone = gone.minus(agreed); len(in.gone) > 0 {
		in.retry, s.recount = true, true
	}
	var back set
	if l.onlyFrom(s.opts.Name) {
		back = l.missing.intersect(present)
	}
	notices := append(rangeNotices(in.key, schemas.NoticeRowsMissing, agreed, l.published), rangeNotices(in.key, schemas.NoticeRowsReturned, back, l.published)...)
	for _, notice := range notices {
		if err := out.Append(ctx, notice); err != nil {
			return err
		}
	}
	return nil
}

// plan returns what can be published now, or nil.
func (s *Source) plan(in *input, l ledger, present, repeated set) *plan {
	now, passed, pending := s.opts.Now(), l.passed(), present.minus(l.published)
	s.firstRead.note(in.key, pending)
	in.uncompared = in.uncompared.intersect(repeated).minus(l.conflicts)
	p := &plan{input: in, key: in.key, ledger: l, want: pending.union(in.uncompared), backfill: s.firstRead.rule(in.key)}
	holes := passed.union(present).holes()
	if s.opts.NoGapNotices {
		p.ripe = holes
	} else {
		in.watch(holes, now)
		if !in.obscured() {
			p.ripe = in.ripe
		}
		// Only the rows tell their age, so a first read plans past its holes.
		if in.firstRead && !in.obscured() {
			p.oldBefore = now.Add(-24 * time.Hour)
		} else if unripe := holes.minus(p.ripe); len(unripe) > 0 {
			p.want = p.want.intersect(upTo(unripe[0].first))
		}
	}
	if len(p.want) == 0 {
		return nil
	}
	p.repeated = repeated.intersect(p.want)
	p.cover(in.parts, passed, holes)
	return p
}

// maxSpans is how many separate runs of late or repeated rows are asked for
// before one span takes in them all.
const maxSpans = 8

// cover chooses the spans to read. They take in the holes, and all that lies
// below a first edit, so that a row which commits there is seen, not overtaken.
func (p *plan) cover(parts []*part, passed, holes set) {
	behind := p.want.intersect(passed)
	if len(behind) > maxSpans {
		behind = behind.hull()
	}
	ahead := upTo(p.want.last()).minus(passed)
	crossesHole := len(holes.intersect(ahead)) > 0
	for _, part := range parts {
		if part.table.refused != nil {
			continue
		}
		p.parts, p.dsID = append(p.parts, *part), part.tally.DSID
		for _, r := range behind.union(ahead) {
			if crossesHole || r.first <= part.tally.Max && part.tally.Min <= r.last {
				p.spans = append(p.spans, source.Span{Part: part.tally.Part, First: r.first, Last: r.last})
			}
		}
	}
}

// settle takes in how a plan ended.
func (s *Source) settle(p *plan) {
	in := p.input
	in.reading, in.uncompared = false, in.uncompared.minus(p.done)
	s.unsettled[in.key] = in
	if len(p.done) > 0 {
		in.fruitless = 0
		in.holes = slices.DeleteFunc(in.holes, func(h sighting) bool { return h.numbers.last() < p.done.last() })
	}
	switch p.outcome {
	case cutShort:
		in.doubt()
		in.retry, in.fruitless = true, in.fruitless+1
	case versionsFailed:
		in.retry, in.versionFailures = true, in.versionFailures+1
	case versionLags:
		if in.retry = true; !in.lagging.numbers.has(p.want.minus(p.done)[0].first) {
			in.lagging = sighting{p.want, s.opts.Now()}
		}
	case complete:
		s.firstRead.reached(in.key, p.want.last())
		fallthrough
	case atHole:
		in.firstRead, in.versionFailures = false, 0
	}
}
