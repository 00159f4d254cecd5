package wal

import (
	"context"
	"errors"

	"github.com/auditfeed/auditfeed/source"
)

// A storedScanner is a Warehouse whose sorting is worth sparing. It gives
// the rows of Entries in the order in which it stores them.
type storedScanner interface {
	EntriesAsStored(ctx context.Context, spans []source.Span, each func(*source.Entry) error) error
}

// A WAL is appended to, so it is stored nearly in order, and a backfill can mostly
// do without the sort, which delays its first row and is much of its cost. Each
// input table gets a reading of its own, which as ever lets through only the row
// that it expects; a few that come early are held for their turn. If more do, the
// read is given up, and what it left undone is read sorted.
const maxEarlyBytes = 8 << 20

var errDisordered = errors.New("the rows are not stored in order")

// plain reports whether a plan is one unbroken run that nothing can precede, and
// needs no other row to publish any of its own.
func (p *plan) plain() bool {
	if len(p.want) != 1 || len(p.parts) != 1 || len(p.repeated) > 0 || p.lookup.table != nil {
		return false
	}
	if passed := p.ledger.passed(); len(passed) > 0 {
		return passed.last() == p.want[0].first-1
	}
	return p.want[0].first <= 1
}

// A strand is one input table's share of an unsorted read.
type strand struct {
	reading
	early map[int64]source.Entry
}

// runStored is run for plain plans.
func (r *reading) runStored(w storedScanner, finished func(*plan)) {
	strands := make(map[string]*strand, len(r.waiting))
	for dsID, p := range r.waiting {
		s := &strand{reading: reading{state: r.state, publisher: r.publisher, finished: finished}}
		s.begin(p)
		strands[dsID] = s
	}
	held := 0
	r.readErr = w.EntriesAsStored(r.ctx, r.spans, func(e *source.Entry) error {
		s := strands[e.DSID]
		if s == nil || s.plan == nil {
			return nil
		}
		if e.EditNum > s.next {
			if s.early == nil {
				s.early = map[int64]source.Entry{}
			}
			s.early[e.EditNum] = *e
			if held += weigh(e); held > maxEarlyBytes {
				return errDisordered
			}
			return nil
		}
		r.appendErr = s.row(e)
		for len(s.early) > 0 && s.plan != nil && r.appendErr == nil {
			due, ok := s.early[s.next]
			if !ok {
				break
			}
			delete(s.early, s.next)
			held -= weigh(&due)
			r.appendErr = s.row(&due)
		}
		return r.appendErr
	})
	for _, s := range strands {
		if s.plan != nil {
			s.release(s.plan)
		}
	}
}

func weigh(e *source.Entry) int { return 200 + len(e.Edit.Text) + len(e.Metadata.Text) }
