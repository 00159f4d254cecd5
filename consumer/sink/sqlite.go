package sink

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"

	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/auditfeed/auditfeed/consumer/format"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/schemas"
)

// sqliteTable inserts the events that a table lacks.
type sqliteTable struct {
	enc          *format.Encoder
	db           *sql.DB
	path         string
	name, quoted string
}

func openSQLite(t *target, enc *format.Encoder, _ Options) (Sink, error) {
	parts, quoted := t.table(1)
	if err := t.finish(); err != nil {
		return nil, err
	}
	// EXTRA also syncs the journal's removal, which is the moment of commit.
	db, err := sql.Open("sqlite", "file:"+(&url.URL{Path: filepath.ToSlash(t.Path)}).EscapedPath()+
		"?_txlock=immediate&_pragma=busy_timeout(5000)&_pragma=synchronous(EXTRA)&_pragma=cache_size(-32768)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	s := &sqliteTable{enc: enc, db: db, path: t.Path, name: parts[0], quoted: quoted}
	// So that an empty replay leaves an empty table. A busy database is left to Write.
	if err := s.send(context.Background(), nil); refusal.Is(err) {
		return nil, errors.Join(err, db.Close())
	}
	return s, nil
}

func (s *sqliteTable) Write(ctx context.Context, events []*schemas.Event) ([]Rejection, error) {
	return newBatch(s.enc, events).deliver(ctx, transactionSize, s.send)
}

func (s *sqliteTable) send(ctx context.Context, records []record) error {
	err := s.insert(ctx, records)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("write to the table %s in %s: %w", s.quoted, s.path, err)
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		switch e.Code() & 0xff {
		case codes.SQLITE_CONSTRAINT, codes.SQLITE_TOOBIG:
			return &badDataError{reason: "SQLite refused it: " + sqlite.ErrorCodeString[e.Code()&0xff]}
		case codes.SQLITE_ERROR, codes.SQLITE_MISMATCH:
			return refusal.Setting(err, "name a new table with table=, and auditfeed will create it")
		case codes.SQLITE_CANTOPEN, codes.SQLITE_READONLY, codes.SQLITE_PERM, codes.SQLITE_NOTADB, codes.SQLITE_CORRUPT:
			return refusal.Setting(err, "name a SQLite database, or a new file, in a folder that can be written")
		}
	}
	return err
}

func (s *sqliteTable) insert(ctx context.Context, records []record) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := s.ensureTable(ctx, tx); err != nil {
		return err
	}
	insert, err := tx.PrepareContext(ctx, insertInto(s.quoted, "VALUES ("+joinColumns(func(int) string { return "?" })+")"))
	if err != nil {
		return err
	}
	defer insert.Close()
	// The driver starts a goroutine for each statement that can be cancelled. The transaction still can.
	uncancelled := context.WithoutCancel(ctx)
	args := make([]any, len(columns))
	for _, r := range records {
		for i, v := range rowValues(r) {
			args[i] = v
		}
		if _, err := insert.ExecContext(uncancelled, args...); err != nil {
			return err
		}
	}
	return tx.Commit()
}

// ensureTable keeps the marker in a comment, which SQLite stores with the statement.
func (s *sqliteTable) ensureTable(ctx context.Context, tx *sql.Tx) error {
	var statement string
	switch err := tx.QueryRowContext(ctx, `SELECT sql FROM sqlite_schema WHERE type = 'table' AND name = ? COLLATE NOCASE`, s.name).Scan(&statement); {
	case err == nil:
		return checkLayout(s.quoted, statement)
	case !errors.Is(err, sql.ErrNoRows):
		return err
	}
	_, err := tx.ExecContext(ctx, fmt.Sprintf("CREATE TABLE %s (/* %s%d */ %s)", s.quoted, layoutMarker, tableLayout,
		joinColumns(func(i int) string { return columns[i].name + " " + columns[i].sqlite + " " + columns[i].constraint })))
	return err
}

func (s *sqliteTable) Close() error { return s.db.Close() }
