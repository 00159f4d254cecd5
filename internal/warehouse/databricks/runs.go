package databricks

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

const (
	jobTimeline  = "system.lakeflow.job_run_timeline"
	taskTimeline = "system.lakeflow.job_task_run_timeline"
)

// RunsToken implements warehouse.Scheduler. It is the token that Probe gives.
func (w *Warehouse) RunsToken(ctx context.Context) (string, error) { return w.round(ctx) }

// Runs folds the timelines' hourly slices into attempts. A repaired run or a
// retried task ends more than once, and each ending is an attempt of its own, so
// that a repair does not hide the failure before it. Ids are unique only within
// a workspace, so they are given as workspace/id.
func (w *Warehouse) Runs(ctx context.Context, since time.Time, each func(source.Run) error) error {
	const order = "workspace_id, job_id, job_run_id, is_task, task_key, period_start_time, period_end_time, run_id, result_state"
	fold := attempts{each: each}
	err := w.Select(ctx, w.slicesSince(since), order, func(_ []source.Field, cells [][]byte) error {
		return fold.add(slice{
			subject: subject{
				job: string(cells[0]) + "/" + string(cells[1]), run: string(cells[0]) + "/" + string(cells[2]),
				isTask: string(cells[3]) == "1", task: string(cells[4]),
			},
			id: string(cells[5]), start: warehouse.ParseTime(cells[6]), end: warehouse.ParseTime(cells[7]),
			result: string(cells[8]), code: string(cells[9]),
		})
	})
	if failed, ok := errors.AsType[*statementError](err); ok && unseen(err) {
		return refusal.Setting(fmt.Errorf("read Databricks' job runs: %w", failed),
			"enable the schema system.lakeflow, and grant USE CATALOG on system, and USE SCHEMA and SELECT on system.lakeflow")
	}
	if err != nil {
		return err
	}
	return fold.flush()
}

// slicesSince selects every slice of the runs that are wanted, however old: a
// run's start and its count of attempts must not depend on since. It reads both
// timelines in one statement, so that no task is newer than its job.
func (w *Warehouse) slicesSince(since time.Time) string {
	const period = "period_start_time, period_end_time, result_state, termination_code"
	where := ""
	if w.settings.workspace != "" {
		where = " WHERE workspace_id = " + literal(w.settings.workspace)
	}
	sql := "SELECT workspace_id, job_id, run_id AS job_run_id, 0 AS is_task, '' AS task_key, run_id, " + period + " FROM " + jobTimeline + where +
		" UNION ALL SELECT workspace_id, job_id, job_run_id, 1, task_key, run_id, " + period + " FROM " + taskTimeline + where
	if since.IsZero() {
		return sql
	}
	const run = "OVER (PARTITION BY workspace_id, job_id, job_run_id)"
	return fmt.Sprintf("SELECT * FROM (SELECT s.*, MAX(period_end_time) %[1]s AS last_seen,"+
		" MAX(CASE WHEN is_task = 0 THEN period_end_time END) %[1]s AS job_seen,"+
		" MAX(CASE WHEN is_task = 0 AND result_state IS NOT NULL THEN period_end_time END) %[1]s AS job_ended"+
		" FROM (%[2]s) s) r WHERE last_seen >= TIMESTAMP %[3]s OR job_ended IS NULL OR job_ended < job_seen",
		run, sql, literal(since.UTC().Format(time.DateTime)))
}

// subject is a run of a job, or one of the tasks in that run.
type subject struct {
	job, run, task string
	isTask         bool
}

// slice is one row of a timeline, or several in a row.
type slice struct {
	subject
	id           string // each try of a task has its own
	start, end   time.Time
	result, code string // empty until the last slice of an attempt
}

// attempts takes slices in order, and gives each attempt once it has seen it all.
type attempts struct {
	each    func(source.Run) error
	current slice
	number  int64 // of current among its subject's; zero before the first slice
}

func (a *attempts) add(s slice) error {
	same := a.number > 0 && s.subject == a.current.subject
	if same && s.id == a.current.id {
		if a.current.result == "" {
			a.current.end, a.current.result, a.current.code = s.end, s.result, s.code
			return nil
		}
		if s.result == a.current.result && s.end.Equal(a.current.end) {
			return nil // the last slice again
		}
	}
	if err := a.flush(); err != nil {
		return err
	}
	if !same {
		a.number = 0
	}
	a.current, a.number = s, a.number+1
	return nil
}

func (a *attempts) flush() error {
	if a.number == 0 {
		return nil
	}
	s := a.current
	run := source.Run{Origin: jobTimeline, Job: schemas.Job{
		JobSystem: "databricks", JobLevel: schemas.LevelJob, JobID: s.run, PipelineID: &s.job,
		Status: optional(s.result), Attempt: new(a.number),
	}}
	j := &run.Job
	if s.isTask {
		run.Origin, j.JobLevel, j.ObjectName = taskTimeline, schemas.LevelObject, &s.task
	}
	if !s.start.IsZero() {
		j.StartedAt = &s.start
	}
	// The end of an earlier slice is only the end of an hour.
	if s.result != "" && !s.end.IsZero() {
		j.EndedAt = &s.end
		if j.StartedAt != nil {
			j.DurationMS = new(s.end.Sub(s.start).Milliseconds())
		}
	}
	if s.code != "SUCCESS" {
		j.ErrorMessage = optional(s.code)
	}
	return a.each(run)
}
