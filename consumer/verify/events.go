package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/auditfeed/auditfeed/internal/inert"
	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/seal"
	"github.com/auditfeed/auditfeed/schemas"
)

// content is what a walk remembers of the events under its seals.
type content struct {
	peeker peeker
	keys   map[string]*key
	// firstGeneration is that of the partition's first record.
	firstGeneration string
	// routes has, by generation, how many partitions the keys are routed over.
	routes map[string]int

	events, notices int64
	reset           bool
}

func newContent() content {
	return content{peeker: peeker{encoder: schemas.NewEncoder()}, keys: map[string]*key{}, routes: map[string]int{}}
}

// A key is where one key's events stand.
type key struct {
	generation string
	seq        int64
	first      int64   // the offset at which it began this generation
	edits      numbers // the numbers published in this generation
	// holes and damage are the walk's, as of the key's last event.
	holes, damage int
	table         *table // nil unless it is an input table in scope
}

func (w *walk) checkEvents(ctx context.Context, records []kafka.Record) error {
	for i := range records {
		r := &records[i]
		l, e, err := w.read(ctx, r)
		if errors.Is(err, schemas.ErrMalformed) {
			w.violation(Unreadable, r.Offset, r.Offset, "%v", err)
			w.damage++
			continue
		} else if err != nil {
			return fmt.Errorf("read %s offset %d: %w", w.p, r.Offset, err)
		}
		if w.firstGeneration == "" {
			w.firstGeneration = string(l.generation)
		}
		if string(r.Key) != string(l.key) {
			w.violation(Misplaced, r.Offset, r.Offset, "its Kafka key is not its event_key")
		}
		// No seal covers the header, and connectors drop the records that have it.
		header, marked := r.Header(seal.HeartbeatHeader)
		if string(l.kind) == schemas.KindHeartbeat {
			if string(header) != seal.Sealed {
				w.violation(Misplaced, r.Offset, r.Offset, "a heartbeat lacks its %s header", seal.HeartbeatHeader)
			}
			w.heartbeat(e)
			continue
		}
		if marked {
			w.violation(Misplaced, r.Offset, r.Offset, "an event has the %s header, which hides it from connectors", seal.HeartbeatHeader)
		}
		w.event(r.Offset, l, e)
	}
	return nil
}

// maxPartitions bounds what a mark can make a router allocate.
const maxPartitions = 1 << 20

func (w *walk) heartbeat(e *schemas.Event) {
	if e.Heartbeat == nil {
		return
	}
	w.reset = w.reset || e.Heartbeat.AfterReset
	for _, m := range e.Heartbeat.Marks {
		if n, _ := strconv.Atoi(m.MarkValue); m.MarkName == journal.MarkPartitions && n > 0 && n <= maxPartitions {
			w.routes[strings.Clone(e.Generation)] = n
		}
	}
}

func (w *walk) event(offset int64, l *lead, e *schemas.Event) {
	w.events++
	k := w.keys[string(l.key)]
	if k == nil {
		k = &key{generation: w.firstGeneration, first: offset}
		w.keys[string(l.key)] = k
	}
	follows := l.seq == k.seq+1
	switch {
	case string(l.generation) != k.generation:
		k.generation, k.first = string(l.generation), offset
		k.edits = numbers{}
	case follows, l.seq > k.seq && (k.holes != w.holes || k.damage != w.damage):
	default:
		w.violation(Sequence, offset, offset, "key %s has seq %d where %d is due", inert.Clip(string(l.key), 80), l.seq, k.seq+1)
	}
	if t := w.tableOf(k, l, e); t != nil && k.holes != w.holes && !follows {
		t.trimmed = true
	}
	k.seq, k.holes, k.damage = l.seq, w.holes, w.damage

	if l.isEdit && !k.edits.add(l.editNum) {
		w.violation(Repeated, offset, offset, "edit %d of table %s was published before", l.editNum, inert.Clip(string(l.key), 80))
	}
	if l.isEdit && k.table != nil {
		w.edit(k.table, l)
	}
	if e != nil && e.Notice != nil {
		if k.table != nil {
			w.tableNotice(k.table, l, e.Notice)
		}
		w.notice(offset, k.table, e)
	}
}

// notice passes on what the feed itself says is amiss.
func (w *walk) notice(offset int64, t *table, e *schemas.Event) {
	w.notices++
	n := e.Notice
	if t == nil && e.DSID != nil && w.Scope.DSID != "" || n.NoticeType == schemas.NoticeConfigChanged {
		return
	}
	summary, _, _ := strings.Cut(n.Detail, "\n") // the rest quotes rows
	f := w.finding(strings.Clone(n.NoticeType), offset, offset, "%s", inert.Clip(summary, 300))
	if e.DSID != nil {
		f.DSID = strings.Clone(*e.DSID)
	}
	if n.FirstEditNum != nil && n.LastEditNum != nil {
		f.Edits = []schemas.EditRange{{FirstEditNum: *n.FirstEditNum, LastEditNum: *n.LastEditNum}}
	}
	w.found.notes.add(f)
}

// checkRouting waits for the end, since after trimming only another partition's
// heartbeat may say how many partitions a generation has.
func (w *walk) checkRouting(routes map[string]int) {
	routers := map[int]kafka.Router{}
	for _, name := range slices.Sorted(maps.Keys(w.keys)) {
		k := w.keys[name]
		n := routes[k.generation]
		if n == 0 {
			continue
		}
		if routers[n] == nil {
			routers[n] = kafka.NewRouter(n)
		}
		if due := routers[n].Route([]byte(name)); due != w.p.Index {
			w.violation(Misplaced, k.first, k.first, "key %s belongs in partition %d", inert.Clip(name, 80), due)
		}
	}
}
