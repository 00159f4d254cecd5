package demo

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"time"

	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/internal/retry"
)

// Editors work at a pace that a person can follow on a terminal.
type Editors struct {
	sim *sigma.Simulator
	// Edits counts the WAL entries that are committed.
	Edits int
}

// NewEditors makes some history in a SQLite or PostgreSQL database, for a feed to
// begin with.
func NewEditors(ctx context.Context, db *sql.DB, postgres bool) (*Editors, error) {
	e := &Editors{sim: sigma.New(db, sigma.Options{Seed: rand.Uint64(), Postgres: postgres, DataTables: true, NoRecord: true, Now: time.Now})}
	for range 12 {
		if err := e.edit(ctx); err != nil {
			return nil, err
		}
	}
	return e, e.stepJobsAndDDL(ctx, 0)
}

// Work edits, alters tables and runs jobs until ctx ends.
func (e *Editors) Work(ctx context.Context) error {
	step := context.WithoutCancel(ctx) // a step that is cut short could not be counted
	for n := 1; retry.Sleep(ctx, 300*time.Millisecond) == nil; n++ {
		if err := e.edit(step); err != nil {
			return err
		}
		if err := e.stepJobsAndDDL(step, n); err != nil {
			return err
		}
	}
	return nil
}

func (e *Editors) edit(ctx context.Context) error {
	_, err := e.sim.Step(ctx)
	if err == nil {
		e.Edits++
	}
	return err
}

func (e *Editors) stepJobsAndDDL(ctx context.Context, n int) (err error) {
	if n%6 == 0 {
		_, _, err = e.sim.StepJob(ctx)
	}
	if n%10 == 0 && err == nil {
		_, _, err = e.sim.StepDDL(ctx)
	}
	return err
}
