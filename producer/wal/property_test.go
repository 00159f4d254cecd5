package wal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/internal/optional"
	"github.com/auditfeed/auditfeed/internal/rowversion"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/memfeed"
)

func TestEveryEditIsPublishedOnceAndInOrderThroughRandomFaults(t *testing.T) {
	random := testenv.Rand(t)
	for round := range 6 {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			onEach(t, func(r *rig) {
				s := newStorm(r, random, sigma.Options{
					Naming: sigma.Naming(round % 3), TextIDs: round%2 == 1, DataTables: round > 0, TombstoneInPlace: round > 3,
				})
				// A patient source outwaits every held edit, so it has no excuse for a gap.
				s.patient = round%2 == 0
				if s.patient {
					r.opts.GapWait = 1000 * time.Hour
				}
				r.opts.OldValuesWait, r.opts.Sweep = 1000*time.Hour, 5*time.Minute
				for range 100 {
					s.edit()
					s.disturb()
					s.poll()
				}
				s.calm()
				s.verify(round > 0)
				r.catchUpAfresh()
			})
		})
	}
}

// A storm is editors, and all that can go wrong between them and the feed.
type storm struct {
	*rig
	random  *rand.Rand
	sim     *sigma.Simulator
	held    []*sigma.Held
	wasHeld map[string]bool // by event id
	patient bool
	editing sync.Mutex

	counted [][]source.Tally // what the tables held at earlier polls
	trusty  bool             // the last poll met no fault
}

var errOutage = errors.New("the warehouse is away")

func newStorm(r *rig, random *rand.Rand, opts sigma.Options) *storm {
	opts.Seed, opts.Postgres, opts.Now = random.Uint64(), r.postgres, r.now
	return &storm{rig: r, random: random, sim: sigma.New(r.db, opts), wasHeld: map[string]bool{}}
}

func (s *storm) edit() {
	ctx := context.Background()
	switch n := s.random.IntN(10); {
	case n < 2 && len(s.held) < 3:
		h, err := []func(context.Context) (*sigma.Held, error){s.sim.Hold, s.sim.Lag}[n](ctx)
		s.check(err)
		s.held, s.wasHeld[fmt.Sprint(h.Edit.DSID, ":", h.Edit.EditNum)] = append(s.held, h), n == 0
	case n < 5 && len(s.held) > 0:
		i := s.random.IntN(len(s.held))
		s.check(s.held[i].Commit(ctx))
		s.held = slices.Delete(s.held, i, i+1)
	default:
		s.check(s.sim.Steps(ctx, s.random.IntN(6)))
	}
	s.pass(time.Duration(s.random.IntN(15_000)) * time.Millisecond)
}

// disturb sets the faults of the next poll.
func (s *storm) disturb() {
	s.spy.before, s.spy.row, s.spy.tallies = nil, nil, nil
	at, method := s.random.IntN(8), pick(s.random, []string{"Probe", "Tally", "Numbers", "Entries"})
	fault, trusty := s.random.IntN(18), s.trusty
	s.trusty = fault > 11
	switch fault {
	case 0, 1:
		s.feed.CrashAfter(at)
	case 2:
		s.feed.Checkpoint()
	case 3:
		s.feed.LoseCheckpoint()
	case 4:
		s.restart()
	case 5, 6, 7:
		s.spy.row = cutAfter(at)
	case 8:
		s.spy.before = func(m string, _ []source.Table) error { return map[string]error{method: errOutage}[m] }
	case 9: // edits commit in the middle of the poll
		s.spy.before = func(m string, _ []source.Table) error {
			if m == method {
				s.editing.Lock()
				defer s.editing.Unlock()
				s.edit()
			}
			return nil
		}
	case 10, 11: // a stale count; two in a row would rightly be believed
		s.counted = append(s.counted, s.countAll())
		if trusty {
			past := pick(s.random, s.counted)
			s.spy.tallies = func([]source.Tally) []source.Tally { return past }
		}
	}
}

func (s *storm) poll() {
	switch _, err := s.tryPoll(); {
	case errors.Is(err, memfeed.ErrCrash):
		s.restart()
	case errors.Is(err, errOutage) || errors.Is(err, errCut):
		s.trusty = false
	default:
		s.check(err)
	}
	if s.source != nil {
		s.source.tasks.Close() // a fault belongs to its poll, though the next one hears of it
	}
}

func (s *storm) calm() {
	s.spy.before, s.spy.row, s.spy.tallies = nil, nil, nil
	s.pass(s.opts.Sweep)
	s.feed.CrashAfter(-1)
	s.poll() // takes in the last fault
	for _, h := range s.held {
		s.check(h.Commit(context.Background()))
	}
	s.pass(s.opts.OldValuesWait) // a formula that no edit follows waits all of it
	s.catchUp()
}

// verify compares the feed with the editors' own record.
func (s *storm) verify(withValues bool) {
	written, groups := s.sim.ByTable(), byKey(s.fresh())
	if len(groups) != len(written) {
		s.Fatalf("the feed has %d keys, want %d", len(groups), len(written))
	}
	for _, events := range groups {
		edits, told := written[events[0].EventKey], story(events)
		published, next := map[int64]bool{}, int64(1)
		for _, e := range events {
			switch {
			case e.Notice != nil:
				if s.patient || e.Notice.NoticeType != schemas.NoticeGap || *e.Notice.FirstEditNum != next {
					s.Fatalf("a wrong notice in %s", told)
				}
				for ; next <= *e.Notice.LastEditNum; next++ {
					if !s.wasHeld[fmt.Sprint(e.EventKey, ":", next)] {
						s.Fatalf("%d was never held back, yet: %s", next, told)
					}
				}
				continue
			case published[e.Edit.EditNum] || e.Edit.EditNum > next || e.Edit.Late != (e.Edit.EditNum < next):
				s.Fatalf("%d is repeated or out of place in %s", e.Edit.EditNum, told)
			}
			published[e.Edit.EditNum], next = true, max(next, e.Edit.EditNum+1)
			s.verifyEdit(e, edits[e.Edit.EditNum-1], withValues)
		}
		if len(published) != len(edits) {
			s.Fatalf("%d edits were written, yet: %s", len(edits), told)
		}
	}
}

func (s *storm) verifyEdit(e *schemas.Event, want sigma.Edit, withValues bool) {
	if *e.Edit.Op != want.Op || *e.Actor != want.Actor || !e.OccurredAt.Equal(want.At) || *e.Edit.RawEdit != want.RawEdit {
		s.Fatalf("published %+v by %s, want %+v", e.Edit, *e.Actor, want)
	}
	if want.RowID == "" {
		return
	}
	cell := func(cells sigma.Cells, code string) optional.Value[string] {
		if cells == nil {
			return optional.Value[string]{}
		}
		return rowversion.Text(cells[code])
	}
	same := func(got *string, want optional.Value[string]) bool {
		return got == nil && !want.OK || got != nil && rowversion.SameValue(want, optional.Of(*got), "")
	}
	changed := map[string]bool{}
	for _, code := range slices.Concat(slices.Collect(maps.Keys(want.Before)), slices.Collect(maps.Keys(want.After))) {
		if cell(want.Before, code) != cell(want.After, code) && (withValues || want.Op == schemas.OpUpdateRow) {
			changed[code] = true
		}
	}
	right := len(e.Edit.Changes) == len(changed) && (!withValues || show(e.Edit.RowID) == show(&want.RowID))
	for _, c := range e.Edit.Changes {
		right = right && changed[c.ColumnID] && c.NewState == schemas.StateKnown && same(c.NewValue, cell(want.After, c.ColumnID)) &&
			(c.OldState == schemas.StateKnown) == withValues && (!withValues || same(c.OldValue, cell(want.Before, c.ColumnID)))
	}
	if !right {
		s.Fatalf("%s has row %s and %s, want %+v", e.EventID, show(e.Edit.RowID), changesOf(e), want)
	}
}
