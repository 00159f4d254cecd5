package wal

import (
	"maps"
	"math"
	"slices"

	"github.com/auditfeed/auditfeed/internal/intervals"
	"github.com/auditfeed/auditfeed/internal/ledger"
	"github.com/auditfeed/auditfeed/internal/optional"
	"github.com/auditfeed/auditfeed/internal/walevent"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// A comparer is the handler that sets the WAL's rows against the topic's events, and
// gives notice of those that differ. The notices go out in order, and the topic is what
// they are compared with, so a comparison that is cut short neither loses nor repeats one.
type comparer struct {
	source *Source
	feed   feed
	topic  map[string]map[int64]ledger.Fingerprint // by key and number, the latest

	*read
	anchored         bool
	highest          ledger.Row // of the rows so far
	next             int64      // the number after it
	absent, returned intervals.Set
}

func newComparer(s *Source, f feed, reads []*read) (*comparer, error) {
	c := &comparer{source: s, feed: f, topic: map[string]map[int64]ledger.Fingerprint{}}
	byKey := map[string]*read{}
	for _, r := range reads {
		byKey[r.key], c.topic[r.key] = r, map[int64]ledger.Fingerprint{}
	}
	return c, f.readBack(slices.Collect(maps.Keys(byKey)), func(e *schemas.Event) {
		// Another source, such as an export, may spell the same row in its own way.
		if row, ok := ledger.RowOf(e); ok && row.Source == s.opts.Name && byKey[e.EventKey].numbers.Has(row.Number) {
			c.topic[e.EventKey][row.Number] = row.Fingerprint
		}
	})
}

func (c *comparer) begin(r *read) {
	c.read = r
	c.highest = ledger.Row{}
	c.anchored, c.absent, c.returned = false, nil, nil
	c.next = math.MinInt64
}

func (c *comparer) take(rows []source.Entry) (outcome, error) {
	n, l := rows[0].EditNum, &c.situation.ledger
	if !l.Published.Has(n) {
		return unfinished, nil
	}
	i := c.findPublished(rows)
	switch {
	case c.anchor == optional.Of(n) && i < 0:
		return rewritten, nil
	case c.anchor == optional.Of(n):
		c.anchored = true
	case c.anchor.OK && n > c.anchor.V && !c.anchored:
		return atUnknownRow, nil
	}
	if skipped := (intervals.Range{First: c.next, Last: n - 1}); n > c.next && l.Published.Overlaps(skipped) {
		c.absent = c.absent.Extend(skipped)
	}
	if l.Missing.Has(n) {
		c.returned = c.returned.Extend(intervals.Range{First: n, Last: n})
	}
	c.next = min(n, math.MaxInt64-1) + 1
	c.highest = ledger.Row{Fingerprint: ledger.FingerprintOf(&rows[max(i, 0)], c.feed.maskDigest), Number: n, Source: c.source.opts.Name}
	if i >= 0 {
		return unfinished, nil
	}
	c.appended = true
	return unfinished, c.feed.append(append(c.missingNotices(), walevent.Rewrite(c.key, &rows[0]))...)
}

// missingNotices name the published numbers that the comparison has passed without a
// row. They go out before it moves the last row past them, so that a row which takes
// such a number later is known to have come back, and is compared.
func (c *comparer) missingNotices() []*schemas.Event {
	l, absent := &c.situation.ledger, c.absent
	c.absent = nil
	if len(absent) == 0 || c.situation.hidden || !l.OnlySource {
		return nil
	}
	return walevent.Ranges(c.key, schemas.NoticeRowsMissing, absent.Intersect(c.numbers).Intersect(l.Published).Minus(l.Missing), l.Published)
}

// findPublished returns the index of the row that was published, or -1. Where
// retention has removed the event, only a row that is later than every published edit
// is known to be another.
func (c *comparer) findPublished(rows []source.Entry) int {
	n, l := rows[0].EditNum, &c.situation.ledger
	if published, ok := c.topic[c.key][n]; ok {
		return published.Find(rows, c.feed.maskDigest)
	}
	if l.Last.Known() && n == l.Last.Number {
		return l.Last.Find(rows, c.feed.maskDigest)
	}
	if l.Newest > 0 && rows[0].At.UnixMilli() > l.Newest {
		return -1
	}
	return 0
}

func (c *comparer) end(stop outcome) (outcome, error) {
	if stop != unfinished {
		return stop, nil
	}
	if c.anchor.OK && !c.anchored {
		return atUnknownRow, nil
	}
	c.absent = c.absent.Union(intervals.From(c.next)).Minus(c.seenInAll())
	notices := append(c.missingNotices(), walevent.Ranges(c.key, schemas.NoticeRowsReturned, c.returned, c.situation.ledger.Published)...)
	if err := c.feed.append(notices...); err != nil {
		return unfinished, err
	}
	if c.highest.Known() {
		c.source.book.SetLast(c.key, c.highest)
	}
	return complete, nil
}
