package main_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/check"
	"github.com/auditfeed/auditfeed/testenv/cli"
	"github.com/auditfeed/auditfeed/testenv/editors"
)

func alertEvidence(alerts []*schemas.Event, rule string) (ids []string) {
	for _, e := range alerts {
		if e.Alert != nil && e.Alert.RuleName == rule {
			ids = append(ids, e.Alert.EvidenceIDs...)
		}
	}
	slices.Sort(ids)
	return ids
}

func TestAlertRaisesEachOnceThroughKillsAndLostCheckpoints(t *testing.T) {
	const backfill, perRound, rounds = 20, 30, 4
	wh, rng, name, dir := editors.New(t, sigma.Options{Tables: 4}), testenv.Rand(t), broker.Feed(), t.TempDir()
	common := []string{
		"--config", cli.File(t, "c.yaml", "kafka: {partitions: 3, session_timeout: 6s}\ncheckpoint_every: 100ms\nsource: "+wh.URL),
		"--brokers", broker.Addrs(t)[0], "--feed", name, "--checkpoint", "file:" + dir, "--sign-key", signKey(t),
	}
	rules := cli.File(t, "rules.yaml", fmt.Sprintf(`builtin: false
rules:
  - {name: each, when: edit != null, summary: "{{edit.op}} by {{actor}}"}
  - {name: all, when: edit != null, count: %d, within: 240h}`, 3*perRound))
	run := slices.Concat([]string{"run", "--once", "--no-election"}, common)
	alert := func(flags ...string) []string {
		return slices.Concat([]string{"alert", "--rules", rules}, common, flags)
	}

	contains(t, cli.Run(t, 2, "alert", "--rules", cli.File(t, "bad.yaml", "rules:\n- name: r\n  when: edit.opp == ''")).Stderr, "bad.yaml line 3", `"op"`)
	contains(t, cli.Run(t, 0, "alert", "--print-rules").Stdout, "name: mass_deletion")
	contains(t, cli.Run(t, 2, alert("--dry-run")...).Stderr, "--feed")

	wh.Write(backfill)
	cli.Run(t, 0, run...)
	dry := cli.Run(t, 0, alert("--dry-run")...)
	contains(t, dry.Stderr, "Alerts: 0.", "left out")
	if dry.Stdout != "" {
		t.Errorf("a backfill raised %s", dry.Stdout)
	}
	contains(t, cli.Run(t, 0, alert("--dry-run", "--backfill")...).Stdout, "medium    each  createDatasheet by ")
	if topic, err := broker.Client(t).Describe(t.Context(), name+".alerts"); err != nil || topic.Partitions > 0 {
		t.Fatalf("a dry run made the alerts topic: %v", err)
	}

	var live []string
	for round := range rounds {
		wh.Write(perRound)
		cli.Run(t, 0, run...)
		live = nil
		for _, e := range check.Topic(t, name+".edits") {
			if e.Edit != nil && !e.Backfill {
				live = append(live, e.EventID)
			}
		}
		slices.Sort(live)
		if round%2 == 0 {
			cli.Run(t, 0, alert("--once")...)
			continue
		}
		// Killed with its alerts published, and its bookmark before them.
		p := cli.Start(t, alert()...)
		testenv.Eventually(t, func() error {
			if n := len(alertEvidence(check.Topic(t, name+".alerts"), "each")); n <= len(live)-perRound {
				return fmt.Errorf("%d alerts for %d edits", n, len(live))
			}
			return nil
		})
		time.Sleep(time.Duration(rng.IntN(200)) * time.Millisecond)
		p.Kill()
		saved, _ := filepath.Glob(filepath.Join(dir, name+".alerts*"))
		if len(saved) == 0 {
			t.Fatal("there is no checkpoint to lose")
		}
		for _, path := range saved {
			if err := os.Remove(path); err != nil {
				t.Fatal(err)
			}
		}
	}
	cli.Run(t, 0, alert("--once")...)

	for what, alerts := range map[string][]*schemas.Event{
		"the topic": check.Topic(t, name+".alerts"), "a dry run": cli.Events(t, cli.Run(t, 0, alert("--dry-run", "--json")...).Stdout),
	} {
		if got := alertEvidence(alerts, "each"); len(live) < rounds*perRound || !slices.Equal(got, live) {
			t.Errorf("%s has %d alerts for %d edits", what, len(got), len(live))
		}
		if got := alertEvidence(alerts, "all"); len(got) != 3*perRound {
			t.Errorf("in %s, the window that spans the restarts has the evidence %q", what, got)
		}
		if err := check.Numbered(alerts); err != nil {
			t.Error(err)
		}
	}
}

func TestAlertServesProbesAndMetrics(t *testing.T) {
	s := newSite(t, "")
	s.wh.Write(20)
	cli.Run(t, 0, s.args("run", "--once")...)
	alert := s.args("alert", "--rules", cli.File(t, "rules.yaml", "builtin: false\nrules: [{name: each, when: edit != null, backfill: true}]"))
	await := func(p *statusProcess, metric, value string) {
		t.Helper()
		p.await(t, "/metrics", fmt.Sprintf("\nauditfeed_alert_%s{feed=%q} %s", metric, s.feed, value))
	}
	first := statusStart(t, alert...)
	first.await(t, "/readyz", "alerter")
	await(first, "elected", "1\n")
	await(first, "raised_total", "20\n")

	second := statusStart(t, alert...)
	second.await(t, "/readyz", "standby")
	await(second, "elected", "0\n")
	await(second, "last_read_timestamp_seconds", "0\n")
	first.Signal(syscall.SIGTERM)
	second.await(t, "/readyz", "alerter")
	await(second, "last_read_timestamp_seconds", "1.")
	await(second, "raised_total", "0\n")
}

func TestAlertWithoutAKeyLeavesASignedFeedAlone(t *testing.T) {
	s, key := newSite(t, ""), signKey(t)
	s.wh.Write(20)
	contains(t, cli.Run(t, 2, s.args("alert", "--public-key", key+".pub")...).Stderr, "is signed", "--sign-key")
	cli.Run(t, 0, s.args("run", "--once", "--sign-key", key)...)
	contains(t, cli.Run(t, 2, s.args("alert", "--once")...).Stderr, "is signed", "--sign-key")
	contains(t, cli.Run(t, 1, s.args("doctor", "--role", "alerter")...).Stdout, "unsigned alerts")
	cli.Run(t, 0, s.args("alert", "--dry-run")...)

	own := signKey(t)
	cli.Run(t, 0, s.args("alert", "--once", "--sign-key", own)...)
	cli.Run(t, 0, s.args("verify", "--public-key", key+".pub", "--public-key", own+".pub")...)
}
