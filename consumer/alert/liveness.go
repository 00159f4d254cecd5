package alert

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/auditfeed/auditfeed/internal/inert"
	"github.com/auditfeed/auditfeed/schemas"
)

// liveness is the feed's latest signs of life. It only moves forward, so reading
// events again does not change it.
type liveness struct {
	Feed string `json:"feed"`
	// The feed has had events, with no silence between, from ActiveSince to Last.
	ActiveSince int64 `json:"woke"`
	Last        int64 `json:"last"`
	// Streams has the time of the last event of each.
	Streams map[string]int64 `json:"streams"`
	// Sources is by source and stream.
	Sources map[string]sourceHealth `json:"sources"`
}

type sourceHealth struct {
	At int64 `json:"at"`
	// The rest is set while the source is unhealthy, from the first heartbeat that said so.
	Since   int64  `json:"since,omitempty"`
	EventID string `json:"event_id,omitempty"`
	Problem string `json:"problem,omitempty"`
}

func (p *liveness) observe(stream string, e *schemas.Event, silence time.Duration) {
	at := e.PublishedAt.UnixMilli()
	if at-p.Last > silence.Milliseconds() {
		p.ActiveSince = at
	}
	p.Feed = e.Feed
	p.Last = max(p.Last, at)
	p.Streams[stream] = max(p.Streams[stream], at)
	if e.Heartbeat == nil {
		return
	}
	for _, source := range e.Heartbeat.SourceStates {
		name := source.SourceName + " (" + stream + ")"
		h := p.Sources[name]
		switch {
		case at < h.At:
			continue
		case source.Healthy:
			h = sourceHealth{}
		case h.Since == 0:
			h = sourceHealth{Since: at, EventID: e.EventID, Problem: inert.Clip(valueOr(source.Problem, ""), maxValue)}
		}
		h.At = at
		p.Sources[name] = h
	}
}

// incident is a silence, or a source that is unhealthy, until it ends.
type incident struct {
	group string
	sourceHealth
}

func (p *liveness) incidents(r *rule, now int64) (found []incident) {
	limit := r.minDuration.Milliseconds()
	switch {
	case r.watch == watchHealth:
		for _, name := range slices.Sorted(maps.Keys(p.Sources)) {
			if h := p.Sources[name]; h.Since != 0 && now-h.Since >= limit {
				found = append(found, incident{name, h})
			}
		}
	case r.watch != watchSilence || p.Last == 0:
	case now-p.Last > limit:
		found = append(found, incident{p.Feed, sourceHealth{At: p.Last, Since: p.Last}})
	default:
		// One stream is silent only if the others went on that long without it.
		// Otherwise each would page as the publisher stopped, and as it came back.
		for _, stream := range slices.Sorted(maps.Keys(p.Streams)) {
			if last := p.Streams[stream]; p.Last-max(last, p.ActiveSince) > limit {
				found = append(found, incident{p.Feed + "." + stream, sourceHealth{At: last, Since: last}})
			}
		}
	}
	return found
}

// checkLiveness raises an alert for each incident that has none. All that was published
// before now must have been evaluated: an alerter that is behind, or cannot reach
// Kafka, knows nothing of the feed.
func (g *engine) checkLiveness(ctx context.Context, now time.Time) error {
	for _, r := range g.Rules.list {
		for _, t := range g.bookmark.Liveness.incidents(r, now.UnixMilli()) {
			// Stored claims have this key.
			c := claim{Key: "pulse " + t.group, span: span{To: t.At, Expires: math.MaxInt64}}
			if g.state.isClaimed(r.name, c.Key, t.Since) {
				continue
			}
			e := &schemas.Event{EventID: t.EventID, Kind: schemas.KindHeartbeat, Feed: g.bookmark.Liveness.Feed, PublishedAt: time.UnixMilli(t.Since)}
			if err := g.raise(ctx, r, scope{event: e, group: t.group, problem: t.Problem}, []*match{{id: t.EventID, at: t.Since}}, c); err != nil {
				return err
			}
		}
	}
	return nil
}
