package main_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/auditfeed/auditfeed/cmd/internal/doctor"
	"github.com/auditfeed/auditfeed/cmd/internal/status"
	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/check"
	"github.com/auditfeed/auditfeed/testenv/cli"
	"github.com/auditfeed/auditfeed/testenv/editors"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

func TestARenamedSourceGoesOnWhereItStopped(t *testing.T) {
	t.Parallel()
	t.Run("with its checkpoint", func(t *testing.T) { renameSource(t, false) })
	t.Run("with its checkpoint lost", func(t *testing.T) { renameSource(t, true) })
}

func renameSource(t *testing.T, loseCheckpoint bool) {
	t.Parallel()
	firstBinary := cli.Binary(t)
	if testenv.Real() {
		firstBinary = filepath.Join(testenv.Need(t, "release"), "auditfeed")
	}
	wh, staging, feed := editors.New(t, sigma.Options{Tables: 2}), editors.New(t, sigma.Options{}), broker.Feed()
	exec := func(statement string) {
		t.Helper()
		if _, err := wh.DB.ExecContext(t.Context(), statement); err != nil {
			t.Fatal(err)
		}
	}
	hevo := sourcetest.NewHevo(testenv.Rand(t), sourcetest.SQLite())
	for _, statement := range hevo.Create() {
		exec(statement)
	}
	work := func(table string) {
		wh.Write(20)
		exec("CREATE TABLE " + table + " (id bigint)")
		for range 10 {
			exec(hevo.Next())
		}
	}
	flags := []string{"--feed", feed, "--brokers", broker.Addrs(t)[0]}
	// The second source keeps verify from taking the only source for the feed's.
	config := cli.File(t, "auditfeed.yaml", fmt.Sprintf("sources:\n- {name: sigma, url: '%s'}\n- {name: other, url: '%s'}", wh.URL, editors.New(t, sigma.Options{}).URL))
	copied := cli.File(t, "auditfeed.yaml", fmt.Sprintf("source: {name: sigma, url: '%s'}", staging.URL))
	args := func(args ...string) []string { return append(args, flags...) }

	work("first")
	cli.RunBinary(t, firstBinary, 0, args("run", "--once", "--source", wh.URL)...)
	for _, table := range []string{"second", "third"} { // the rename is found, and then remembered
		work(table)
		if loseCheckpoint {
			broker.Delete(t, feed+".checkpoints")
		}
		contains(t, cli.Run(t, 0, args("run", "--once", "--config", config)...).Stderr, "renamed")
	}
	edits, ddl, jobs := check.Topic(t, feed+".edits"), check.Topic(t, feed+".ddl"), check.Topic(t, feed+".jobs")
	all := slices.Concat(edits, ddl, jobs)
	if err := errors.Join(check.Exactly(edits, wh.Edits()), sourcetest.CheckSchemas(ddl, wh.Catalog()), hevo.Check(jobs), check.Quiet(all)); err != nil {
		t.Fatal(err)
	}
	for _, e := range all {
		if e.SourceName != nil && *e.SourceName != "warehouse" {
			t.Fatalf("an event has the source_name %s", *e.SourceName)
		}
	}

	sources := statusRun(t, args("status")...).Sources
	if len(sources) != 6 || slices.ContainsFunc(sources, func(s status.Source) bool { return s.Name == "warehouse" || !s.Healthy }) {
		t.Errorf("status shows %+v", sources)
	}
	doctorRun(t, 0, args("doctor", "--config", config)...)
	cli.Run(t, 0, args("verify", "--against-source", "--config", config)...)
	doctorFinds(t, doctorRun(t, 1, args("doctor", "--config", copied)...), doctor.Fail, "--moved sigma")
	contains(t, cli.Run(t, 2, args("run", "--once", "--config", copied)...).Stderr, "another warehouse", "--moved sigma")

	for _, e := range wh.Edits() {
		exec(fmt.Sprintf("DELETE FROM %q", e.WAL))
	}
	contains(t, cli.Run(t, 1, args("verify", "--against-source", "--config", config)...).Stdout, "rows_deleted")
	cli.Run(t, 0, args("run", "--once", "--config", config)...)
	if !slices.ContainsFunc(check.Topic(t, feed+".edits"), func(e *schemas.Event) bool {
		return e.Notice != nil && e.Notice.NoticeType == schemas.NoticeRowsMissing
	}) {
		t.Error("no notice tells of the deleted rows")
	}
}
