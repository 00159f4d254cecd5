package bench_test

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/cli"
)

// pipe only moves the bytes of each WAL, sorted, and of each data table, as stored.
// Records are keyed by their first column, idempotent and in lz4.
func (r *rig) pipe(source string) contender {
	var script strings.Builder
	for t := 1; t <= inputTables; t++ {
		fmt.Fprintf(&script, "COPY (SELECT * FROM %s ORDER BY edit_num) TO STDOUT;\nCOPY %s TO STDOUT;\n", walTable(t), dataTable(t))
	}
	scriptFile := cli.File(r, "copy.sql", script.String())
	return contender{"psql COPY | kcat", func() sample {
		topic := broker.Feed()
		r.newTopic(topic)
		copyOut := exec.Command(r.psql, "-X", "-q", "-f", scriptFile, source)
		produce := exec.Command(r.kcat, "-P", "-b", r.brokers, "-t", topic, "-K", "\t", "-z", "lz4", "-X", "enable.idempotence=true")
		out, in, err := os.Pipe()
		r.must(err)
		copyOut.Stdout, produce.Stdin = in, out
		s := r.measure(copyOut, produce)
		if got := r.count(topic); got != 2*rows {
			r.Fatalf("the pipe moved %d rows of %d", got, 2*rows)
		}
		broker.Delete(r, topic)
		return s
	}}
}

// Debezium gets large batches and queues, lz4, and JSON without schemas, which is
// the cheapest converter that Kafka Connect ships. Like the others, it writes to
// one topic, which is made beforehand.
const (
	workerSettings = `bootstrap.servers=%s
listeners=http://127.0.0.1:%d
offset.storage.file.filename=%s
plugin.discovery=service_load
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
key.converter.schemas.enable=false
value.converter.schemas.enable=false
producer.enable.idempotence=true
producer.compression.type=lz4
producer.batch.size=524288
producer.linger.ms=50
producer.buffer.memory=134217728
`
	connectorSettings = `name=%[1]s
connector.class=io.debezium.connector.postgresql.PostgresConnector
topic.prefix=%[1]s
database.hostname=%[2]s
database.port=%[3]s
database.dbname=%[4]s
database.user=postgres
database.password=unused
plugin.name=pgoutput
slot.name=%[1]s
slot.drop.on.stop=true
table.include.list=public.sigds_.*
message.key.columns=public.sigds_wal_.*:ds_id;public.sigds_[0-9a-f].*:ID
transforms=oneTopic
transforms.oneTopic.type=org.apache.kafka.connect.transforms.RegexRouter
transforms.oneTopic.regex=.+
transforms.oneTopic.replacement=%[1]s
snapshot.mode=initial_only
snapshot.fetch.size=20000
max.batch.size=8192
max.queue.size=32768
poll.interval.ms=10
extended.headers.enabled=false
`
)

// debezium copies both sets of tables, and is timed from its first record in the
// topic to its last. Its CPU time includes its start-up.
func (r *rig) debezium(source string) contender {
	home := testenv.Need(r, "debezium")
	u, err := url.Parse(source)
	r.must(err)
	return contender{"Debezium snapshot", func() (s sample) {
		topic := broker.Feed()
		r.newTopic(topic)
		port, err := testenv.FreePort()
		r.must(err)
		p, err := testenv.Start(exec.Command("java", "-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
			"-cp", filepath.Join(home, "libs", "*"), "org.apache.kafka.connect.cli.ConnectStandalone",
			cli.File(r, "worker.properties", fmt.Sprintf(workerSettings, r.brokers, port, filepath.Join(r.TempDir(), "offsets"))),
			cli.File(r, "connector.properties", fmt.Sprintf(connectorSettings, topic, u.Hostname(), u.Port(), u.Path[1:]))))
		r.must(err)
		defer p.Kill()
		peak := make(chan int, 1)
		go func() { peak <- watchMemory(p) }()

		first := r.awaitCount(p, topic, 1)
		s.wall = r.awaitCount(p, topic, 2*rows).Sub(first)
		p.Signal(syscall.SIGTERM) // so that it drops its replication slot
		s.peakMB = <-peak
		s.cpu = cpuTime(p)
		broker.Delete(r, topic)
		return s
	}}
}

// awaitCount returns when a process has brought a topic to n records.
func (r *rig) awaitCount(p *testenv.Process, topic string, n int) time.Time {
	client := broker.Client(r)
	for limit := time.After(15 * time.Minute); ; {
		total := 0
		for i := range partitions {
			_, end, err := client.Bounds(r.Context(), kafka.Partition{Topic: topic, Index: i})
			r.must(err)
			total += int(end)
		}
		if total >= n {
			return time.Now()
		}
		select {
		case <-time.After(200 * time.Millisecond):
			continue
		case <-p.Done():
		case <-limit:
		}
		r.Fatalf("%s has %d records of %d:\n%s", topic, total, n, p.Output())
	}
}
