package release_test

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/check"
	"github.com/auditfeed/auditfeed/testenv/cli"
	"github.com/auditfeed/auditfeed/testenv/editors"
	"github.com/auditfeed/auditfeed/testenv/pg"
	"github.com/auditfeed/auditfeed/testenv/sealed"
	"github.com/auditfeed/auditfeed/testenv/sourcetest"
)

// The released binary runs two rounds, and the checkout's binary two more.
//
// The first round is trimmed from the topics, as retention would do. So the new
// binary cannot pass by ignoring a checkpoint and reading the topics from their
// start. The second round stays, so a forwarder that lost its position repeats it.
func TestAFeedOfTheReleaseGoesOnWithNothingLostOrRepeated(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name string
		file bool
		// behind puts the first round's checkpoints back, as if the release had been
		// killed before it saved the second's. The new binary must read its events.
		behind bool
	}{
		{name: "checkpoints in Kafka"},
		{name: "checkpoints in files", file: true},
		{name: "checkpoints behind the topics", file: true, behind: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			old, current := released(t, "auditfeed"), cli.Binary(t)
			d := newDeployment(t, old, c.file)
			d.round(old)
			d.trim()
			if c.behind {
				must(t, os.CopyFS(d.path("first"), os.DirFS(d.path("checkpoints"))))
			}
			d.round(old)
			d.run(old, "verify", "--archive", d.path("archive"), "--receipt-out", d.path("receipt"))
			if c.behind {
				must(t, os.RemoveAll(d.path("checkpoints")))
				must(t, os.Rename(d.path("first"), d.path("checkpoints")))
			}
			d.round(current)
			aroundUpgrade := check.Topic(t, d.feed+".edits")
			d.round(current)

			events := d.checkTopics()
			must(t, checkAlerts(events, aroundUpgrade))
			d.checkSinks(events)
			for _, reader := range []string{current, old} {
				d.run(reader, "verify", "--archive", d.path("archive"), "--receipt", d.path("receipt"), "--against-source")
				replayed := cli.Events(t, d.run(reader, "replay", "--archive", d.path("archive")))
				must(t, sameIDs("the replay of "+reader, sealed.IDs(replayed), sealed.IDs(events)))
				must(t, errors.Join(check.Exactly(replayed, d.warehouse.Edits()), checkOldValues(replayed, d.warehouse.ByTable())))
			}
		})
	}
}

// An alert names at most 100 events, which is two rounds of edits.
const editsPerRound = 50

const settings = `
feed: %s
brokers: [%s]
source: {url: "%s", jobs: {orphan_wait: 500ms}}
checkpoint: %s
sign_key: %s
public_keys: [%[5]s.pub]
kafka: {partitions: 2}
`

const rules = `
builtin: false
rules:
  - {name: each, when: edit != null, backfill: true}
  - {name: once, when: edit != null, backfill: true, count: 1, within: 240h}
  - {name: window, when: edit != null, backfill: true, count: %d, within: 240h}
`

var streams = []string{"edits", "ddl", "jobs", "alerts"}

// A deployment is one feed with its warehouse and sinks. Either binary can run it.
type deployment struct {
	t                        *testing.T
	feed, dir, config, rules string
	postgresSink             string

	warehouse *editors.Warehouse
	ddl       *sourcetest.RandomDDL
	hevo      *sourcetest.Hevo
	// trimmed has the events that the topics no longer hold, by stream.
	trimmed map[string][]*schemas.Event
}

func newDeployment(t *testing.T, binary string, fileCheckpoints bool) *deployment {
	d := &deployment{
		t: t, feed: broker.Feed(), dir: t.TempDir(), postgresSink: pg.URL(t),
		rules:     cli.File(t, "rules.yaml", fmt.Sprintf(rules, 2*editsPerRound)),
		warehouse: editors.New(t, sigma.Options{Naming: sigma.Both, Tables: 4, DataTables: true, Now: time.Now}),
		ddl:       sourcetest.NewRandomDDL(testenv.Rand(t), sourcetest.PostgreSQL()),
		hevo:      sourcetest.NewHevo(testenv.Rand(t), sourcetest.PostgreSQL()),
		trimmed:   map[string][]*schemas.Event{},
	}
	pg.Exec(t, d.warehouse.URL, d.hevo.Create()...)
	cli.RunBinary(t, binary, 0, "keygen", "--out", d.path("key"))
	store := "kafka"
	if fileCheckpoints {
		store = "file:" + d.path("checkpoints")
	}
	d.config = cli.File(t, "auditfeed.yaml", fmt.Sprintf(settings, d.feed, strings.Join(broker.Addrs(t), ", "), d.warehouse.URL, store, d.path("key")))
	return d
}

func (d *deployment) path(name string) string { return filepath.Join(d.dir, name) }

// run runs a verb, which must succeed, and returns its stdout.
func (d *deployment) run(binary string, args ...string) string {
	d.t.Helper()
	return cli.RunBinary(d.t, binary, 0, append(args, "--config", d.config)...).Stdout
}

// round changes the warehouse, and has every part of the deployment catch up.
func (d *deployment) round(binary string) {
	d.t.Helper()
	d.warehouse.Write(editsPerRound)
	for range 8 {
		pg.Exec(d.t, d.warehouse.URL, d.ddl.Next(), d.hevo.Next())
	}
	d.run(binary, "run", "--once")
	d.run(binary, "alert", "--once", "--rules", d.rules)
	for _, sink := range []string{"file:" + d.path("forwarded.jsonl"), "sqlite:" + d.path("sink.db"), d.postgresSink} {
		d.run(binary, "forward", "--once", "--to", sink)
	}
	// A format or a filter goes into the name of the forwarder's group.
	d.run(binary, "forward", "--once", "--format", "json", "--kind", "edit,ddl,job,alert", "--to", "file:"+d.path("filtered.jsonl"))
	d.run(binary, "forward", "--once", "--format", "archive", "--to", "file:"+d.path("archive"))
	d.run(binary, "replay", "--to", "file:"+d.path("replayed.jsonl"), "--resume", d.path("resume"))
}

// trim empties the topics of events.
func (d *deployment) trim() {
	for _, stream := range streams {
		topic := d.feed + "." + stream
		d.trimmed[stream] = check.Topic(d.t, topic)
		for partition := range broker.Records(d.t, topic) {
			broker.Trim(d.t, topic, partition, -1)
		}
	}
}

// checkTopics compares all that was ever published with the workloads' own records,
// and returns it.
func (d *deployment) checkTopics() (all []*schemas.Event) {
	d.t.Helper()
	published := map[string][]*schemas.Event{}
	for _, stream := range streams {
		events := slices.Concat(d.trimmed[stream], check.Topic(d.t, d.feed+"."+stream))
		must(d.t, errors.Join(check.Numbered(events), check.Quiet(events)))
		published[stream] = events
		all = append(all, events...)
	}
	edits, ddl := published["edits"], published["ddl"]
	must(d.t, errors.Join(
		check.Exactly(edits, d.warehouse.Edits()), check.Ordered(edits), checkOldValues(edits, d.warehouse.ByTable()),
		d.ddl.Check(ddl), sourcetest.CheckSchemas(ddl, d.warehouse.Catalog()), d.hevo.Check(published["jobs"]),
	))
	return all
}

// checkSinks checks that each sink has each event once.
func (d *deployment) checkSinks(events []*schemas.Event) {
	d.t.Helper()
	for _, name := range []string{"forwarded.jsonl", "filtered.jsonl", "replayed.jsonl"} {
		text, err := os.ReadFile(d.path(name))
		must(d.t, err)
		must(d.t, sameIDs(name, sealed.IDs(cli.Events(d.t, string(text))), sealed.IDs(events)))
	}
	for driver, address := range map[string]string{"sqlite": d.path("sink.db"), "pgx": d.postgresSink} {
		db, err := sql.Open(driver, address)
		must(d.t, err)
		var stored string
		err = db.QueryRow("SELECT string_agg(event_id, ' ') FROM auditfeed_events").Scan(&stored)
		must(d.t, errors.Join(err, db.Close()))
		must(d.t, sameIDs("the "+driver+" table", strings.Fields(stored), sealed.IDs(events)))
	}
}

// checkAlerts checks that the alerter's state survived the upgrade. The rule "once"
// fired in the first round, and must stay quiet. The rule "window" was left half full
// by the second round, and must be filled by the third.
func checkAlerts(events, secondAndThirdRound []*schemas.Event) error {
	var edits []string
	alerts, evidence := map[string]int{}, map[string][]string{}
	for _, e := range events {
		if e.Edit != nil {
			edits = append(edits, e.EventID)
		}
		if a := e.Alert; a != nil {
			alerts[a.RuleName]++
			evidence[a.RuleName] = append(evidence[a.RuleName], a.EvidenceIDs...)
		}
	}
	if alerts["once"] != 1 {
		return fmt.Errorf(`the rule "once" raised %d alerts`, alerts["once"])
	}
	return errors.Join(
		sameIDs(`the evidence of the rule "each"`, evidence["each"], edits),
		sameIDs(`the evidence of the rule "window"`, evidence["window"], sealed.IDs(secondAndThirdRound)),
	)
}

// checkOldValues checks that every update has the values that it replaced.
func checkOldValues(events []*schemas.Event, written map[string][]sigma.Edit) error {
	checked := 0
	for _, e := range events {
		if e.Edit == nil || *e.Edit.Op != schemas.OpUpdateRow {
			continue
		}
		before := written[*e.DSID][e.Edit.EditNum-1].Before
		for _, c := range e.Edit.Changes {
			got := source.Value{Null: true}
			if c.OldValue != nil {
				got = source.Value{Text: *c.OldValue}
			}
			if want := before[c.ColumnID]; c.OldState != schemas.StateKnown || got != want {
				return fmt.Errorf("edit %s:%d has the old value %+v (%s), want %+v", *e.DSID, e.Edit.EditNum, got, c.OldState, want)
			}
			checked++
		}
	}
	if checked == 0 {
		return errors.New("no edit has an old value")
	}
	return nil
}

func sameIDs(what string, got, want []string) error {
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		return fmt.Errorf("%s has %d events, which are not the %d expected", what, len(got), len(want))
	}
	return nil
}
