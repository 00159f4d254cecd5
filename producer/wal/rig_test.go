package wal

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/internal/warehouse/postgres"
	"github.com/auditfeed/auditfeed/internal/warehouse/sqlite"
	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/memfeed"
	"github.com/auditfeed/auditfeed/testenv/pg"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	dsA = "aaaaaaaa-0000-4000-8000-000000000000"
	dsB = "bbbbbbbb-0000-4000-8000-000000000000"

	oldWAL = "SIGDS_WAL_cccccccc_0000_4000_8000_000000000000"
	walA   = "SIGDS_WAL_DS_aaaaaaaa_0000_4000_8000_000000000000"
	walB   = "SIGDS_WAL_DS_bbbbbbbb_0000_4000_8000_000000000000"
	dataA  = "SIGDS_aaaaaaaa_0000_4000_8000_000000000000"

	gapWait = 30 * time.Second
)

var epoch = time.Date(2026, time.March, 17, 12, 0, 0, 0, time.UTC)

// A rig is a Source between a real database and a feed in memory, on a clock
// that only the test moves.
type rig struct {
	testing.TB
	db       *sql.DB
	url      string
	postgres bool
	spy      *spy
	opts     Options
	feed     *memfeed.Feed
	out      producer.Output
	elapsed  atomic.Int64
	seen     int // the events that want has checked

	slowAfter time.Duration

	state  *State
	source *Source
	ctx    context.Context
	cancel context.CancelFunc
}

// onEach runs a test on SQLite and, with real peers, on PostgreSQL.
func onEach(t *testing.T, test func(*rig)) {
	t.Run("sqlite", func(t *testing.T) { test(onSQLite(t)) })
	if testenv.Real() {
		t.Run("postgres", func(t *testing.T) {
			r := newRig(t, "pgx", pg.URL(t))
			r.connect(postgres.Open(r.url, warehouse.Options{}))
			test(r)
		})
	}
}

func onSQLite(t testing.TB) *rig {
	path := filepath.Join(t.TempDir(), "warehouse.db")
	r := newRig(t, "sqlite", "file:"+path+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)&_pragma=synchronous(off)")
	r.connect(sqlite.Open("sqlite:"+path, warehouse.Options{Now: r.now}))
	return r
}

func newRig(t testing.TB, driver, url string) *rig {
	r := &rig{TB: t, url: url, postgres: driver == "pgx", state: NewState()}
	var err error
	r.db, err = sql.Open(driver, url)
	r.check(err)
	t.Cleanup(func() { r.db.Close() })
	r.check(r.db.Ping())
	r.opts = Options{Name: "main", GapWait: gapWait, Now: r.now}
	r.feed = memfeed.New(t, "main", r.state)
	r.out = r.feed
	return r
}

func (r *rig) connect(w warehouse.Warehouse, err error) {
	r.check(err)
	r.spy = &spy{Warehouse: w, calls: map[string]int{}, resume: make(chan struct{})}
	r.Cleanup(func() {
		r.stop()
		w.Close()
	})
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) now() time.Time       { return epoch.Add(time.Duration(r.elapsed.Load())) }
func (r *rig) pass(d time.Duration) { r.elapsed.Add(int64(d)) }

func (r *rig) exec(statement string, args ...any) {
	r.Helper()
	_, err := r.db.Exec(statement, args...)
	r.check(err)
	if strings.HasPrefix(statement, "DELETE") || strings.HasPrefix(statement, "UPDATE") {
		r.spy.rewrites++
	}
}

func (r *rig) create(table string) {
	r.Helper()
	r.exec(`CREATE TABLE IF NOT EXISTS "` + table + `" (ds_id TEXT, edit_num BIGINT, "timestamp" TIMESTAMP, edit TEXT, metadata TEXT)`)
}

func (r *rig) insert(table string, dsID, editNum, at, edit, metadata any) {
	r.Helper()
	if t, ok := at.(time.Time); ok {
		at = t.Format(time.RFC3339Nano)
	}
	r.create(table)
	r.exec(`INSERT INTO "`+table+`" VALUES ($1, $2, $3, $4, $5)`, dsID, editNum, at, edit, metadata)
}

// add commits edits that were made just now.
func (r *rig) add(table, dsID string, editNums ...int64) {
	r.Helper()
	for _, n := range editNums {
		r.insert(table, dsID, n, r.now(), `{"addRow":{}}`, `{}`)
	}
}

// fill commits every step-th edit from first to last, all made two days ago.
func (r *rig) fill(table, dsID string, first, last, step int) {
	r.Helper()
	r.create(table)
	r.exec(fmt.Sprintf(`WITH RECURSIVE s(n) AS (SELECT %d UNION ALL SELECT n + %d FROM s WHERE n + %[2]d <= %d)
		INSERT INTO "%s" SELECT '%s', n, '2026-03-15T12:00:00Z', '{"addRow":{}}', '{}' FROM s`, first, step, last, table, dsID))
}

func (r *rig) stop() {
	if r.source != nil {
		r.cancel()
		r.check(r.source.Close())
		r.source = nil
	}
}

// restart is a new process, which recovers from the feed.
func (r *rig) restart() {
	r.stop()
	r.state = NewState()
	r.feed.Restart(r.state)
}

func (r *rig) tryPoll() (producer.Report, error) {
	if r.source == nil {
		r.ctx, r.cancel = context.WithCancel(context.Background())
		r.source = New(r.state, r.spy, r.opts)
		r.source.tasks.SlowAfter = cmp.Or(r.slowAfter, time.Hour)
	}
	report, err := r.source.Poll(r.ctx, r.out)
	if err != nil && r.spy.hangs == nil {
		r.source.tasks.Close() // the other statements end before the test changes the spy
	}
	return report, err
}

func (r *rig) poll() producer.Report {
	r.Helper()
	report, err := r.tryPoll()
	r.check(err)
	return report
}

// catchUp polls as a producer that runs once does, and returns how long that took by the rig's clock.
func (r *rig) catchUp() time.Duration {
	r.Helper()
	began := r.now()
	report := r.poll()
	for range 100 {
		switch {
		case report.Wake != nil:
			<-report.Wake
			var err error
			report, err = r.source.Resume(r.ctx, r.out)
			r.check(err)
		case report.Again > 0:
			r.pass(report.Again)
			report = r.poll()
		case report.Problem != "":
			r.Fatalf("caught up with a problem: %s", report.Problem)
		default:
			return r.now().Sub(began)
		}
	}
	r.Fatal("the source does not settle")
	return 0
}

func (r *rig) countAll() []source.Tally {
	stamps, err := r.spy.Warehouse.Probe(context.Background(), source.Scope{Match: source.IsWAL})
	r.check(err)
	var tables []source.Table
	for _, stamp := range stamps {
		tables = append(tables, stamp.Table)
	}
	tallies, err := r.spy.Warehouse.Tally(context.Background(), tables)
	r.check(err)
	return tallies
}

// fresh returns the events since its last call.
func (r *rig) fresh() []*schemas.Event {
	events := r.feed.Events()[r.seen:]
	r.seen += len(events)
	return events
}

// want checks the events since its last call, as story tells them.
func (r *rig) want(want string) {
	r.Helper()
	if got := story(r.fresh()); got != want {
		r.Fatalf("published %q, want %q", got, want)
	}
}

// story tells events briefly, in order per key: "A:1-3 A:gap(4-4) A:5 A:4(late) B:1".
func story(events []*schemas.Event) string {
	var words []string
	for _, events := range byKey(events) {
		name := strings.ToUpper(events[0].EventKey[:1])
		for i := 0; i < len(events); i++ {
			switch e := events[i]; {
			case e.Notice != nil && e.Notice.FirstEditNum == nil:
				words = append(words, name+":"+e.Notice.NoticeType)
			case e.Notice != nil && e.SourceDigest != nil:
				words = append(words, fmt.Sprintf("%s:rewritten(%d)", name, *e.Notice.FirstEditNum))
			case e.Notice != nil:
				words = append(words, fmt.Sprintf("%s:%s(%d-%d)", name, e.Notice.NoticeType, *e.Notice.FirstEditNum, *e.Notice.LastEditNum))
			case e.Edit.Late:
				words = append(words, fmt.Sprintf("%s:%d(late)", name, e.Edit.EditNum))
			default:
				word := fmt.Sprintf("%s:%d", name, e.Edit.EditNum)
				for i+1 < len(events) && events[i+1].Edit != nil && !events[i+1].Edit.Late && events[i+1].Edit.EditNum == events[i].Edit.EditNum+1 {
					i++
				}
				if events[i] != e {
					word += fmt.Sprint("-", events[i].Edit.EditNum)
				}
				words = append(words, word)
			}
		}
	}
	return strings.Join(words, " ")
}

// byKey groups events, in order of key.
func byKey(events []*schemas.Event) (groups [][]*schemas.Event) {
	keys := map[string][]*schemas.Event{}
	for _, e := range events {
		keys[e.EventKey] = append(keys[e.EventKey], e)
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		groups = append(groups, keys[key])
	}
	return groups
}

// catchUpAfresh checks that a new process with no checkpoint has nothing to add.
func (r *rig) catchUpAfresh() {
	r.Helper()
	r.feed.LoseCheckpoint()
	r.restart()
	r.catchUp()
	r.want("")
}

func (r *rig) wantCost(want string) {
	r.Helper()
	if got := r.spy.cost(); got != want {
		r.Fatalf("called %s, want %s", got, want)
	}
}

// show spells an optional field.
func show[T any](p *T) string {
	if p == nil {
		return "null"
	}
	return fmt.Sprintf("%#v", *p)
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }
