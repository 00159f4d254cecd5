package wal

import (
	"bytes"
	"compress/zlib"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
)

func TestSetsAgreeWithPlainLists(t *testing.T) {
	random := testenv.Rand(t)
	var universe []int64
	for i := range int64(6) {
		universe = append(universe, math.MinInt64+i, i-3, math.MaxInt64-i)
	}
	slices.Sort(universe)
	where := func(keep func(int64) bool) (s set) {
		for _, n := range universe {
			if keep(n) && len(s) > 0 && s[len(s)-1].last == n-1 {
				s[len(s)-1].last = n
			} else if keep(n) {
				s = append(s, run{n, n})
			}
		}
		return s
	}
	for range 2000 {
		var a set
		var b collector
		inA, inB := map[int64]int{}, map[int64]int{}
		for range random.IntN(30) {
			m, n := pick(random, universe), pick(random, universe)
			a.add(m)
			b.add(n)
			inA[m]++
			inB[n]++
			if random.IntN(10) == 0 {
				b.merge()
			}
		}
		b.merge()
		for name, c := range map[string][2]set{
			"add":       {a, where(func(n int64) bool { return inA[n] > 0 })},
			"has":       {a, where(a.has)},
			"repeated":  {b.repeated, where(func(n int64) bool { return inB[n] > 1 })},
			"union":     {a.union(b.numbers), where(func(n int64) bool { return inA[n]+inB[n] > 0 })},
			"intersect": {a.intersect(b.numbers), where(func(n int64) bool { return inA[n]*inB[n] > 0 })},
			"minus":     {a.minus(b.numbers), where(func(n int64) bool { return inA[n] > 0 && inB[n] == 0 })},
		} {
			if !slices.Equal(c[0], c[1]) {
				t.Fatalf("%s of %v and %v is %v, want %v", name, inA, inB, c[0], c[1])
			}
		}
	}
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// sampleState has something in every field of a ledger.
func sampleState() *State {
	s := NewState()
	edit := func(key, sourceName string, numbers ...int64) {
		for _, n := range numbers {
			s.Fold(&schemas.Event{Kind: schemas.KindEdit, EventKey: key, SourceName: &sourceName, Edit: &schemas.Edit{EditNum: n}})
		}
	}
	edit(dsA, "main", math.MinInt64, -1, 0, 1, 2, 5, math.MaxInt64)
	edit(dsB, "main", 1)
	edit(dsB, "other", 2)
	s.Fold(gapNotice(dsB, run{3, 9}, source.Table{}))
	s.Fold(conflictNotice(dsA, []source.Entry{{EditNum: 2}}, false))
	s.Fold(rangeNotices(dsA, schemas.NoticeRowsMissing, set{{1, 5}}, nil)[0])
	s.Fold(New(s, nil, Options{Name: "main"}).unreadableNotice(source.Table{Name: oldWAL}, "subject-1", ""))
	return s
}

func TestSnapshotsOfThisAndEarlierReleasesAreRead(t *testing.T) {
	want := sampleState()
	current, err := want.Snapshot()
	if err != nil {
		t.Fatal(err)
	}
	golden, err := os.ReadFile("testdata/snapshot-v1.bin")
	if err != nil {
		t.Fatal(err)
	}
	for _, snapshot := range [][]byte{current, golden} {
		got := NewState()
		if err := got.Restore(snapshot); err != nil || !reflect.DeepEqual(got.ledgers, want.ledgers) {
			t.Fatalf("restored %v (%v)", got.ledgers, err)
		}
		for n := 1; n < len(snapshot); n++ {
			if got.Restore(snapshot[:n]) == nil {
				t.Fatalf("read a snapshot that was cut to %d bytes", n)
			}
		}
		if got.Restore(append([]byte{snapshotVersion + 1}, snapshot[1:]...)) == nil {
			t.Fatal("read a snapshot of a later version")
		}
		if err := got.Restore(nil); err != nil || len(got.ledgers) > 0 {
			t.Fatalf("nil left %v (%v)", got.ledgers, err)
		}
	}
}

func FuzzSnapshot(f *testing.F) {
	f.Add(sampleState().encode())
	f.Fuzz(func(t *testing.T, plain []byte) {
		packed := bytes.NewBuffer([]byte{snapshotVersion})
		w, _ := zlib.NewWriterLevel(packed, zlib.NoCompression)
		if _, err := w.Write(plain); err != nil || w.Close() != nil {
			t.Fatal(err)
		}
		s, again := NewState(), NewState()
		if s.Restore(packed.Bytes()) != nil {
			return
		}
		for _, l := range s.ledgers {
			if !slices.Equal(l.published, l.published.union(nil)) {
				t.Fatalf("restored a malformed set: %v", l.published)
			}
		}
		snapshot, err := s.Snapshot()
		if err != nil || again.Restore(snapshot) != nil || !reflect.DeepEqual(s.ledgers, again.ledgers) {
			t.Fatalf("a restored state does not survive a snapshot (%v)", err)
		}
	})
}
