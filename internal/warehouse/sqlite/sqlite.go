// Package sqlite reads a SQLite file as a warehouse, while this process or
// another writes to it. Its tables have no database or schema.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
)

// Warehouse implements warehouse.Warehouse.
type Warehouse struct {
	*warehouse.Reader
	path  string
	pool  *sql.DB
	watch watch
}

// Open takes sqlite:PATH or sqlite://PATH. The path is taken as it is written.
func Open(rawURL string, opts warehouse.Options) (*Warehouse, error) {
	path, ok := strings.CutPrefix(rawURL, "sqlite:")
	path = strings.TrimPrefix(path, "//")
	if !ok || path == "" {
		return nil, refusal.Setting(errors.New("the source names no SQLite file"), "write it as sqlite:PATH")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	dsn := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: "mode=ro&_pragma=busy_timeout(10000)"}
	w := &Warehouse{path: path}
	w.pool, err = sql.Open("sqlite", dsn.String())
	if err != nil {
		return nil, err
	}
	// Each statement opens the file anew, so none reads one that has been replaced.
	w.pool.SetMaxIdleConns(0)
	w.Reader = warehouse.NewReader(warehouse.Config{
		Dialect: dialect, Querier: &warehouse.DB{Pool: w.pool, Classify: w.classify}, Columns: w.columns, Options: opts,
	})
	return w, nil
}

// Identity is the file's absolute path.
func (w *Warehouse) Identity(context.Context) (string, error) {
	if _, err := w.stat(); err != nil {
		return "", err
	}
	return "sqlite:" + w.path, nil
}

// Alterations returns none, as SQLite keeps no history.
func (w *Warehouse) Alterations(context.Context, []source.Table, time.Time) (map[source.Table][]source.Alteration, error) {
	return nil, nil
}

// Close implements warehouse.Warehouse.
func (w *Warehouse) Close() error {
	w.watch.Lock()
	defer w.watch.Unlock()
	w.watch.release()
	return w.pool.Close()
}

func (w *Warehouse) stat() (fs.FileInfo, error) {
	file, err := os.Stat(w.path)
	if err == nil && file.IsDir() {
		err = fmt.Errorf("%s is a folder", w.path)
	}
	if err != nil {
		return nil, refusal.Setting(fmt.Errorf("open the SQLite database: %w", err), "check the path after sqlite:")
	}
	return file, nil
}

func (w *Warehouse) classify(err error) error {
	e, ok := errors.AsType[*driver.Error](err)
	if !ok {
		return err
	}
	if _, err := w.stat(); err != nil {
		return err
	}
	switch e.Code() & 0xff {
	case codes.SQLITE_CANTOPEN, codes.SQLITE_PERM:
		return refusal.Setting(fmt.Errorf("open %s: %w", w.path, err), "check that this user may read it and its folder")
	case codes.SQLITE_NOTADB, codes.SQLITE_CORRUPT:
		return refusal.Setting(fmt.Errorf("read %s: %w", w.path, err), "name a sound SQLite database, or use file: for an exported WAL")
	case codes.SQLITE_ERROR:
		if strings.Contains(e.Error(), "no such table") { // it has no code of its own
			return fmt.Errorf("%w: %w", warehouse.ErrNoTable, err)
		}
	}
	return err
}
