// Package status shows how a feed is doing: as Prometheus metrics, as a page and
// in the terminal. It keeps no cell value, so it can show none.
package status

import (
	"slices"
	"time"
)

// The roles of a process.
const (
	Starting  = "starting"
	Publisher = "publisher"
	Alerter   = "alerter"
	Standby   = "standby"
	Forwarder = "forwarder"
)

// The states of a feed.
const (
	Healthy   = "healthy"
	Behind    = "behind"    // an edit has waited longer than behindAfter
	Unhealthy = "unhealthy" // a source's last poll failed
	Silent    = "silent"    // no publisher has given a sign of life
	Unknown   = "unknown"
)

// behindAfter is well above the default wait for a missing edit number.
const behindAfter = time.Minute

// Report is all that the page and the terminal show. It is its own JSON form.
type Report struct {
	Feed string    `json:"feed"`
	At   time.Time `json:"at"`
	// Role is empty if the report comes from the topics alone.
	Role  string `json:"role,omitempty"`
	State string `json:"state"`
	// LastPublishedAt is the time of the newest event or heartbeat that was seen.
	LastPublishedAt *time.Time `json:"last_published_at"`

	Sources  []Source `json:"sources"`
	Activity Activity `json:"activity"`
	// Tables are those that lag most, then those edited last. TableCount, Events
	// and LagEdits cover the others too.
	Tables     []Table `json:"tables"`
	TableCount int     `json:"table_count"`
	Events     int64   `json:"events"`
	LagEdits   int64   `json:"lag_edits"`

	// Notices and Alerts have the newest first.
	Notices []Notice `json:"notices"`
	Alerts  []Alert  `json:"alerts"`
	// Unread says what could not be read from the topics, and why.
	Unread []string `json:"unread"`
}

// Source is how the last poll of one source went, for one stream.
type Source struct {
	Name    string `json:"name"`
	Stream  string `json:"stream"`
	Healthy bool   `json:"healthy"`
	// CheckedAt is the time of the last good poll.
	CheckedAt *time.Time `json:"checked_at"`
	Backlog   int64      `json:"backlog"`
	Problem   string     `json:"problem,omitempty"`
}

// Activity counts events by when they were published.
type Activity struct {
	StepSeconds int64 `json:"step_seconds"`
	// Steps end at the report's time, and have the oldest first.
	Steps []Step `json:"steps"`
}

// Step is one bar of the chart.
type Step struct {
	Edits int64 `json:"edits"`
	DDL   int64 `json:"ddl"`
	Jobs  int64 `json:"jobs"`
}

func (s *Step) add(other Step) {
	*s = Step{s.Edits + other.Edits, s.DDL + other.DDL, s.Jobs + other.Jobs}
}

func (s Step) total() int64 { return s.Edits + s.DDL + s.Jobs }

// Table is one input table.
type Table struct {
	DSID  string `json:"ds_id"`
	Title string `json:"title,omitempty"`
	// Events counts its edits and notices since the feed began.
	Events     int64      `json:"events"`
	LastEditAt *time.Time `json:"last_edit_at"`
	// The lag is known only to the publisher. LagSeconds is how long the table has
	// had edits waiting.
	LagEdits   *int64   `json:"lag_edits"`
	LagSeconds *float64 `json:"lag_seconds"`
}

// Notice has only the first line of the event's detail: later ones quote rows.
type Notice struct {
	EventID      string    `json:"event_id"`
	At           time.Time `json:"at"`
	Type         string    `json:"notice_type"`
	About        string    `json:"about"`
	FirstEditNum *int64    `json:"first_edit_num"`
	LastEditNum  *int64    `json:"last_edit_num"`
	Detail       string    `json:"detail"`
}

// Alert leaves out the event's summary and group key, since a rule can put cell
// values in both.
type Alert struct {
	EventID  string    `json:"event_id"`
	At       time.Time `json:"at"`
	Rule     string    `json:"rule_name"`
	Severity string    `json:"severity"`
	About    string    `json:"about,omitempty"`
	Matches  int64     `json:"match_count"`
}

// computeState returns the feed's state. A publisher writes at least every heartbeat.
func (r *Report) computeState(heartbeat time.Duration) string {
	switch {
	case r.Role != Publisher && r.LastPublishedAt != nil && r.At.Sub(*r.LastPublishedAt) > 2*heartbeat+time.Minute:
		return Silent
	case slices.ContainsFunc(r.Sources, func(s Source) bool { return !s.Healthy }):
		return Unhealthy
	case slices.ContainsFunc(r.Tables, func(t Table) bool { return t.LagSeconds != nil && *t.LagSeconds > behindAfter.Seconds() }):
		return Behind
	case len(r.Sources) == 0:
		return Unknown
	}
	return Healthy
}

// Headline puts the state in words.
func (r *Report) Headline() string {
	switch r.State {
	case Healthy:
		return "Every source is healthy"
	case Behind:
		return "Edits are waiting to be published"
	case Unhealthy:
		return "A source needs attention"
	case Silent:
		return "The publisher has gone silent"
	}
	return "No poll has been seen yet"
}

// Origin says where the report comes from.
func (r *Report) Origin() string {
	switch r.Role {
	case Publisher:
		return "This process is the publisher."
	case Standby:
		return "This process is standing by. It shows the recent end of the topics."
	case Starting:
		return "This process is starting. It shows the recent end of the topics."
	}
	return "Read from the recent end of the topics."
}
