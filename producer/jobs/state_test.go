package jobs_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/producer/jobs"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/memfeed"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var update = flag.Bool("update", false, "write the golden snapshot; only for a new version")

// This also pins how a row is read and fingerprinted.
func TestVersion1IsStillRead(t *testing.T) {
	w := &tables{jobs: []string{"a,7,Completed,1790000000,1790000090,90", ",1"}, objects: []string{"a,x,Completed"}}
	state := jobs.NewState()
	poll := func(name string) []*schemas.Event {
		feed := memfeed.New(t, name, state)
		must(jobs.New(state, w, jobs.Options{Name: name}).Poll(t.Context(), feed))
		return feed.Events()
	}
	if *update {
		poll("wh")
		must(0, os.WriteFile("testdata/v1.snapshot", must(state.Snapshot()), 0o644))
	}
	must(0, state.Restore(must(os.ReadFile("testdata/v1.snapshot"))))
	w.objects = append(w.objects, "a,y,Completed")
	events := poll("wh")
	if got := sourcetest.Describe(events); !slices.Equal(got, []string{"object a/y succeeded"}) || events[0].EventKey != "wh/7" {
		t.Errorf("got %q", got)
	}
	if got := sourcetest.Describe(poll("another")); len(got) != 4 {
		t.Errorf("another source with the same rows got %q", got)
	}
}

func TestADamagedSnapshotIsRefused(t *testing.T) {
	good := must(os.ReadFile("testdata/v1.snapshot"))
	bad := [][]byte{append([]byte{2}, good[1:]...), append(slices.Clone(good), 0), append(slices.Clone(good[:len(good)-2]), 9, 0)}
	for n := range good {
		bad = append(bad, good[:n])
	}
	for _, snapshot := range bad {
		if jobs.NewState().Restore(snapshot) == nil {
			t.Errorf("%x was accepted", snapshot)
		}
	}
}

func FuzzRestore(f *testing.F) {
	f.Add(must(os.ReadFile("testdata/v1.snapshot")))
	f.Fuzz(func(t *testing.T, snapshot []byte) {
		state := jobs.NewState()
		if state.Restore(snapshot) != nil {
			return
		}
		first := must(state.Snapshot())
		if err := state.Restore(first); err != nil || !bytes.Equal(first, must(state.Snapshot())) {
			t.Fatalf("the snapshot changed in a round trip: %v", err)
		}
	})
}

// foldOnly is a topic that keeps nothing, so that the state can be weighed.
type foldOnly struct {
	producer.Output
	state  *jobs.State
	events int
}

func (f *foldOnly) Append(_ context.Context, e *schemas.Event) error {
	e.SourceName = new("wh")
	f.state.Fold(e)
	f.events++
	return nil
}

// weigh publishes n jobs, restarts from what store gives back of the snapshot,
// and returns the state's bytes a row.
func weigh(t testing.TB, n int, store func([]byte) []byte) (snapshot, heap float64) {
	w := &tables{frozen: true}
	for i := range n {
		w.jobs = append(w.jobs, fmt.Sprintf("00000000-0000-4000-8000-%012d,%d,Completed,1790000000,1790000090,90", i, i%200))
	}
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	out := &foldOnly{Output: memfeed.New(t, "wh", nil), state: jobs.NewState()}
	before := inUse()
	must(jobs.New(out.state, w, jobs.Options{Name: "wh"}).Poll(t.Context(), out))
	heap = inUse() - before

	stored := must(out.state.Snapshot())
	out.state = jobs.NewState()
	must(0, out.state.Restore(store(stored)))
	must(jobs.New(out.state, w, jobs.Options{Name: "wh"}).Poll(t.Context(), out))
	if out.events != n {
		t.Fatalf("%d events for %d rows and a restart", out.events, n)
	}
	return float64(len(stored)) / float64(n), heap / float64(n)
}

func TestARowNeedsUnder32BytesOfState(t *testing.T) {
	if snapshot, heap := weigh(t, 50_000, bytes.Clone); snapshot >= 32 || heap >= 32 {
		t.Errorf("a row takes %.1f bytes in the snapshot and %.1f in memory", snapshot, heap)
	}
}

func BenchmarkStateOfAMillionRows(b *testing.B) {
	var snapshot, heap float64
	for b.Loop() {
		snapshot, heap = weigh(b, 1_000_000, func(snapshot []byte) []byte { return sourcetest.ThroughKafka(b, snapshot) })
	}
	b.ReportMetric(snapshot, "snapshot-B/row")
	b.ReportMetric(heap, "heap-B/row")
}
