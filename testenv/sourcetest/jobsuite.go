package sourcetest

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv"
)

// Jobs runs the source of Hevo's jobs against a warehouse.
func Jobs(t *testing.T, open Open) {
	t.Run("EveryFieldAndEveryLateRow", func(t *testing.T) { everyField(t, open(t)) })
	t.Run("RandomJobsWithCrashesArePublishedOnce", func(t *testing.T) { randomJobs(t, open(t)) })
}

func everyField(t *testing.T, db DB) {
	w := &readCounter{Warehouse: db.Warehouse}
	rig := HevoRig(t, w)
	rig.Want() // the tables are absent
	db.run(t, db.createHevo(strings.ToUpper)...)
	db.run(t,
		db.insert("JOB_DETAILS", "'j1', 9007199254740993, 'MySQL', 'Lake', 1790000060000, 1790000150500, 'Completed', 'Historical', 90500, true, 1"),
		db.insert("OBJECT_DETAILS", "'j1', 'orders', 'shop.orders', 'Load', 1790000061, 1790000063, 'FAILED', 'Historical', 10, 7, 3, 6, 2"))
	at := func(ms int64) *time.Time { return new(time.UnixMilli(1790000000000 + ms).UTC()) }
	want := []schemas.Job{{
		JobSystem: "hevo", JobLevel: "job", JobID: "j1", PipelineID: new("9007199254740993"), Status: new("Completed"), Outcome: "succeeded",
		StartedAt: at(60_000), EndedAt: at(150_500), DurationMS: new(int64(90_500)),
		PipelineSource: new("MySQL"), PipelineDestination: new("Lake"), LoadMode: new("Historical"), CustomStage: new(true),
	}, {
		JobSystem: "hevo", JobLevel: "object", JobID: "j1", PipelineID: new("9007199254740993"), Status: new("FAILED"), Outcome: "failed",
		StartedAt: at(61_000), EndedAt: at(63_000), DurationMS: new(int64(2000)),
		ObjectName: new("orders"), EventName: new("shop.orders"), Stage: new("Load"), LoadMode: new("Historical"),
		InputRows: new(int64(10)), OutputRows: new(int64(7)), ErrorRows: new(int64(3)), BillableRows: new(int64(6)),
	}}
	for i, e := range rig.Want("job j1 succeeded", "object j1/orders failed") {
		if !reflect.DeepEqual(*e.Job, want[i]) || e.EventKey != Name+"/9007199254740993" {
			got, _ := json.Marshal(e.Job)
			wanted, _ := json.Marshal(want[i])
			t.Errorf("under %s\ngot  %s\nwant %s", e.EventKey, got, wanted)
		}
	}

	// These are stamped a minute before the row above, and all alike.
	var rows, lines []string
	for i := range 2500 {
		rows = append(rows, fmt.Sprintf("'late%04d', 1, 'MySQL', 'Lake', 1790000000000, NULL, 'In Progress', 'Incremental', 0, false, 2", i))
		lines = append(lines, fmt.Sprintf("job late%04d running", i))
	}
	db.run(t, db.insert("JOB_DETAILS", rows...))
	rig.Want(lines...)

	rig.Restart()
	rig.Want()
	w.awaitIdle(rig)
}

func randomJobs(t *testing.T, db DB) {
	rnd := testenv.Rand(t)
	h := NewHevo(rnd, db.Dialect)
	db.run(t, h.Create()...)
	rig := HevoRig(t, db.Warehouse)
	for range db.rounds(25) {
		for range 1 + rnd.IntN(6) {
			db.run(t, h.Next())
		}
		if rnd.IntN(2) == 0 {
			rig.Crash(rnd)
		}
		rig.Until(func() error { return h.Check(rig.Events()) })
	}
	rig.Take()
	rig.LoseCheckpoint()
	rig.Restart()
	rig.Want()
}
