package app

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // for Simulate
	"golang.org/x/sync/errgroup"

	"github.com/auditfeed/auditfeed/cmd/internal/config"
	"github.com/auditfeed/auditfeed/cmd/internal/progress"
	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/consumer/sink"
	"github.com/auditfeed/auditfeed/internal/demo"
	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/seal"
	"github.com/auditfeed/auditfeed/schemas"
)

// Demo is the real producer and consumer in an embedded world.
type Demo struct {
	// App has the world's settings in place of the user's.
	*App
	world   *demo.World
	editors *demo.Editors

	out       sink.Sink
	positions []consumer.Position
	edits     map[string]int // how often each was read, by event_id
	kinds     map[string]int
}

// StartDemo starts the world. The caller closes it.
func (a *App) StartDemo(ctx context.Context) (_ *Demo, err error) {
	d := &Demo{App: new(*a), edits: map[string]int{}, kinds: map[string]int{}}
	if d.world, err = demo.Start(ctx); err != nil {
		return nil, err
	}
	key := filepath.Join(d.world.Dir, "key")
	_, err1 := seal.Generate(key)
	d.Config = &config.Config{
		Brokers: d.world.Brokers, Registry: config.Registry{URL: d.world.Registry}, Kafka: config.Kafka{Partitions: 3},
		Sources: []config.Source{{URL: d.world.Source, Jobs: config.Jobs{OrphanWait: time.Second}}}, Poll: 200 * time.Millisecond,
		SignKey: key, PublicKeys: []string{key + ".pub"}, ColumnNames: sigma.ColumnNames(), HTTP: a.Config.HTTP,
	}
	var err2, err3 error
	d.editors, err2 = demo.NewEditors(ctx, d.world.DB, false)
	d.out, err3 = sink.Open(ctx, "-", sink.Options{Format: "text", Color: progress.IsTerminal(a.Stdout), Stdout: a.Stdout})
	if err := errors.Join(err1, err2, err3, d.Config.Settle()); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Close removes the world.
func (d *Demo) Close() { d.world.Close() }

// Run shows the feed while the editors work, until ctx ends. It then catches up,
// and reports whether every edit that they made was read exactly once.
func (d *Demo) Run(ctx context.Context, w Watcher) (exact bool, err error) {
	fmt.Fprintf(d.Stderr, "Simulated editors are writing to a SQLite warehouse, and auditfeed is publishing it.\nWhile it runs, other verbs can read it with: --brokers %s --registry %s\n\n",
		d.world.Brokers[0], d.world.Registry)
	last := context.WithoutCancel(ctx)
	// The first run makes the topics, so that the reader need not wait for them.
	once := Publishing{Once: true, NoElection: true, Watcher: w}
	if err := d.Publish(last, once); err != nil {
		return false, err
	}
	g, live := errgroup.WithContext(ctx)
	g.Go(func() error { return d.editors.Work(live) })
	g.Go(func() error { return d.Publish(live, Publishing{NoElection: true, Watcher: w}) })
	g.Go(func() error { return d.read(live, true) })
	if err := g.Wait(); ctx.Err() == nil {
		return false, err
	}
	if err := errors.Join(d.Publish(last, once), d.read(last, false)); err != nil {
		return false, err
	}
	repeated := d.kinds[schemas.KindEdit] - len(d.edits)
	fmt.Fprintf(d.Stderr, "\nThe editors made %d edits. The consumer read %d, with %d repeated, beside %d schema changes and %d job states, all under signed seals.\n",
		d.editors.Edits, len(d.edits), repeated, d.kinds[schemas.KindDDL], d.kinds[schemas.KindJob])
	return len(d.edits) == d.editors.Edits && repeated == 0, nil
}

func (d *Demo) read(ctx context.Context, follow bool) error {
	r, err := d.reader(true)
	if err != nil {
		return err
	}
	defer r.Close()
	return r.Read(ctx, consumer.Options{Streams: []string{feed.Edits, feed.DDL, feed.Jobs}, Follow: follow, From: d.positions}, func(ctx context.Context, b *consumer.Batch) error {
		for _, e := range b.Events {
			if d.kinds[e.Kind]++; e.Kind == schemas.KindEdit {
				d.edits[e.EventID]++
			}
		}
		d.keep(b.Next)
		_, err := d.out.Write(context.WithoutCancel(ctx), b.Events)
		return err
	})
}

func (d *Demo) keep(next consumer.Position) {
	for i, p := range d.positions {
		if p.Topic == next.Topic && p.Partition == next.Partition {
			d.positions[i] = next
			return
		}
	}
	d.positions = append(d.positions, next)
}

// Simulate has the demo's editors write to a PostgreSQL database until ctx ends.
func (a *App) Simulate(ctx context.Context, url string) error {
	const fix = "give --editors the postgres:// URL of a database that is for trying auditfeed"
	if s := Scheme(url); s != "postgres" && s != "postgresql" {
		return refusal.Setting(errors.New("the editors write only to PostgreSQL"), fix)
	}
	db, err := sql.Open("pgx", url)
	if err != nil || db.PingContext(ctx) != nil {
		// The driver's error can quote the URL.
		return refusal.Setting(errors.New("cannot connect to that database"), fix)
	}
	defer db.Close()
	editors, err := demo.NewEditors(ctx, db, true)
	if err != nil {
		return err
	}
	a.Log.Info("simulated editors are at work")
	return editors.Work(ctx)
}
