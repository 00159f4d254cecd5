package main_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/cli"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.3000s", part, text)
		}
	}
}

func TestBadUsageEndsWithTheCauseAndNoSecret(t *testing.T) {
	const secret = "s3cr3t-t0ken"
	closed, err := testenv.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	nowhere := fmt.Sprint("127.0.0.1:", closed)
	sample := "file:" + filepath.Join(testenv.Root(), "internal/export/testdata/wal.csv")
	impatient := cli.File(t, "c.yaml", "kafka: {connect_wait: 200ms}")
	for _, c := range []struct {
		code       int
		args, want string
	}{
		{2, "rn", "run"},
		{2, "run --onse", "--onse"},
		{2, "run extra", "extra"},
		{2, "run", "--source"},
		{2, "keygen", "out"},
		{2, "run --source " + sample, "--brokers"},
		{2, "run --source " + sample + " --brokers kafka", "HOST:PORT"},
		{2, "run --source " + sample + " --poll 5", "unit"},
		{2, "run --source " + sample + " --feed a/b", "a/b"},
		{2, "run --source " + sample + " --checkpoint s3", "file:DIR"},
		{2, "run --source " + sample + " --brokers " + nowhere + " --sign-key " + impatient, "keygen"},
		{2, "run --stdout --source file:missing.csv", "missing.csv"},
		{2, "run --stdout --source mysql://u:" + secret + "@" + nowhere, "postgres://"},
		{2, "run --stdout --source postgres://u:" + secret + "%zz@" + nowhere, "malformed"},
		{2, "run --stdout --source databricks://token:" + secret + "@127.0.0.1:x/sql", "malformed"},
		{2, "run --config " + cli.File(t, "c.yaml", "feed: x\nregistry:\n  pasword: "+secret), `line 3: unknown key "pasword"; did you mean "password"?`},
		{2, "run --config " + cli.File(t, "c.yaml", "\nsource: ${AUDITFEED_TEST_UNSET}"), `line 2: the variable "AUDITFEED_TEST_UNSET" is not set`},
		{3, "run --source " + sample + " --config " + impatient + " --brokers " + nowhere, "check that Kafka listens on " + nowhere},
	} {
		r := cli.Run(t, c.code, strings.Fields(c.args)...)
		contains(t, r.Stderr, c.want)
		if r.Stdout != "" || strings.Contains(r.Stderr, secret) {
			t.Errorf("%s printed %q and %q", c.args, r.Stdout, r.Stderr)
		}
	}
}

func TestAnExportIsPrintedWithoutABroker(t *testing.T) {
	r := cli.Run(t, 0, "run", "--stdout", "--source", "file:"+filepath.Join(testenv.Root(), "internal/export/testdata/wal-spreadsheet.csv"))
	events := cli.Events(t, r.Stdout)
	if len(events) != 15 || events[0].Seq != 1 || !events[0].Backfill {
		t.Fatalf("got %d events:\n%s", len(events), r.Stdout)
	}
	contains(t, r.Stdout, `"new_value":"9007199254740993"`, `"occurred_at":"2026-03-17T14:05:00Z"`)
}

func TestTheDemoShowsAllThreeKinds(t *testing.T) {
	r := cli.Run(t, 0, "demo", "--for", "2s")
	contains(t, r.Stdout, "addRow", "table_seen", "job")
	contains(t, r.Stderr, "with 0 repeated")
}

func TestSchemaKeygenAndVersion(t *testing.T) {
	var schema struct{ Namespace, Name string }
	if err := json.Unmarshal([]byte(cli.Run(t, 0, "schema").Stdout), &schema); err != nil || schema.Namespace+"."+schema.Name != "auditfeed.Event" {
		t.Errorf("the schema is %v: %v", schema, err)
	}
	key := signKey(t)
	if info, err := os.Stat(key); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the private key: %v, %v", info, err)
	}
	contains(t, cli.Run(t, 2, "keygen", "--out", key).Stderr, "exists")
	contains(t, cli.Run(t, 0, "version").Stdout, "auditfeed ")
}
