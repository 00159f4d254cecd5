package editors

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
)

// InputTable is a plain input table on PostgreSQL, for what the simulator cannot do:
// several writers at once, a restore and a purge. Its first edits add four rows, and
// each later one writes a value of its own to the next row in turn. It keeps a record
// of every WAL row that it ever had, and is safe for concurrent use.
type InputTable struct {
	DSID string
	// WAL and Data name its two tables.
	WAL, Data string

	db *sql.DB
	// restoring is held by Restore, and shared by all else that writes.
	restoring sync.RWMutex

	mu     sync.Mutex
	rows   []Row
	latest []int // by edit number less one, the row's index in rows; a purge leaves it
}

const (
	// ValuePrefix begins every value that an InputTable writes.
	ValuePrefix = "confidential-"
	// ActorSuffix ends the address of each of its editors.
	ActorSuffix = "@example.com"

	column   = "SAKZ1N4J3M"
	dataRows = 4
)

// Row is a WAL row of an InputTable. No two have the same At.
type Row struct {
	EditNum              int64
	At                   time.Time
	Actor                string
	RawEdit, RawMetadata string
	// OldValue and Value are the cell's before and after the edit. Empty means null.
	OldValue, Value string

	// InOrder is true if it was committed before any later transaction took a number.
	InOrder bool
	// RemovedAfter is how many rows the record had when this one was removed, or zero
	// while it is in the WAL.
	RemovedAfter int
	// Vacated is true if its removal left the number with no row, however briefly.
	Vacated bool
}

// NewInputTable makes one with some edits. It needs testenv.Real.
func (w *Warehouse) NewInputTable(edits int) *InputTable {
	w.t.Helper()
	id := uuid.NewString()
	suffix := strings.ReplaceAll(id, "-", "_")
	t := &InputTable{DSID: id, WAL: "sigds_wal_ds_" + suffix, Data: "sigds_" + suffix, db: w.DB}
	_, err := w.DB.Exec(`CREATE TABLE ` + t.WAL + ` (ds_id bytea, edit_num bigint, "timestamp" timestamptz, edit text, metadata text);
		CREATE TABLE ` + t.Data + ` ("ID" bytea, "SEQ_NUM" bytea, "ROW_VERSION" bigint, "TOMBSTONE_VERSION" bigint,
			"UPDATED_BY" text, "UPDATED_AT" timestamptz, "` + column + `" text)`)
	if err == nil {
		err = t.Append(w.t.Context(), edits, 0)
	}
	if err != nil {
		w.t.Fatal(err)
	}
	return t
}

// Rows returns the record, in the order in which the rows took their numbers. It
// includes those that are being committed.
func (t *InputTable) Rows() []Row {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.rows)
}

// Span returns the lowest and the highest edit number in the WAL.
func (t *InputTable) Span() (first, last int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return 1 + slices.IndexFunc(t.latest, func(i int) bool { return t.rows[i].RemovedAfter == 0 }), len(t.latest)
}

// Append makes n edits in one transaction, and waits for delay before it commits them,
// so that other writers can overtake it.
func (t *InputTable) Append(ctx context.Context, n int, delay time.Duration) error {
	t.restoring.RLock()
	defer t.restoring.RUnlock()
	return t.commit(ctx, "", n, delay)
}

// Restore takes the WAL and the data table back to just after an edit, and makes n
// other edits, which use the numbers again. A reader sees both steps at once.
func (t *InputTable) Restore(ctx context.Context, editNum, n int) error {
	t.restoring.Lock()
	defer t.restoring.Unlock()
	t.mu.Lock()
	for i, index := range t.latest[editNum:] {
		t.rows[index].RemovedAfter = len(t.rows)
		t.rows[index].Vacated = i >= n
	}
	t.latest = t.latest[:editNum]
	t.mu.Unlock()
	return t.commit(ctx, fmt.Sprintf(`DELETE FROM %s WHERE edit_num > %d; DELETE FROM %s WHERE "ROW_VERSION" > %[2]d`, t.WAL, editNum, t.Data), n, 0)
}

// Purge deletes the WAL's rows up to an edit. The data table keeps its versions.
func (t *InputTable) Purge(ctx context.Context, editNum int) error {
	t.restoring.RLock()
	defer t.restoring.RUnlock()
	t.mu.Lock()
	for _, index := range t.latest[:editNum] {
		if row := &t.rows[index]; row.RemovedAfter == 0 {
			row.RemovedAfter = len(t.rows)
			row.Vacated = true
		}
	}
	t.mu.Unlock()
	_, err := t.db.ExecContext(ctx, "DELETE FROM "+t.WAL+" WHERE edit_num <= $1", editNum)
	return err
}

// commit runs the statements in first, if any, and n edits in one transaction. The
// edits enter the record first, so that whoever sees one in the database finds it there.
func (t *InputTable) commit(ctx context.Context, first string, n int, delay time.Duration) error {
	rows, recorded := t.record(n)
	tx, err := t.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if first != "" {
		_, err = tx.ExecContext(ctx, first)
	}
	if err == nil {
		err = t.insert(ctx, tx, rows)
	}
	if err != nil {
		return errors.Join(err, tx.Rollback())
	}
	time.Sleep(delay)
	if err := tx.Commit(); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := recorded - n; i < recorded; i++ {
		t.rows[i].InOrder = len(t.rows) == recorded
	}
	return nil
}

// record adds the next n edits to the record, and returns them and its new length.
func (t *InputTable) record(n int) (rows []Row, recorded int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for range n {
		serial, editNum := len(t.rows), len(t.latest)+1
		row := Row{EditNum: int64(editNum), At: time.Now().UTC().Truncate(time.Millisecond), Actor: fmt.Sprint("editor", serial%7, ActorSuffix)}
		if serial > 0 && !row.At.After(t.rows[serial-1].At) {
			row.At = t.rows[serial-1].At.Add(time.Millisecond)
		}
		row.RawMetadata = fmt.Sprintf(`{"elementTitle":"Budget","userEmail":%q}`, row.Actor)
		row.RawEdit = fmt.Sprintf(`{"addRow":{"rowVersion":%d}}`, editNum)
		if previous := editNum - dataRows; previous > 0 {
			row.OldValue = t.rows[t.latest[previous-1]].Value
			row.Value = fmt.Sprint(ValuePrefix, serial+1)
			row.RawEdit = fmt.Sprintf(`{"updateRow":{"prevRowVersion":%d,"updates":{%q:{"type":"text","value":%q}}}}`, previous, column, row.Value)
		}
		t.rows = append(t.rows, row)
		t.latest = append(t.latest, serial)
	}
	return slices.Clone(t.rows[len(t.rows)-n:]), len(t.rows)
}

func (t *InputTable) insert(ctx context.Context, tx *sql.Tx, rows []Row) error {
	var (
		numbers                         []int64
		times                           []time.Time
		actors, edits, metadata, values []string
	)
	for _, r := range rows {
		numbers = append(numbers, r.EditNum)
		times = append(times, r.At)
		actors = append(actors, r.Actor)
		edits = append(edits, r.RawEdit)
		metadata = append(metadata, r.RawMetadata)
		values = append(values, r.Value)
	}
	_, err := tx.ExecContext(ctx, fmt.Sprintf(`WITH
		edits (n, at, actor, edit, metadata, value) AS (SELECT * FROM unnest($2::bigint[], $3::timestamptz[], $4::text[], $5::text[], $6::text[], $7::text[])),
		entries AS (INSERT INTO %s (ds_id, edit_num, "timestamp", edit, metadata) SELECT uuid_send($1::uuid), n, at, edit, metadata FROM edits)
		INSERT INTO %s SELECT decode(md5((n %% %d)::text), 'hex'), int8send(n %% %[3]d), n, NULL, actor, at, nullif(value, '') FROM edits`, t.WAL, t.Data, dataRows),
		t.DSID, numbers, times, actors, edits, metadata, values)
	return err
}

// Lock holds a table as ALTER TABLE or VACUUM FULL would, until unlock is called or
// the test ends. The name is as SQL spells it. It needs testenv.Real.
func (w *Warehouse) Lock(table string) (unlock func()) {
	w.t.Helper()
	tx, err := w.DB.BeginTx(w.t.Context(), nil)
	if err == nil {
		_, err = tx.Exec("LOCK TABLE " + table + " IN ACCESS EXCLUSIVE MODE")
	}
	if err != nil {
		w.t.Fatal(err)
	}
	return func() { _ = tx.Rollback() } // it fails only if the lock is gone already
}
