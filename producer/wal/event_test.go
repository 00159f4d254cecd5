package wal

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

func readSamples(t testing.TB) (entries []source.Entry) {
	text, err := os.ReadFile("testdata/wal.csv")
	if err != nil {
		t.Fatal(err)
	}
	rows, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows[1:] {
		e := source.Entry{DSID: row[3], Edit: source.Value{Text: row[0]}, Metadata: source.Value{Text: row[1]}}
		e.At, err = time.Parse(time.RFC3339, row[2])
		if err != nil {
			t.Fatal(err)
		}
		e.EditNum, err = strconv.ParseInt(row[4], 10, 64)
		if err != nil {
			t.Fatal(err)
		}
		entries = append(entries, e)
	}
	return entries
}

func TestTheSampleWALGivesTheExpectedEvents(t *testing.T) {
	onEach(t, func(r *rig) {
		entries := readSamples(r)
		for _, e := range entries {
			r.insert(oldWAL, e.DSID, e.EditNum, e.At, e.Edit.Text, e.Metadata.Text)
		}
		r.catchUp()
		expected, err := os.ReadFile("testdata/expected.jsonl")
		r.check(err)
		events, lines := slices.Concat(byKey(r.fresh())...), slices.Collect(bytes.Lines(expected))
		if len(events) != len(lines) {
			r.Fatalf("published %d events, want %d", len(events), len(lines))
		}
		for i, e := range events {
			var got, want any
			text, err := json.Marshal(e)
			r.check(err)
			r.check(json.Unmarshal(text, &got))
			r.check(json.Unmarshal(lines[i], &want))
			in := entries[i]
			if !includes(got, want) || e.EventID != fmt.Sprint(in.DSID, ":", in.EditNum) || *e.SourceDigest != in.Digest() ||
				*e.Edit.RawEdit != in.Edit.Text || *e.Edit.RawMetadata != in.Metadata.Text || !strings.HasSuffix(*e.Origin, oldWAL) {
				r.Errorf("published %s\nwant %s", text, lines[i])
			}
		}
	})
}

// includes reports whether one JSON value has all that another has.
func includes(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, _ := got.(map[string]any)
		for key := range want {
			if !includes(object[key], want[key]) {
				return false
			}
		}
		return true
	case []any:
		list, _ := got.([]any)
		return slices.EqualFunc(list, want, includes)
	}
	return reflect.DeepEqual(got, want)
}

func TestBrokenAndNullEntriesKeepTheirPlace(t *testing.T) {
	onEach(t, func(r *rig) {
		const broken = `{"updateRow":{"updatedBy":"bo@example.com","updates":{"C":1`
		r.insert(walA, dsA, 1, r.now(), broken, `{"userEmail":"ana@example.com"}`)
		r.insert(walA, dsA, 2, nil, nil, nil)
		r.catchUp()
		r.want("A:1-2")
		a, b := r.feed.Events()[0], r.feed.Events()[1]
		if a.Edit.Op != nil || len(a.Edit.Changes) > 0 || *a.Edit.RawEdit != broken || *a.Actor != "ana@example.com" {
			r.Fatalf("broken JSON gave %+v by %s", a.Edit, show(a.Actor))
		}
		if b.OccurredAt != nil || b.Actor != nil || b.Edit.RawEdit != nil || b.Edit.RawMetadata != nil {
			r.Fatalf("nulls gave %+v", b)
		}
	})
}

// A scribbler overwrites all that an event points to, as masking may.
type scribbler struct{ producer.Output }

func (s scribbler) Append(ctx context.Context, e *schemas.Event) error {
	err := s.Output.Append(ctx, e)
	scribble(reflect.ValueOf(e))
	return err
}

func scribble(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		scribble(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			scribble(v.Index(i))
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Name != "SourceName" {
				scribble(value)
			}
		}
	case reflect.String:
		v.SetString("scribbled")
	}
}

func TestWhatAppendOverwritesDoesNotReachTheNextEvent(t *testing.T) {
	r := onSQLite(t)
	r.out, r.opts.ColumnNames = scribbler{r.feed}, map[string]string{"SAKZ1N4J3M": "Region"}
	for _, e := range readSamples(t) {
		r.insert(oldWAL, e.DSID, 2*e.EditNum, e.At, e.Edit.Text, e.Metadata.Text)
	}
	r.catchUp()
	if text, err := json.Marshal(r.fresh()); err != nil || bytes.Contains(text, []byte("scribbled")) || r.seen != 28 {
		t.Fatalf("published %d events: %s (%v)", r.seen, text, err)
	}
}

func TestColumnNamesByTableBeatGlobalOnes(t *testing.T) {
	r := onSQLite(t)
	r.opts.ColumnNames = map[string]string{"c1": "Region", "C2": "Amount"}
	r.opts.TableColumnNames = map[string]map[string]string{strings.ToUpper(dsB): {"C2": "Budget"}}
	for _, ds := range []string{dsA, dsB} {
		r.insert(oldWAL, ds, 1, r.now(), `{"updateRow":{"updates":{"C1":1,"C2":2,"C3":3}}}`, nil)
	}
	r.catchUp()
	var got []string
	for _, e := range slices.Concat(byKey(r.fresh())...) {
		for _, c := range e.Edit.Changes {
			got = append(got, show(c.ColumnName))
		}
	}
	if want := `["Region" "Amount" null "Region" "Budget" null]`; fmt.Sprint(got) != want {
		t.Fatalf("names %s, want %s", got, want)
	}
}
