package sourcetest_test

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/internal/warehouse/postgres"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/pg"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

func TestALockOrRowSecurityOnAHevoTableIsReportedAndLosesNothing(t *testing.T) {
	admin, role := pg.URL(t), "reader_"+strings.ToLower(rand.Text())
	pg.Exec(t, admin, "CREATE TABLE job_details (job_id text, status text)", "CREATE TABLE object_details (job_id text, object text, status text)",
		"CREATE ROLE "+role+" LOGIN PASSWORD 'secret'", "GRANT SELECT ON job_details, object_details TO "+role,
		"INSERT INTO job_details VALUES ('a', 'Completed')")
	t.Cleanup(func() { pg.Exec(t, admin, "DROP OWNED BY "+role, "DROP ROLE "+role) })
	u, err := url.Parse(admin)
	if err != nil {
		t.Fatal(err)
	}
	u.User = url.UserPassword(role, "secret")
	w, err := postgres.Open(u.String(), warehouse.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	db, err := sql.Open("pgx", admin)
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()

	rig := sourcetest.HevoRig(t, w)
	rig.Want("job a succeeded")
	for job, c := range map[string]struct{ block, unblock, cause string }{
		"b": {"BEGIN; LOCK job_details", "COMMIT", "locked"},
		"c": {"ALTER TABLE job_details ENABLE ROW LEVEL SECURITY", "ALTER TABLE job_details DISABLE ROW LEVEL SECURITY", "row-level security"},
	} {
		pg.Exec(t, admin, fmt.Sprintf("INSERT INTO job_details VALUES ('%s', 'Completed')", job),
			fmt.Sprintf("INSERT INTO object_details VALUES ('a', '%s', 'Completed'), ('%[1]s', 'x', 'Completed')", job))
		session, err := db.Conn(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if _, err := session.ExecContext(t.Context(), c.block); err != nil {
			t.Fatal(err)
		}
		testenv.Eventually(t, func() error {
			if r, err := rig.Poll(); err != nil || !strings.Contains(r.Problem, "job_details") || !strings.Contains(r.Problem, c.cause) {
				return fmt.Errorf("got %+v, %w", r, err)
			}
			return nil
		})
		rig.Want("object a/" + job + " succeeded")
		if _, err := session.ExecContext(t.Context(), c.unblock); err != nil {
			t.Fatal(err)
		}
		session.Close()
		rig.Want("job "+job+" succeeded", "object "+job+"/x succeeded")
	}
}
