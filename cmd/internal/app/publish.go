package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/auditfeed/auditfeed/cmd/internal/config"
	"github.com/auditfeed/auditfeed/cmd/internal/progress"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/retry"
	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
)

// Publishing is how one process publishes.
type Publishing struct {
	// Once catches up and returns.
	Once bool
	// Stdout prints the events instead, with no broker and no checkpoint.
	Stdout bool
	// NoElection takes the feed at once from whoever has it.
	NoElection bool
	// Moved names the sources that may now mean another warehouse.
	Moved []string
	// Watcher may be nil.
	Watcher Watcher
}

// Watcher is told all that the metrics and the status page show.
type Watcher interface {
	producer.Observer
	// Role is called when the process starts to publish, or to stand by.
	Role(publishing bool)
	// Statement is called before each statement to a source's warehouse.
	Statement(source string)
}

// Publish runs the producer until ctx ends, or until it has caught up.
func (a *App) Publish(ctx context.Context, p Publishing) error {
	meter := progress.Start("backfill", a.Stderr, a.Log)
	defer meter.Stop()
	w := &watcher{next: p.Watcher, meter: meter, waiting: map[waitKey]*int64{}}
	sources, err := a.OpenSources(w.Statement)
	if err != nil {
		return err
	}
	defer sources.Close()
	for _, name := range p.Moved {
		if !slices.ContainsFunc(sources, func(s Source) bool { return s.Name == name }) {
			return refusal.Setting(fmt.Errorf("no source is named %q", name), "give --moved the name in the refusal")
		}
	}
	// Whoever prints a saved file wants the prompt back.
	p.Once = p.Once || p.Stdout && !slices.ContainsFunc(sources, func(s Source) bool { return !s.IsExport() })

	cfg := producer.Config{Once: p.Once, RetryFor: a.retryFor(p.Once), Observer: w, Log: a.Log}
	if cfg.Topics, err = a.topics(sources, p.Moved); err != nil {
		return err
	}
	if len(cfg.Topics) == 0 {
		return refusal.Setting(errors.New("wal, ddl and jobs are all turned off"), "turn one on")
	}
	if cfg.Mask, err = a.Masker(ctx, sources, retry.Policy{For: cfg.RetryFor, Log: a.Log}); err != nil {
		return err
	}
	if p.Stdout {
		w.Role(true)
		return a.print(ctx, cfg)
	}
	err = a.publish(ctx, cfg, sources, p, w)
	if err == nil && p.Once {
		a.Log.Info("caught up", "published", w.published())
	}
	return err
}

func (a *App) publish(ctx context.Context, cfg producer.Config, sources Sources, p Publishing, w *watcher) error {
	f, err := a.feedToWrite(cfg.Once)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := a.refuseCopies(ctx, f, cfg.Topics[0].Name, sources, p.Moved); err != nil {
		return err
	}
	work := func(ctx context.Context) error {
		store, err := a.Store(ctx, f, true)
		if err != nil {
			return err
		}
		// New writers for each term: only a newly elected one may take the feed.
		generation := journal.NewGeneration()
		for i, t := range cfg.Topics {
			settings, err := a.Journal(f, store, t.Name, generation)
			if err != nil {
				return err
			}
			writer := journal.NewWriter(settings)
			cfg.Topics[i].Open = func(ctx context.Context, state producer.State) (producer.Session, error) {
				return writer.Open(ctx, state)
			}
		}
		return producer.Run(ctx, cfg)
	}
	if p.NoElection {
		w.Role(true)
		return work(ctx)
	}
	return a.Lead(ctx, f, config.Publisher, cfg.Once, w.Role, work)
}

// Lead runs work while this process is the one elected to a role. onRole may be nil.
func (a *App) Lead(ctx context.Context, f *feed.Feed, role string, once bool, onRole func(leading bool), work func(context.Context) error) error {
	return f.Kafka.Lead(ctx, kafka.Election{Group: a.Config.Group(role), Session: f.SessionTimeout, Once: once, OnRole: func(leading bool) {
		if leading {
			a.Log.Info("this process is the "+role, "feed", f.Name())
		} else {
			a.Log.Info("standing by: another process is the "+role, "feed", f.Name())
		}
		if onRole != nil {
			onRole(leading)
		}
	}}, work)
}

// print runs the producer into JSON Lines on stdout.
func (a *App) print(ctx context.Context, cfg producer.Config) error {
	out := &lines{app: a}
	generation := journal.NewGeneration()
	for i, t := range cfg.Topics {
		settings := journal.Config{Feed: a.Config.Feed, Stream: a.Config.Feed + "." + t.Name, Generation: generation}
		cfg.Topics[i].Open = func(_ context.Context, state producer.State) (producer.Session, error) {
			return journal.NewMemory(settings, state, out.add, out.flush), nil
		}
	}
	return producer.Run(ctx, cfg)
}

// lines buffers the JSON Lines of all topics. Its errors are refusals, because a
// second session would print everything again.
type lines struct {
	app *App
	mu  sync.Mutex
	buf []byte
}

func (l *lines) add(e *schemas.Event) (err error) {
	l.mu.Lock()
	if l.buf, err = schemas.AppendJSON(l.buf, e); err == nil {
		l.buf = append(l.buf, '\n')
	}
	full := len(l.buf) > 64<<10
	l.mu.Unlock()
	if err != nil {
		return refusal.State(fmt.Errorf("print event %s: %w", e.EventID, err), "")
	}
	if full {
		return l.flush()
	}
	return nil
}

func (l *lines) flush() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.buf) == 0 {
		return nil
	}
	_, err := l.app.Stdout.Write(l.buf)
	if l.buf = l.buf[:0]; err != nil {
		return refusal.State(fmt.Errorf("print events: %w", err), "")
	}
	return nil
}
