package sourcetest

import (
	"testing"

	"github.com/auditfeed/auditfeed/checkpoint"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/testenv/broker"
)

// ThroughKafka saves a snapshot in the Kafka checkpoint store, and returns what a
// new store loads. A package that calls it needs testenv.Main as its TestMain.
func ThroughKafka(t testing.TB, snapshot []byte) []byte {
	t.Helper()
	const partSize = 512 << 10
	log := kafka.Log{Client: broker.Client(t), Spec: kafka.Spec{Name: broker.Feed() + ".checkpoints", Partitions: 1, Compacted: true}}
	if err := checkpoint.NewKafka(log, partSize).Save(t.Context(), "state", snapshot); err != nil {
		t.Fatal(err)
	}
	loaded, err := checkpoint.NewKafka(log, partSize).Load(t.Context(), "state")
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}
