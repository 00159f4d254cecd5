package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/auditfeed/auditfeed/cmd/internal/config"
	"github.com/auditfeed/auditfeed/cmd/internal/doctor"
	"github.com/auditfeed/auditfeed/cmd/internal/shapes"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/internal/registry"
	"github.com/auditfeed/auditfeed/internal/retry"
	"github.com/auditfeed/auditfeed/internal/seal"
)

// PrintSetup prints what to ask a Kafka administrator for, and connects to nothing.
func (a *App) PrintSetup(roles []string, asJSON bool) error {
	setup := doctor.Feed{Config: a.Config, Spec: a.Spec}.Setup(roles)
	if asJSON {
		return a.printReport(setup)
	}
	return setup.WriteText(a.Stdout)
}

// PrintShapes describes each source's WAL without quoting it.
func (a *App) PrintShapes(ctx context.Context, asJSON bool) error {
	sources, err := a.OpenSources(nil)
	if err != nil {
		return err
	}
	defer sources.Close()
	for i, s := range sources {
		report, err := shapes.Read(ctx, s.Warehouse, doctor.WALScope(s.Source))
		switch {
		case err != nil:
			return fmt.Errorf("source %s: %w", s.Name, err)
		case asJSON:
			err = a.printReport(report)
		case len(sources) > 1:
			fmt.Fprintf(a.Stdout, "\n== Source %d ==\n", i+1) // its name is the user's own
			fallthrough
		default:
			err = report.WriteText(a.Stdout)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Doctor checks all that a role needs, prints what it finds, and returns how many
// checks failed.
func (a *App) Doctor(ctx context.Context, role string, asJSON bool) (failed int, err error) {
	x := &checkup{App: a.impatient(), role: role, report: new(doctor.Report), identities: map[string]string{}}
	if !asJSON {
		x.report.Live = a.Stdout
	}
	if role == config.Publisher {
		x.sources(ctx)
	}
	x.feed(ctx, x.keys())
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case asJSON:
		err = a.printReport(x.report)
	default:
		_, err = fmt.Fprintf(a.Stdout, "\n%s\n", x.report.Summary())
	}
	return x.report.Failed, err
}

// checkup is one run of doctor.
type checkup struct {
	*App
	role       string
	report     *doctor.Report
	identities map[string]string // by source
}

func (x *checkup) sources(ctx context.Context) {
	var reached Sources
	defer func() { reached.Close() }()
	if len(x.Config.Sources) == 0 {
		_, err := x.OpenSources(nil)
		x.report.Fails("source", err, "")
	}
	// One by one, so that a wrong URL hides nothing about the others.
	for _, settings := range x.Config.Sources {
		one, c := *x.App, *x.Config
		one.Config, c.Sources = &c, []config.Source{settings}
		opened, err := one.OpenSources(nil)
		if err == nil {
			_, err = x.topics(opened, nil)
		}
		if x.report.Fails("source "+settings.Name+", settings", err, "check the source's settings") {
			opened.Close()
			continue
		}
		s := opened[0]
		identity, ok := x.report.Source(ctx, s.Warehouse, s.Source, s.IsExport())
		if !ok {
			opened.Close()
			continue
		}
		if reached = append(reached, s); !s.IsExport() {
			x.identities[s.Name] = identity
		}
	}
	if x.Config.Mask == nil {
		return
	}
	if len(reached) < len(x.Config.Sources) {
		x.report.Skip("masking", "its rules are checked against every source")
	} else if _, err := x.Masker(ctx, reached, retry.Policy{For: x.Config.RetryFor}); !x.report.Fails("masking", err, "check the rules under mask") {
		x.report.Pass("masking", "every rule matches a column")
	}
}

// keys reports whether all can be read. It forgets those that cannot, so that the
// other checks can go on.
func (x *checkup) keys() (sound bool) {
	r, c, before := x.report, x.Config, x.report.Failed
	if keys, err := seal.ReadPublic(c.PublicKeys...); r.Fails("public keys", err, "check --public-key") {
		c.PublicKeys = nil
	} else if len(keys) > 0 {
		r.Pass("public keys", "%d can be read", len(keys))
	}
	if x.role != config.Publisher && x.role != config.Alerter {
		return r.Failed == before
	}
	const name = "signing key"
	switch key, err := x.SignKey(); {
	case r.Fails(name, err, "check --sign-key"):
	case key == nil:
		r.Warn(name, "there is none, so seals detect accidents and not forgery", `make one with "auditfeed keygen --out FILE", and give --sign-key FILE`)
	case isWorldReadable(c.SignKey):
		r.Warn(name, "every user of this machine can read it", "chmod 600 "+c.SignKey)
	default:
		r.Pass(name, "its id is %s", seal.KeyID(seal.Public(key)))
	}
	return r.Failed == before
}

func isWorldReadable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && runtime.GOOS != "windows" && info.Mode().Perm()&0o004 != 0
}

// feed checks Kafka and the registry apart, so that a fault in the settings of one
// hides nothing about the other, and then recovery, which needs both.
func (x *checkup) feed(ctx context.Context, keysSound bool) {
	names := doctor.Feed{Config: x.Config, Spec: x.Spec}
	written := slices.DeleteFunc(names.Writes(x.role), func(s string) bool { return !doctor.IsEvents(s) })
	open, registrySound := x.cluster(ctx, names), x.registry(ctx, written)
	storeOpen := x.Config.Checkpoint != "kafka" || slices.Contains(open, feed.Checkpoints)
	if written = slices.DeleteFunc(written, func(s string) bool { return !slices.Contains(open, s) }); len(written) > 0 && keysSound && registrySound && storeOpen {
		x.report.Fails("recovery", x.recovery(ctx, written), "check --checkpoint")
	} else if x.role == config.Publisher || x.role == config.Alerter {
		x.report.Skip("recovery", "it needs the topics, the keys and any registry")
	}
}

func (x *checkup) cluster(ctx context.Context, names doctor.Feed) (open []string) {
	alone, c := *x.App, *x.Config
	alone.Config, c.Registry = &c, config.Registry{}
	f, err := alone.Feed(true)
	if x.report.Fails("kafka", err, "check --brokers") {
		return nil
	}
	defer f.Close()
	return x.report.Cluster(ctx, f.Kafka, names, x.role)
}

func (x *checkup) registry(ctx context.Context, written []string) (sound bool) {
	c := x.Config.Registry
	if c.URL == "" {
		return true
	}
	secure, err := c.TLS.Load()
	if x.report.Fails("registry", err, "check registry.tls") {
		return false
	}
	client, err := registry.New(registry.Config{
		URL: c.URL, TLS: secure, Username: c.Username, Secret: c.Secret(),
		ConnectWait: x.Config.Kafka.ConnectWait, Retry: retry.Policy{For: x.Config.RetryFor},
	})
	if x.report.Fails("registry", err, "check --registry") {
		return false
	}
	topics := []string{x.Spec(feed.Edits).Name}
	if len(written) > 0 {
		topics = nil
	}
	for _, stream := range written {
		topics = append(topics, x.Spec(stream).Name)
	}
	return x.report.Registry(ctx, client, topics, len(written) > 0, c.ReadOnly)
}

// recovery reads each topic as a starting writer would.
func (x *checkup) recovery(ctx context.Context, streams []string) error {
	f, err := x.Feed(true)
	if err != nil {
		return err
	}
	defer f.Close()
	if x.role == config.Alerter && x.report.Fails("recovery of "+f.Topic(feed.Alerts), x.refuseUnsignedAlerts(ctx, f), "check --checkpoint") {
		return nil
	}
	store := x.storeToRead(f)
	for _, stream := range streams {
		settings, err := x.Journal(f, store, stream, "")
		if err != nil {
			return err
		}
		obstacles, err := journal.NewWriter(settings).Inspect(ctx, newState(stream))
		name := "recovery of " + f.Topic(stream)
		for _, o := range obstacles {
			x.report.Fails(name, errors.New(o.Cause), `check --feed, --checkpoint and the keys; if they are right, "auditfeed reset" says how the feed can go on`)
		}
		if err == nil && len(obstacles) == 0 {
			err = sameWarehouses(ctx, settings.Store, settings.Stream, x.identities)
		}
		if !x.report.Fails(name, err, "run doctor again once Kafka and the registry answer") && len(obstacles) == 0 {
			x.report.Pass(name, "nothing stands in its way")
		}
	}
	return nil
}
