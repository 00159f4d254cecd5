package status

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/internal/inert"
	"github.com/auditfeed/auditfeed/schemas"
)

// These bound a summary's memory, and a report's size.
const (
	maxTables       = 50_000
	shownTables     = 200
	maxRecent       = 20
	maxTitle        = 120
	maxDetail       = 400
	activitySeconds = 3600
	chartSteps      = 60
)

// A summary is what is kept of the events that were seen. It is not safe for
// concurrent use.
type summary struct {
	seconds [activitySeconds]second
	newest  time.Time
	tables  map[string]*table
	latest  *table // edits come in runs of one table, so this saves most look-ups
	sources map[sourceKey]Source
	notices []Notice
	alerts  []Alert
}

type second struct {
	unix int64
	Step
}

type sourceKey struct{ name, stream string }

type table struct {
	key      string
	title    string
	seq      int64
	lastEdit time.Time

	source  string
	waiting int64
	since   time.Time // when waiting rose from zero
}

func newSummary() *summary {
	return &summary{tables: map[string]*table{}, sources: map[sourceKey]Source{}}
}

// table returns nil if the key is new and there is no room for it.
func (b *summary) table(key string) *table {
	if b.latest != nil && b.latest.key == key {
		return b.latest
	}
	t := b.tables[key]
	if t == nil && len(b.tables) < maxTables {
		t = &table{key: strings.Clone(key)}
		b.tables[t.key] = t
	}
	b.latest = t
	return t
}

// add copies what it keeps of e. For an edit it allocates only if the table or
// its title is new.
func (b *summary) add(e *schemas.Event) {
	if e.PublishedAt.After(b.newest) {
		b.newest = e.PublishedAt
	}
	switch {
	case e.Edit != nil:
		b.step(e.PublishedAt).Edits++
		if t := b.table(e.EventKey); t != nil {
			t.addEdit(e)
		}
	case e.DDL != nil:
		b.step(e.PublishedAt).DDL++
	case e.Job != nil:
		b.step(e.PublishedAt).Jobs++
	case e.Notice != nil:
		b.notices = keepRecent(append(b.notices, newNotice(e)))
	case e.Alert != nil:
		b.alerts = keepRecent(append(b.alerts, newAlert(e)))
	}
}

// step returns the counts of one second. One that is too old to keep is counted
// into nothing.
func (b *summary) step(at time.Time) *Step {
	unix := max(0, at.Unix())
	s := &b.seconds[unix%activitySeconds]
	if unix < s.unix {
		return new(Step)
	}
	if unix > s.unix {
		*s = second{unix: unix}
	}
	return &s.Step
}

func (t *table) addEdit(e *schemas.Event) {
	t.seq = e.Seq
	if e.Edit.Late {
		return
	}
	if e.OccurredAt != nil {
		t.lastEdit = *e.OccurredAt
	}
	if title := e.Edit.TableTitle; title != nil {
		// Cut by bytes here, where it is cheap, and by characters when it is shown.
		if cut := (*title)[:min(len(*title), 4*maxTitle+4)]; cut != t.title {
			t.title = strings.Clone(cut)
		}
	}
}

// firstLine returns a copy of the first line of s, of at most n characters.
func firstLine(s string, n int) string {
	s, _, _ = strings.Cut(s, "\n")
	return strings.Clone(inert.Clip(s, n))
}

func copyOf[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

func newNotice(e *schemas.Event) Notice {
	n := e.Notice
	return Notice{
		EventID: firstLine(e.EventID, maxTitle), At: e.PublishedAt, Type: firstLine(n.NoticeType, maxTitle), About: firstLine(e.EventKey, maxTitle),
		FirstEditNum: copyOf(n.FirstEditNum), LastEditNum: copyOf(n.LastEditNum), Detail: firstLine(n.Detail, maxDetail),
	}
}

func newAlert(e *schemas.Event) Alert {
	a := Alert{
		EventID: firstLine(e.EventID, maxTitle), At: e.PublishedAt, Matches: e.Alert.MatchCount,
		Rule: firstLine(e.Alert.RuleName, maxTitle), Severity: firstLine(e.Alert.Severity, maxTitle),
	}
	if e.DSID != nil {
		a.About = firstLine(*e.DSID, maxTitle)
	}
	return a
}

func newSource(stream string, h schemas.SourceHealth) Source {
	s := Source{Name: firstLine(h.SourceName, maxTitle), Stream: stream, Healthy: h.Healthy, CheckedAt: copyOf(h.CheckedAt), Backlog: h.Backlog}
	if h.Problem != nil {
		// A driver can put the cause on a later line.
		s.Problem = firstLine(strings.Join(strings.Fields(*h.Problem), " "), maxDetail)
	}
	return s
}

func (n Notice) sortKey() (time.Time, string) { return n.At, n.EventID }
func (a Alert) sortKey() (time.Time, string)  { return a.At, a.EventID }

// keepRecent keeps the newest entries, each once, with the newest first.
func keepRecent[E interface{ sortKey() (time.Time, string) }](entries []E) []E {
	order := func(a, b E) int {
		aTime, aID := a.sortKey()
		bTime, bID := b.sortKey()
		return cmp.Or(bTime.Compare(aTime), strings.Compare(aID, bID))
	}
	slices.SortFunc(entries, order)
	entries = slices.CompactFunc(entries, func(a, b E) bool { return order(a, b) == 0 })
	return entries[:min(len(entries), maxRecent)]
}

// merge takes in a summary that may have seen some of the same events. It leaves
// the sources alone.
func (b *summary) merge(other *summary) {
	if other.newest.After(b.newest) {
		b.newest = other.newest
	}
	for _, s := range other.seconds {
		own := b.step(time.Unix(s.unix, 0))
		*own = Step{max(own.Edits, s.Edits), max(own.DDL, s.DDL), max(own.Jobs, s.Jobs)}
	}
	for key, theirs := range other.tables {
		t := b.table(key)
		if t == nil {
			continue
		}
		if theirs.seq >= t.seq {
			t.seq, t.title = theirs.seq, cmp.Or(theirs.title, t.title)
		}
		if theirs.lastEdit.After(t.lastEdit) {
			t.lastEdit = theirs.lastEdit
		}
		if theirs.waiting > 0 {
			t.waiting, t.since = theirs.waiting, theirs.since
		}
	}
	b.notices = keepRecent(append(b.notices, other.notices...))
	b.alerts = keepRecent(append(b.alerts, other.alerts...))
}

// fill completes a report that has its time and role.
func (b *summary) fill(r *Report) {
	if !b.newest.IsZero() {
		r.LastPublishedAt = new(b.newest)
	}
	r.Sources = slices.AppendSeq([]Source{}, maps.Values(b.sources))
	slices.SortFunc(r.Sources, func(a, b Source) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), slices.Index(streams, a.Stream)-slices.Index(streams, b.Stream))
	})
	r.Activity = b.activity(r.At)
	b.fillTables(r)
	if r.Role != Publisher {
		for _, s := range r.Sources {
			r.LagEdits += s.Backlog
		}
	}
	r.Notices, r.Alerts = append([]Notice{}, b.notices...), append([]Alert{}, b.alerts...)
	for i, n := range r.Notices {
		r.Notices[i].About = b.name(n.About)
	}
	for i, a := range r.Alerts {
		r.Alerts[i].About = b.name(a.About)
	}
}

// name returns an input table's title, or else the key as it is.
func (b *summary) name(key string) string {
	if t := b.tables[key]; t != nil && t.title != "" {
		return firstLine(t.title, maxTitle)
	}
	return key
}

func (b *summary) fillTables(r *Report) {
	all := slices.SortedFunc(maps.Values(b.tables), func(a, b *table) int {
		return cmp.Or(cmp.Compare(b.waiting, a.waiting), b.lastEdit.Compare(a.lastEdit), strings.Compare(a.key, b.key))
	})
	r.Tables, r.TableCount = []Table{}, len(all)
	for i, t := range all {
		r.Events += t.seq
		r.LagEdits += t.waiting
		if i >= shownTables {
			continue
		}
		shown := Table{DSID: firstLine(t.key, maxTitle), Title: firstLine(t.title, maxTitle), Events: t.seq}
		if !t.lastEdit.IsZero() {
			shown.LastEditAt = new(t.lastEdit)
		}
		if r.Role == Publisher {
			shown.LagEdits, shown.LagSeconds = new(t.waiting), new(t.lag(r.At).Seconds())
		}
		r.Tables = append(r.Tables, shown)
	}
}

func (t *table) lag(now time.Time) time.Duration {
	if t.waiting == 0 {
		return 0
	}
	return max(0, now.Sub(t.since)).Round(time.Millisecond)
}

// activity takes the shortest step at which the chart holds all of the last hour's events.
func (b *summary) activity(now time.Time) Activity {
	var age int64
	for _, s := range b.seconds {
		if ago := now.Unix() - s.unix; s.total() > 0 && ago < activitySeconds {
			age = max(age, ago)
		}
	}
	a := Activity{StepSeconds: activitySeconds / chartSteps, Steps: make([]Step, chartSteps)}
	for _, step := range []int64{15, 5, 1} {
		if age < step*(chartSteps-1) {
			a.StepSeconds = step
		}
	}
	for _, s := range b.seconds {
		if back := now.Unix()/a.StepSeconds - s.unix/a.StepSeconds; back >= 0 && back < chartSteps {
			a.Steps[chartSteps-1-back].add(s.Step)
		}
	}
	return a
}
