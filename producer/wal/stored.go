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
	due   []int32 // the rows that follow next, by their place in the round
}

func (s *strand) expected() int64 { return s.next + int64(len(s.due)) }

// A round is rows whose turn has come. They are published a table at a time, since
// one table's events cost less to build, and compress better, side by side.
type round struct {
	rows    []source.Entry
	strands []*strand // those that have any
	bytes   int
}

const roundBytes = 4 << 20

func (r *round) add(s *strand, e *source.Entry) {
	if len(s.due) == 0 {
		r.strands = append(r.strands, s)
	}
	s.due, r.rows, r.bytes = append(s.due, int32(len(r.rows))), append(r.rows, *e), r.bytes+weigh(e)
}

func (r *round) publish() error {
	for _, s := range r.strands {
		for i := 0; i < len(s.due) && s.plan != nil; i++ {
			if err := s.row(&r.rows[s.due[i]]); err != nil {
				return err
			}
		}
		s.due = s.due[:0]
	}
	clear(r.rows)
	*r = round{rows: r.rows[:0], strands: r.strands[:0]}
	return nil
}

// runStored is run for plain plans.
func (r *reading) runStored(w storedScanner, finished func(*plan)) {
	strands := make(map[string]*strand, len(r.waiting))
	for dsID, p := range r.waiting {
		s := &strand{reading: reading{state: r.state, publisher: r.publisher, finished: finished}}
		s.begin(p)
		strands[dsID] = s
	}
	var round round
	held := 0
	r.readErr = w.EntriesAsStored(r.ctx, r.spans, func(e *source.Entry) error {
		s := strands[e.DSID]
		switch {
		case s == nil || s.plan == nil || e.EditNum < s.expected():
			return nil
		case e.EditNum > s.expected():
			if s.early == nil {
				s.early = map[int64]source.Entry{}
			}
			s.early[e.EditNum] = *e
			if held += weigh(e); held > maxEarlyBytes {
				return errDisordered
			}
			return nil
		}
		for round.add(s, e); len(s.early) > 0; {
			due, ok := s.early[s.expected()]
			if !ok {
				break
			}
			delete(s.early, due.EditNum)
			held -= weigh(&due)
			round.add(s, &due)
		}
		if round.bytes >= roundBytes {
			r.appendErr = round.publish()
		}
		return r.appendErr
	})
	if r.appendErr == nil {
		r.appendErr = round.publish()
	}
	for _, s := range strands {
		if s.plan != nil {
			s.release(s.plan)
		}
	}
}

func weigh(e *source.Entry) int { return 200 + len(e.Edit.Text) + len(e.Metadata.Text) }
