// Package demo gives auditfeed all that it needs to run, inside the one
// binary: a SQLite warehouse with simulated editors, a broker and a registry.
package demo

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	_ "modernc.org/sqlite" // the warehouse
)

// World listens on loopback only, and leaves nothing behind.
type World struct {
	Brokers          []string
	Registry, Source string
	// Dir is a private folder that Close removes.
	Dir string
	DB  *sql.DB

	closers []func()
}

// Start returns a world with an empty warehouse.
func Start(ctx context.Context) (_ *World, err error) {
	w := new(World)
	defer func() {
		if err != nil {
			w.Close()
		}
	}()
	w.Dir, err = os.MkdirTemp("", "auditfeed-demo-")
	if err != nil {
		return nil, err
	}
	w.closers = append(w.closers, func() { _ = os.RemoveAll(w.Dir) })

	path := filepath.Join(w.Dir, "warehouse.db")
	w.DB, err = sql.Open("sqlite", path+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)")
	if err != nil {
		return nil, err
	}
	w.Source = "sqlite:" + path
	w.closers = append(w.closers, func() { _ = w.DB.Close() })

	cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		return nil, err
	}
	w.Brokers = cluster.ListenAddrs()
	w.closers = append(w.closers, cluster.Close)
	return w, errors.Join(w.DB.PingContext(ctx), w.startRegistry())
}

func (w *World) startRegistry() error {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := &http.Server{Handler: srfake.NewRegistry().Handler(), ReadHeaderTimeout: 10 * time.Second}
	var wg sync.WaitGroup
	wg.Go(func() { _ = server.Serve(l) }) // it ends when it is closed
	w.Registry = "http://" + l.Addr().String()
	w.closers = append(w.closers, func() { _ = server.Close(); wg.Wait() })
	return nil
}

// Close stops all that Start started.
func (w *World) Close() {
	for _, stop := range slices.Backward(w.closers) {
		stop()
	}
}
