package jobs_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

type scheduler struct {
	runs  []schemas.Job
	reads int
}

func (s *scheduler) add(id, task, status string, started time.Time) *schemas.Job {
	j := schemas.Job{JobSystem: "databricks", JobLevel: "job", JobID: id, PipelineID: new("nightly"), StartedAt: &started}
	if task != "" {
		j.JobLevel, j.ObjectName = "object", &task
	}
	if status != "" {
		j.Status, j.EndedAt = &status, new(started.Add(time.Minute))
	}
	s.runs = append(s.runs, j)
	return &s.runs[len(s.runs)-1]
}

func (s *scheduler) RunsToken(context.Context) (string, error) { return fmt.Sprint(len(s.runs)), nil }

func (s *scheduler) Runs(_ context.Context, since time.Time, each func(source.Run) error) error {
	s.reads++
	for _, j := range s.runs {
		if j.EndedAt == nil || j.EndedAt.After(since) {
			if err := each(source.Run{Job: j, Origin: "timeline"}); err != nil {
				return err
			}
		}
	}
	return nil
}

func TestRunsAndTheirTasksArePublishedOnce(t *testing.T) {
	s, now := &scheduler{}, time.Now()
	s.add("1", "load", "FAILED", now)
	s.add("1", "", "", now)
	rig := sourcetest.RunsRig(t, s)
	for _, e := range want(t, rig, "job 1 running", "object 1/load failed") {
		if e.EventKey != "wh/nightly" || !e.Backfill || *e.Origin != "timeline" {
			t.Errorf("got %+v", e)
		}
	}
	want(t, rig)
	if s.reads != 1 {
		t.Errorf("an idle poll made %d reads", s.reads-1)
	}
	s.add("1", "", "SUCCEEDED", now).Attempt = new(int64(2)) // a repaired run ends twice
	failed := s.add("1", "", "FAILED", now)
	failed.Attempt, failed.ErrorMessage = new(int64(1)), new("secret")
	want(t, rig, "job 1 failed", "job 1 succeeded")
	failed.ErrorMessage = nil
	rig.Restart()
	want(t, rig)
}

func TestARunThatArrivesVeryLateIsFoundByASweep(t *testing.T) {
	s := &scheduler{}
	rig := sourcetest.RunsRig(t, s)
	want(t, rig)
	s.add("hours", "", "SUCCEEDED", rig.Now().Add(-5*time.Hour))
	s.add("weeks", "", "SUCCEEDED", rig.Now().Add(-500*time.Hour))
	s.add("orphan", "load", "SUCCEEDED", rig.Now().Add(-500*time.Hour))
	want(t, rig, "job hours succeeded")
	rig.Advance(6 * time.Hour)
	if e := want(t, rig, "job weeks succeeded", "object orphan/load succeeded")[1]; e.EventKey != "wh/nightly" {
		t.Errorf("a task that knows its pipeline has key %s", e.EventKey)
	}
}

func TestEverySystemsStatusesHaveAnOutcome(t *testing.T) {
	for outcome, statuses := range map[string][]string{
		"scheduled": {"Scheduled", "SCHEDULED"},
		"running":   {"In Progress", "IN_PROGRESS", "EXECUTING", "CANCELLING", ""},
		"succeeded": {"Completed", "SUCCEEDED"},
		"partial":   {"COMPLETED_WITH_FAILURES", "Deferred with failures"},
		"failed":    {"FAILED", "FAILED_AND_AUTO_SUSPENDED", "TIMED_OUT", "ERROR"},
		"cancelled": {"CANCELLED"},
		"skipped":   {"SKIPPED", "DEFERRED", "BLOCKED"},
		"unknown":   {"Brand New"},
	} {
		for _, status := range statuses {
			s := &scheduler{}
			s.add("is:"+status, "", status, time.Now())
			want(t, sourcetest.RunsRig(t, s), "job is:"+status+" "+outcome)
		}
	}
}
