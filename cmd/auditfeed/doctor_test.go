package main_test

import (
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/auditfeed/auditfeed/cmd/internal/doctor"
	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/cli"
	"github.com/auditfeed/auditfeed/testenv/editors"
)

func doctorRun(t *testing.T, wantCode int, args ...string) (r doctor.Report) {
	t.Helper()
	if err := json.Unmarshal([]byte(cli.Run(t, wantCode, append(args, "--json")...).Stdout), &r); err != nil {
		t.Fatal(err)
	}
	for _, c := range r.Checks {
		if (c.Outcome == doctor.Fail || c.Outcome == doctor.Warn) && c.Fix == "" {
			t.Errorf("no fix: %+v", c)
		}
	}
	return r
}

// doctorFinds wants one check that has the outcome, and all the parts.
func doctorFinds(t *testing.T, r doctor.Report, outcome string, parts ...string) {
	t.Helper()
	var all []string
	for _, c := range r.Checks {
		text := fmt.Sprint(c)
		if c.Outcome == outcome && !slices.ContainsFunc(parts, func(p string) bool { return !strings.Contains(text, p) }) {
			return
		}
		all = append(all, text)
	}
	t.Errorf("no %s with %q in:\n%s", outcome, parts, strings.Join(all, "\n"))
}

func doctorCreate(t *testing.T, topic string, partitions int, configs map[string]string, addrs ...string) {
	t.Helper()
	settings := map[string]*string{}
	for name, value := range configs {
		settings[name] = &value
	}
	if _, err := broker.Admin(t, addrs...).CreateTopic(t.Context(), int32(partitions), 1, settings, topic); err != nil {
		t.Fatal(err)
	}
	c := broker.Client(t, addrs...)
	testenv.Eventually(t, func() error {
		if n, err := c.Partitions(t.Context(), topic); n == 0 {
			return fmt.Errorf("%s does not exist: %w", topic, err)
		}
		return nil
	})
}

func TestDoctorChangesNothing(t *testing.T) {
	registry := srfake.NewRegistry()
	server := httptest.NewServer(registry.Handler())
	defer server.Close()
	s := newSite(t, "registry: "+server.URL+"\nsign_key: "+signKey(t))
	s.wh.Write(40)
	var sent sync.Map
	examine := func() doctor.Report {
		s.proxy.SetRule(func(r broker.Request) broker.Fate { sent.Store(r.Key, true); return broker.Pass })
		defer s.proxy.SetRule(nil)
		return doctorRun(t, 0, s.args("doctor")...)
	}
	r := examine()
	doctorFinds(t, r, doctor.OK, "WAL tables", "40 edits")
	doctorFinds(t, r, doctor.OK, "data tables")
	doctorFinds(t, r, doctor.OK, s.feed+".edits", "will be created")
	doctorFinds(t, r, doctor.OK, "registry", "will register")
	if n, err := broker.Client(t).Partitions(t.Context(), s.feed+".edits"); n > 0 || err != nil || registry.SubjectExists(s.feed+".edits-value") {
		t.Fatalf("doctor made a topic or a subject (%v)", err)
	}

	cli.Run(t, 0, s.args("run", "--once")...)
	r = examine()
	doctorFinds(t, r, doctor.OK, "registered under "+s.feed+".edits-value")
	doctorFinds(t, r, doctor.OK, "recovery of "+s.feed+".edits")
	for _, key := range []kmsg.Key{kmsg.Produce, kmsg.InitProducerID, kmsg.JoinGroup, kmsg.Fetch} {
		if _, ok := sent.Load(key); ok != (key == kmsg.Fetch) {
			t.Errorf("doctor sent %s: %t", key.Name(), ok)
		}
	}
}

func TestDoctorGoesOnAfterEachFault(t *testing.T) {
	server := httptest.NewServer(srfake.NewRegistry().Handler())
	defer server.Close()
	s := newSite(t, fmt.Sprintf("registry: {url: '%s', read_only: true}\nsign_key: %s\nmask: {key_file: %s, rules: [{column: NoSuchColumn, action: omit}]}",
		server.URL, cli.File(t, "key", "not a key"), cli.File(t, "mask.key", strings.Repeat("k", 32))))
	s.wh.Write(40)
	broken := []string{"SIGDS_WAL_DS_00000000_0000_0000_0000_000000000001", "SIGDS_WAL_DS_ffffffff_0000_0000_0000_000000000002"}
	for _, table := range broken {
		if _, err := s.wh.DB.Exec(fmt.Sprintf(`CREATE TABLE %q (ds_id text, edit_num bigint, "timestamp" text, edit text)`, table)); err != nil {
			t.Fatal(err)
		}
	}
	doctorCreate(t, s.feed+".edits", 1, map[string]string{"cleanup.policy": "compact"})
	doctorCreate(t, s.feed+".ddl", 1, map[string]string{"retention.ms": "86400000", "max.message.bytes": "20000"})
	doctorCreate(t, s.feed+".jobs", 1, map[string]string{"min.insync.replicas": "2"})
	doctorCreate(t, s.feed+".checkpoints", 1, nil)

	r := doctorRun(t, 1, s.args("doctor")...)
	for _, table := range broken {
		doctorFinds(t, r, doctor.Fail, table, "no column metadata")
	}
	doctorFinds(t, r, doctor.Fail, "masking")
	doctorFinds(t, r, doctor.Fail, "signing key", "keygen")
	doctorFinds(t, r, doctor.Fail, ".edits", "compacted", "cleanup.policy=delete")
	doctorFinds(t, r, doctor.Warn, ".ddl", "retention.ms=-1")
	doctorFinds(t, r, doctor.Warn, ".ddl", "max.message.bytes is 20000")
	doctorFinds(t, r, doctor.Warn, ".ddl", "1 replica")
	doctorFinds(t, r, doctor.Fail, ".jobs", "min.insync.replicas=1")
	doctorFinds(t, r, doctor.Warn, ".checkpoints", "cleanup.policy=compact")
	doctorFinds(t, r, doctor.Fail, "read-only", s.feed+".jobs-value", "auditfeed schema")
}

func TestDoctorNamesAllThatIsUnreachable(t *testing.T) {
	closed, err := testenv.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	const secret = "s3cr3t-t0ken"
	file := cli.File(t, "auditfeed.yaml", fmt.Sprintf(`
sources: [{name: typo, url: 'mysql://u:%[2]s@127.0.0.1:%[1]d'}, {name: down, url: 'postgres://u:%[2]s@127.0.0.1:%[1]d/x'}]
brokers: ['127.0.0.1:%[1]d']
kafka: {connect_wait: 100ms}
registry: 'http://u:%[2]s@127.0.0.1:%[1]d'`, closed, secret))
	r := cli.Run(t, 1, "doctor", "--config", file)
	contains(t, r.Stdout, "FAIL  source typo", "FAIL  source down, connection", "FAIL  kafka", "fix: check that Kafka listens", "FAIL  registry", "skip  recovery", "4 failed")
	if strings.Contains(r.Stdout+r.Stderr, secret) {
		t.Error("a secret was printed")
	}
}

func TestDoctorForeseesARefusedRecovery(t *testing.T) {
	s := newSite(t, "")
	s.wh.Write(10)
	key := signKey(t)
	cli.Run(t, 0, s.args("run", "--once", "--sign-key", key)...)
	doctorFinds(t, doctorRun(t, 1, s.args("doctor")...), doctor.Fail, "recovery", "signed")
	staging := editors.New(t, sigma.Options{})
	doctorFinds(t, doctorRun(t, 1, s.args("doctor", "--sign-key", key, "--source", staging.URL)...), doctor.Fail, "another warehouse", "--moved warehouse")
	broker.Delete(t, s.feed+".edits")
	doctorFinds(t, doctorRun(t, 1, s.args("doctor", "--sign-key", key)...), doctor.Fail, "made anew", "auditfeed reset")
}

func TestDoctorPrintsSetupAndShapesWithoutABroker(t *testing.T) {
	file := cli.File(t, "auditfeed.yaml", "feed: fin\nkafka: {topics: {edits: sigma-edits}, groups: {publisher: 'my group'}}")
	contains(t, cli.Run(t, 0, "doctor", "--print-setup", "--config", file).Stdout,
		"--topic sigma-edits --partitions 6 --replication-factor 3 --config cleanup.policy=delete --config min.insync.replicas=2",
		"--group 'my group'", "--transactional-id fin.edits", "--group fin.forward. --resource-pattern-type prefixed", "--group fin.alerter", "sigma-edits-value")
	contains(t, cli.Run(t, 2, "doctor", "--role", "reeder").Stderr, `"reader"`)
	sample := "file:" + filepath.Join(testenv.Root(), "internal/export/testdata/wal.csv")
	contains(t, cli.Run(t, 0, "doctor", "--shapes", "--source", sample).Stdout, "updateRow", "JSON PATH")
}
