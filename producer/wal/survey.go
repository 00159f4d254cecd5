package wal

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/source"
)

// A table is what the source has seen of one WAL table. All of it is a hint.
type table struct {
	name  source.Table
	parts map[source.Part]*part
	token string
	dirty bool // tally it, whatever its token

	refused   error
	refusedAt time.Time
	refusals  int  // in a row; each doubles the rest, so that the warehouse can sleep
	unseen    bool // refused since the start, so its parts are unknown

	strays       int64 // rows with no usable ds_id or edit_num
	straysUnread bool
	strayReads   int // in a row that came up short
}

// survey brings the parts' numbers up to date. It reports whether it tallied
// every table, rather than those that seemed to have changed.
func (s *Source) survey(ctx context.Context, now time.Time) (recounted bool, err error) {
	stamps, err := s.probe(ctx)
	if err != nil {
		return false, err
	}
	if !s.started || s.opts.Sweep > 0 && now.Sub(s.sweptAt) >= s.opts.Sweep {
		s.sweep(now)
	}
	for _, in := range s.unsettled {
		in.ripen(now.Add(-s.opts.GapWait))
	}
	var changed, refused []*table
	for _, stamp := range stamps {
		t := s.tables[stamp.Table]
		moved := stamp.Token != t.token
		t.token, t.dirty = stamp.Token, t.dirty || moved || stamp.Token == "" || s.recount
		switch {
		case t.refused == nil && t.dirty:
			changed = append(changed, t)
		case t.refused != nil && (moved || now.Sub(t.refusedAt) >= refusalRest<<min(t.refusals-1, 8)):
			refused = append(refused, t)
		}
	}
	for _, tables := range [][]*table{changed, refused} {
		if err := s.tally(ctx, tables, now); err != nil {
			return false, err
		}
	}
	if err := s.list(ctx); err != nil {
		return false, err
	}
	if !s.started && len(changed) > 0 && !slices.ContainsFunc(changed, func(t *table) bool { return t.refused == nil }) {
		return false, fmt.Errorf("count WAL rows: %w", changed[0].refused) // not one table's fault, but the role's
	}
	if !s.started {
		for _, key := range s.state.keysFrom(s.opts.Name) {
			s.touch(key)
		}
	}
	s.hide()
	recounted, s.recount, s.started = s.recount, false, true
	return recounted, nil
}

// hide marks the input tables that may have rows in a table which was refused from
// the start: the one that it is named for or, for a connection's WAL, all.
func (s *Source) hide() {
	named, all := map[string]bool{}, false
	for _, t := range s.tables {
		if t.unseen {
			id, own := strings.CutPrefix(strings.ToLower(t.name.Name[len(walPrefix):]), "ds_")
			named[source.DSID(id)], all = true, all || !own
		}
	}
	for key, in := range s.unsettled {
		in.hidden = all || named[key]
	}
}

// probe finds the WAL tables, and forgets those that have gone.
func (s *Source) probe(ctx context.Context) ([]source.Stamp, error) {
	withData := !s.opts.NoOldValues && len(s.opts.DataSchemas) == 0
	stamps, err := s.warehouse.Probe(ctx, source.Scope{Schemas: s.opts.Schemas, Match: func(t source.Table) bool {
		return s.follows(t) || withData && isDataTable(t)
	}})
	if err != nil {
		return nil, fmt.Errorf("look for WAL tables: %w", err)
	}
	var wals, others []source.Stamp
	seen := make(map[source.Table]bool, len(s.tables))
	for _, stamp := range stamps {
		if !hasWALPrefix(stamp.Table) {
			others = append(others, stamp)
		} else if !seen[stamp.Table] {
			wals, seen[stamp.Table] = append(wals, stamp), true
			if s.tables[stamp.Table] == nil {
				s.tables[stamp.Table] = &table{name: stamp.Table, parts: map[source.Part]*part{}, dirty: true}
			}
		}
	}
	for name, t := range s.tables {
		if !seen[name] {
			s.update(t, nil)
			delete(s.tables, name)
		}
	}
	if withData {
		s.data.update(others)
	}
	if len(wals) == 0 && !s.warnedEmpty {
		s.opts.Log.Warn("found no SIGDS_WAL_ tables; check the schema and its grants, unless Sigma has yet to make one",
			"source", s.opts.Name, "schemas", s.opts.Schemas)
	}
	s.warnedEmpty = len(wals) == 0
	return wals, nil
}

const walPrefix = "sigds_wal_"

func hasWALPrefix(t source.Table) bool {
	return len(t.Name) > len(walPrefix) && strings.EqualFold(t.Name[:len(walPrefix)], walPrefix)
}

func (s *Source) follows(t source.Table) bool {
	return hasWALPrefix(t) && source.IsWALOf(t, s.opts.Connection) // the first is the cheaper
}

// sweep stops trusting tokens and figures, which can both miss a change.
func (s *Source) sweep(now time.Time) {
	s.sweptAt = now
	for _, t := range s.tables {
		t.dirty, t.straysUnread = true, t.strays > 0
	}
	for key, in := range s.inputs {
		s.unsettled[key] = in
		in.doubt()
	}
}

// tally counts tables. Except in a feed's first survey, it halves a refused list until
// it has the tables at fault, so that they do not stop the others.
func (s *Source) tally(ctx context.Context, tables []*table, now time.Time) error {
	if len(tables) == 0 {
		return nil
	}
	names := make([]source.Table, len(tables))
	for i, t := range tables {
		names[i] = t.name
	}
	tallies, err := s.warehouse.Tally(ctx, names)
	switch {
	case err == nil:
	case !s.started && !s.resumed || !refusal.Is(err):
		return fmt.Errorf("count WAL rows: %w", err)
	case len(tables) == 1:
		if tables[0].refused == nil {
			s.opts.Log.Warn("cannot read a WAL table", "source", s.opts.Name, "table", names[0].String(), "error", err)
		}
		tables[0].refused, tables[0].refusedAt, s.readRefused = err, now, false
		tables[0].refusals++
		tables[0].unseen = tables[0].unseen || !s.started
		return nil
	default:
		if err := s.tally(ctx, tables[:len(tables)/2], now); err != nil {
			return err
		}
		return s.tally(ctx, tables[len(tables)/2:], now)
	}
	byTable := map[source.Table][]source.Tally{}
	for _, tally := range tallies {
		byTable[tally.Table] = append(byTable[tally.Table], tally)
	}
	for _, t := range tables {
		s.update(t, byTable[t.name])
	}
	return nil
}

// update takes in all the tallies of one table.
func (s *Source) update(t *table, tallies []source.Tally) {
	var strays int64
	seen := make(map[source.Part]bool, len(tallies))
	for _, tally := range tallies {
		if tally.DSID == "" {
			strays = tally.Count
			continue
		}
		seen[tally.Part] = true
		p := t.parts[tally.Part]
		if p == nil {
			in := s.touch(keyOf(tally.DSID))
			p = &part{table: t, input: in, doubted: s.state.hasEdits(in.key) && !s.started}
			t.parts[tally.Part], in.parts = p, append(in.parts, p)
		}
		if p.tally != tally {
			s.touch(p.input.key)
			p.explain(tally)
		}
	}
	for id, p := range t.parts {
		if !seen[id] {
			in := s.touch(p.input.key)
			in.parts = slices.DeleteFunc(in.parts, func(q *part) bool { return q == p })
			delete(t.parts, id)
		}
	}
	t.straysUnread = strays > 0 && (t.straysUnread || strays != t.strays)
	t.strays, t.dirty, t.refused, t.refusals, t.unseen = strays, false, nil, 0, false
}

// keyOf returns the event key for a ds_id. A key must be UTF-8, and come back
// from the topic as it went in.
func keyOf(dsID string) string {
	if utf8.ValidString(dsID) {
		return dsID
	}
	return hex.EncodeToString([]byte(dsID))
}

// touch puts an input table up for review.
func (s *Source) touch(key string) *input {
	in := s.inputs[key]
	if in == nil {
		in = &input{key: key, firstRead: !s.state.hasEdits(key)}
		if s.started {
			in.appeared = s.opts.Now()
		}
		s.inputs[key] = in
	}
	s.unsettled[key] = in
	return in
}

// list reads the numbers of the parts whose figures do not explain them.
func (s *Source) list(ctx context.Context) error {
	var parts []*part
	var spans []source.Span
	for _, in := range s.unsettled {
		for _, p := range in.parts {
			if p.doubted && p.table.refused == nil && !in.reading {
				parts = append(parts, p)
				spans = append(spans, source.Span{Part: p.tally.Part, First: p.tally.Min, Last: p.tally.Max})
			}
		}
	}
	if len(parts) == 0 {
		return nil
	}
	listings := make([]listing, len(parts))
	err := s.warehouse.Numbers(ctx, spans, func(span int, n int64) error {
		listings[span].add(n)
		return nil
	})
	for i, p := range parts {
		if err != nil || !p.accept(&listings[i]) {
			p.table.dirty = true
		}
	}
	if err != nil {
		return s.tolerate("list edit numbers", err)
	}
	return nil
}
