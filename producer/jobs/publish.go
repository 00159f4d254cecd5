package jobs

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// maxHeld is how many unpublished states are sorted in memory at a time.
const maxHeld = 10_000

// maxPipelineID is the longest id that goes into a key, which cannot be cut.
const maxPipelineID = 1024

// publisher turns reads of a source's present rows into events, for any system.
type publisher struct {
	state *State
	opts  Options
	mark  string // set once the first read is published

	// The rest is lost in a restart, at the cost of a read or a wait.
	waves []*wave
	read  bool // a whole read has ended since the start
}

// wave is the missing jobs whose objects one poll was the first to see.
type wave struct {
	jobs     set
	due      time.Time
	backfill bool
	waiting  bool // the latest poll held back one of its objects
}

// poll is one publisher's look at all its tables.
type poll struct {
	*publisher
	out      producer.Output
	began    time.Time
	backfill bool
	newWave  *wave
}

func (p *publisher) begin(out producer.Output, now time.Time) *poll {
	for _, w := range p.waves {
		w.waiting = false
	}
	return &poll{publisher: p, out: out, began: now, backfill: !p.read && out.Mark(p.mark) == ""}
}

// end follows a poll that has read every table in which an object was waiting.
func (p *poll) end(ctx context.Context) error {
	p.read = true
	p.waves = slices.DeleteFunc(p.waves, func(w *wave) bool { return !w.waiting })
	if p.out.Mark(p.mark) != "" || slices.ContainsFunc(p.waves, func(w *wave) bool { return w.backfill }) {
		return nil
	}
	return p.out.SetMark(ctx, p.mark, "1", nil)
}

// overdue reports whether an object has waited long enough for its job.
func (p *publisher) overdue(now time.Time) bool {
	return len(p.waves) > 0 && !now.Before(p.waves[0].due)
}

func (p *publisher) report(now time.Time) producer.Report {
	if len(p.waves) == 0 {
		return producer.Report{}
	}
	return producer.Report{Again: p.waves[0].due.Sub(now)}
}

// pending is a state that is not published yet.
type pending struct {
	source.Run
	id   stateID
	rank int
}

// publishNew publishes the new states among those that read streams, each job's
// in order of rank. Tables have no order, so when too many are new to sort, it
// publishes the ranks that it can be sure of, and reads again for the rest.
func (p *poll) publishNew(ctx context.Context, read func(each func(source.Run) error) error) error {
	for turn := 0; turn <= lastRank; {
		var ready, early []pending
		overflow, next := false, lastRank+1
		err := read(func(run source.Run) (err error) {
			id := identify(p.opts.Name, &run.Job)
			if p.state.has(p.opts.Name, id) {
				return nil
			}
			run.Job.Outcome = outcome(&run.Job)
			s := pending{run, id, rank(&run.Job)}
			if s.rank <= turn {
				if ready = append(ready, s); len(ready) == maxHeld {
					ready, err = ready[:0], p.publishSorted(ctx, ready)
				}
				return err
			}
			next = min(next, s.rank)
			if overflow = overflow || len(early) == maxHeld; !overflow {
				early = append(early, s)
			}
			return nil
		})
		if err != nil {
			return err
		}
		if !overflow {
			ready, next = append(ready, early...), lastRank+1
		}
		if err := p.publishSorted(ctx, ready); err != nil {
			return err
		}
		turn = next
	}
	return nil
}

// publishSorted publishes job by job, in the order that they started.
func (p *poll) publishSorted(ctx context.Context, states []pending) error {
	started := map[string]int64{}
	for i := range states {
		j := &states[i].Job
		if first := started[j.JobID]; j.StartedAt != nil && (first == 0 || j.StartedAt.UnixMilli() < first) {
			started[j.JobID] = j.StartedAt.UnixMilli()
		}
	}
	slices.SortStableFunc(states, func(a, b pending) int {
		x, y := &a.Job, &b.Job
		if x.JobID != y.JobID {
			return cmp.Or(cmp.Compare(started[x.JobID], started[y.JobID]), strings.Compare(x.JobID, y.JobID))
		}
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(value(x.Attempt), value(y.Attempt)),
			value(occurredAt(x)).Compare(value(occurredAt(y))),
			cmp.Compare(value(x.DurationMS), value(y.DurationMS)), cmp.Compare(value(x.InputRows), value(y.InputRows)))
	})
	for i := range states {
		if err := p.publish(ctx, &states[i]); err != nil {
			return err
		}
	}
	return nil
}

func (p *poll) publish(ctx context.Context, s *pending) error {
	if p.state.has(p.opts.Name, s.id) { // the table holds the row twice
		return nil
	}
	j, prefix := &s.Job, p.opts.Name+"/"
	e := &schemas.Event{
		EventID: s.id.String(), Kind: schemas.KindJob, EventKey: prefix,
		OccurredAt: occurredAt(j), Origin: new(s.Origin), Backfill: p.backfill, Job: j,
	}
	if len(value(j.PipelineID)) <= maxPipelineID {
		e.EventKey += value(j.PipelineID)
	}
	if j.JobLevel != schemas.LevelJob {
		job := jobHash(j)
		if key := p.state.keyOf(p.opts.Name, job); key != "" {
			e.EventKey = key
			if j.PipelineID == nil && key != prefix {
				j.PipelineID = new(strings.TrimPrefix(key, prefix))
			}
		} else if w := p.waveOf(job); p.began.Before(w.due) {
			w.waiting = true
			return nil
		} else {
			e.Backfill = w.backfill
		}
	}
	return p.out.Append(ctx, e)
}

// waveOf returns the wave that waits for a job, and starts its wait if none does.
func (p *poll) waveOf(job entry) *wave {
	for _, w := range p.waves {
		if w.jobs.has(job) {
			return w
		}
	}
	if p.newWave == nil {
		p.newWave = &wave{due: p.began.Add(p.opts.OrphanWait), backfill: p.backfill}
		p.waves = append(p.waves, p.newWave)
	}
	p.newWave.jobs.add(job)
	return p.newWave
}

// occurredAt is when a job reached its state. A scheduled job's start is only a
// plan, and an ended job's is not when it ended.
func occurredAt(j *schemas.Job) *time.Time {
	switch j.Outcome {
	case schemas.OutcomeScheduled:
		return nil
	case schemas.OutcomeRunning:
		return j.StartedAt
	}
	return j.EndedAt
}

func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}
