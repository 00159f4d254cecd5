package bench_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/checkpoint"
	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/seal"
	"github.com/auditfeed/auditfeed/producer/wal"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/cli"
	"github.com/auditfeed/auditfeed/testenv/pg"
)

func BenchmarkBackfill(b *testing.B) {
	r := newRig(b)
	source := r.database(oneWAL(rows)...)
	pipe, ours := r.pipe(source, rows), r.backfill("auditfeed, signed", source, rows)
	pipe.run() // both warm the broker's compiler
	ours.run()
	fmt.Printf("Backfill of %d rows\n", rows)
	m := race(runs, pipe, ours, r.debezium(source, rows))
	atMost("time against the pipe's", ratio(m[1], m[0]), 1.25)
	atMost("time against Debezium's", ratio(m[1], m[2]), 0.25)
	atMost("peak MB", float64(m[1].peakMB), 128)
}

func BenchmarkShapes(b *testing.B) {
	r := newRig(b)
	plain, many, old := r.database(oneWAL(rows)...), r.database(ownWALs(2000, rows/2000)...), r.database(append(oneWAL(rows), dataTables(rows)...)...)
	_, feed := r.publish(old, rows)
	sample := cli.Run(b, 0, "replay", "--brokers", r.brokers, "--feed", feed, "--kind", "edit", "--ds-id", inName(1)).Stdout
	if sample == "" || strings.Contains(sample, `"old_state":"unknown"`) {
		b.Fatal("the old values were not found")
	}
	fmt.Printf("Other shapes of %d rows\n", rows)
	m := race(runs, r.backfill("one WAL table", plain, rows), r.backfill("2,000 WAL tables", many, rows), r.backfill("with old values", old, rows))
	atMost("time over 2,000 tables against one", ratio(m[1], m[0]), 2)
	atMost("time with old values against without", ratio(m[2], m[0]), 2)
}

func BenchmarkTenfold(b *testing.B) {
	r := newRig(b)
	one, ten := r.database(oneWAL(rows)...), r.database(oneWAL(10*rows)...)
	fmt.Println("Ten times the rows")
	m := race(runs, r.backfill(fmt.Sprint(rows, " rows"), one, rows), r.backfill(fmt.Sprint(10*rows, " rows"), ten, 10*rows))
	atMost("growth of time", ratio(m[1], m[0]), 12)
	atMost("growth of memory", float64(m[1].peakMB)/float64(m[0].peakMB), 1.5)
}

func BenchmarkReading(b *testing.B) {
	r := newRig(b)
	source := r.database(oneWAL(rows)...)
	_, feed := r.publish(source, rows)
	reader := func(name string, cmd func() *exec.Cmd) contender {
		return contender{name, func() sample { return r.measure(r.discarding(cmd())) }}
	}
	fmt.Printf("Reading %d events\n", rows)
	m := race(runs, r.backfill("publishing them", source, rows),
		reader("replay to JSON Lines", func() *exec.Cmd { return r.command(feed, "replay") }),
		reader("kcat", func() *exec.Cmd {
			return exec.Command(r.kcat, "-C", "-q", "-e", "-b", r.brokers, "-t", feed+".edits", "-X", "fetch.wait.max.ms=10")
		}),
		reader("verify", func() *exec.Cmd { return r.command(feed, "verify", "--public-key", r.key+".pub") }))
	atMost("replay's time against publishing's", ratio(m[1], m[0]), 1)
	atMost("replay's peak MB", float64(m[1].peakMB), 256)
	atMost("verify's time against kcat's", ratio(m[3], m[2]), 2)
}

func BenchmarkRestart(b *testing.B) {
	r := newRig(b)
	source := r.database(oneWAL(rows)...)
	_, feed := r.publish(source, rows)
	key, err := seal.ReadPrivate(r.key)
	r.must(err)
	recovery := contender{"recovery of the edits topic", func() sample {
		began, client, stream := time.Now(), broker.Client(b), feed+".edits"
		s, err := journal.NewWriter(journal.Config{
			Kafka: client, Topic: kafka.Spec{Name: stream}, Feed: feed, Stream: stream, TransactionalID: stream, Key: key,
			Store: checkpoint.NewKafka(kafka.Log{Client: client, Spec: kafka.Spec{Name: feed + ".checkpoints"}}, 512<<10),
		}).Open(b.Context(), wal.NewState())
		r.must(err)
		defer func() { r.must(s.Close(b.Context())) }()
		return sample{wall: time.Since(began)}
	}}
	next := rows/200 + 1
	whole := contender{"run --once with one new edit", func() sample {
		pg.Exec(b, source, "INSERT INTO "+sharedWAL+" "+entries(1, 1, next, next, "now()"))
		next++
		return r.measure(r.command(feed, "run", "--once", "--source", source, "--sign-key", r.key))
	}}
	fmt.Printf("Restart after %d edits\n", rows)
	m := race(runs, recovery, whole)
	atMost("seconds to recover", m[0].wall.Seconds(), 2)
}
