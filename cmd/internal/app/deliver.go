package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/cmd/internal/deliver"
	"github.com/auditfeed/auditfeed/cmd/internal/progress"
	"github.com/auditfeed/auditfeed/cmd/internal/status"
	"github.com/auditfeed/auditfeed/consumer/sink"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/refusal"
)

// Delivery is the flags that tail, replay and forward share.
type Delivery struct {
	deliver.Selection
	To, Format string
}

const (
	stdoutSink = "stdout"
	// archiveFormat is no format of events: it keeps the records and their seals.
	archiveFormat = "archive"
)

// errNoSink is for --to "$URL" where the variable is not set.
var errNoSink = refusal.Setting(errors.New("--to is empty"), "give a sink's URL, or - for standard output")

// route checks the flags and returns a Route with no Sink yet. The caller closes
// its Reader.
func (a *App) route(d Delivery, ends bool) (*deliver.Route, error) {
	filter, err := d.Filter(time.Now())
	if err != nil {
		return nil, err
	}
	name, err := sink.Name(d.To)
	if err != nil {
		return nil, err
	}
	reader, err := a.reader(ends)
	return &deliver.Route{Reader: reader, Filter: filter, SinkName: name, RetryFor: a.retryFor(ends), Log: a.Log}, err
}

// withSink gives r its Sink for the length of run.
func (a *App) withSink(ctx context.Context, r *deliver.Route, d Delivery, run func() error) (err error) {
	if d.Format == archiveFormat {
		return refusal.Setting(errors.New("only forward writes an archive"), `run "auditfeed forward --format archive --to file:DIR", with --once if it should end`)
	}
	color := progress.IsTerminal(a.Stdout) && os.Getenv("NO_COLOR") == ""
	if r.Sink, err = sink.Open(ctx, d.To, sink.Options{Format: d.Format, Color: color, Version: a.Version, Stdout: a.Stdout}); err != nil {
		return err
	}
	err = run()
	return cmp.Or(err, r.Sink.Close())
}

// meter draws no bar among events that go to the same terminal.
func (a *App) meter(what string, r *deliver.Route) *progress.Meter {
	if r.SinkName == stdoutSink && progress.IsTerminal(a.Stdout) {
		return progress.Start(what, io.Discard, a.Log)
	}
	return progress.Start(what, a.Stderr, a.Log)
}

// Tail follows the feed until ctx ends. Without a start, it first shows the last events.
func (a *App) Tail(ctx context.Context, d Delivery, start string, last int) error {
	switch {
	case last < 0:
		return refusal.Setting(errors.New("--last is negative"), "give a number of events")
	case start != "" || d.From != "":
		last = 0
	case last == 0:
		start = "latest"
	}
	from, err := deliver.ParseStart(start, time.Now())
	if err != nil {
		return err
	}
	r, err := a.route(d, false)
	if err != nil {
		return err
	}
	defer r.Reader.Close()
	return a.withSink(ctx, r, d, func() error { return r.Tail(ctx, from, last) })
}

// Replay delivers history up to the present end. resume is a file's path, or empty.
func (a *App) Replay(ctx context.Context, d Delivery, offsets []string, resume string) error {
	if d.To == "" {
		return errNoSink
	}
	r, err := a.route(d, true)
	if err != nil {
		return err
	}
	defer r.Reader.Close()
	p := deliver.Replaying{Topic: func(stream string) string { return a.Spec(stream).Name }}
	if p.Spans, err = deliver.ParseSpans(offsets); err != nil {
		return err
	}
	if resume != "" {
		if p.Bookmark, err = deliver.OpenBookmark(resume, deliver.Command(a.Config.Feed, r.SinkName, d.Format, r.Filter, p.Spans)); err != nil {
			return err
		}
	}
	err = a.withSink(ctx, r, d, func() error {
		meter := a.meter("replay", r)
		defer meter.Stop()
		p.Meter = meter
		return r.Replay(ctx, p)
	})
	switch {
	case errors.Is(err, context.Canceled) && resume != "":
		return fmt.Errorf("interrupted after %d events; the same command goes on from there", r.Delivered)
	case errors.Is(err, context.Canceled):
		return fmt.Errorf("interrupted after %d events; with --resume FILE, a replay can go on where it stopped", r.Delivered)
	case err == nil && r.Delivered == 0 && len(offsets) > 0 && resume == "":
		a.Log.Warn("nothing was delivered: those offsets hold no event that passes the filters", "offsets", strings.Join(offsets, " "))
	case err == nil && r.SinkName != stdoutSink:
		a.Log.Info("replayed", "sink", r.SinkName, "events", r.Delivered)
	}
	return err
}

// Forwarding is how one process forwards, as the flags spell it.
type Forwarding struct {
	// Group is empty for the sink's own.
	Group, Start string
	// Once returns when the group has caught up.
	Once bool
	// Serve serves the probes and metrics.
	Serve bool
}

// Forward delivers as a member of a group, until ctx ends or the group has caught up.
func (a *App) Forward(ctx context.Context, d Delivery, o Forwarding) error {
	if d.To == "" {
		return errNoSink
	}
	if deliver.IsRelative(d.From) || deliver.IsRelative(d.Until) {
		return refusal.Setting(errors.New("a duration in --from or --until would move at each restart, and skip events"), "give a date or a time, or use --start")
	}
	if d.Format == archiveFormat {
		a.Config.Archive = "" // a file shared with the readers names the one that is being written
	}
	r, err := a.route(d, o.Once)
	if err != nil {
		return err
	}
	defer r.Reader.Close()
	f := deliver.Forwarding{Group: cmp.Or(o.Group, deliver.Group(a.Config.Feed, r.SinkName, d.Format, r.Filter)), Once: o.Once}
	if f.Start, err = deliver.ParseStart(o.Start, time.Now()); err != nil {
		return err
	}
	monitor := status.NewForwardMonitor(a.Config.Feed, a.Version, f.Group)
	stop, err := a.serveReader(ctx, monitor, o.Serve)
	if err != nil {
		return err
	}
	defer stop()
	r.Observer = monitor
	if o.Once {
		meter := a.meter("forward", r)
		defer meter.Stop()
		f.Meter = meter
	}
	if d.Format == archiveFormat {
		err = a.forwardToArchive(ctx, r, d, f)
	} else {
		err = a.forwardToSink(ctx, r, d, f)
	}
	if err == nil || ctx.Err() != nil {
		a.Log.Info("forwarded", "sink", r.SinkName, "events", r.Delivered, "dead_letters", r.Rejected)
	}
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted before the group had caught up")
	}
	return err
}

func (a *App) forwardToSink(ctx context.Context, r *deliver.Route, d Delivery, f deliver.Forwarding) error {
	topics, err := a.Feed(f.Once)
	if err != nil {
		return err
	}
	defer topics.Close()
	dead := &deliver.DeadLetters{Client: topics.Kafka, Spec: a.Spec(feed.DeadLetters), Now: time.Now}
	return a.withSink(ctx, r, d, func() error { return r.Forward(ctx, f, dead) })
}

func (a *App) forwardToArchive(ctx context.Context, r *deliver.Route, d Delivery, f deliver.Forwarding) error {
	dir, isFile := strings.CutPrefix(d.To, "file:")
	switch {
	case !isFile:
		return refusal.Setting(errors.New("an archive is a folder"), "give --to file:DIR")
	case !r.Filter.IsZero():
		return refusal.Setting(errors.New("an archive holds every record, or its seals could not be checked"), "leave out the filters")
	}
	keep, closeArchive, err := a.ArchiveHandler(strings.TrimPrefix(dir, "//"))
	if err != nil {
		return err
	}
	err = r.Archive(ctx, f, keep)
	return cmp.Or(err, closeArchive())
}
