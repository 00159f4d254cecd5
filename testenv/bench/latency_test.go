package bench_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/cli"
	"github.com/auditfeed/auditfeed/testenv/pg"
)

// live is a running publisher and a consumer of its feed. It times each expected
// edit from just before its commit until the consumer has it.
type live struct {
	*rig
	stop func()

	mu         sync.Mutex
	started    map[string]time.Time // by event id
	took       []time.Duration
	unexpected int // the other events that have arrived
	err        error
}

// startLive publishes the edits that are there, and then starts run and the consumer.
func (r *rig) startLive(source string, edits int, flags ...string) *live {
	_, feed := r.publish(source, edits)
	p := cli.Start(r, append([]string{"run", "--brokers", r.brokers, "--feed", feed, "--source", source, "--sign-key", r.key, "--no-election"}, flags...)...)
	reader, err := consumer.Open(consumer.Config{Brokers: []string{r.brokers}, Feed: feed})
	r.must(err)
	l := &live{rig: r, started: map[string]time.Time{}}
	ctx, cancel := context.WithCancel(r.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		err := reader.Read(ctx, consumer.Options{Streams: []string{"edits"}, Follow: true, Latest: true}, l.handle)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.err = err
	})
	l.stop = func() {
		p.Kill()
		cancel()
		wg.Wait()
		reader.Close()
	}
	time.Sleep(5 * time.Second) // for the reads that follow a start, and for the consumer to find the topic's end
	return l
}

func (l *live) handle(_ context.Context, batch *consumer.Batch) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range batch.Events {
		at, ok := l.started[e.EventID]
		if !ok {
			l.unexpected++
			continue
		}
		if err := hasOldValues(e); err != nil {
			return err
		}
		l.took = append(l.took, time.Since(at))
		delete(l.started, e.EventID)
	}
	return nil
}

// expect starts the clock for edit n of input table t.
func (l *live) expect(t, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.started[fmt.Sprint(dsID(t), ":", n)] = time.Now()
}

// awaitAll waits for the expected edits, and returns their times since its last call.
func (l *live) awaitAll() (took []time.Duration) {
	testenv.Eventually(l, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.must(l.err)
		if len(l.started) > 0 {
			return fmt.Errorf("%d edits have not arrived", len(l.started))
		}
		took, l.took = l.took, nil
		return nil
	})
	return took
}

func (l *live) backfilled() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unexpected
}

// load makes 1,000 edits a second, to the input tables in turn. It shares the cores
// with what it measures, so each edit is one statement that was planned beforehand.
type load struct {
	*live
	conn    *pgx.Conn
	written int // with the edits that the tables began with
}

func (r *rig) startLoad(source string, edits int) *load {
	conn, err := pgx.Connect(r.Context(), source)
	r.must(err)
	r.Cleanup(func() { conn.Close(context.Background()) })
	_, err = conn.Exec(r.Context(), "SET plan_cache_mode = force_generic_plan")
	r.must(err)
	for t := 1; t <= inputTables; t++ {
		_, err = conn.Prepare(r.Context(), fmt.Sprint("edit", t), newEdit(t, "$1"))
		r.must(err)
	}
	l := &load{live: r.startLive(source, edits, "--config", cli.File(r, "c.yaml", "source: {wal: {poll: 100ms}}")), conn: conn, written: edits}
	l.measure("warming up", lasting(3*time.Second))
	return l
}

func lasting(d time.Duration) (done func() bool) {
	end := time.Now().Add(d)
	return func() bool { return time.Now().After(end) }
}

// measure commits ten edits every 10 ms until done, and returns the 99th percentile, in seconds.
func (l *load) measure(name string, done func() bool) float64 {
	began, first := time.Now(), l.written
	for !done() {
		var batch pgx.Batch
		for range 10 {
			t, n := 1+l.written%inputTables, 1+l.written/inputTables
			batch.Queue(fmt.Sprint("edit", t), n)
			l.expect(t, n)
			l.written++
		}
		l.must(l.conn.SendBatch(l.Context(), &batch).Close())
		time.Sleep(time.Until(began.Add(time.Duration(l.written-first) * time.Millisecond)))
	}
	rate := float64(l.written-first) / time.Since(began).Seconds()
	took := l.awaitAll()
	fmt.Printf("  %-20s %6d edits at %4.0f a second: median %v, 99th percentile %v\n", name, len(took), rate,
		quantile(took, 0.5).Round(time.Millisecond), quantile(took, 0.99).Round(time.Millisecond))
	return quantile(took, 0.99).Seconds()
}

func BenchmarkLatency(b *testing.B) {
	const (
		steadyFor = 15 * time.Second
		big       = inputTables + 1 // an input table that comes into view later
	)
	r := newRig(b)
	edits := max(rows/1000, 1) * inputTables

	fmt.Printf("From commit to consumer, with a 100 ms poll, over %d WAL tables of %d rows and their data tables\n", inputTables, edits/inputTables)
	source := r.database(ownWALs(inputTables, edits), []string{"CREATE SCHEMA aside", "SET search_path = aside, public"}, inputTable(big, rows))
	l := r.startLoad(source, edits)
	steady := l.measure("steady", lasting(steadyFor))
	pg.Exec(b, source, "ALTER TABLE aside."+dataTable(big)+" SET SCHEMA public", "ALTER TABLE aside."+walTable(big)+" SET SCHEMA public")
	timeUp := lasting(steadyFor)
	during := l.measure("during a backfill", func() bool { return l.backfilled() >= rows || l.backfilled() > 0 && timeUp() })
	l.stop()

	fmt.Println("The same with tables ten times as long, and indexed")
	l = r.startLoad(r.database(ownWALs(inputTables, 10*edits), indexes(inputTables)), 10*edits)
	long := l.measure("steady", lasting(steadyFor))
	l.stop()

	atMost("seconds at the 99th percentile", steady, 0.25)
	atMost("the same during a backfill", during, 5)
	atMost("the 99th percentile of the long tables against the short", long/steady, 2)
}
