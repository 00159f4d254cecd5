package app

import (
	"context"
	"fmt"
	"time"

	"github.com/auditfeed/auditfeed/cmd/internal/config"
	"github.com/auditfeed/auditfeed/cmd/internal/status"
	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/consumer/alert"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/schemas"
)

// Alerting is how one process raises alerts.
type Alerting struct {
	// Rules is a file's path, or empty for the built-in rules alone.
	Rules string
	// Once catches up and returns.
	Once bool
	// DryRun prints the alerts of all history instead, and writes nothing to Kafka.
	DryRun bool
	// Backfill and JSON are for a DryRun.
	Backfill, JSON bool
	// Serve serves the probes and metrics, except in a DryRun.
	Serve bool
}

// Alert evaluates rules until ctx ends, or until it has caught up.
func (a *App) Alert(ctx context.Context, o Alerting) error {
	rules, err := alert.Load(o.Rules)
	if err != nil {
		return err
	}
	cfg := alert.Config{Rules: rules, Once: o.Once || o.DryRun, Backfill: o.Backfill, Log: a.Log}
	reader, err := a.reader(cfg.Once)
	if err != nil {
		return err
	}
	defer reader.Close()
	cfg.Reader, cfg.RetryFor = reader, a.retryFor(cfg.Once)
	if o.DryRun {
		return a.rehearse(ctx, cfg, o.JSON)
	}

	f, err := a.feedToWrite(cfg.Once)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := a.refuseUnsignedAlerts(ctx, f); err != nil {
		return err
	}
	monitor := status.NewAlertMonitor(a.Config.Feed, a.Version)
	stop, err := a.serveReader(ctx, monitor, o.Serve)
	if err != nil {
		return err
	}
	defer stop()
	cfg.Reader = watchedReader{reader, monitor}
	return a.Lead(ctx, f, config.Alerter, cfg.Once, monitor.Role, func(ctx context.Context) error {
		// A new writer for each term: only a newly elected one may take the topic.
		var writer *journal.Writer
		cfg.Open = func(ctx context.Context, state *alert.State) (alert.Journal, error) {
			if writer == nil {
				store, err := a.Store(ctx, f, true)
				if err != nil {
					return nil, err
				}
				settings, err := a.Journal(f, store, feed.Alerts, journal.NewGeneration())
				if err != nil {
					return nil, err
				}
				writer = journal.NewWriter(settings)
			}
			session, err := writer.Open(ctx, state)
			if err != nil {
				return nil, err
			}
			return watchedJournal{session, monitor}, nil
		}
		report, err := alert.Run(ctx, cfg)
		if err == nil && cfg.Once {
			a.Log.Info("caught up", "events", report.Events, "alerts", report.Alerts, "backfill_left_out", report.LeftOut, "rule_failures", report.Failures)
		}
		return err
	})
}

// refuseUnsignedAlerts keeps an alerter that has no key from beginning the alerts
// topic of a signed feed. Every reader with a public key would stop at that topic
// from then on. The writer refuses only a topic that is itself signed.
func (a *App) refuseUnsignedAlerts(ctx context.Context, f *feed.Feed) error {
	if a.Config.SignKey != "" {
		return nil
	}
	refused := refusal.Setting(fmt.Errorf("feed %s is signed, and its readers would stop at unsigned alerts", f.Name()),
		"give --sign-key: the publisher's, or another whose public key the readers have")
	if len(f.PublicKeys) > 0 {
		return refused
	}
	store := a.storeToRead(f)
	for _, stream := range []string{feed.Edits, feed.DDL, feed.Jobs} {
		data, err := store.Load(ctx, f.Stream(stream))
		if err != nil {
			return err
		}
		if c, damaged := journal.ParseCheckpoint(data, nil); damaged == nil && c.KeyID != "" {
			return refused
		}
	}
	return nil
}

type watchedReader struct {
	alert.Reader
	monitor *status.AlertMonitor
}

// Read counts each batch as a sign of life too, since one read of a long history can take hours.
func (w watchedReader) Read(ctx context.Context, opts consumer.Options, handle consumer.Handler) error {
	err := w.Reader.Read(ctx, opts, func(ctx context.Context, b *consumer.Batch) error {
		w.monitor.Read()
		return handle(ctx, b)
	})
	if err == nil {
		w.monitor.Read()
	}
	return err
}

type watchedJournal struct {
	alert.Journal
	monitor *status.AlertMonitor
}

func (w watchedJournal) Append(ctx context.Context, e *schemas.Event) error {
	err := w.Journal.Append(ctx, e)
	if err == nil {
		w.monitor.Raised()
	}
	return err
}

// rehearse runs the rules into stdout.
func (a *App) rehearse(ctx context.Context, cfg alert.Config, asJSON bool) error {
	out := &lines{app: a}
	emit := out.add
	if !asJSON {
		emit = a.printAlert
	}
	settings := journal.Config{Feed: a.Config.Feed, Stream: a.Config.Feed + "." + feed.Alerts, Generation: "dry-run"}
	cfg.Open = func(_ context.Context, state *alert.State) (alert.Journal, error) {
		return journal.NewMemory(settings, state, emit, out.flush), nil
	}
	report, err := alert.Run(ctx, cfg)
	if err != nil {
		return err
	}
	fmt.Fprintf(a.Stderr, "Dry run: nothing was published. Events read: %d. Alerts: %d.\n", report.Events, report.Alerts)
	if report.LeftOut > 0 {
		fmt.Fprintf(a.Stderr, "Backfilled events left out: %d. Give --backfill to include them.\n", report.LeftOut)
	}
	if report.Failures > 0 {
		fmt.Fprintf(a.Stderr, "Times that a rule could not judge an event: %d.\n", report.Failures)
	}
	return nil
}

// printAlert's errors are refusals, because a second session would print everything again.
func (a *App) printAlert(e *schemas.Event) error {
	_, err := fmt.Fprintf(a.Stdout, "%s  %-8s  %s  %s\n", e.OccurredAt.Format(time.RFC3339), e.Alert.Severity, e.Alert.RuleName, e.Alert.Summary)
	if err != nil {
		return refusal.State(fmt.Errorf("print alerts: %w", err), "")
	}
	return nil
}
