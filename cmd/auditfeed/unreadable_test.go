package main_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/cmd/internal/doctor"
	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/cli"
	"github.com/auditfeed/auditfeed/testenv/editors"
	"github.com/auditfeed/auditfeed/testenv/pg"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

func TestDoctorAndVerifyNameATableThatIsLockedOrHidesRows(t *testing.T) {
	testenv.NeedReal(t, "PostgreSQL")
	t.Parallel()
	wh, feed := editors.New(t, sigma.Options{Tables: 2, DataTables: true}), broker.Feed()
	wh.Write(30)
	pg.Exec(t, wh.URL, sourcetest.NewHevo(testenv.Rand(t), sourcetest.SQLite()).Create()...)
	// Row-level security does not apply to the superuser.
	role := "reader_" + feed
	pg.Exec(t, wh.URL, "CREATE ROLE "+role+" LOGIN PASSWORD 'reader'", "GRANT SELECT ON ALL TABLES IN SCHEMA public TO "+role)
	t.Cleanup(func() { pg.Exec(t, wh.URL, "DROP OWNED BY "+role, "DROP ROLE "+role) })
	asRole, err := url.Parse(wh.URL)
	if err != nil {
		t.Fatal(err)
	}
	asRole.User = url.UserPassword(role, "reader")
	args := func(args ...string) []string {
		return append(args, "--source", asRole.String(), "--feed", feed, "--brokers", broker.Addrs(t)[0])
	}
	cli.Run(t, 0, args("run", "--once")...)
	doctorRun(t, 0, args("doctor")...)
	cli.Run(t, 0, args("verify")...)

	// The data table is another input table's, as doctor learns of those from a WAL that it can read.
	edits := wh.Edits()
	tables := map[string]string{"WAL tables": edits[0].WAL, "Hevo's tables": "job_details"}
	for _, d := range wh.Catalog() {
		if id, ok := source.DataTable(d.Table); ok && id != edits[0].DSID {
			tables["data tables"] = d.Table.Name
		}
	}
	allFail := func(verifyCode int, cause, fix string) {
		t.Helper()
		r := doctorRun(t, 1, args("doctor")...)
		for check, table := range tables {
			doctorFinds(t, r, doctor.Fail, check, table, cause, fix)
			if slices.ContainsFunc(r.Checks, func(c doctor.Check) bool { return strings.HasSuffix(c.Name, check) && c.Outcome != doctor.Fail }) {
				t.Errorf("the %s did not only fail: %+v", check, r.Checks)
			}
		}
		verified := cli.Run(t, verifyCode, args("verify")...)
		contains(t, verified.Stderr, tables["WAL tables"], cause)
		if verified.Stdout != "" {
			t.Errorf("verify gave a verdict:\n%s", verified.Stdout)
		}
	}

	tx, err := wh.DB.BeginTx(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, table := range tables {
		if _, err := tx.Exec(fmt.Sprintf("LOCK TABLE %q", table)); err != nil {
			t.Fatal(err)
		}
	}
	allFail(3, "has locked the table", "end the transaction")
	if err := tx.Rollback(); err != nil {
		t.Fatal(err)
	}

	for _, table := range tables {
		pg.Exec(t, wh.URL, fmt.Sprintf("ALTER TABLE %q ENABLE ROW LEVEL SECURITY", table))
	}
	allFail(2, "row-level security", "BYPASSRLS")
}
