package app

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/auditfeed/auditfeed/checkpoint"
	"github.com/auditfeed/auditfeed/cmd/internal/status"
	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/inert"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/secret"
)

// Served is a running status server.
type Served struct {
	Watcher Watcher
	// URL is the page's.
	URL   string
	Close func()
}

// Serve starts the server of --http.
func (a *App) Serve(ctx context.Context) (*Served, error) {
	opts, closeTail := a.statusOptions(), func() {}
	if len(a.Config.Brokers) > 0 {
		var err error
		if opts.Tail, closeTail, err = a.impatient().statusTail(); err != nil {
			return nil, err
		}
	}
	m := status.NewMonitor(opts)
	server, err := m.Serve(ctx, a.Config.HTTP.Addr, a.httpToken(), a.Log)
	if err != nil {
		closeTail()
		return nil, err
	}
	return &Served{Watcher: m, URL: server.URL, Close: func() { server.Close(); closeTail() }}, nil
}

// A readerMonitor is a forwarder's or an alerter's.
type readerMonitor interface {
	Serve(ctx context.Context, addr string, token secret.Ref, log *slog.Logger) (*status.Server, error)
}

// serveReader serves m if --http was asked for. The file's http.addr is not enough:
// a file that is shared with the publisher names the publisher's address.
func (a *App) serveReader(ctx context.Context, m readerMonitor, askedForHTTP bool) (stop func(), err error) {
	if !askedForHTTP || a.Config.HTTP.Addr == "" {
		return func() {}, nil
	}
	server, err := m.Serve(ctx, a.Config.HTTP.Addr, a.httpToken(), a.Log)
	if err != nil {
		return nil, err
	}
	a.Log.Info("serving metrics and probes", "url", server.URL+"metrics")
	return server.Close, nil
}

// Status prints the report of the process at --http, or else one from the topics.
// An address that was not asked for, but comes from a file that is shared with the
// publisher, need not answer.
func (a *App) Status(ctx context.Context, askedForHTTP, asJSON bool) (err error) {
	var r *status.Report
	if addr := a.Config.HTTP.Addr; addr != "" {
		if r, err = status.Fetch(ctx, addr, a.httpToken()); err != nil && (askedForHTTP || len(a.Config.Brokers) == 0) {
			return err
		} else if err != nil {
			a.Log.Info("reading the topics, since http.addr gives no status", "cause", err)
		}
	}
	if r == nil {
		tail, closeTail, err := a.impatient().statusTail()
		if err != nil {
			return err
		}
		defer closeTail()
		opts := a.statusOptions()
		opts.Tail = tail
		if r, err = status.Read(ctx, opts); err != nil {
			return err
		}
	}
	if asJSON {
		return a.printReport(r)
	}
	return r.WriteText(a.Stdout)
}

// printReport prints one line of JSON.
func (a *App) printReport(report any) error {
	doc, err := json.Marshal(report)
	if err == nil {
		_, err = a.Stdout.Write(append(inert.AppendJSON(nil, doc), '\n'))
	}
	return err
}

func (a *App) httpToken() secret.Ref {
	return secret.Ref{Value: a.Config.HTTP.Token, File: a.Config.HTTP.TokenFile}
}

func (a *App) statusOptions() status.Options {
	opts := status.Options{Feed: a.Config.Feed, Version: a.Version, Heartbeat: a.Config.Heartbeat}
	for _, s := range a.Config.Sources {
		opts.Sources = append(opts.Sources, s.Name)
	}
	return opts
}

// impatient returns a copy that waits out no outage and logs none, for those whose
// job is to report it.
func (a *App) impatient() *App {
	const wait = 3 * time.Second
	b, c := *a, *a.Config
	if c.RetryFor = min(c.RetryFor, wait); c.Kafka.ConnectWait == 0 {
		c.Kafka.ConnectWait = wait
	}
	if b.Config = &c; c.Log.Level != "debug" {
		b.Log = slog.New(slog.DiscardHandler)
	}
	return &b
}

// statusTail connects to nothing.
func (a *App) statusTail() (_ *status.Tail, closeTail func(), err error) {
	cfg, err := a.Consumer(true)
	if err != nil {
		return nil, nil, err
	}
	cfg.ArchiveDir = ""
	f, err := feed.Open(feed.Config(cfg))
	if err != nil {
		return nil, nil, err
	}
	reader, err := consumer.Open(cfg)
	if err != nil {
		f.Close()
		return nil, nil, err
	}
	return status.NewTail(f, reader, a.storeToRead(f)), func() { reader.Close(); f.Close() }, nil
}

// storeToRead is Store for one who only loads, and so needs no right but to read.
func (a *App) storeToRead(f *feed.Feed) checkpoint.Store {
	if dir, ok := a.checkpointDir(); ok {
		return checkpoint.NewFile(dir)
	}
	return checkpoint.NewKafka(kafka.Log{Client: f.Kafka, Spec: a.Spec(feed.Checkpoints)}, 1)
}
