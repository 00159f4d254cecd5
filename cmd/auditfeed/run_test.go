package main_test

import (
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/auditfeed/auditfeed/checkpoint"
	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/seal"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/check"
	"github.com/auditfeed/auditfeed/testenv/cli"
	"github.com/auditfeed/auditfeed/testenv/editors"
	"github.com/auditfeed/auditfeed/testenv/relay"
)

// site is one warehouse and one feed, with a proxy in front of the broker.
type site struct {
	*testing.T
	wh    *editors.Warehouse
	proxy *broker.Proxy
	feed  string
	flags []string
}

func newSite(t *testing.T, settings string) *site {
	s := &site{T: t, wh: editors.New(t, sigma.Options{Naming: sigma.Both, Tables: 5, DataTables: true}), proxy: broker.NewProxy(t), feed: broker.Feed()}
	s.flags = []string{
		"--config", cli.File(t, "auditfeed.yaml", "kafka: {partitions: 3}\npoll: 30ms\nsource: "+s.wh.URL+"\n"+settings),
		"--brokers", s.proxy.Addrs()[0], "--feed", s.feed,
	}
	return s
}

func (s *site) args(verb string, flags ...string) []string {
	return slices.Concat([]string{verb}, s.flags, flags)
}

func (s *site) edits() []*schemas.Event { return check.Topic(s, s.feed+".edits") }

// exact waits until the topic holds just the edits that were written, and checks them.
func (s *site) exact() {
	s.Helper()
	testenv.Eventually(s, func() error { return check.Exactly(s.edits(), s.wh.Edits()) })
	events := s.edits()
	if err := errors.Join(check.Numbered(events), check.Ordered(events), check.Quiet(events)); err != nil {
		s.Fatal(err)
	}
}

// unsaved counts the edits in the topic that the checkpoint does not cover.
func (s *site) unsaved() (n int) {
	s.Helper()
	log := kafka.Log{Client: broker.Client(s), Spec: kafka.Spec{Name: s.feed + ".checkpoints"}}
	data, err := checkpoint.NewKafka(log, 1).Load(s.Context(), s.feed+".edits")
	if err != nil || data == nil {
		return 0
	}
	saved, err := journal.ParseCheckpoint(data, nil)
	if err != nil {
		s.Fatal(err)
	}
	for _, e := range s.edits() {
		if e.Seq > saved.Seqs[e.EventKey] {
			n++
		}
	}
	return n
}

func signKey(t *testing.T) string {
	key := filepath.Join(t.TempDir(), "key")
	cli.Run(t, 0, "keygen", "--out", key)
	return key
}

func TestRunSurvivesKillsLostAcknowledgementsAndALostCheckpoint(t *testing.T) {
	s, rng := newSite(t, "checkpoint_every: 700ms\nsign_key: "+signKey(t)), testenv.Rand(t)
	var appends, lost atomic.Int64
	s.proxy.SetRule(func(r broker.Request) broker.Fate {
		if r.Key == kmsg.Produce && r.Topic == s.feed+".edits" && appends.Add(1)%7 == 0 {
			lost.Add(1)
			return broker.LoseReply
		}
		return broker.Pass
	})
	s.wh.Write(500)
	stop := s.wh.KeepWriting(5 * time.Millisecond)
	const kills = 20
	between := 0
	for kill := range kills {
		// Counted in appends, so that the moments cover start-up and steady work on
		// a machine of any speed.
		moment := appends.Load() + rng.Int64N(30)
		p := cli.Start(t, s.args("run", "--no-election")...)
		testenv.Eventually(t, func() error {
			if n := appends.Load(); n < moment {
				return fmt.Errorf("%d appends of %d", n, moment)
			}
			return nil
		})
		time.Sleep(time.Duration(rng.IntN(40)) * time.Millisecond)
		p.Kill()
		if p.Wait() != -1 {
			t.Fatal("it had ended by itself")
		}
		if s.unsaved() > 0 {
			between++
		}
		if kill == kills/2 {
			broker.Delete(t, s.feed+".checkpoints")
		}
	}
	stop()
	cli.Run(t, 0, s.args("run", "--once")...)
	s.exact()
	t.Logf("%d edits; %d kills between an append and its checkpoint; %d acknowledgements lost", len(s.wh.Edits()), between, lost.Load())
	if between < 3 || lost.Load() < 10 {
		t.Fatal("too few of the faults struck")
	}
}

func awaitOutput(t *testing.T, p *testenv.Process, text string) {
	t.Helper()
	testenv.Eventually(t, func() error {
		if !strings.Contains(p.Output(), text) {
			return fmt.Errorf("no %q in the output", text)
		}
		return nil
	})
}

func TestRunPausedReplacedAndResumedAddsNothing(t *testing.T) {
	testenv.NeedReal(t, "Kafka")
	s := newSite(t, "")
	s.wh.Write(50)
	old := cli.Start(t, s.args("run")...)
	s.exact()

	// The old one is stopped with a batch on the wire.
	held, release := make(chan struct{}), make(chan struct{})
	var taken atomic.Bool
	s.proxy.SetRule(func(r broker.Request) broker.Fate {
		if r.Topic == s.feed+".edits" && taken.CompareAndSwap(false, true) {
			old.Signal(syscall.SIGSTOP)
			close(held)
			select {
			case <-release:
			case <-t.Context().Done():
			}
		}
		return broker.Pass
	})
	s.wh.Write(50)
	<-held
	next := cli.Start(t, s.args("run")...)
	s.exact()
	testenv.Eventually(t, func() error {
		if n := s.unsaved(); n > 0 {
			return fmt.Errorf("%d edits are not in the checkpoint", n)
		}
		return nil
	})
	before := broker.Records(t, s.feed+".edits")

	close(release)
	old.Signal(syscall.SIGCONT)
	awaitOutput(t, old, "standing by")
	s.wh.Write(50)
	s.exact()
	for p, records := range broker.Records(t, s.feed+".edits") {
		last := before[p][len(before[p])-1]
		for _, r := range records[len(before[p]):] {
			if r.ProducerEpoch != last.ProducerEpoch {
				t.Errorf("offset %d of partition %d has epoch %d, not the successor's %d", r.Offset, p, r.ProducerEpoch, last.ProducerEpoch)
			}
		}
	}
	if strings.Contains(next.Output(), "fenced") {
		t.Error("the successor was fenced")
	}
}

func TestRunStopsCleanlyOnSIGTERM(t *testing.T) {
	s := newSite(t, "checkpoint_every: 1h")
	s.wh.Write(100)
	p := cli.Start(t, s.args("run")...)
	s.exact()
	if s.unsaved() == 0 {
		t.Fatal("the checkpoint was already current")
	}
	p.Signal(syscall.SIGTERM)
	if code := p.Wait(); code != 0 || s.unsaved() != 0 {
		t.Fatalf("exit code %d, and %d edits beyond the checkpoint", code, s.unsaved())
	}
}

func TestRunWaitsOutTheBrokerTheRegistryAndTheWarehouse(t *testing.T) {
	s := newSite(t, "")
	server := httptest.NewServer(srfake.NewRegistry().Handler())
	defer server.Close()
	registry := relay.New(t, server.URL)
	awaitDrops := func(dropped func() int64) {
		testenv.Eventually(t, func() error {
			if n := dropped(); n < 4 {
				return fmt.Errorf("only %d tries", n)
			}
			return nil
		})
	}
	flags := []string{"--registry", registry.URL}
	var warehouse *relay.Relay
	if testenv.Real() {
		warehouse = relay.New(t, s.wh.URL)
		flags = append(flags, "--source", warehouse.URL)
	}
	s.wh.Write(20)
	registry.SetDown(true)
	cli.Start(t, s.args("run", flags...)...)
	awaitDrops(registry.Dropped)
	registry.SetDown(false)
	s.exact()

	var refused atomic.Int64
	s.proxy.SetRule(func(broker.Request) broker.Fate { refused.Add(1); return broker.LoseRequest })
	s.wh.Write(20)
	awaitDrops(func() int64 { return refused.Load() / 5 })
	s.proxy.SetRule(nil)
	s.exact()

	if warehouse != nil {
		warehouse.SetDown(true)
		s.wh.Write(20)
		awaitDrops(warehouse.Dropped)
		warehouse.SetDown(false)
		s.exact()
	}
}

func TestRunRefusesEmptyTopicsBesideACheckpointUntilReset(t *testing.T) {
	s := newSite(t, "checkpoint: file:"+t.TempDir())
	s.wh.Write(30)
	cli.Run(t, 0, s.args("run", "--once")...)
	contains(t, cli.Run(t, 0, s.args("reset", "--yes")...).Stdout, "nothing to reset")
	generation := s.edits()[0].Generation

	broker.Delete(t, s.feed+".edits")
	contains(t, cli.Run(t, 3, s.args("run", "--once")...).Stderr, "made anew", "auditfeed reset")
	plan := cli.Run(t, 2, s.args("reset")...)
	contains(t, plan.Stdout+plan.Stderr, "published again", "--yes")
	if n := len(s.edits()); n > 0 {
		t.Fatalf("%d events were published without consent", n)
	}
	cli.Run(t, 0, s.args("reset", "--yes")...)
	cli.Run(t, 0, s.args("run", "--once")...)
	events := s.edits()
	if err := errors.Join(check.Exactly(events, s.wh.Edits()), check.Numbered(events), check.Quiet(events, "reset")); err != nil {
		t.Fatal(err)
	}
	if check.Quiet(events) == nil || events[0].Generation == generation {
		t.Fatal("there is no reset notice, or no new generation")
	}
}

func TestRunRefusesACopyOfTheWarehouseUntilToldThatItMoved(t *testing.T) {
	s := newSite(t, "")
	s.wh.Write(10)
	cli.Run(t, 0, s.args("run", "--once")...)
	staging := editors.New(t, sigma.Options{})
	staging.Write(10)
	contains(t, cli.Run(t, 2, s.args("run", "--source", staging.URL)...).Stderr, "another warehouse", "--moved warehouse")
	s.exact()
	cli.Run(t, 0, s.args("run", "--once", "--source", staging.URL, "--moved", "warehouse")...)
	if !slices.ContainsFunc(s.edits(), func(e *schemas.Event) bool { return e.Notice != nil && e.Notice.NoticeType == "config_changed" }) {
		t.Error("no notice tells of the move")
	}
	cli.Run(t, 0, s.args("run", "--once", "--source", staging.URL)...)
}

func TestRunFollowsSeveralSourcesThoughOneIsDown(t *testing.T) {
	a, b := editors.New(t, sigma.Options{Naming: sigma.PerConnection}), editors.New(t, sigma.Options{})
	closed, err := testenv.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	feed := broker.Feed()
	cli.Start(t, "run", "--feed", feed, "--brokers", broker.Addrs(t)[0], "--poll", "30ms", "--config", cli.File(t, "auditfeed.yaml",
		fmt.Sprintf("sources:\n- {name: down, url: 'postgres://127.0.0.1:%d/x'}\n- {name: a, url: '%s'}\n- {name: b, url: '%s'}", closed, a.URL, b.URL)))
	for range 2 { // the first tables appear while it runs
		a.Write(40)
		b.Write(40)
		testenv.Eventually(t, func() error { return check.Exactly(check.Topic(t, feed+".edits"), append(a.Edits(), b.Edits()...)) })
	}
}

func TestRunPublishesNoMaskedValueAnywhere(t *testing.T) {
	maskKey := cli.File(t, "mask.key", "0123456789abcdef0123456789abcdef")
	s := newSite(t, "log: debug\nmask: {values: hash, actors: omit, key_file: "+maskKey+"}")
	s.wh.Write(300)
	secrets := []string{"@example.com", "in-broken-json", "in-a-conflict", "in-a-stray"}
	for _, e := range s.wh.Edits() {
		for _, cell := range e.After {
			if len(cell.Text) >= 10 && !strings.Contains(e.Title, cell.Text) && strings.ContainsAny(cell.Text, "aeiou") {
				secrets = append(secrets, cell.Text)
			}
		}
	}
	last := s.wh.Edits()[299]
	for _, row := range []string{
		`ds_id, edit_num + 1, timestamp, '{"updateRow":{"updates":{"X":"in-broken-json'`,
		`ds_id, edit_num, timestamp, '{"updateRow":{"updates":{"X":"in-a-conflict"}}}'`,
		`NULL, edit_num, timestamp, '{"updateRow":{"updates":{"X":"in-a-stray"}}}'`,
	} {
		_, err := s.wh.DB.Exec(fmt.Sprintf(`INSERT INTO %[1]q (ds_id, edit_num, timestamp, edit, metadata) SELECT %[2]s, metadata FROM %[1]q WHERE edit_num = %[3]d LIMIT 1`, last.WAL, row, last.EditNum))
		if err != nil {
			t.Fatal(err)
		}
	}
	r := cli.Run(t, 0, s.args("run", "--once", "--gap-wait", "0s")...)
	seen := map[string]string{"the log": r.Stdout + r.Stderr}
	for _, stream := range []string{"edits", "ddl", "jobs", "checkpoints"} {
		var all strings.Builder
		for _, records := range broker.Records(t, s.feed+"."+stream) {
			for _, r := range records {
				fmt.Fprintf(&all, "%s %s %s\n", r.Key, r.Value, r.Headers)
				if stream == "checkpoints" { // compressed, behind a part's header
					c, err := journal.ParseCheckpoint(r.Value[28:], seal.Keys{})
					if err != nil {
						t.Fatal(err)
					}
					fmt.Fprintf(&all, "%v %s\n", c, c.State)
				}
			}
		}
		seen[stream] = all.String()
	}
	contains(t, seen["edits"], "conflict", "unreadable", "hmac:")
	for where, text := range seen {
		for _, secret := range secrets {
			if strings.Contains(text, secret) {
				t.Fatalf("%s holds %q", where, secret)
			}
		}
	}
	if len(secrets) < 20 {
		t.Fatalf("only %d values were searched for", len(secrets))
	}

	if err := os.WriteFile(maskKey, []byte("another key, just as long as that"), 0o600); err != nil {
		t.Fatal(err)
	}
	before := len(s.edits())
	cli.Run(t, 0, s.args("run", "--once")...)
	if after := s.edits(); len(after) != before+1 || check.Quiet(after, "conflict", "unreadable") == nil {
		t.Fatalf("a new key added %d events, want one config_changed notice", len(after)-before)
	}
}
