package journal

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/auditfeed/auditfeed/schemas"
)

// MarkPartitions says how many partitions a topic's keys are routed over.
const MarkPartitions = "partitions"

// The journal's other marks.
const (
	markGeneration = "generation"
	markForeign    = "foreign/" // and a partition: the last offset that has its notice
)

// ledger is the fold of a topic: the journal's part and the owner's.
type ledger struct {
	feed, stream string
	seqs         map[string]*int64
	marks        map[string]schemas.Mark
	state        State
}

func newLedger(feed, stream string, state State) *ledger {
	return &ledger{feed: feed, stream: stream, state: state, seqs: map[string]*int64{}, marks: map[string]schemas.Mark{}}
}

// stamp makes e the next event of its key. Nothing changes until it is folded.
func (l *ledger) stamp(e *schemas.Event, now time.Time) {
	mend(e)
	e.Feed, e.Generation, e.PublishedAt = l.feed, l.mark(markGeneration), millis(now)
	if e.OccurredAt != nil && (e.OccurredAt.Location() != time.UTC || e.OccurredAt.Nanosecond()%1e6 != 0) {
		e.OccurredAt = new(millis(*e.OccurredAt))
	}
	if e.Kind == schemas.KindHeartbeat {
		e.EventID, e.EventKey, e.Seq = uuid.NewString(), l.feed, 0
		return
	}
	e.Seq = 1
	if last := l.seqs[e.EventKey]; last != nil {
		e.Seq += *last
	}
	if e.EventID == "" {
		e.EventID = uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%s %s %d %s", l.stream, e.Generation, e.Seq, e.EventKey)).String()
	}
}

func millis(t time.Time) time.Time { return time.UnixMilli(t.UnixMilli()).UTC() }

func (l *ledger) fold(e *schemas.Event) {
	if e.Heartbeat != nil {
		l.merge(e.Heartbeat.Marks)
		return
	}
	if e.Notice != nil {
		l.merge(e.Notice.Marks)
	}
	last := l.seqs[e.EventKey]
	if last == nil {
		last = new(int64)
		l.seqs[strings.Clone(e.EventKey)] = last
	}
	*last = e.Seq
	l.state.Fold(e)
}

// merge goes by revision, since marks are read from partitions in any order.
func (l *ledger) merge(marks []schemas.Mark) {
	for _, m := range marks {
		if m.Revision > l.marks[m.MarkName].Revision {
			l.marks[m.MarkName] = m
		}
	}
}

func (l *ledger) mark(name string) string { return l.marks[name].MarkValue }

// revise returns the mark that would replace the present one.
func (l *ledger) revise(name, value string) []schemas.Mark {
	return []schemas.Mark{{MarkName: name, MarkValue: value, Revision: l.marks[name].Revision + 1}}
}

func (l *ledger) allMarks() []schemas.Mark {
	return slices.SortedFunc(maps.Values(l.marks), func(a, b schemas.Mark) int { return strings.Compare(a.MarkName, b.MarkName) })
}
