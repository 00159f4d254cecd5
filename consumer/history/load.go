package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/inert"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// List returns the input tables that have edits, in order of title.
func List(ctx context.Context, f Feed) ([]Summary, error) {
	c := catalog{}
	if err := read(ctx, f, consumer.Options{Streams: []string{feed.Edits}}, c.add); err != nil {
		return nil, err
	}
	return c.summaries(), nil
}

// Load returns the history of the input table that has a ds_id, in any spelling,
// or has had a title, in any case. It keeps only that table's events, so for a
// title it reads the feed twice.
func Load(ctx context.Context, f Feed, idOrTitle string, opts Options) (*Table, error) {
	reading := consumer.Options{Streams: []string{feed.Edits, feed.DDL}}
	all, t := catalog{}, newCollector(canonicalID(idOrTitle))
	if err := read(ctx, f, reading, func(e *schemas.Event) { all.add(e); t.add(e) }); err != nil {
		return nil, err
	}
	if !t.found {
		dsID, err := findTable(all.summaries(), idOrTitle)
		if err != nil {
			return nil, err
		}
		t = newCollector(dsID)
		reading.OnProblem = func(consumer.Problem) error { return nil } // the first read has told of them
		if err := read(ctx, f, reading, t.add); err != nil {
			return nil, err
		}
	}
	return t.table(opts), nil
}

func read(ctx context.Context, f Feed, opts consumer.Options, each func(*schemas.Event)) error {
	return f.Read(ctx, opts, func(_ context.Context, b *consumer.Batch) error {
		for _, e := range b.Events {
			each(e)
		}
		return nil
	})
}

// canonicalID returns a UUID as events spell it, also from its bytes as a SQL
// client shows them, or from the name of one of its tables.
func canonicalID(id string) string {
	bare := strings.ToLower(strings.TrimSpace(id))
	for _, prefix := range []string{"sigds_", "wal_ds_", "0x", `\x`} {
		bare = strings.TrimPrefix(bare, prefix)
	}
	if uuid := source.DSID(strings.ReplaceAll(bare, "-", "")); len(uuid) == 36 && strings.Count(uuid, "-") == 4 {
		return uuid
	}
	return id
}

// A catalog is what is kept of every input table, by ds_id.
type catalog map[string]*tableStats

type tableStats struct {
	numbers            map[int64]uint64 // a bit for each edit, since a reset repeats them
	titles             map[string]bool
	title, url, editor latestText
	summary            Summary
}

// latestText is a text as the highest edit that has one gives it.
type latestText struct {
	editNum int64
	text    *string
}

func (l *latestText) update(editNum int64, text *string) {
	if text == nil || l.text != nil && editNum < l.editNum {
		return
	}
	l.editNum = editNum
	if l.text == nil || *l.text != *text {
		l.text = clone(text)
	}
}

// clone keeps a text from holding on to the event that it came in.
func clone(text *string) *string {
	if text == nil {
		return nil
	}
	return new(strings.Clone(*text))
}

func (c catalog) add(e *schemas.Event) {
	if e.Edit == nil || e.DSID == nil {
		return
	}
	l := c[*e.DSID]
	if l == nil {
		l = newTableStats(*e.DSID)
		c[l.summary.DSID] = l
	}
	l.add(e)
}

func newTableStats(dsID string) *tableStats {
	return &tableStats{numbers: map[int64]uint64{}, titles: map[string]bool{}, summary: Summary{DSID: strings.Clone(dsID)}}
}

func (l *tableStats) add(e *schemas.Event) {
	s, n := &l.summary, e.Edit.EditNum
	if s.Edits == 0 || n > s.LastEditNum {
		s.LastEditNum, s.LastEditAt = n, nil
		if e.OccurredAt != nil {
			s.LastEditAt = new(e.OccurredAt.UTC())
		}
	}
	if bit := uint64(1) << (n & 63); l.numbers[n>>6]&bit == 0 {
		l.numbers[n>>6] |= bit
		s.Edits++
	}
	if title := e.Edit.TableTitle; title != nil && !l.titles[*title] {
		l.titles[strings.Clone(*title)] = true
	}
	l.title.update(n, e.Edit.TableTitle)
	l.url.update(n, e.Edit.URL)
	l.editor.update(n, e.Actor)
}

func (l *tableStats) summarise() Summary {
	s := l.summary
	s.Title, s.URL, s.OtherTitles = l.title.text, l.url.text, []string{}
	if l.editor.editNum == s.LastEditNum {
		s.LastEditor = l.editor.text
	}
	for _, title := range slices.Sorted(maps.Keys(l.titles)) {
		if title != *s.Title {
			s.OtherTitles = append(s.OtherTitles, title)
		}
	}
	return s
}

func (c catalog) summaries() []Summary {
	all := make([]Summary, 0, len(c))
	for _, l := range c {
		all = append(all, l.summarise())
	}
	slices.SortFunc(all, func(a, b Summary) int {
		return cmp.Or(cmp.Compare(foldCase(value(a.Title)), foldCase(value(b.Title))), cmp.Compare(a.DSID, b.DSID))
	})
	return all
}

// foldCase makes texts equal that differ only in case or in the space around them.
func foldCase(text string) string { return strings.ToLower(strings.ToUpper(strings.TrimSpace(text))) }

// shortestID is how much of an id stands for the whole.
const shortestID = 8

// findTable returns the one table that has had a title, or whose id starts so.
func findTable(tables []Summary, asked string) (dsID string, err error) {
	if len(tables) == 0 {
		return "", refusal.Setting(errors.New("the feed has no edits"), "check --feed, or give --archive if they have expired")
	}
	var titled, prefixed []Summary
	var names []string
	for _, s := range tables {
		titles := s.OtherTitles
		if s.Title != nil {
			titles = append([]string{*s.Title}, titles...)
		}
		if slices.ContainsFunc(titles, func(title string) bool { return foldCase(title) == foldCase(asked) }) {
			titled = append(titled, s)
		} else if len(asked) >= shortestID && strings.HasPrefix(foldCase(s.DSID), foldCase(asked)) {
			prefixed = append(prefixed, s)
		}
		names = append(append(names, titles...), s.DSID)
	}
	if len(titled) == 0 {
		titled = prefixed
	}
	switch len(titled) {
	case 0:
		return "", refusal.Setting(fmt.Errorf("no input table has the id or title %s", quote(asked)),
			"the nearest is "+quote(nearest(asked, names))+`, and "auditfeed history" lists them all`)
	case 1:
		return titled[0].DSID, nil
	}
	fix := "give one's id:"
	for _, s := range titled {
		fix += fmt.Sprintf("\n  %s  now %s, %s", inert.Terminal(s.DSID), quote(value(s.Title)), plural(s.Edits, "edit"))
	}
	return "", refusal.Setting(fmt.Errorf("%d input tables match %s", len(titled), quote(asked)), fix)
}

// nearest prefers a name that contains what was asked for. names is not empty.
func nearest(asked string, names []string) string {
	asked = foldCase(inert.Clip(asked, maxQuoted))
	distance := func(name string) int {
		name = foldCase(inert.Clip(name, maxQuoted))
		if strings.Contains(name, asked) {
			return len(name) - 4*maxQuoted
		}
		return levenshtein.ComputeDistance(asked, name)
	}
	return slices.MinFunc(names, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
}

// maxQuoted is how many characters of a name an error shows.
const maxQuoted = 100

func quote(name string) string { return `"` + inert.Terminal(inert.Clip(name, maxQuoted)) + `"` }

func plural[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
