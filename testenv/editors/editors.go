// Package editors gives a test a warehouse with simulated editors: a real
// PostgreSQL when testenv.Real, and otherwise SQLite.
package editors

import (
	"context"
	"database/sql"
	"path/filepath"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the drivers that the editors write through
	_ "modernc.org/sqlite"

	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/internal/retry"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/internal/warehouse/postgres"
	"github.com/auditfeed/auditfeed/internal/warehouse/sqlite"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/pg"
)

// Warehouse is a database of the test's own.
type Warehouse struct {
	*sigma.Simulator
	DB *sql.DB
	// URL is for --source.
	URL string

	t testing.TB
}

// New returns an empty warehouse. It sets the options' Seed and Postgres.
func New(t testing.TB, opts sigma.Options) *Warehouse {
	t.Helper()
	w := &Warehouse{t: t}
	var err error
	opts.Seed = testenv.Rand(t).Uint64()
	opts.Postgres = testenv.Real()
	if opts.Postgres {
		w.URL = pg.URL(t)
		w.DB, err = sql.Open("pgx", w.URL)
	} else {
		path := filepath.Join(t.TempDir(), "warehouse.db")
		w.URL = "sqlite:" + path
		w.DB, err = sql.Open("sqlite", path+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)")
		if err == nil {
			err = w.DB.PingContext(t.Context())
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { w.DB.Close() })
	w.Simulator = sigma.New(w.DB, opts)
	return w
}

// Open connects as the product does, until the test ends.
func (w *Warehouse) Open() (reader warehouse.Warehouse) {
	w.t.Helper()
	var err error
	if testenv.Real() {
		reader, err = postgres.Open(w.URL, warehouse.Options{})
	} else {
		reader, err = sqlite.Open(w.URL, warehouse.Options{})
	}
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { reader.Close() })
	return reader
}

// Catalog returns the tables as they now are.
func (w *Warehouse) Catalog() []source.Definition {
	w.t.Helper()
	tables, err := w.Open().Catalog(w.t.Context(), source.Scope{})
	if err != nil {
		w.t.Fatal(err)
	}
	return tables
}

// Write commits n edits.
func (w *Warehouse) Write(n int) {
	w.t.Helper()
	if err := w.Steps(w.t.Context(), n); err != nil {
		w.t.Fatal(err)
	}
}

// Keep calls step, with a pause after each call, until stop is called or the test
// ends. No call is cut short.
func (w *Warehouse) Keep(pause time.Duration, step func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for retry.Sleep(ctx, pause) == nil {
			if err := step(context.WithoutCancel(ctx)); err != nil {
				w.t.Error(err)
				return
			}
		}
	})
	stop = func() { cancel(); wg.Wait() }
	w.t.Cleanup(stop)
	return stop
}

// KeepWriting is Keep for single edits.
func (w *Warehouse) KeepWriting(pause time.Duration) (stop func()) {
	return w.Keep(pause, func(ctx context.Context) error { return w.Steps(ctx, 1) })
}
