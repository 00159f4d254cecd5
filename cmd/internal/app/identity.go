package app

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/sourcemark"
)

// refuseCopies catches a staging copy before it stands by, or fences the real
// publisher. It passes over a source that does not answer: the producer checks
// each again before it publishes from it.
func (a *App) refuseCopies(ctx context.Context, f *feed.Feed, stream string, sources Sources, moved []string) error {
	askCtx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	identities := map[string]string{}
	for _, s := range sources {
		if now, _ := s.identity(askCtx); now != "" && !slices.Contains(moved, s.Name) {
			identities[s.Name] = now
		}
	}
	store, err := a.Store(ctx, f, false)
	if err != nil {
		return err
	}
	return sameWarehouses(ctx, store, f.Stream(stream), identities)
}

// sameWarehouses compares the sources' identities, by name, with those that a
// checkpoint remembers.
func sameWarehouses(ctx context.Context, store journal.Store, stream string, identities map[string]string) error {
	known, err := knownSources(ctx, store, stream)
	for name, now := range identities {
		if was := known.Identity(name); was != "" && was != now {
			return refusal.Setting(fmt.Errorf("source %s is another warehouse than the one that the feed was published from: this is %s, and that was %s", name, now, was),
				"give a copy its own --feed; if the warehouse has really moved, run once with --moved "+name)
		}
	}
	return err
}

// knownSources returns what a stream's checkpoint remembers of its sources. A
// writer does without a missing or damaged checkpoint, and so does this.
func knownSources(ctx context.Context, store interface {
	Load(context.Context, string) ([]byte, error)
}, stream string) (sourcemark.Sources, error) {
	data, err := store.Load(ctx, stream)
	c, damaged := journal.ParseCheckpoint(data, nil)
	if err != nil || damaged != nil {
		return nil, err
	}
	return sourcemark.Parse(c.Marks), nil
}
