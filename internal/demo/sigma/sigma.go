// Package sigma simulates people editing Sigma input tables, and writes what
// Sigma would write to a SQLite or PostgreSQL database. It feeds the demo, and
// keeps a record of its own for tests to compare a feed against.
//
// It writes only the JSON keys that Sigma is known to write, so an entry never
// names its row, and addColumn never names its column. Where Sigma's form is
// unknown it writes each plausible one in turn.
package sigma

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// Naming says which WAL tables the edits go to.
type Naming int

// The forms of WAL.
const (
	PerTable      Naming = iota // SIGDS_WAL_DS_<ds uuid>
	PerConnection               // SIGDS_WAL_<connection uuid>
	Both                        // each input table starts in the connection's, and moves to its own
)

// Options shape a simulation. The zero Options write WAL tables to SQLite.
type Options struct {
	// Seed decides everything that is written, given the same calls and clock.
	Seed uint64
	// Postgres is true if the database is PostgreSQL.
	Postgres bool
	// Schema, if set, is an existing schema to create the tables in.
	Schema string
	Naming Naming
	// TextIDs stores ds_id as a hyphenated UUID, not as its 16 bytes.
	TextIDs bool
	// DataTables also writes each SIGDS_<ds uuid> table, with every row version.
	DataTables bool
	// TombstoneInPlace marks a deleted row's last version, and adds none.
	TombstoneInPlace bool
	// Tables is the most input tables to make. Zero means 3.
	Tables int
	// NoRecord keeps no record, so that a long run takes no more memory.
	NoRecord bool
	// Now is the clock. Nil means a simulated one, by which edits are seconds
	// apart and now and then out of order.
	Now func() time.Time
}

// Simulator is a team of editors. One goroutine at a time may call the methods
// that write, while any number read the Record. After a write fails, all later
// ones do.
type Simulator struct {
	Record

	db   *sql.DB
	opts Options
	rand *rand.Rand
	err  error

	clock      time.Time
	connection string
	tables     []*table
	created    map[string]bool // the WAL tables that exist
	job        hevoJob
	orders     orders
}

// New returns a Simulator that has written nothing yet. On SQLite, give db a
// busy timeout if anything else uses the file.
func New(db *sql.DB, opts Options) *Simulator {
	if opts.Tables <= 0 {
		opts.Tables = 3
	}
	s := &Simulator{
		db: db, opts: opts,
		rand:    rand.New(rand.NewPCG(opts.Seed, 0)),
		clock:   time.Date(2026, time.March, 17, 9, 0, 0, 0, time.UTC),
		created: map[string]bool{},
	}
	s.connection = s.uuid().String()
	return s
}

// Step commits one WAL entry, with its row versions, and returns it.
func (s *Simulator) Step(ctx context.Context) (Edit, error) {
	w := s.nextWrite()
	return w.edit, s.commit(ctx, append(w.wal, w.data...), w.edit)
}

// Steps commits n entries in one transaction, which is quicker than n Steps.
func (s *Simulator) Steps(ctx context.Context, n int) error {
	var statements []statement
	edits := make([]Edit, n)
	for i := range edits {
		w := s.nextWrite()
		edits[i] = w.edit
		statements = append(append(statements, w.wal...), w.data...)
	}
	return s.commit(ctx, statements, edits...)
}

// Held is an edit that has its number and is not fully committed. No other edit
// touches its row until it is.
type Held struct {
	Edit Edit

	sim        *Simulator
	row        *row
	rest       []statement
	unrecorded []Edit
}

// Hold makes an edit to one row and commits none of it, so that later edits
// overtake it. If no input table is ready to be edited, it first Steps until
// one is.
func (s *Simulator) Hold(ctx context.Context) (*Held, error) {
	w, r, err := s.lockedEdit(ctx)
	if err != nil {
		return nil, err
	}
	return &Held{Edit: w.edit, sim: s, row: r, rest: append(w.wal, w.data...), unrecorded: []Edit{w.edit}}, nil
}

// Lag is Hold, but commits the WAL entry and holds back only the row version.
func (s *Simulator) Lag(ctx context.Context) (*Held, error) {
	w, r, err := s.lockedEdit(ctx)
	if err != nil {
		return nil, err
	}
	return &Held{Edit: w.edit, sim: s, row: r, rest: w.data}, s.commit(ctx, w.wal, w.edit)
}

// Commit commits what was held back.
func (h *Held) Commit(ctx context.Context) error {
	if h.row == nil {
		return errors.New("sigma: the edit is already committed")
	}
	h.row.locked = false
	h.row = nil
	return h.sim.commit(ctx, h.rest, h.unrecorded...)
}

func (s *Simulator) lockedEdit(ctx context.Context) (write, *row, error) {
	for {
		if len(s.tables) > 0 {
			if t := pick(s.rand, s.tables); len(t.plan) == 0 {
				s.pickEditor(t)
				w, r := s.updateOrAddRow(t)
				r.locked = true
				// Later edits need the tables that this one would have created.
				return w, r, s.commit(ctx, t.takeSetup())
			}
		}
		if _, err := s.Step(ctx); err != nil {
			return write{}, nil, err
		}
	}
}

// commit runs statements in one transaction. The edits enter the record first,
// so that whoever sees one in the database also finds it there.
func (s *Simulator) commit(ctx context.Context, statements []statement, edits ...Edit) error {
	if s.err != nil {
		return s.err
	}
	if !s.opts.NoRecord {
		s.add(edits)
	}
	if err := transact(ctx, s.db, statements); err != nil {
		s.err = fmt.Errorf("simulate Sigma: %w", err)
	}
	return s.err
}

func (s *Simulator) now() time.Time {
	if s.opts.Now != nil {
		return s.opts.Now().UTC().Truncate(time.Millisecond)
	}
	s.clock = s.clock.Add(time.Duration(s.rand.IntN(40_000)) * time.Millisecond)
	if s.oneIn(10) {
		return s.clock.Add(-time.Minute)
	}
	return s.clock
}

func (s *Simulator) oneIn(n int) bool { return s.rand.IntN(n) == 0 }

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }
