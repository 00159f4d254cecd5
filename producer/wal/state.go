package wal

import (
	"slices"
	"sync"

	"github.com/auditfeed/auditfeed/schemas"
)

// State is the fold of an edits topic, and a producer.State. All the sources
// that write to the topic share one.
type State struct {
	mu      sync.Mutex
	ledgers map[string]*ledger // by event key
	claimed map[string]bool    // the keys that a source is publishing to; not part of the fold

	reporting sync.Mutex // held from asking whether a notice was given to giving it
}

// A ledger is what the topic says of one key.
type ledger struct {
	published set
	gap       set // the highest gap that was announced, if any
	conflicts set // numbers that have a conflict notice
	missing   set // published numbers that were reported gone
	// publisher is the source of all the key's edits, unless there were several.
	publisher  string
	several    bool
	unreadable map[string]bool // the subject_id of each unreadable notice
}

// passed returns the numbers that order has gone past: an edit among them is late.
func (l *ledger) passed() set {
	if reached := l.published.hull().union(l.gap); len(reached) > 0 {
		return upTo(reached.last())
	}
	return nil
}

func (l *ledger) onlyFrom(sourceName string) bool {
	return len(l.published) > 0 && !l.several && l.publisher == sourceName
}

// NewState returns the state of an empty topic.
func NewState() *State {
	return &State{ledgers: map[string]*ledger{}, claimed: map[string]bool{}}
}

// Fold implements producer.State.
func (s *State) Fold(e *schemas.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case e.Kind == schemas.KindEdit && e.Edit != nil:
		l, name := s.open(e.EventKey), ""
		if e.SourceName != nil {
			name = *e.SourceName
		}
		if len(l.published) == 0 {
			l.publisher = name
		}
		l.several = l.several || name != l.publisher
		l.published.add(e.Edit.EditNum)
	case e.Kind == schemas.KindNotice && e.Notice != nil:
		s.foldNotice(e.EventKey, e.Notice)
	}
}

func (s *State) foldNotice(key string, n *schemas.Notice) {
	numbered := n.FirstEditNum != nil && n.LastEditNum != nil && *n.FirstEditNum <= *n.LastEditNum
	switch {
	case n.NoticeType == schemas.NoticeGap && numbered:
		if l := s.open(key); len(l.gap) == 0 || *n.LastEditNum > l.gap.last() {
			l.gap = set{{*n.FirstEditNum, *n.LastEditNum}}
		}
	case n.NoticeType == schemas.NoticeConflict && numbered:
		s.open(key).conflicts.add(*n.FirstEditNum)
	case n.NoticeType == schemas.NoticeRowsMissing, n.NoticeType == schemas.NoticeRowsReturned:
		var ranges set
		for _, r := range n.EditRanges {
			if r.FirstEditNum <= r.LastEditNum && (len(ranges) == 0 || r.FirstEditNum > ranges.last()) {
				ranges = ranges.extend(run{r.FirstEditNum, r.LastEditNum})
			}
		}
		if l := s.open(key); n.NoticeType == schemas.NoticeRowsMissing {
			l.missing = l.missing.union(ranges.intersect(l.published))
		} else {
			l.missing = l.missing.minus(ranges)
		}
	case n.NoticeType == schemas.NoticeUnreadable && n.SubjectID != nil:
		s.open(key).noteUnreadable(*n.SubjectID)
	}
}

func (l *ledger) noteUnreadable(subject string) {
	if l.unreadable == nil {
		l.unreadable = map[string]bool{}
	}
	l.unreadable[subject] = true
}

func (s *State) open(key string) *ledger {
	l := s.ledgers[key]
	if l == nil {
		l = new(ledger)
		s.ledgers[key] = l
	}
	return l
}

// claim reserves a key until release, so that no other source publishes the
// same edits, and returns a copy of its numbers. It fails if the key is taken.
func (s *State) claim(key string) (ledger, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.claimed[key] {
		return ledger{}, false
	}
	s.claimed[key] = true
	var l ledger
	if held := s.ledgers[key]; held != nil {
		l = *held
		l.published, l.conflicts, l.unreadable = slices.Clone(l.published), slices.Clone(l.conflicts), nil
	}
	return l, true
}

func (s *State) release(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.claimed, key)
}

// hasEdits reports whether any edit of a key is published.
func (s *State) hasEdits(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ledgers[key] != nil && len(s.ledgers[key].published) > 0
}

// keysFrom returns the keys whose edits all came from one source.
func (s *State) keysFrom(sourceName string) (keys []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, l := range s.ledgers {
		if l.onlyFrom(sourceName) {
			keys = append(keys, key)
		}
	}
	return keys
}

// reported reports whether a key has an unreadable notice about subject.
func (s *State) reported(key, subject string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ledgers[key] != nil && s.ledgers[key].unreadable[subject]
}
