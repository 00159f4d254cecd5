package jobs_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

var errDenied = refusal.Setting(errors.New("denied"), "grant it")

func wantProblem(t *testing.T, rig *sourcetest.Rig, table string) {
	t.Helper()
	if r := must(rig.Poll()); !strings.Contains(r.Problem, table) || r.Again != 0 {
		t.Fatalf("got %+v, want a settled report that names %s", r, table)
	}
}

func TestATableThatCannotBeReadHoldsUpNoOther(t *testing.T) {
	for name, block := range map[string]func(w *tables, table string){
		"locked at the probe":  func(w *tables, table string) { w.probeErrs = map[string]error{table: warehouse.ErrLocked} },
		"refused at the probe": func(w *tables, table string) { w.probeErrs = map[string]error{table: errDenied} },
		"locked at the read":   func(w *tables, table string) { w.readErrs = map[string]error{table: warehouse.ErrLocked} },
		"refused at the read":  func(w *tables, table string) { w.readErrs = map[string]error{table: errDenied} },
	} {
		t.Run(name, func(t *testing.T) {
			w := &tables{jobs: []string{"a,1,Completed"}}
			rig := sourcetest.HevoRig(t, w)
			want(t, rig, "job a succeeded")

			block(w, "job_details")
			w.jobs = append(w.jobs, "b,2,Completed")
			w.objects = []string{"a,x,Completed", "b,x,Completed"}
			wantProblem(t, rig, "job_details")
			rig.Advance(time.Hour) // far longer than an object waits for a job that is absent
			wantProblem(t, rig, "job_details")
			took(t, rig, "object a/x succeeded")
			block(w, "")
			if e := want(t, rig, "job b succeeded", "object b/x succeeded")[1]; e.EventKey != sourcetest.Name+"/2" {
				t.Errorf("the object that waited has the key %s", e.EventKey)
			}

			block(w, "object_details")
			w.jobs = append(w.jobs, "c,3,Completed")
			w.objects = append(w.objects, "c,x,Completed")
			wantProblem(t, rig, "object_details")
			took(t, rig, "job c succeeded")
			block(w, "")
			if r := must(rig.Poll()); r.Problem != "" {
				t.Errorf("the problem stays: %s", r.Problem)
			}
			took(t, rig, "object c/x succeeded")
		})
	}
}

func TestWhatALockHidFromTheFirstReadIsStillBackfill(t *testing.T) {
	w := &tables{jobs: []string{"a,1,Completed"}, probeErrs: map[string]error{"job_details": warehouse.ErrLocked}}
	rig := sourcetest.HevoRig(t, w)
	wantProblem(t, rig, "job_details")
	w.probeErrs = nil
	rig.Restart()
	if e := want(t, rig, "job a succeeded")[0]; !e.Backfill {
		t.Error("it is not marked as backfill")
	}
}

func TestHiddenRowsRefuseOnlyTheFirstReadAndAMissingGrantEveryStart(t *testing.T) {
	denied := map[string]error{"job_details": errDenied}
	w := &tables{jobs: []string{"a,1,Completed"}, probeErrs: denied}
	rig := sourcetest.HevoRig(t, w)
	if _, err := rig.Poll(); !refusal.Is(err) {
		t.Errorf("hidden rows at the first read: %v", err)
	}
	w.probeErrs = nil
	want(t, rig, "job a succeeded")

	w.probeErrs = denied
	rig.Restart()
	wantProblem(t, rig, "job_details")

	w.probeErrs, w.readErrs = nil, denied
	rig.Restart()
	if _, err := rig.Poll(); !refusal.Is(err) {
		t.Errorf("a missing grant at a start: %v", err)
	}
}
