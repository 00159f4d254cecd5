// Package demo is a world for auditfeed to run in that needs nothing but the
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
	if w.Dir, err = os.MkdirTemp("", "auditfeed-demo-"); err != nil {
		return nil, err
	}
	w.closers = append(w.closers, func() { _ = os.RemoveAll(w.Dir) })

	path := filepath.Join(w.Dir, "warehouse.db")
	if w.DB, err = sql.Open("sqlite", path+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)"); err != nil {
		return nil, err
	}
	w.Source, w.closers = "sqlite:"+path, append(w.closers, func() { _ = w.DB.Close() })

	cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		return nil, err
	}
	w.Brokers, w.closers = cluster.ListenAddrs(), append(w.closers, cluster.Close)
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
	w.Registry, w.closers = "http://"+l.Addr().String(), append(w.closers, func() { _ = server.Close(); wg.Wait() })
	return nil
}

// Close stops all that Start started.
func (w *World) Close() {
	for i := len(w.closers) - 1; i >= 0; i-- {
		w.closers[i]()
	}
}
