package checkpoint_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/auditfeed/auditfeed/checkpoint"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/broker"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func expect(t *testing.T, s checkpoint.Store, name string, want []byte) {
	t.Helper()
	if got, err := s.Load(t.Context(), name); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("load %s: %d bytes %.20q and %v, want %d bytes %.20q", name, len(got), got, err, len(want), want)
	}
}

func TestEveryStoreKeepsTheLatestOfEachNameAtAnySize(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not", "yet")
	log := kafka.Log{Client: broker.Client(t), Spec: kafka.Spec{Name: broker.Feed(), Partitions: 1, Compacted: true}}
	for name, open := range map[string]func() checkpoint.Store{
		"file":  func() checkpoint.Store { return checkpoint.NewFile(dir) },
		"kafka": func() checkpoint.Store { return checkpoint.NewKafka(log, 256<<10) },
	} {
		t.Run(name, func(t *testing.T) {
			rng, s := testenv.Rand(t), open()
			expect(t, s, "f.ddl", nil)
			if err := s.Save(t.Context(), "f.ddl", []byte("long ago")); err != nil {
				t.Fatal(err)
			}
			for _, size := range []int{1, 9 << 20, 256 << 10, 10} {
				data := make([]byte, size)
				for i := range data {
					data[i] = byte(rng.Uint32())
				}
				if err := s.Save(t.Context(), "f.edits", data); err != nil {
					t.Fatal(err)
				}
				expect(t, open(), "f.edits", data)
			}
			expect(t, open(), "f.ddl", []byte("long ago"))
			expect(t, open(), "f", nil)
		})
	}
}

// eagerLog compacts at every append, which is the worst that Kafka can do.
type eagerLog struct {
	records [][2][]byte // a nil key is a record that was compacted away
	// The append that makes failAt 0 fails, after storing its record if stored.
	failAt int
	stored bool
}

func (l *eagerLog) Append(_ context.Context, key, value []byte) (err error) {
	l.failAt--
	if l.failAt == 0 {
		err = errors.New("no answer")
		if !l.stored {
			return err
		}
	}
	for i, r := range l.records {
		if bytes.Equal(r[0], key) {
			l.records[i][0] = nil
		}
	}
	l.records = append(l.records, [2][]byte{key, value})
	return err
}

func (l *eagerLog) Bounds(context.Context) (start, end int64, err error) {
	return 0, int64(len(l.records)), nil
}

func (l *eagerLog) Read(_ context.Context, from, to int64, each func(key, value []byte)) error {
	for _, r := range l.records[from:to] {
		if r[0] != nil {
			each(r[0], r[1])
		}
	}
	return nil
}

func TestACheckpointInPartsTakesEffectOnlyWhenWhole(t *testing.T) {
	rng, log := testenv.Rand(t), new(eagerLog)
	s := checkpoint.NewKafka(log, 4)
	var whole []byte
	for i := range 300 {
		parts := 1 + rng.IntN(5)
		data := bytes.Repeat([]byte{byte(i)}, 4*parts)
		log.failAt, log.stored = 1+rng.IntN(2*parts), rng.IntN(2) == 0
		lastStored := log.failAt == parts && log.stored
		if err := s.Save(t.Context(), "f", data); err == nil || lastStored {
			whole = data
		}
		expect(t, checkpoint.NewKafka(log, 4), "f", whole)
		if rng.IntN(2) == 0 { // a restart
			s = checkpoint.NewKafka(log, 4)
			expect(t, s, "f", whole)
		}
	}
}

func TestReleasedPartsAreRead(t *testing.T) {
	log := new(eagerLog)
	for _, place := range []string{"0", "1"} {
		value, err := os.ReadFile("testdata/part-v1-" + place)
		if err != nil {
			t.Fatal(err)
		}
		log.records = append(log.records, [2][]byte{[]byte("f/a/" + place), value})
	}
	expect(t, checkpoint.NewKafka(log, 4), "f", []byte("two parts"))
}

func FuzzParts(f *testing.F) {
	part, _ := os.ReadFile("testdata/part-v1-0")
	f.Add(part, part)
	f.Fuzz(func(t *testing.T, a, b []byte) {
		log := &eagerLog{records: [][2][]byte{{[]byte("f/a/0"), slices.Clone(a)}, {[]byte("f/a/1"), slices.Clone(b)}}}
		if got, err := checkpoint.NewKafka(log, 4).Load(t.Context(), "f"); err != nil || len(got) > len(a)+len(b) {
			t.Fatalf("got %d bytes and %v", len(got), err)
		}
	})
}
