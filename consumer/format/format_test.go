package format_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"flag"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"github.com/auditfeed/auditfeed/consumer/format"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv/ocsf"
	"github.com/auditfeed/auditfeed/testenv/samples"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func encoder(name string) *format.Encoder {
	return must(format.New(name, format.Options{Version: "1.0"}))
}

func render(name string, events ...*schemas.Event) string {
	enc := encoder(name)
	return string(must(enc.Append(enc.Header(), events...)))
}

func TestOutputMatchesTheGoldenFiles(t *testing.T) {
	for _, name := range []string{"text", "cef", "slack", "cells", "csv", "ocsf", "ecs"} {
		// The event inside OCSF and ECS grows with the schema, and has a test of its own.
		got := render(name, samples.All()...)
		for _, e := range samples.All() {
			got = strings.Replace(got, string(must(schemas.AppendJSON(nil, e))), "{}", 1)
		}
		path := "testdata/all." + name
		if *update {
			must(0, os.WriteFile(path, []byte(got), 0o644))
		}
		if diff := cmp.Diff(string(must(os.ReadFile(path))), got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestJSONFormatsCarryTheWholeEvent(t *testing.T) {
	for name, path := range map[string]string{"json": "@this", "ocsf": "unmapped", "ecs": "auditfeed"} {
		for _, want := range samples.All() {
			if got := gjson.Get(render(name, want), path).Raw; strings.TrimSpace(got) != string(must(schemas.AppendJSON(nil, want))) {
				t.Errorf("%s holds %s", name, got)
			}
		}
	}
}

func TestEveryKindPassesTheOCSFValidator(t *testing.T) {
	documents := slices.Collect(bytes.Lines([]byte(render("ocsf", samples.All()...))))
	broken := bytes.Replace(documents[0], []byte(`"src_endpoint"`), []byte(`"source"`), 1)
	findings := ocsf.Validate(t, append(documents, broken))
	for i, doc := range documents {
		if len(findings[i]) > 0 {
			t.Errorf("%q in %.300s", findings[i], doc)
		}
	}
	if len(findings[len(documents)]) == 0 {
		t.Error("the validator passed a broken document")
	}
}

var (
	obeyed       = regexp.MustCompile(`[\p{Cc}\x{2028}\x{2029}\x{61c}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2066}-\x{2069}]`)
	cefShape     = regexp.MustCompile(`^CEF:0(?:\|(?:[^|\\]|\\[|\\])*){6}\|(rt=.*)$`)
	cefEscape    = regexp.MustCompile(`\\[\\=nr]`)
	cefKey       = regexp.MustCompile(`(\w*)=`)
	slackMention = regexp.MustCompile(`[<>]|@(channel|here|everyone)\b|(^|\s)@\w`)
	csvFormula   = regexp.MustCompile(`^\s*([=+@]|-.*[^-+.0-9eE])`)
)

func cefKeys(t *testing.T, line string) (keys []string) {
	m := cefShape.FindStringSubmatch(strings.TrimSuffix(line, "\n"))
	if m == nil {
		t.Fatalf("not CEF: %q", line)
	}
	extensions := cefEscape.ReplaceAllString(m[1], "_")
	if strings.Contains(extensions, `\`) {
		t.Errorf("a stray backslash in %q", line)
	}
	for _, key := range cefKey.FindAllStringSubmatch(extensions, -1) {
		keys = append(keys, key[1])
	}
	return keys
}

func checkInert(t *testing.T, e *schemas.Event) {
	for _, name := range []string{"json", "text", "ocsf", "ecs", "cef", "slack", "cells"} {
		lines := strings.Split(strings.TrimSuffix(render(name, e), "\n"), "\n")
		if len(lines) > 1 && (name != "cells" || len(lines) != len(e.Edit.Changes)+len(e.Edit.BulkRows)) { // a sample's bulk rows have one cell each
			t.Errorf("%s: %d lines", name, len(lines))
		}
		for _, line := range lines {
			if obeyed.MatchString(line) || !utf8.ValidString(line) || name != "text" && name != "cef" && !json.Valid([]byte(line)) {
				t.Errorf("%s: %q", name, line)
			}
		}
	}
	if text := gjson.Get(render("slack", e), "text").Str; slackMention.MatchString(text) {
		t.Errorf("slack: %q", text)
	}
	for _, row := range must(csv.NewReader(strings.NewReader(render("csv", e))).ReadAll()) {
		for _, field := range row {
			if csvFormula.MatchString(field) || obeyed.MatchString(strings.NewReplacer("\n", "", "\t", "").Replace(field)) {
				t.Errorf("csv: %q", field)
			}
		}
	}
	cefKeys(t, render("cef", e))
}

func TestUsersTextStaysTextInEveryKind(t *testing.T) {
	for _, e := range samples.All() {
		checkInert(t, e)
	}
}

func FuzzUsersTextStaysText(f *testing.F) {
	for _, s := range []string{samples.Hostile, "@@@a", " @ @a", "x@here", `\`, "\xff", strings.Repeat(`\=`, 2000)} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		e := samples.Edit(1, s)
		e.Actor, e.Edit.Op, e.Edit.TableTitle, e.Edit.RowID, e.Edit.Changes[0].ColumnName = &s, &s, &s, &s, &s
		checkInert(t, e)
		if diff := cmp.Diff(cefKeys(t, render("cef", samples.Edit(1, "plain"))), cefKeys(t, render("cef", e))); s != "" && diff != "" {
			t.Errorf("the text changed CEF's fields: %s", diff)
		}
	})
}

func TestCSVTellsNullFromEmptyFromUnknown(t *testing.T) {
	table := must(csv.NewReader(strings.NewReader(render("csv", samples.All()[1], samples.All()[2]))).ReadAll())
	var got [][]string
	for _, row := range table[1:] {
		got = append(got, row[slices.Index(table[0], "old_value"):][:4])
	}
	want := [][]string{{"-1.50", "known", "", "null"}, {"", "unknown", "", "known"}, {"long", "truncated", "", "masked"}, {"", "", "", ""}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAReplacedRowsNoticeSaysWhoseTimeAndUserItHas(t *testing.T) {
	e := samples.Edit(7, "x")
	e.Kind, e.Edit, e.SourceDigest = schemas.KindNotice, nil, new("digest")
	e.Notice = &schemas.Notice{NoticeType: schemas.NoticeConflict, FirstEditNum: new(int64(7)), LastEditNum: new(int64(7))}
	for _, name := range []string{"text", "cef", "slack", "ocsf", "ecs"} {
		if got := render(name, e); !strings.Contains(got, "edit #7 is no longer the one") || !strings.Contains(got, "those of the present row") {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestColourAddsNothingButColour(t *testing.T) {
	coloured := string(must(must(format.New("text", format.Options{Color: true})).Append(nil, samples.All()...)))
	plain := render("text", samples.All()...)
	if coloured == plain || regexp.MustCompile("\x1b\\[\\d+m").ReplaceAllString(coloured, "") != plain {
		t.Error(coloured)
	}
}

func TestAnEventThatCannotBeWrittenLeavesNothingBehind(t *testing.T) {
	bad := samples.Edit(2, "x")
	bad.OccurredAt = new(time.Date(20000, 1, 1, 0, 0, 0, 0, time.UTC))
	for _, name := range []string{"json", "ocsf", "ecs", "cells"} {
		if got, err := encoder(name).Append([]byte("before"), samples.Edit(1, "x"), bad); err == nil || string(got) != "before" {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestAnUnknownFormatIsRefusedWithTheKnownOnes(t *testing.T) {
	if _, err := format.New("xml", format.Options{}); !refusal.Is(err) || !strings.Contains(err.Error(), "ocsf") {
		t.Error(err)
	}
}

func BenchmarkFormats(b *testing.B) {
	e := samples.Edit(1, "1250.50")
	for _, name := range format.Names() {
		b.Run(name, func(b *testing.B) {
			enc, buf := encoder(name), []byte(nil)
			for b.Loop() {
				buf = must(enc.Append(buf[:0], e))
			}
		})
	}
}
