package alert

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/internal/refusal"
)

// bookmark is where the next start begins. It is a mark in the alerts topic, and so
// is never ahead of the alerts, and outlives any checkpoint.
type bookmark struct {
	Version int `json:"v"`
	// From lies before every match that waits in a window. Reading from there
	// fills the windows again.
	From []consumer.Position `json:"from"`
	// Through is the latest published_at that was judged.
	Through int64 `json:"through"`
	// Nothing that was published before Settled lies after From.
	Settled int64             `json:"settled"`
	Rules   map[string]tenure `json:"rules"`
	Pulse   pulse             `json:"pulse"`
}

// tenure says that a rule in its present form judges what is published after Since.
type tenure struct {
	Digest string `json:"digest"`
	Since  int64  `json:"since"`
}

const (
	markName  = "alerter"
	markEvery = 5 * time.Minute
	// disorder is how far publishers' clocks may go back before a claim could be
	// forgotten too soon.
	disorder = 24 * time.Hour
)

// parseBookmark takes "" for the first start.
func parseBookmark(text string) (b bookmark, err error) {
	if text == "" {
		b.Version = version
	} else if err := decode([]byte(text), &b, &b.Version); err != nil {
		return b, refusal.State(fmt.Errorf("read the alerter's bookmark: %w", err), "use the release of auditfeed that wrote it, or a later one")
	}
	if b.Pulse.Streams == nil {
		b.Pulse.Streams = map[string]int64{}
	}
	if b.Pulse.Sources == nil {
		b.Pulse.Sources = map[string]health{}
	}
	return b, nil
}

// appoint starts each rule that is new or changed where the old rules stopped.
func (b *bookmark) appoint(rules []*rule) {
	tenures := map[string]tenure{}
	for _, r := range rules {
		if tenures[r.name] = b.Rules[r.name]; tenures[r.name].Digest != r.digest {
			tenures[r.name] = tenure{r.digest, b.Through}
		}
	}
	b.Rules = tenures
}

// save stores the bookmark, if it has moved.
func (g *engine) save(ctx context.Context) error {
	earliest := map[*lane]*origin{}
	for _, w := range g.windows {
		for m := range w.all {
			if o := earliest[m.origin.lane]; o == nil || m.origin.number < o.number {
				earliest[m.origin.lane] = m.origin
			}
		}
	}
	b, oldest := g.mark, g.clock
	b.From = nil
	for _, l := range g.lanes {
		at := l.at
		for _, o := range []*origin{l.origin, earliest[l]} {
			if o != nil {
				at, oldest = o.at, min(oldest, o.published)
			}
		}
		b.From = append(b.From, at)
	}
	b.Settled = max(b.Settled, oldest-disorder.Milliseconds())
	text, err := json.Marshal(b)
	if err == nil && string(text) != g.journal.Mark(markName) {
		err = g.journal.SetMark(ctx, markName, string(text), nil)
	}
	if err == nil {
		g.mark, g.saved = b, g.Now()
	}
	return err
}

func (g *engine) saveIfDue(ctx context.Context) error {
	if g.Now().Sub(g.saved) < markEvery {
		return nil
	}
	return g.save(ctx)
}
