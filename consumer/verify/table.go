package verify

import (
	"cmp"
	"context"
	"encoding/hex"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/schemas"
)

// Table is the figures of one input table, for the period in Scope.
type Table struct {
	DSID string `json:"ds_id"`
	// Title is the last that the feed has.
	Title string `json:"title,omitempty"`
	// Edits counts each edit once, even if a reset published it again.
	Edits int64 `json:"edits"`
	// Gaps are the edit numbers that the WAL lacked, and that never came. They have
	// no time, so they are the table's whatever the period.
	Gaps []schemas.EditRange `json:"gaps,omitempty"`
	// BulkCopies brought in rows that the WAL does not list.
	BulkCopies []BulkCopy `json:"bulk_copies,omitempty"`
	// WAL is nil unless the table was compared with a Source.
	WAL *Comparison `json:"wal,omitempty"`
}

// BulkCopy is one appendFromQuery edit.
type BulkCopy struct {
	EditNum int64     `json:"edit_num"`
	At      time.Time `json:"occurred_at,omitzero"`
	Actor   string    `json:"actor,omitempty"`
}

// A table is what the feed says of one input table.
type table struct {
	Table
	source    string
	published numbers
	conflicts numbers // those of which a notice says that several WAL rows have them
	rows      []row   // only if there are Sources
	// replaced has, by number, the digest in the latest notice that a row was replaced.
	replaced map[int64]string

	// Absent edits before floor may have been trimmed. While trimmed is set, no edit
	// has followed the last trimming, and any may have been.
	floor   int64
	trimmed bool
}

// A row is one published edit, in 24 bytes.
type row struct {
	num    int64
	digest shortDigest
	flags  uint8
}

const (
	rowInPeriod uint8 = 1 << iota
	rowBlind          // its digest is absent, or under another masking key
	rowSeen           // the WAL has its number
	rowMatched        // and its digest
)

// A shortDigest is the end of a source_digest, keyed or not.
type shortDigest [15]byte

func shorten(digest string) (d shortDigest) {
	_, _ = hex.Decode(d[:], []byte(digest[max(0, len(digest)-2*len(d)):])) // what is not hex matches nothing
	return d
}

func newTable(dsID string) *table {
	return &table{Table: Table{DSID: dsID}, replaced: map[int64]string{}, floor: math.MinInt64}
}

// tableOf returns the table that an event is about, if that is in scope.
func (w *walk) tableOf(k *key, l *lead, e *schemas.Event) *table {
	if k.table == nil && w.topic.stream == feed.Edits && (l.isEdit || e != nil && e.DSID != nil) && w.Scope.has(string(l.key)) {
		k.table = newTable(string(l.key))
	}
	return k.table
}

func (s *Scope) has(dsID string) bool { return s.DSID == "" || s.DSID == dsID }

func (c *check) edit(t *table, l *lead) {
	if t.trimmed && !l.late {
		t.floor, t.trimmed = max(t.floor, l.editNum), false
	}
	if len(l.title) > 0 && t.Title != string(l.title) {
		t.Title = string(l.title)
	}
	if t.source != string(l.source) {
		t.source = string(l.source)
	}
	// The first publication counts, so a reset cannot hide that a row was changed.
	if c.addRow(t, l.editNum, l) && string(l.op) == schemas.OpAppendFromQuery && c.Scope.holds(l.occurredAt) {
		t.BulkCopies = append(t.BulkCopies, BulkCopy{l.editNum, l.occurredAt.UTC(), string(l.actor)})
	}
}

// addRow counts the WAL row that an event describes, and reports whether its
// number is new.
func (c *check) addRow(t *table, num int64, l *lead) bool {
	if !t.published.add(num) {
		return false
	}
	r := row{num: num}
	if c.Scope.holds(l.occurredAt) {
		t.Edits++
		r.flags = rowInPeriod
	}
	if len(c.Sources) > 0 {
		c.setDigest(&r, string(l.digest))
		t.rows = append(t.rows, r)
	}
	return true
}

func (c *check) setDigest(r *row, digest string) {
	r.digest = shorten(digest)
	r.flags &^= rowBlind
	if _, canTell := c.maskKey.Matches(digest, ""); !canTell || digest == "" {
		r.flags |= rowBlind
	}
}

func (c *check) tableNotice(t *table, l *lead, n *schemas.Notice) {
	switch {
	case n.FirstEditNum == nil || n.LastEditNum == nil:
	case n.NoticeType == schemas.NoticeGap:
		t.Gaps = append(t.Gaps, schemas.EditRange{FirstEditNum: *n.FirstEditNum, LastEditNum: *n.LastEditNum})
	case n.NoticeType == schemas.NoticeConflict && len(l.digest) == 0:
		t.conflicts.add(*n.FirstEditNum)
	case n.NoticeType == schemas.NoticeConflict:
		// The published row was replaced, and the digest is the new row's. If the
		// edit itself is trimmed, the notice stands for it.
		t.source = cmp.Or(t.source, string(l.source))
		if !c.addRow(t, *n.FirstEditNum, l) && len(c.Sources) > 0 {
			t.replaced[*n.FirstEditNum] = string(l.digest)
		}
	}
}

// tables gathers the walks' tables, and compares them with the sources.
func (c *check) tables(ctx context.Context) ([]Table, error) {
	edits := c.topics[slices.Index(feed.EventStreams(), feed.Edits)]
	all := map[string]*table{}
	for _, w := range edits.walks {
		for name, k := range w.keys {
			if t := k.table; t != nil {
				t.trimmed = t.trimmed || k.holes != w.holes
				t.Gaps = t.published.without(t.Gaps)
				all[name] = t
			}
		}
	}
	if len(c.Sources) > 0 {
		if err := c.compare(ctx, all, edits.mayBeTrimmed()); err != nil {
			return nil, err
		}
	}
	tables := []Table{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		tables = append(tables, all[name].Table)
	}
	return tables, nil
}

// mayBeTrimmed returns a test of whether a key's partition has lost history.
func (t *topic) mayBeTrimmed() func(key string) bool {
	routed, trimmed := 0, false
	for _, w := range t.walks {
		trimmed = trimmed || w.holes > 0
		for _, n := range w.routes {
			routed = max(routed, n)
		}
	}
	if routed == 0 || routed > len(t.walks) {
		return func(string) bool { return trimmed }
	}
	router := kafka.NewRouter(routed)
	return func(key string) bool { return t.walks[router.Route([]byte(key))].holes > 0 }
}
