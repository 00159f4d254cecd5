package bench_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/internal/warehouse/postgres"
	"github.com/auditfeed/auditfeed/producer/wal"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/cli"
	"github.com/auditfeed/auditfeed/testenv/memfeed"
	"github.com/auditfeed/auditfeed/testenv/pg"
)

// counter is an Output that only folds and counts.
type counter struct {
	*memfeed.Feed
	state *wal.State
	n     int
}

func (c *counter) Append(_ context.Context, e *schemas.Event) error {
	c.n, e.SourceName = c.n+1, new("")
	c.state.Fold(e)
	return nil
}

func BenchmarkOneEdit(b *testing.B) {
	r := newRig(b)
	source := r.database(oneWAL(rows)...)
	scans := 0
	w, err := postgres.Open(source, warehouse.Options{OnStatement: func(sql string) {
		// The probe names the table too, but reads only its last pages.
		if strings.Contains(sql, sharedWAL) && strings.Contains(sql, "edit_num") {
			scans++
		}
	}})
	r.must(err)
	defer w.Close()
	state := wal.NewState()
	src, out := wal.New(state, w, wal.Options{}), &counter{Feed: memfeed.New(b, "", state), state: state}
	pollFor := func(d time.Duration) {
		for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
			report, err := src.Poll(b.Context(), out)
			if r.must(err); report.Wake != nil {
				<-report.Wake
				end = time.Now().Add(d)
			}
		}
	}
	pollFor(2 * time.Second)
	scans = 0
	pg.Exec(b, source, "INSERT INTO "+sharedWAL+" "+entries(7, 7, rows/200+1, rows/200+1, "now()"))
	pollFor(12 * time.Second) // until PostgreSQL's statistics have caught up too
	if out.n != rows+1 || scans == 0 {
		b.Fatalf("%d edits were published, after %d scans", out.n, scans)
	}
	fmt.Printf("One new edit in %d rows\n", rows)
	atMost("statements that scan the WAL", float64(scans), 2)
}

// stopwatch times each edit from just before its commit until a consumer has it.
type stopwatch struct {
	mu      sync.Mutex
	started map[string]time.Time
	took    []time.Duration
	others  int
}

func (s *stopwatch) handle(_ context.Context, batch *consumer.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range batch.Events {
		if at, ok := s.started[e.EventID]; ok {
			s.took = append(s.took, time.Since(at))
			delete(s.started, e.EventID)
		} else {
			s.others++
		}
	}
	return nil
}

func (s *stopwatch) count() (waiting, others int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.started), s.others
}

func BenchmarkLatency(b *testing.B) {
	const tables, each = 200, 1000
	r := newRig(b)
	big := ownWAL(tables + 1)
	source := r.database(append(ownWALs(tables, each), "CREATE SCHEMA aside", "CREATE TABLE aside."+big+walColumns,
		"INSERT INTO aside."+big+" "+entries(tables+1, tables+1, 1, rows, past))...)
	_, feed := r.publish(source, tables*each)
	cli.Start(b, "run", "--brokers", r.brokers, "--feed", feed, "--source", source, "--sign-key", r.key, "--no-election",
		"--config", cli.File(b, "c.yaml", "source: {wal: {poll: 100ms}}"))

	watch := &stopwatch{started: map[string]time.Time{}}
	reader, err := consumer.Open(consumer.Config{Brokers: []string{r.brokers}, Feed: feed})
	r.must(err)
	defer reader.Close()
	ctx, stop := context.WithCancel(b.Context())
	var wg sync.WaitGroup
	defer func() { stop(); wg.Wait() }()
	wg.Go(func() {
		_ = reader.Read(ctx, consumer.Options{Streams: []string{"edits"}, Follow: true, Latest: true}, watch.handle)
	})

	conn, err := pgx.Connect(b.Context(), source)
	r.must(err)
	defer conn.Close(context.Background())
	written := 0
	// edit commits ten edits every 10 ms, to the tables in turn, until done says so.
	edit := func(name string, done func(since time.Duration) bool) time.Duration {
		began, first := time.Now(), written
		for ; !done(time.Since(began)); time.Sleep(time.Until(began.Add(time.Duration(written-first) * time.Millisecond))) {
			var batch pgx.Batch
			watch.mu.Lock()
			for range 10 {
				t, n := 1+written%tables, each+1+written/tables
				batch.Queue("INSERT INTO "+ownWAL(t)+" VALUES (ds($1), $2, now(), edit($1, $2), metadata($1, $2))", t, n)
				watch.started[fmt.Sprint(strings.ReplaceAll(inName(t), "_", "-"), ":", n)] = time.Now()
				written++
			}
			watch.mu.Unlock()
			r.must(conn.SendBatch(b.Context(), &batch).Close())
		}
		rate := float64(written-first) / time.Since(began).Seconds()
		testenv.Eventually(b, func() error {
			if waiting, _ := watch.count(); waiting > 0 {
				return fmt.Errorf("%d edits have not arrived", waiting)
			}
			return nil
		})
		watch.mu.Lock()
		defer watch.mu.Unlock()
		took := watch.took
		watch.took = nil
		fmt.Printf("  %-20s %6d edits at %4.0f a second: median %v, 99th percentile %v\n", name, len(took), rate,
			quantile(took, 0.5).Round(time.Millisecond), quantile(took, 0.99).Round(time.Millisecond))
		return quantile(took, 0.99)
	}
	fmt.Println("From commit to consumer, over 200 WAL tables")
	time.Sleep(3 * time.Second) // for the first read after a start
	edit("warming up", func(since time.Duration) bool { return since > 3*time.Second })
	steady := edit("steady", func(since time.Duration) bool { return since > 15*time.Second })
	pg.Exec(b, source, "ALTER TABLE aside."+big+" SET SCHEMA public")
	during := edit("during a backfill", func(time.Duration) bool { _, others := watch.count(); return others >= rows })
	atMost("seconds at the 99th percentile", steady.Seconds(), 0.5)
	atMost("the same during a backfill", during.Seconds(), 5)
}
