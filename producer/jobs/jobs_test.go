package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

func TestEachStateIsPublishedOnceThroughEveryCrash(t *testing.T) {
	w := &tables{
		jobs:    []string{"b,2,FAILED,1790000002", "a,1,Completed,1790000001", "a,1,In Progress,1790000001", ",1", "a,1,Scheduled", "a,1,Scheduled"},
		objects: []string{"a,x,Completed", "lost,x,Completed", "a,x,In Progress"},
	}
	for n, crashed := 0, true; crashed; n++ {
		for _, checkpoint := range []bool{false, true} {
			rig := sourcetest.HevoRig(t, w)
			rig.CrashAfter(n)
			crashed = !rig.Once()
			if checkpoint {
				rig.Checkpoint()
			}
			rig.Restart()
			events := want(t, rig, "job a scheduled", "job a running", "job a succeeded", "job b failed", "unreadable",
				"object a/x running", "object a/x succeeded", "object lost/x succeeded")
			for i, key := range strings.Fields("wh/1 wh/1 wh/1 wh/2 wh/hevo.job_details wh/1 wh/1 wh/") {
				if e := events[i]; e.EventKey != key || !e.Backfill {
					t.Errorf("crash after %d: event %d has key %s and backfill %t", n, i, e.EventKey, e.Backfill)
				}
			}
		}
	}
}

func TestARowIsUpdatedAppendedAndLoadedAgain(t *testing.T) {
	w := &tables{}
	rig := sourcetest.HevoRig(t, w)
	want(t, rig)
	w.jobs = []string{"a,1,Scheduled"}
	if want(t, rig, "job a scheduled")[0].Backfill {
		t.Error("a job that came after the first read is marked backfill")
	}
	w.jobs[0] = "a,1,In Progress,1790000000"
	want(t, rig, "job a running")
	w.jobs = append(w.jobs, "a,1,Completed,1790000000,1790000009,9,1")
	want(t, rig, "job a succeeded")
	w.jobs = []string{"a,1,Completed,1790000000,1790000009,9,2"}
	want(t, rig)
	w.jobs, w.objects = nil, []string{"a,x,Completed"} // the job's row is purged
	if e := wantOfOnePoll(t, rig, "object a/x succeeded")[0]; e.EventKey != "wh/1" || *e.Job.PipelineID != "1" {
		t.Errorf("the object has key %s", e.EventKey)
	}
}

func TestAnObjectWaitsBrieflyForItsJob(t *testing.T) {
	w := &tables{objects: []string{"soon,x,Completed", "late,x,Completed"}}
	rig := sourcetest.HevoRig(t, w)
	wantOfOnePoll(t, rig)
	reads := w.reads
	if report := must(rig.Poll()); report.Again <= 0 || w.reads != reads {
		t.Errorf("a poll during the wait made %d reads and reported %+v", w.reads-reads, report)
	}
	w.jobs = []string{"soon,1,Completed"}
	wantOfOnePoll(t, rig, "job soon succeeded", "object soon/x succeeded")

	rig.Advance(time.Minute)
	w.objects = append(w.objects, "newer,x,Completed")
	if e := wantOfOnePoll(t, rig, "object late/x succeeded")[0]; e.Job.PipelineID != nil || !e.Backfill {
		t.Errorf("the orphan has pipeline %v and backfill %t", e.Job.PipelineID, e.Backfill)
	}
	want(t, rig, "object newer/x succeeded")
	w.jobs = append(w.jobs, "late,2,Completed")
	rig.Restart()
	want(t, rig, "job late succeeded")
}

func TestTimesAndDurationsInAnyUnit(t *testing.T) {
	for _, c := range []struct{ cells, want string }{
		{"1790000000,1790000090,90", "14:13:20.000 14:14:50.000 90000"},
		{"1790000000123,1790000090123,90000", "14:13:20.123 14:14:50.123 90000"},
		{"1790000000123,1790000090123,90", "14:13:20.123 14:14:50.123 90000"},
		{"1790000000,1790000090,90000", "14:13:20.000 14:14:50.000 90000"},
		{"1790000000123456,1790000090123456789,", "14:13:20.123 14:14:50.123 null"},
		{"1790000000.250,1.79000009e12,", "14:13:20.250 14:14:50.000 null"},
		{"2026-09-21T14:13:20.123456Z,,5", "14:13:20.123 null 5"},
		{"1790000000,0,5", "14:13:20.000 null 5000"},
		{"1790000000000,,0", "14:13:20.000 null 0"},
		{"-1,soon,NaN", "null null null"},
	} {
		w := &tables{jobs: []string{"a,1,In Progress," + c.cells}}
		rig := sourcetest.HevoRig(t, w)
		j := want(t, rig, "job a running")[0].Job
		got := []string{"null", "null", "null"}
		for i, at := range []*time.Time{j.StartedAt, j.EndedAt} {
			if at != nil {
				got[i] = strings.TrimPrefix(at.UTC().Format("2006-01-02 15:04:05.000"), "2026-09-21 ")
			}
		}
		if j.DurationMS != nil {
			got[2] = fmt.Sprint(*j.DurationMS)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %s, want %s", c.cells, got, c.want)
		}
		rig.Restart() // what is finer than an event's milliseconds is not a new state
		want(t, rig)
	}
}

func TestOccurredAtIsNeverAGuess(t *testing.T) {
	rig := sourcetest.HevoRig(t, &tables{jobs: []string{"a,1,Scheduled,100", "a,1,In Progress,100", "a,1,Completed,100,200", "b,1,FAILED,300"}})
	for i, e := range want(t, rig, "job a scheduled", "job a running", "job a succeeded", "job b failed") {
		if want := []int64{0, 100, 200, 0}[i]; (e.OccurredAt == nil) != (want == 0) || want != 0 && e.OccurredAt.Unix() != want {
			t.Errorf("%s occurred at %v", e.Job.Outcome, e.OccurredAt)
		}
	}
}

func TestRowsWithoutAJobIDAreOneNotice(t *testing.T) {
	w := &tables{jobs: []string{",1,FAILED", " ,2,line\nbreak", strings.Repeat("x", 300) + ",3"}}
	rig := sourcetest.HevoRig(t, w)
	lines := strings.Split(want(t, rig, "unreadable")[0].Notice.Detail, "\n")
	if len(lines) != 4 || !strings.Contains(lines[0], "3 in all") || lines[1] != `job_id="" pipeline_id="1" status="FAILED"` {
		t.Errorf("the notice says %q", lines)
	}
	w.jobs = []string{w.jobs[2], "a,1,Completed", w.jobs[1], w.jobs[0]}
	want(t, rig, "job a succeeded")
	w.jobs = append(w.jobs, ",4")
	want(t, rig, "unreadable")
}

func TestSomeoneElsesTableIsNotQuoted(t *testing.T) {
	w := &tables{jobColumns: "status,salary", jobs: []string{"private,100"}}
	rig := sourcetest.HevoRig(t, w)
	if detail := want(t, rig, "unreadable")[0].Notice.Detail; strings.Contains(detail, "private") {
		t.Errorf("the notice says %q", detail)
	}
	w.jobs = append(w.jobs, "other,200")
	want(t, rig)
}

func TestTextThatIsNotUTF8IsQuoted(t *testing.T) {
	rig := sourcetest.HevoRig(t, &tables{jobs: []string{"\xfe,1,Completed", "\xff,1,Completed"}})
	want(t, rig, `job "\xfe" succeeded`, `job "\xff" succeeded`)
}

func TestAFailedReadIsRepeated(t *testing.T) {
	rig := sourcetest.HevoRig(t, &tables{jobs: []string{"a,1,Completed", "b,1,Completed"}, failAfter: 1})
	if _, err := rig.Poll(); !errors.Is(err, errCutShort) {
		t.Fatalf("got %v", err)
	}
	if !want(t, rig, "job a succeeded", "job b succeeded")[1].Backfill {
		t.Error("the failed read counted as the first")
	}
}

func TestIdlePollsReadOnlyAtASweep(t *testing.T) {
	w := &tables{jobs: []string{"a,1,Scheduled"}, frozen: true}
	rig := sourcetest.HevoRig(t, w)
	want(t, rig, "job a scheduled")
	w.jobs[0] = "a,1,Completed"
	for range 60 {
		rig.Advance(time.Minute)
		want(t, rig)
	}
	if w.reads != 1 {
		t.Errorf("%d reads in an idle hour", w.reads-1)
	}
	rig.Advance(6 * time.Hour)
	want(t, rig, "job a succeeded")
}

func TestOrderHoldsWhenTooManyRowsAreNewToSort(t *testing.T) {
	const n = 10_050
	w := &tables{}
	for _, status := range []string{"Completed", "In Progress"} {
		for i := range n {
			w.jobs = append(w.jobs, fmt.Sprintf("%d,1,%s", i, status))
		}
	}
	rig := sourcetest.HevoRig(t, w)
	rig.Once()
	states := map[string]string{}
	for _, e := range rig.Events() {
		states[e.Job.JobID] += e.Job.Outcome + " "
	}
	for i := range n {
		if got := states[fmt.Sprint(i)]; got != "running succeeded " {
			t.Fatalf("job %d was %q", i, got)
		}
	}
}

// censor cuts and masks as a journal may.
type censor struct{ producer.Output }

func (c censor) Append(ctx context.Context, e *schemas.Event) error {
	e.Truncated = true
	if e.Job == nil {
		e.Notice.Detail = ""
	} else if e.Job.ObjectName != nil {
		*e.Job.ObjectName = (*e.Job.ObjectName)[:3]
	}
	return c.Output.Append(ctx, e)
}

func TestACutEventIsNotRepeated(t *testing.T) {
	rig := sourcetest.HevoRig(t, &tables{jobs: []string{"a,1,FAILED"}, objects: []string{"a,long1,FAILED", "a,long2,FAILED", ",x"}})
	rig.Output = censor{rig.Feed}
	want(t, rig, "job a failed", "object a/lon failed", "object a/lon failed", "unreadable")
	rig.Restart()
	want(t, rig)
}
