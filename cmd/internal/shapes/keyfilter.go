package shapes

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	hidden      = "*"
	noOperation = "(none)"

	// minEntries is how many entries must have a key before it is taken for Sigma's.
	minEntries = 5
	// maxSiblings is how many unknown keys an object may have, over all entries,
	// before it is taken for a map that is keyed by data.
	maxSiblings = 12
	maxWords    = 200_000
)

// structural matches the keys that are built only of words for a table's parts.
// They say nothing of anyone's data, and are what a new form of updates would use.
var structural = regexp.MustCompile(`^(?i:_|updates?|blame|info|columns?|cols?|fields?|cells?|rows?|ids?|keys?|names?|types?|kind|index|values?|val|data|new|old|prev|version)+$`)

// words is the lower-cased words of all string values. A key that is one of them
// may be a value, a title or part of an address.
type words map[string]bool

func (w words) addJSON(text string) { w.addValue(gjson.Parse(text)) }

func (w words) addValue(v gjson.Result) {
	switch {
	case len(w) >= maxWords:
	case v.Type == gjson.JSON:
		v.ForEach(func(_, inner gjson.Result) bool {
			w.addValue(inner)
			return true
		})
	case v.Type == gjson.String:
		w.add(v.Str)
		for word := range strings.FieldsFuncSeq(v.Str, func(r rune) bool { return !isLetter(r) }) {
			w.add(word)
		}
	}
}

// add leaves out what could be no key that is shown.
func (w words) add(text string) {
	if len(text) > 200 {
		return
	}
	if word := lettersOf(text); word != "" && len(word) <= 41 && !w[word] {
		w[strings.Clone(word)] = true
	}
}

func (w words) mayHold(key string) bool { return len(w) >= maxWords || w[lettersOf(key)] }

func isLetter(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }

func lettersOf(text string) string {
	return strings.Map(func(r rune) rune {
		if isLetter(r) {
			return r | 0x20
		}
		return -1
	}, text)
}

// keyFilter decides which keys may be shown. wal.ShapeOf has already hidden those
// that do not look like identifiers.
type keyFilter struct {
	paths    counts
	words    words
	siblings map[string]int // unknown keys, by their parent's path
}

func newKeyFilter(paths counts, values words) *keyFilter {
	s := &keyFilter{paths, values, map[string]int{}}
	for name, n := range paths {
		if dot := strings.LastIndexByte(name, '.'); dot >= 0 && n.Count == n.NotUnderstood && !strings.HasSuffix(name, "[]") {
			s.siblings[name[:dot]]++
		}
	}
	return s
}

// path returns name with each doubtful key hidden.
func (s *keyFilter) path(name string) string {
	segments := strings.Split(name, ".")
	parent, inUpdates := segments[0], false
	for i, segment := range segments[1:] {
		key := strings.TrimRight(segment, "[]")
		if !s.shows(parent, key, inUpdates) {
			segments[i+1] = hidden + segment[len(key):]
		}
		parent += "." + segment
		inUpdates = inUpdates || key == "updates"
	}
	return strings.Join(segments, ".")
}

func (s *keyFilter) shows(parent, key string, inUpdates bool) bool {
	n := s.paths[parent+"."+key]
	if understood := n.Count > n.NotUnderstood; understood || structural.MatchString(key) {
		return true
	}
	return !inUpdates && n.Count >= minEntries && s.siblings[parent] <= maxSiblings && !s.words.mayHold(key)
}
