package schemas_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/schemas"
)

var unsafeOnTerminal = regexp.MustCompile(`[\x7f-\x9f\x{61c}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2066}-\x{2069}]`)

// checkJSON compares AppendJSON with encoding/json, which escapes less.
func checkJSON(t *testing.T, e *schemas.Event) {
	t.Helper()
	var std strings.Builder
	enc := json.NewEncoder(&std)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(e); err != nil {
		t.Fatal(err)
	}
	want := "before" + unsafeOnTerminal.ReplaceAllStringFunc(strings.TrimSuffix(std.String(), "\n"), func(s string) string {
		return fmt.Sprintf(`\u%04x`, []rune(s)[0])
	})
	if got, err := schemas.AppendJSON([]byte("before"), e); err != nil || string(got) != want {
		t.Fatalf("got  %s, %v\nwant %s", got, err, want)
	}
}

func TestJSONEqualsEncodingJSONWithEachFieldSetAndUnset(t *testing.T) {
	e := fullEvent()
	checkJSON(t, e)
	var unset func(v reflect.Value)
	unset = func(v reflect.Value) {
		empty := reflect.Zero(v.Type())
		switch {
		case v.Type() == reflect.TypeFor[time.Time]():
		case v.Kind() == reflect.Pointer:
			unset(v.Elem())
		case v.Kind() == reflect.Slice:
			unset(v.Index(0))
			empty = reflect.MakeSlice(v.Type(), 0, 0)
		case v.Kind() == reflect.Struct:
			for i := range v.NumField() {
				unset(v.Field(i))
			}
			return
		}
		v.Set(empty)
		checkJSON(t, e)
	}
	unset(reflect.ValueOf(e).Elem())
}

func TestJSONEscapesEveryRuneThatATerminalWouldObey(t *testing.T) {
	var all strings.Builder
	for r := range rune(0x11000) {
		all.WriteRune(r)
	}
	checkJSON(t, &schemas.Event{Actor: new(all.String() + "\xff\xc2\x9b\x9b\xe2\x80")})
}

func TestJSONTimesAreUTCAndWithinRFC3339(t *testing.T) {
	at := time.Date(2026, 3, 17, 3, 0, 0, 0, time.FixedZone("Nairobi", 3*3600))
	if line, _ := schemas.AppendJSON(nil, &schemas.Event{OccurredAt: &at}); !strings.Contains(string(line), `"2026-03-17T00:00:00Z"`) {
		t.Errorf("not in UTC: %s", line)
	}
	if line, err := schemas.AppendJSON([]byte("before"), &schemas.Event{OccurredAt: new(at.AddDate(9000, 0, 0))}); err == nil || string(line) != "before" {
		t.Errorf("the year 11026 gave %s, %v", line, err)
	}
}

func FuzzJSONText(f *testing.F) {
	f.Add("a\"\\\x1b[2J\u202e\xff")
	f.Fuzz(func(t *testing.T, s string) { checkJSON(t, &schemas.Event{Actor: &s}) })
}

func BenchmarkAppendJSON(b *testing.B) {
	const id = "7d1f0c52-93b4-4a6e-8c1d-5f2e9a40b7c3"
	now := time.UnixMilli(1773756300123)
	e := &schemas.Event{
		EventID: id, Kind: schemas.KindEdit, Feed: "auditfeed", Generation: id, EventKey: id, Seq: 4211, DSID: new(id),
		OccurredAt: &now, PublishedAt: now, Actor: new("dana@example.com"), SourceName: new("warehouse"), Origin: new("SIGDS_WAL_DS_" + id),
		Edit: &schemas.Edit{
			EditNum: 4211, Op: new(schemas.OpUpdateRow), TableTitle: new("Q3 forecast"), RowID: new(id),
			Changes:     []schemas.Change{{ColumnID: "3HNOK9IT3B", NewValue: new("1250.50"), OldState: "unknown", NewState: "known"}},
			RawEdit:     new(`{"updateRow":{"rowId":"` + id + `","prevRowVersion":4100,"blameInfo":{"updatedBy":"dana@example.com"},"updates":{"3HNOK9IT3B":{"type":"number","value":1250.50}}}}`),
			RawMetadata: new(`{"elementTitle":"Q3 forecast","userEmail":"dana@example.com","workbookId":"` + id + `"}`),
		},
	}
	var line []byte
	b.ReportAllocs()
	for b.Loop() {
		line, _ = schemas.AppendJSON(line[:0], e)
	}
	b.SetBytes(int64(len(line)))
}
