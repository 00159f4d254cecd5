// Package app wires the settings to the parts. It is the one place that chooses
// a warehouse's driver.
package app

import (
	"context"
	"crypto/ed25519"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/checkpoint"
	"github.com/auditfeed/auditfeed/cmd/internal/config"
	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/seal"
)

// App is what every verb starts from.
type App struct {
	Config         *config.Config
	Log            *slog.Logger
	Stdout, Stderr io.Writer
	Version        string
}

// Consumer returns the settings for reading the feed. A verb that is meant to end
// gives up on a long outage; any other waits it out.
func (a *App) Consumer(ends bool) (cfg consumer.Config, err error) {
	c := a.Config
	cfg = consumer.Config{
		Brokers: c.Brokers, Feed: c.Feed, Topics: c.Kafka.Topics,
		RegistryURL: c.Registry.URL, RegistryUsername: c.Registry.Username, RegistrySecret: c.Registry.Secret(),
		AllowUnsigned: c.AllowUnsigned, ArchiveDir: c.Archive,
		ConnectWait: c.Kafka.ConnectWait, SessionTimeout: c.Kafka.SessionTimeout, RetryFor: a.retryFor(ends), Log: a.Log,
	}
	if s := c.Kafka.SASL; s != nil {
		cfg.SASLMechanism, cfg.SASLUsername, cfg.SASLSecret = s.Mechanism, s.Username, s.Secret()
	}
	if cfg.TLS, err = c.Kafka.TLS.Load(); err != nil {
		return cfg, err
	}
	if cfg.RegistryTLS, err = c.Registry.TLS.Load(); err != nil {
		return cfg, err
	}
	if cfg.PublicKeys, err = seal.ReadPublic(c.PublicKeys...); err != nil {
		return cfg, err
	}
	// A reader that shares the publisher's file knows the earlier keys from
	// public_keys, and the present one from sign_key if it may read that.
	if key, _ := a.SignKey(); key != nil && len(cfg.PublicKeys) > 0 {
		cfg.PublicKeys = append(cfg.PublicKeys, seal.Public(key))
	}
	return cfg, nil
}

// reader opens the feed, with any archive. The caller closes it.
func (a *App) reader(ends bool) (*consumer.Reader, error) {
	cfg, err := a.Consumer(ends)
	if err != nil {
		return nil, err
	}
	return consumer.Open(cfg)
}

// retryFor is how long a verb waits out an outage. Zero is without end.
func (a *App) retryFor(ends bool) time.Duration {
	if ends {
		return a.Config.RetryFor
	}
	return 0
}

// Feed returns the feed's topics, without any archive.
func (a *App) Feed(ends bool) (*feed.Feed, error) {
	cfg, err := a.Consumer(ends)
	if err != nil {
		return nil, err
	}
	cfg.ArchiveDir = ""
	return feed.Open(feed.Config(cfg))
}

// feedToWrite is Feed for a writer, whose key is refused before it stands for election.
func (a *App) feedToWrite(ends bool) (*feed.Feed, error) {
	if _, err := a.SignKey(); err != nil {
		return nil, err
	}
	return a.Feed(ends)
}

// SignKey returns nil if none is set.
func (a *App) SignKey() (ed25519.PrivateKey, error) {
	if a.Config.SignKey == "" {
		return nil, nil
	}
	return seal.ReadPrivate(a.Config.SignKey)
}

// Spec returns how a stream's topic is created.
func (a *App) Spec(stream string) kafka.Spec {
	c := a.Config
	names := feed.Config{Feed: c.Feed, Topics: c.Kafka.Topics}
	spec := kafka.Spec{Name: names.Topic(stream), Partitions: 1, Replication: c.Kafka.Replication, Compacted: stream == feed.Checkpoints}
	if stream == feed.Edits || stream == feed.DDL || stream == feed.Jobs {
		spec.Partitions = c.Kafka.Partitions
	}
	return spec
}

// Store returns the checkpoint store. Its topic is created if create is true; if
// it is not, a missing topic holds no checkpoints.
func (a *App) Store(ctx context.Context, f *feed.Feed, create bool) (checkpoint.Store, error) {
	if dir, ok := a.checkpointDir(); ok {
		return checkpoint.NewFile(dir), nil
	}
	spec := a.Spec(feed.Checkpoints)
	topic, err := f.Kafka.Describe(ctx, spec.Name)
	if err == nil && topic.Partitions == 0 && create {
		topic, err = f.Kafka.Ensure(ctx, spec)
	}
	const headroom = 512 // for a part's key and header, and the batch around it
	log := kafka.Log{Client: f.Kafka, Spec: spec}
	return checkpoint.NewKafka(log, max(1, min(512<<10, topic.MaxBatch()-headroom))), err
}

func (a *App) checkpointDir() (string, bool) { return strings.CutPrefix(a.Config.Checkpoint, "file:") }

// Journal returns the settings of a stream's writer. Writers that are given the
// same generation share it if they begin their topics together.
func (a *App) Journal(f *feed.Feed, store checkpoint.Store, stream, generation string) (journal.Config, error) {
	c := a.Config
	key, err := a.SignKey()
	cfg := journal.Config{
		Kafka: f.Kafka, Topic: a.Spec(stream), Feed: f.Name(), Stream: f.Stream(stream),
		TransactionalID: c.TransactionalID(stream), Generation: generation, Store: store,
		RegistryReadOnly: c.Registry.ReadOnly, Key: key, EarlierKeys: f.PublicKeys,
		CheckpointEvery: c.CheckpointEvery, HeartbeatEvery: c.Heartbeat, Log: a.Log,
	}
	if f.Registry != nil {
		cfg.Registry = f.Registry
	}
	return cfg, err
}
