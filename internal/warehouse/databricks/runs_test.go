package databricks

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
	standin "github.com/auditfeed/auditfeed/testenv/databricks"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

func (s *site) newTimelines() {
	const period = "period_start_time TIMESTAMP, period_end_time TIMESTAMP, result_state STRING, termination_code STRING"
	s.newSchema("lakeflow")
	s.exec("CREATE TABLE %s (workspace_id STRING, job_id STRING, run_id STRING, %s)", jobTimeline, period)
	s.exec("CREATE TABLE %s (workspace_id STRING, job_id STRING, job_run_id STRING, task_key STRING, run_id STRING, %s)", taskTimeline, period)
}

// addSlices takes each row as words, with - for null. Times are on the site's day.
func (s *site) addSlices(timeline string, rows ...string) {
	for i, row := range rows {
		cells := strings.Fields(row)
		for j, cell := range cells {
			switch {
			case cell == "-":
				cells[j] = "NULL"
			case strings.Contains(cell, ":"):
				cells[j] = "TIMESTAMP '2026-03-02 " + cell + ":00Z'"
			default:
				cells[j] = literal(cell)
			}
		}
		rows[i] = "(" + strings.Join(cells, ", ") + ")"
	}
	s.exec("INSERT INTO %s VALUES %s", timeline, strings.Join(rows, ", "))
}

func describeRun(r source.Run) string {
	j := r.Job
	words := []string{*j.PipelineID, j.JobID, fmt.Sprint("#", *j.Attempt), j.StartedAt.Format("15:04")}
	if j.EndedAt != nil {
		words = append(words, j.EndedAt.Format("15:04"), (time.Duration(*j.DurationMS) * time.Millisecond).String())
	}
	for _, text := range []*string{j.ObjectName, j.Status, j.ErrorMessage} {
		if text != nil {
			words = append(words, *text)
		}
	}
	return strings.Join(words, " ")
}

func TestRunsAreFoldedFromTheirSlices(t *testing.T) {
	s := newSite(t, bestEngine(t))
	s.newTimelines()
	s.addSlices(jobTimeline,
		"1 7 100 03:00 03:10 FAILED RUN_EXECUTION_ERROR", "1 7 100 01:30 02:00 - -", "1 7 100 02:00 03:00 - -",
		"1 7 100 05:50 06:00 - -", "1 7 100 06:00 06:05 SUCCEEDED SUCCESS", // the repair
		"1 7 101 01:00 01:01 SUCCEEDED SUCCESS", "1 7 101 01:00 01:01 SUCCEEDED SUCCESS",
		"1 8 102 01:20 02:00 - -",
		"2 7 100 06:10 06:20 CANCELLED USER_CANCELED")
	s.addSlices(taskTimeline,
		"1 7 100 load 900 01:31 02:00 - -", "1 7 100 load 900 02:00 03:09 FAILED RUN_EXECUTION_ERROR",
		"1 7 100 load 901 05:51 06:04 SUCCEEDED SUCCESS", "1 7 101 load 902 01:00 01:01 SUCCEEDED SUCCESS")
	all := []string{
		"1/7 1/100 #1 01:30 03:10 1h40m0s FAILED RUN_EXECUTION_ERROR",
		"1/7 1/100 #2 05:50 06:05 15m0s SUCCEEDED",
		"1/7 1/100 #1 01:31 03:09 1h38m0s load FAILED RUN_EXECUTION_ERROR",
		"1/7 1/100 #2 05:51 06:04 13m0s load SUCCEEDED",
		"1/7 1/101 #1 01:00 01:01 1m0s SUCCEEDED",
		"1/7 1/101 #1 01:00 01:01 1m0s load SUCCEEDED",
		"1/8 1/102 #1 01:20",
		"2/7 2/100 #1 06:10 06:20 10m0s CANCELLED USER_CANCELED",
	}
	for name, c := range map[string]struct {
		query string
		since time.Time
		want  []string
	}{
		"all":           {"", time.Time{}, all},
		"since 06:00":   {"", s.now().Add(-3 * time.Hour), slices.Concat(all[:4], all[6:])},
		"one workspace": {"&workspace_id=2", time.Time{}, all[7:]},
	} {
		var got []string
		check(t, s.openAs("token="+standin.Token+c.query, warehouse.Options{}).Runs(t.Context(), c.since, func(r source.Run) error {
			got = append(got, describeRun(r))
			return nil
		}))
		if !slices.Equal(got, c.want) {
			t.Errorf("%s:\ngot  %q\nwant %q", name, got, c.want)
		}
	}
}

func TestEachStateOfARunIsPublishedOnce(t *testing.T) {
	s := newSite(t, bestEngine(t), neverStopping)
	s.newTimelines()
	rig := sourcetest.RunsRig(t, s.open(warehouse.Options{}))
	s.addSlices(jobTimeline, "1 7 100 01:30 02:00 - -")
	rig.Want("job 1/100 running")
	s.addSlices(jobTimeline, "1 7 100 02:00 03:00 - -")
	rig.Want()

	// It fails and is repaired between two polls.
	s.addSlices(jobTimeline, "1 7 100 03:00 03:10 FAILED RUN_EXECUTION_ERROR", "1 7 100 04:00 04:10 SUCCEEDED SUCCESS")
	s.addSlices(taskTimeline, "1 7 100 load 901 04:01 04:09 SUCCEEDED SUCCESS")
	rig.Restart()
	for _, e := range rig.Want("job 1/100 failed", "job 1/100 succeeded", "object 1/100/load succeeded") {
		if e.EventKey != sourcetest.Name+"/1/7" {
			t.Errorf("the key is %s", e.EventKey)
		}
	}
	rig.Restart()
	rig.Want()
}

func TestRunsWithoutTheSystemTablesAreRefused(t *testing.T) {
	err := newSite(t, bestEngine(t)).open(warehouse.Options{}).Runs(t.Context(), time.Time{}, nil)
	wantRefusal(t, err, "enable the schema system.lakeflow")
}
