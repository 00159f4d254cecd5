package databricks

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	standin "github.com/auditfeed/auditfeed/testenv/databricks"
	"github.com/auditfeed/auditfeed/testenv/warehousetest"
)

func TestMain(m *testing.M) { warehousetest.Main(m) }

const (
	statePath    = "/api/2.0/sql/warehouses/" + standin.WarehouseID
	thriftPath   = "/sql/1.0/warehouses/" + standin.WarehouseID
	tablesPath   = "/api/2.1/unity-catalog/tables"
	catalogsPath = "/api/2.1/unity-catalog/catalogs"

	autoStop = 10 * time.Minute // a serverless warehouse's default
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t testing.TB, err error, parts ...string) {
	t.Helper()
	if !refusal.Is(err) {
		t.Fatalf("got %v, want a refusal", err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q does not say %q", err, part)
		}
	}
}

// bestEngine is for tests that hold on Spark and on the stand-in alike.
func bestEngine(t *testing.T) standin.Engine {
	if testenv.Real() {
		return standin.Spark(t)
	}
	return standin.SQLite(t)
}

// site is a workspace on a clock that stands still, with an empty schema.
type site struct {
	*standin.Workspace
	t       *testing.T
	admin   *standin.Admin
	home    source.Table
	elapsed atomic.Int64
	// sourceAhead lets a WAL source's waits pass while the warehouse's clock stands still.
	sourceAhead atomic.Int64
	log         logBuffer
}

func newSite(t *testing.T, engine standin.Engine, adjust ...func(*standin.Config)) *site {
	s := &site{t: t, admin: standin.NewAdmin(t, engine)}
	config := standin.Config{Now: s.now, AutoStop: autoStop, Unity: s.admin.Unity}
	for _, f := range adjust {
		f(&config)
	}
	s.Workspace = standin.NewWorkspace(t, engine, config)
	s.home = s.newSchema(fmt.Sprintf("s%016x", rand.Uint64()))
	return s
}

func withoutUnity(c *standin.Config)  { c.Unity = nil }
func neverStopping(c *standin.Config) { c.AutoStop = 0 }

func (s *site) newSchema(name string) source.Table {
	s.exec("CREATE SCHEMA %s", name)
	s.t.Cleanup(func() { s.exec("DROP SCHEMA %s CASCADE", name) })
	return source.Table{Database: standin.SparkCatalog, Schema: name}
}

func (s *site) now() time.Time {
	return time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC).Add(time.Duration(s.elapsed.Load()))
}

func (s *site) advance(d time.Duration) { s.elapsed.Add(int64(d)) }

func (s *site) exec(format string, args ...any) {
	s.t.Helper()
	check(s.t, s.admin.Exec(fmt.Sprintf(format, args...)))
}

// open signs in with the workspace's first token.
func (s *site) open(opts warehouse.Options) *Warehouse { return s.openAs("token="+standin.Token, opts) }

func (s *site) openAs(query string, opts warehouse.Options) *Warehouse {
	s.t.Helper()
	opts.Now, opts.Log = s.now, slog.New(slog.NewTextHandler(&s.log, nil))
	w, err := Open(s.URL(fmt.Sprintf("catalog=%s&schema=%s&%s", s.home.Database, s.home.Schema, query)), opts)
	check(s.t, err)
	s.t.Cleanup(func() { check(s.t, w.Close()) })
	return w
}

func (s *site) table(name string) source.Table {
	return source.Table{Database: s.home.Database, Schema: s.home.Schema, Name: name}
}

func dsID(n int) string { return fmt.Sprintf("abcdef01-2345-4678-89ab-%012x", n) }

func (s *site) walOf(n int) source.Table {
	return s.table("sigds_wal_ds_" + strings.ReplaceAll(dsID(n), "-", "_"))
}

// newWAL makes the WAL of input table n, with the edits from 1 to edits.
func (s *site) newWAL(n, edits int) source.Table {
	s.exec("CREATE TABLE %s (ds_id STRING, edit_num BIGINT, `timestamp` STRING, edit STRING, metadata STRING)", dialect.Name(s.walOf(n)))
	if edits > 0 {
		s.edit(n, 1, edits)
	}
	return s.walOf(n)
}

func (s *site) edit(n, first, last int) {
	var rows []string
	for i := first; i <= last; i++ {
		rows = append(rows, fmt.Sprintf(`('%s', %d, '%s', '{"addRow":{}}', '{}')`, dsID(n), i, s.now().Format(time.RFC3339)))
	}
	s.exec("INSERT INTO %s VALUES %s", dialect.Name(s.walOf(n)), strings.Join(rows, ", "))
}

func countRows(t *testing.T, w *Warehouse, table source.Table) (n int, err error) {
	err = w.Rows(t.Context(), table, func(source.Row) error { n++; return nil })
	return n, err
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) count(part string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), part)
}
