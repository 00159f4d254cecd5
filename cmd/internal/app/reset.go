package app

import (
	"context"
	"errors"
	"fmt"

	"github.com/auditfeed/auditfeed/cmd/internal/config"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/internal/refusal"
)

// Reset prints what stands in the way of each topic's recovery, and what a reset
// does about it. With consent, it then does that. Sound topics are left alone.
func (a *App) Reset(ctx context.Context, consent bool) error {
	f, err := a.Feed(true)
	if err != nil {
		return err
	}
	defer f.Close()
	store, err := a.Store(ctx, f, false)
	if err != nil {
		return err
	}
	generation := journal.NewGeneration()
	writers := map[string]*journal.Writer{}
	for _, stream := range feed.EventStreams() {
		settings, err := a.Journal(f, store, stream, generation)
		if err != nil {
			return err
		}
		w := journal.NewWriter(settings)
		obstacles, err := w.Inspect(ctx, newState(stream))
		if err != nil {
			return err
		}
		for _, o := range obstacles {
			writers[stream] = w
			fmt.Fprintf(a.Stdout, "Found: %s.\nOn reset: %s.\n\n", o.Cause, o.OnReset)
		}
	}
	if len(writers) == 0 {
		fmt.Fprintf(a.Stdout, "Feed %s can be recovered as it is, so there is nothing to reset.\n", f.Name())
		return nil
	}
	fmt.Fprintln(a.Stdout, "Each of these topics gets a new generation and a reset notice. No record is deleted.\nAn edit that is published again has the same event_id as before.")
	if !consent {
		return refusal.Setting(errors.New("nothing was done"), "run it again with --yes")
	}
	for _, stream := range feed.EventStreams() {
		if writers[stream] == nil {
			continue
		}
		role := config.Publisher
		if stream == feed.Alerts {
			role = config.Alerter
		}
		err := a.Lead(ctx, f, role, true, nil, func(ctx context.Context) error {
			session, err := writers[stream].Reset(ctx, newState(stream))
			if err != nil {
				return err
			}
			return session.Close(ctx)
		})
		if err != nil {
			return fmt.Errorf("reset %s: %w", f.Topic(stream), err)
		}
		fmt.Fprintf(a.Stdout, "Reset %s.\n", f.Topic(stream))
	}
	return nil
}
