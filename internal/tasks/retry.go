package tasks

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
)

// The first waits after an error and after a refusal. Each doubles up to eight times,
// so that a table that is refused for good lets the warehouse sleep.
const (
	ErrorWait   = 200 * time.Millisecond
	RefusalWait = time.Minute
)

// splitInto is how many groups a failed one becomes. Halving would make a slow
// table's neighbours wait out too many silences.
const splitInto = 8

// Retry is how the statements that read one table have been failing. The zero Retry
// is a table in good standing.
type Retry struct {
	// Err is set once the table has failed alone, so that the fault is its own.
	Err error
	// Since is the first failure's time, and NotBefore the next try's.
	Since, NotBefore time.Time

	groupLimit int // the most tables that it may be read with; zero is any number
	failures   int // while alone
}

// Fail takes in the failure of a task that read group tables, this one among them. It
// reports whether that is the first sign of what may be an outage of the warehouse.
func (r *Retry) Fail(err error, group int, now time.Time) (outage bool) {
	tableAtFault := refusal.Is(err) || errors.Is(err, ErrSlow)
	if r.Since.IsZero() {
		r.Since = now
		outage = !tableAtFault
	}
	if !outage {
		r.groupLimit = (group + splitInto - 1) / splitInto
	}
	switch {
	case group == 1:
		wait := ErrorWait
		if refusal.Is(err) {
			wait = RefusalWait
		}
		r.Err, r.groupLimit = err, 1
		r.NotBefore = now.Add(wait << min(r.failures, 8))
		r.failures++
	case !tableAtFault && !outage:
		r.NotBefore = now.Add(ErrorWait)
	}
	return outage
}

// Succeed takes in a task that ended well. A table that was slow stays alone, or it
// would hold up the next group too.
func (r *Retry) Succeed(t *Task, group int) {
	*r = Retry{}
	if t.wasSlow && group == 1 {
		r.groupLimit = 1
	}
}

// Forget drops the failures of a table that no longer needs reading.
func (r *Retry) Forget() {
	if !r.Since.IsZero() {
		*r = Retry{}
	}
}

// Split reports whether the table is kept apart from those in good standing.
func (r *Retry) Split() bool { return r.groupLimit > 0 }

// Groups divides items among tasks: those in good standing first, all together, and
// the others in groups no larger than their failures allow.
func Groups[T any](items []T, retry func(T) *Retry) (groups [][]T) {
	byLimit := map[int][]T{}
	for _, item := range items {
		limit := retry(item).groupLimit
		byLimit[limit] = append(byLimit[limit], item)
	}
	for _, limit := range slices.Sorted(maps.Keys(byLimit)) {
		if limit == 0 {
			groups = append(groups, byLimit[0])
		} else {
			groups = slices.AppendSeq(groups, slices.Chunk(byLimit[limit], limit))
		}
	}
	return groups
}
