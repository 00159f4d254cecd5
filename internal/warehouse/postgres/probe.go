package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
)

// Statistics arrive seconds after their commit, with nothing to announce them, so
// they are read this often even if the snapshot stays as it is.
const statisticsEvery = time.Second

// probes is what earlier probes saw.
type probes struct {
	sync.Mutex
	listings map[string]*listing // by survey.schemas
}

type listing struct {
	snapshot string
	at       time.Time
	tables   []*watched
}

// watched is one table, for as long as it has the same storage.
type watched struct {
	source.Table
	storage string
	// plain is true for an ordinary table whose pages the role may read.
	plain bool
	// data is true for an input table's data, whose WAL tells of every change.
	data     bool
	reported writes // by the latest listing
	token    string
	tail     tail
}

// writes are a table's counters in the server's statistics.
type writes struct{ inserted, altered int64 }

func (t *watched) changed() { t.token = rand.Text() }

// Probe takes one statement while nothing is written. Otherwise it compares each
// table's last pages, which show an append at once, and its statistics, which
// show every other write a few seconds late.
func (w *Warehouse) Probe(ctx context.Context, scope source.Scope) ([]source.Stamp, error) {
	w.probes.Lock()
	defer w.probes.Unlock()
	for tries := 1; ; tries++ {
		stamps, err := w.probe(ctx, scope)
		if !errors.Is(err, warehouse.ErrNoTable) || tries == 3 { // dropped since it was listed
			return stamps, err
		}
	}
}

func (w *Warehouse) probe(ctx context.Context, scope source.Scope) ([]source.Stamp, error) {
	s, err := w.survey(ctx, scope)
	if err != nil {
		return nil, err
	}
	if s.missing != nil {
		return nil, s.missing
	}
	all, err := w.list(ctx, s)
	if err != nil {
		return nil, err
	}
	var tables, due []*watched
	for _, t := range all {
		if !warehouse.Wanted(scope, t.Table) {
			continue
		}
		tables = append(tables, t)
		switch {
		case !t.plain || t.data || !s.scannable:
			t.token = s.snapshot
		case t.tail.snapshot != s.snapshot || t.tail.reported != t.reported:
			due = append(due, t)
		}
	}
	if err := w.compareTails(ctx, due, s.snapshot); err != nil {
		return nil, err
	}
	stamps := make([]source.Stamp, len(tables))
	for i, t := range tables {
		stamps[i] = source.Stamp{Table: t.Table, Token: t.token}
	}
	return stamps, nil
}

// list includes tables that the role may not read, so that a missing grant ends in
// a refusal and not in silence.
func (w *Warehouse) list(ctx context.Context, s survey) ([]*watched, error) {
	old := w.probes.listings[s.schemas]
	if old != nil && old.snapshot == s.snapshot && w.now().Sub(old.at) < statisticsEvery {
		return old.tables, nil
	}
	gone := map[source.Table]*watched{}
	if old != nil {
		for _, t := range old.tables {
			gone[t.Table] = t
		}
	}
	next := &listing{snapshot: s.snapshot, at: w.now()}
	sql := `SELECT n.nspname, c.relname, c.oid || '/' || c.relfilenode,
		(c.relkind = 'r' AND NOT c.relhassubclass AND NOT c.relrowsecurity AND has_table_privilege(c.oid, 'SELECT'))::int,
		pg_stat_get_tuples_inserted(c.oid), pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relnamespace IN (` + s.schemas + `) AND c.relkind IN ('r', 'p', 'f', 'v', 'm') ORDER BY c.oid`
	err := w.Query(ctx, sql, func(_ []source.Field, cells [][]byte) error {
		name := source.Table{Database: s.database, Schema: string(cells[0]), Name: string(cells[1])}
		t := gone[name]
		if t == nil || t.storage != string(cells[2]) {
			t = &watched{Table: name, storage: string(cells[2])}
			_, t.data = source.DataTable(name)
			w.Forget(name)
		}
		delete(gone, name)
		t.plain, t.reported = string(cells[3]) == "1", writes{number(cells[4]), number(cells[5])}
		next.tables = append(next.tables, t)
		return nil
	})
	if err != nil {
		return nil, err
	}
	for name := range gone {
		w.Forget(name)
	}
	// A wildcard gives a new listing each time that a schema comes or goes.
	if old == nil && len(w.probes.listings)%32 == 0 {
		w.probes.listings = map[string]*listing{}
	}
	w.probes.listings[s.schemas] = next
	return next.tables, nil
}
