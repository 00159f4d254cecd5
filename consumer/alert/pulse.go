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

// pulse is the feed's latest signs of life. It only moves forward, so reading
// events again does not change it.
type pulse struct {
	Feed string `json:"feed"`
	// The feed has been heard, with no silence between, from Woke to Last.
	Woke int64 `json:"woke"`
	Last int64 `json:"last"`
	// Streams has when each was last heard.
	Streams map[string]int64 `json:"streams"`
	// Sources is by source and stream.
	Sources map[string]health `json:"sources"`
}

type health struct {
	At int64 `json:"at"`
	// The rest tells of the heartbeat that began the present illness, if there is one.
	Since   int64  `json:"since,omitempty"`
	EventID string `json:"event_id,omitempty"`
	Problem string `json:"problem,omitempty"`
}

func (p *pulse) feel(stream string, e *schemas.Event, silence time.Duration) {
	at := e.PublishedAt.UnixMilli()
	if at-p.Last > silence.Milliseconds() {
		p.Woke = at
	}
	p.Feed, p.Last, p.Streams[stream] = e.Feed, max(p.Last, at), max(p.Streams[stream], at)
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
			h = health{}
		case h.Since == 0:
			h = health{Since: at, EventID: e.EventID, Problem: inert.Clip(value(source.Problem, ""), maxValue)}
		}
		h.At = at
		p.Sources[name] = h
	}
}

// trouble is a silence or an illness that has not ended.
type trouble struct {
	group string
	health
}

func (p *pulse) troubles(r *rule, now int64) (found []trouble) {
	limit := r.lasting.Milliseconds()
	switch {
	case r.watch == watchHealth:
		for _, name := range slices.Sorted(maps.Keys(p.Sources)) {
			if h := p.Sources[name]; h.Since != 0 && now-h.Since >= limit {
				found = append(found, trouble{name, h})
			}
		}
	case r.watch != watchSilence || p.Last == 0:
	case now-p.Last > limit:
		found = append(found, trouble{p.Feed, health{At: p.Last, Since: p.Last}})
	default:
		// One stream is silent only if the others went on that long without it.
		// Otherwise each would page as the publisher stopped, and as it came back.
		for _, stream := range slices.Sorted(maps.Keys(p.Streams)) {
			if last := p.Streams[stream]; p.Last-max(last, p.Woke) > limit {
				found = append(found, trouble{p.Feed + "." + stream, health{At: last, Since: last}})
			}
		}
	}
	return found
}

// takePulse raises an alert for each trouble that has none. All that was published
// before now must have been judged: an alerter that is behind, or cannot reach
// Kafka, knows nothing of the feed.
func (g *engine) takePulse(ctx context.Context, now time.Time) error {
	for _, r := range g.Rules.list {
		for _, t := range g.mark.Pulse.troubles(r, now.UnixMilli()) {
			c := claim{Key: "pulse " + t.group, span: span{To: t.At, Expires: math.MaxInt64}}
			if g.state.used(r.name, c.Key, t.Since) {
				continue
			}
			e := &schemas.Event{EventID: t.EventID, Kind: schemas.KindHeartbeat, Feed: g.mark.Pulse.Feed, PublishedAt: time.UnixMilli(t.Since)}
			if err := g.raise(ctx, r, scope{event: e, group: t.group, problem: t.Problem}, []*match{{id: t.EventID, at: t.Since}}, c); err != nil {
				return err
			}
		}
	}
	return nil
}
