package sqlite

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
)

// watch is a connection held for probing, since data_version can be compared only
// with what the same connection saw before.
type watch struct {
	sync.Mutex
	conn   *sql.Conn
	file   fs.FileInfo
	id     string // keeps the tokens of one connection apart from another's
	schema int64  // the schema_version at which tables were listed
	tables []source.Table
}

func (s *watch) release() {
	if s.conn != nil {
		_ = s.conn.Close() // it has only read
		s.conn = nil
	}
}

// state is the file's versions and tables at one moment.
type state struct {
	data, schema string
	tables       []source.Table
}

// Probe gives every table the same token, which changes with any commit.
func (w *Warehouse) Probe(ctx context.Context, scope source.Scope) ([]source.Stamp, error) {
	now, err := w.readState(ctx)
	if err != nil {
		return nil, err
	}
	var stamps []source.Stamp
	for _, t := range now.tables {
		if warehouse.Wanted(scope, t) {
			stamps = append(stamps, source.Stamp{Table: t, Token: now.data})
		}
	}
	return stamps, nil
}

// CatalogToken changes with any DDL.
func (w *Warehouse) CatalogToken(ctx context.Context, _ source.Scope) (string, error) {
	now, err := w.readState(ctx)
	return now.schema, err
}

func (w *Warehouse) readState(ctx context.Context) (state, error) {
	s := &w.watch
	s.Lock()
	defer s.Unlock()
	if err := w.hold(ctx); err != nil {
		return state{}, err
	}
	var data, schema int64
	err := s.conn.QueryRowContext(ctx, "SELECT * FROM pragma_data_version, pragma_schema_version").Scan(&data, &schema)
	if err != nil {
		s.release()
		return state{}, w.classify(err)
	}
	if schema != s.schema {
		var tables []source.Table
		err := w.Query(ctx, "SELECT name FROM sqlite_schema t WHERE type IN ('table', 'view') AND "+notInternal+" ORDER BY name",
			func(_ []source.Field, cells [][]byte) error {
				tables = append(tables, source.Table{Name: string(cells[0])})
				return nil
			})
		if err != nil {
			return state{}, err
		}
		w.Forget(append(s.tables, tables...)...)
		s.schema, s.tables = schema, tables
	}
	return state{fmt.Sprint(s.id, "/", data), fmt.Sprint(s.id, "/", schema), s.tables}, nil
}

// hold makes sure that the connection is to the file that is now at the path.
func (w *Warehouse) hold(ctx context.Context) error {
	s := &w.watch
	file, err := w.stat()
	if err != nil || s.conn != nil && os.SameFile(file, s.file) {
		return err
	}
	s.release()
	s.conn, err = w.pool.Conn(ctx)
	if err != nil {
		return w.classify(err)
	}
	s.file, s.id, s.schema = file, rand.Text(), -1
	return nil
}
