package snowflake

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
	grammar "github.com/auditfeed/auditfeed/testenv/dialect"
	standin "github.com/auditfeed/auditfeed/testenv/snowflake"
	"github.com/auditfeed/auditfeed/testenv/warehousetest"
)

const detectionSwitch = "SNOWFLAKE_DISABLE_PLATFORM_DETECTION"

func TestMain(m *testing.M) {
	// So that no fault in the code under test can let the driver's probes out.
	if err := os.Setenv(detectionSwitch, "true"); err != nil {
		panic(err)
	}
	warehousetest.Main(m)
}

// home goes before the name of a table in the stand-in's schema.
const home = standin.Database + "." + standin.Schema + "."

func inHome(name string) source.Table {
	return source.Table{Database: standin.Database, Schema: standin.Schema, Name: name}
}

// clock moves only when told to.
type clock struct{ elapsed atomic.Int64 }

func (c *clock) Now() time.Time {
	return time.Date(2026, 10, 5, 9, 0, 0, 0, time.UTC).Add(time.Duration(c.elapsed.Load()))
}

func (c *clock) Advance(d time.Duration) { c.elapsed.Add(int64(d)) }

// rig is the adapter, the real driver and the stand-in, on one clock.
type rig struct {
	*testing.T
	*standin.Server
	clock
	w    *Warehouse
	sent forms
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t}
	r.Server = standin.Start(t, r.Now)
	r.reopen(r.URL(), warehouse.Options{})
	return r
}

func (r *rig) reopen(url string, opts warehouse.Options) {
	opts.Now, opts.OnStatement = r.Now, r.sent.add
	r.w = open(r.T, url, opts)
}

func open(t *testing.T, url string, opts warehouse.Options) *Warehouse {
	t.Helper()
	w, err := Open(url, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { w.Close() })
	return w
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func dsID(n int) string { return fmt.Sprintf("0a1b2c3d-0000-4000-8000-%012x", n) }

func walName(n int) string { return "SIGDS_WAL_DS_" + strings.ReplaceAll(dsID(n), "-", "_") }

// addWAL makes input table n's WAL, with edits from 1 to last.
func (r *rig) addWAL(n, last int) source.Table {
	r.Exec("CREATE TABLE " + home + quote(walName(n)) + " (ds_id BINARY, edit_num NUMBER, timestamp TIMESTAMP_LTZ, edit VARCHAR, metadata VARCHAR)")
	r.addEdits(n, 1, last)
	return inHome(walName(n))
}

func (r *rig) addEdits(n, first, last int) {
	var rows []string
	for i := first; i <= last; i++ {
		rows = append(rows, fmt.Sprintf(`(TO_BINARY('%s', 'HEX'), %d, '2026-01-02 03:04:05', '{"addRow":{}}', '{}')`, strings.ReplaceAll(dsID(n), "-", ""), i))
	}
	r.Exec("INSERT INTO " + home + quote(walName(n)) + " VALUES " + strings.Join(rows, ", "))
}

func (r *rig) probe() []source.Stamp {
	r.Helper()
	stamps, err := r.w.Probe(r.Context(), source.Scope{})
	r.check(err)
	return stamps
}

// wantRefusal checks that err is a refusal that has a phrase, and none of the secrets.
func wantRefusal(t *testing.T, err error, phrase string, secrets ...string) {
	t.Helper()
	if !refusal.Is(err) || !strings.Contains(err.Error(), phrase) {
		t.Fatalf("got %v, want a refusal with %q", err, phrase)
	}
	for _, s := range secrets {
		if strings.Contains(err.Error(), s) {
			t.Errorf("the error shows a secret: %v", err)
		}
	}
}

// forms keeps one statement of each form, as parsing is slow.
type forms struct {
	mu     sync.Mutex
	byForm map[string]string
}

var (
	namesAndNumbers = regexp.MustCompile(`"\w*"|'[\w-]*'|\d+`)
	lists           = regexp.MustCompile(`[?, ()-]+`)
)

func (f *forms) add(sql string) {
	form := lists.ReplaceAllString(namesAndNumbers.ReplaceAllString(sql, "?"), " ")
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byForm == nil {
		f.byForm = map[string]string{}
	}
	if kept := f.byForm[form]; kept == "" || len(sql) < len(kept) {
		f.byForm[form] = sql
	}
}

// parse has the statements judged by parsers that we did not write. Some of them
// must have each of the phrases.
func (f *forms) parse(t *testing.T, phrases ...string) {
	statements := slices.Collect(maps.Values(f.byForm))
	for _, phrase := range phrases {
		if !slices.ContainsFunc(statements, func(sql string) bool { return strings.Contains(sql, phrase) }) {
			t.Errorf("no statement had %q", phrase)
		}
	}
	t.Run("EveryStatementParses", func(t *testing.T) { grammar.Check(t, "snowflake", statements) })
}
