package main_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/broker"
	"github.com/auditfeed/auditfeed/testenv/check"
	"github.com/auditfeed/auditfeed/testenv/cli"
	"github.com/auditfeed/auditfeed/testenv/editors"
)

// replayFeed is a feed that "run --once" has filled with all three kinds.
type replayFeed struct {
	feed    string
	brokers string
	// flags are for any reader of ours, and for the examples.
	flags  []string
	events map[string][]*schemas.Event // by stream, as an ordinary consumer finds them
}

func replayPublish(t *testing.T, edits int, withRegistry bool) *replayFeed {
	wh := editors.New(t, sigma.Options{Tables: 5, DataTables: true})
	wh.Write(edits)
	for range 10 {
		if _, _, err := wh.StepJob(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	p := &replayFeed{feed: broker.Feed(), brokers: strings.Join(broker.Addrs(t), ","), events: map[string][]*schemas.Event{}}
	p.flags = []string{"--brokers", p.brokers, "--feed", p.feed}
	if withRegistry {
		server := httptest.NewServer(srfake.NewRegistry().Handler())
		t.Cleanup(server.Close)
		p.flags = append(p.flags, "--registry", server.URL)
	}
	cli.Run(t, 0, p.args("run", "--once", "--source", wh.URL)...)
	for _, stream := range []string{"edits", "ddl", "jobs"} {
		p.events[stream] = check.Topic(t, p.feed+"."+stream)
		if len(p.events[stream]) == 0 {
			t.Fatalf("no %s were published", stream)
		}
	}
	if err := check.Exactly(p.events["edits"], wh.Edits()); err != nil {
		t.Fatal(err)
	}
	return p
}

func (p *replayFeed) args(verb string, flags ...string) []string {
	return slices.Concat([]string{verb}, p.flags, flags)
}

func (p *replayFeed) all() []*schemas.Event {
	return slices.Concat(slices.Collect(maps.Values(p.events))...)
}

// replaySame compares every field, and the order per key.
func replaySame(t *testing.T, got, want []*schemas.Event) {
	t.Helper()
	byKey := func(events []*schemas.Event) map[string][]string {
		lines := map[string][]string{}
		for _, e := range events {
			line, err := schemas.AppendJSON(nil, e)
			if err != nil {
				t.Fatal(err)
			}
			lines[e.Kind+" "+e.EventKey] = append(lines[e.Kind+" "+e.EventKey], string(line))
		}
		return lines
	}
	if !reflect.DeepEqual(byKey(got), byKey(want)) {
		t.Errorf("the %d events differ from the %d that were published", len(got), len(want))
	}
}

func clientOutput(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, args, err, &stderr)
	}
	return string(out)
}

// Debian's kcat has no Avro, so values are compared as bytes.
func TestKcatReadsKeysHeadersAndValues(t *testing.T) {
	kcat, p := filepath.Join(testenv.Need(t, "kcat"), "kcat"), replayPublish(t, 100, false)
	for stream, events := range p.events {
		topic := p.feed + "." + stream
		seen, seals := 0, 0
		for index, records := range broker.Records(t, topic) {
			args := []string{"-C", "-e", "-q", "-X", "fetch.wait.max.ms=20", "-b", p.brokers, "-t", topic, "-p", fmt.Sprint(index)}
			var want strings.Builder
			for _, r := range records {
				fmt.Fprintf(&want, "%d %s %s\n", r.Offset, r.Key, r.Value)
			}
			if clientOutput(t, "", kcat, append(args, "-f", `%o %k %s\n`)...) != want.String() {
				t.Errorf("kcat finds other keys or values in %s/%d", topic, index)
			}
			for line := range strings.Lines(clientOutput(t, "", kcat, append(args, "-J")...)) {
				var r struct{ Headers []string }
				if err := json.Unmarshal([]byte(strings.ToValidUTF8(line, "?")), &r); err != nil {
					t.Fatal(err)
				}
				if !slices.Contains(r.Headers, "auditfeed.heartbeat") {
					seen++
				}
				if slices.Contains(r.Headers, "auditfeed.seal") {
					seals++
				}
			}
		}
		if seen != len(events) || seals == 0 {
			t.Errorf("%s has %d events, and kcat finds %d beside the heartbeats, under %d seals", topic, len(events), seen, seals)
		}
	}
}

func TestThePythonExampleReadsAllThreeTopicsInBothFramings(t *testing.T) {
	python := filepath.Join(testenv.Need(t, "python"), "bin", "python")
	for _, withRegistry := range []bool{true, false} {
		t.Run(fmt.Sprint("registry ", withRegistry), func(t *testing.T) {
			p := replayPublish(t, 200, withRegistry)
			args := append([]string{"examples/python/consume.py", "--once"}, p.flags...)
			if !withRegistry {
				args = append(args, "--schema", cli.File(t, "event.avsc", cli.Run(t, 0, "schema").Stdout))
			}
			for stream, events := range p.events {
				replaySame(t, cli.Events(t, clientOutput(t, testenv.Root(), python, append(args, "--stream", stream)...)), events)
			}
			if again := clientOutput(t, testenv.Root(), python, args...); again != "" {
				t.Errorf("a second run printed %.200s", again)
			}
		})
	}
}

func TestTheGoExampleBuildsInAnotherModule(t *testing.T) {
	dir, root := t.TempDir(), testenv.Root()
	for from, to := range map[string]string{"examples/go/main.go": "main.go", "go.sum": "go.sum"} {
		text, err := os.ReadFile(filepath.Join(root, from))
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, to), text, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	const module = "github.com/auditfeed/auditfeed"
	clientOutput(t, dir, "go", "mod", "init", "example.com/mine")
	clientOutput(t, dir, "go", "mod", "edit", "-require", module+"@v0.0.0", "-replace", module+"="+root)
	clientOutput(t, dir, "go", "build", "-mod=mod", "-o", "mine")

	p := replayPublish(t, 100, true)
	run := func() string { return clientOutput(t, dir, "./mine", append(p.flags, "--once")...) }
	out, cells := run(), 0
	for _, e := range p.events["edits"] {
		for i := 0; e.Edit != nil && i < len(e.Edit.Changes); i++ {
			cells++
			contains(t, out, fmt.Sprintf("%s %q", e.EventID, e.Edit.Changes[i].ColumnID))
		}
	}
	if again := run(); cells == 0 || strings.Count(out, "\n") != cells || again != "" {
		t.Errorf("%d cells gave %d lines, and then %.200q", cells, strings.Count(out, "\n"), again)
	}
}
