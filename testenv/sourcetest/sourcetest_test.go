package sourcetest_test

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/internal/warehouse/postgres"
	"github.com/auditfeed/auditfeed/internal/warehouse/sqlite"
	"github.com/auditfeed/auditfeed/producer/ddl"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/pg"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"

	_ "github.com/jackc/pgx/v5/stdlib"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func connect(t testing.TB, driver, dsn string) func(string) error {
	db, err := sql.Open(driver, dsn)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return func(statement string) error {
		_, err := db.ExecContext(t.Context(), statement)
		return err
	}
}

func openSQLite(t testing.TB) sourcetest.DB {
	path := filepath.Join(t.TempDir(), "warehouse.db")
	exec := connect(t, "sqlite", path+"?_pragma=synchronous(off)")
	if err := exec("PRAGMA journal_mode = WAL"); err != nil {
		t.Fatal(err)
	}
	w, err := sqlite.Open("sqlite:"+path, warehouse.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { w.Close() })
	return sourcetest.DB{Warehouse: w, Exec: exec, Dialect: sourcetest.SQLite()}
}

func openPostgreSQL(t testing.TB) sourcetest.DB {
	url := pg.URL(t)
	w, err := postgres.Open(url, warehouse.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { w.Close() })
	return sourcetest.DB{Warehouse: w, Exec: connect(t, "pgx", url), Dialect: sourcetest.PostgreSQL()}
}

var engines = map[string]func(testing.TB) sourcetest.DB{"SQLite": openSQLite, "PostgreSQL": openPostgreSQL}

func TestSources(t *testing.T) {
	for name, engine := range engines {
		open := func(t *testing.T) sourcetest.DB { return engine(t) }
		t.Run(name+"/DDL", func(t *testing.T) { sourcetest.DDL(t, open) })
		t.Run(name+"/Jobs", func(t *testing.T) { sourcetest.Jobs(t, open) })
	}
}

// timed adds up the time spent reading the catalog.
type timed struct {
	warehouse.Warehouse
	reading time.Duration
}

func (w *timed) Catalog(ctx context.Context, scope source.Scope) ([]source.Definition, error) {
	defer func(began time.Time) { w.reading += time.Since(began) }(time.Now())
	return w.Warehouse.Catalog(ctx, scope)
}

// BenchmarkScan times a whole poll that scans 5,000 unchanged tables of 40 columns,
// and reports how many times as long that takes as the catalog read within it.
func BenchmarkScan(b *testing.B) {
	for name, engine := range engines {
		b.Run(name, func(b *testing.B) {
			db, columns := engine(b), "id bigint NOT NULL"
			for i := range 39 {
				columns += fmt.Sprintf(", column_%d varchar(%d)", i, 10+i)
			}
			for i := range 5000 {
				if err := db.Exec(fmt.Sprintf("CREATE TABLE table_%d (%s)", i, columns)); err != nil {
					b.Fatal(err)
				}
			}
			w := &timed{Warehouse: db.Warehouse}
			rig := sourcetest.DDLRig(b, w, &ddl.Options{Sweep: time.Nanosecond})
			rig.Once()
			size := rig.Checkpoint()
			rig.Restart()
			w.reading = 0
			for b.Loop() {
				rig.Once()
			}
			if n := len(rig.Events()); n != 5000 {
				b.Fatalf("%d events for 5,000 tables and a restart", n)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(w.reading), "scan/read")
			b.ReportMetric(float64(size), "snapshot-B")
		})
	}
}
