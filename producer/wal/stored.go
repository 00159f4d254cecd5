package wal

import (
	"context"
	"errors"
	"sync"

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

var (
	errDisordered  = errors.New("the rows are not stored in order")
	errUnpublished = errors.New("earlier rows could not be published")
)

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

// A round is rows whose turn has come. They are published a table at a time, since
// one table's events cost less to build, and compress better, side by side.
type round struct {
	rows  []source.Entry
	due   [][]int32 // the indexes of each input table's rows
	bytes int
}

// One round is published while the next is filled.
const rounds, roundBytes = 2, 2 << 20

func (r *round) publish(readings []reading) error {
	for i, due := range r.due {
		for ; len(due) > 0 && readings[i].plan != nil; due = due[1:] {
			if err := readings[i].row(&r.rows[due[0]]); err != nil {
				return err
			}
		}
		r.due[i] = r.due[i][:0]
	}
	clear(r.rows)
	r.rows, r.bytes = r.rows[:0], 0
	return nil
}

// A sorter deals the rows of an unsorted read into rounds, in order per input table.
type sorter struct {
	strands    map[string]*strand // by ds_id
	held       int                // the bytes of early rows
	round      *round
	free, full chan *round // free is closed when publishing has failed
}

type strand struct {
	index int
	next  int64
	early map[int64]source.Entry
}

func (o *sorter) row(e *source.Entry) error {
	s := o.strands[e.DSID]
	switch {
	case s == nil || e.EditNum < s.next:
		return nil
	case e.EditNum > s.next:
		if s.early == nil {
			s.early = map[int64]source.Entry{}
		}
		s.early[e.EditNum] = *e
		if o.held += weigh(e); o.held > maxEarlyBytes {
			return errDisordered
		}
		return nil
	}
	for o.deal(s, e); len(s.early) > 0; {
		due, ok := s.early[s.next]
		if !ok {
			break
		}
		delete(s.early, s.next)
		o.held -= weigh(&due)
		o.deal(s, &due)
	}
	if o.round.bytes >= roundBytes {
		o.full <- o.round
		if o.round = <-o.free; o.round == nil {
			return errUnpublished
		}
	}
	return nil
}

func (o *sorter) deal(s *strand, e *source.Entry) {
	r := o.round
	r.due[s.index], r.rows, r.bytes = append(r.due[s.index], int32(len(r.rows))), append(r.rows, *e), r.bytes+weigh(e)
	s.next++
}

// runStored is run for plain plans.
func (r *reading) runStored(w storedScanner, finished func(*plan)) {
	o := sorter{strands: make(map[string]*strand, len(r.waiting)), free: make(chan *round, rounds), full: make(chan *round, rounds)}
	readings := make([]reading, 0, len(r.waiting))
	for dsID, p := range r.waiting {
		o.strands[dsID] = &strand{index: len(readings), next: p.want[0].first}
		readings = append(readings, reading{state: r.state, publisher: r.publisher, finished: finished})
		readings[len(readings)-1].begin(p)
	}
	for range rounds {
		o.free <- &round{due: make([][]int32, len(readings))}
	}
	var publishing sync.WaitGroup
	publishing.Go(func() {
		defer close(o.free)
		for round := range o.full {
			if r.appendErr = round.publish(readings); r.appendErr != nil {
				return
			}
			o.free <- round
		}
	})
	o.round = <-o.free
	if r.readErr = w.EntriesAsStored(r.ctx, r.spans, o.row); o.round != nil {
		o.full <- o.round
	}
	close(o.full)
	publishing.Wait()
	for i := range readings {
		if p := readings[i].plan; p != nil {
			readings[i].release(p)
		}
	}
}

func weigh(e *source.Entry) int { return 200 + len(e.Edit.Text) + len(e.Metadata.Text) }
