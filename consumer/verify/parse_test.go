package verify

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/schemas"
)

func goldenReceipt(t testing.TB) string {
	text, err := os.ReadFile("testdata/v1/receipt")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestAReceiptSurvivesAMailAndNoDamage(t *testing.T) {
	text := goldenReceipt(t)
	if r, err := ParseReceipt([]byte("Dear auditor,\r\n" + strings.ReplaceAll(text, "\n", "\r\n  "))); err != nil || r.String() != text {
		t.Errorf("got %v, %v", r, err)
	}
	lines := strings.SplitAfter(text, "\n")
	for damaged, want := range map[string]string{
		"":                                     "no line",
		lines[0] + lines[1] + lines[3]:         "after 2 of its 3 heads",
		text[:len(text)-2]:                     "line 4",
		strings.Replace(text, "v=1", "v=2", 1): "version 1",
		strings.Replace(text, "edits 1", "edit 1", 1):   "line 3",
		strings.Replace(text, "edits 1", "edits -1", 1): "line 3",
		text + strings.Repeat("\n", MaxReceipt):         "longer",
	} {
		if _, err := ParseReceipt([]byte(damaged)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func FuzzReceipt(f *testing.F) {
	f.Add(goldenReceipt(f))
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := ParseReceipt([]byte(text)); err == nil {
			if again, err := ParseReceipt([]byte(r.String())); err != nil || !reflect.DeepEqual(again, r) {
				t.Fatalf("%v became %v, %v", r, again, err)
			}
		}
	})
}

func FuzzPeekAgreesWithDecode(f *testing.F) {
	var prefix []byte
	for _, e := range []*schemas.Event{{Kind: schemas.KindJob, Job: new(schemas.Job)}, {
		EventID: "id", Kind: schemas.KindEdit, Feed: "feed", Generation: "g", EventKey: "key", Seq: 300, DSID: new("ds"), OccurredAt: new(time.UnixMilli(-5)),
		Actor: new("actor"), SourceName: new("source"), Origin: new("origin"), SourceDigest: new("digest"), Backfill: true,
		Edit: &schemas.Edit{EditNum: -7, Op: new("op"), Late: true, TableTitle: new("title")},
	}} {
		value, err := schemas.NewEncoder().Encode(e)
		if err != nil {
			f.Fatal(err)
		}
		prefix = schemas.Prefix(value)
		f.Add(value[len(prefix):])
	}
	text := func(s *string) string {
		if s == nil {
			return ""
		}
		return *s
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var l eventHeader
		ok := l.parse(body)
		e, err := new(schemas.Decoder).Decode(t.Context(), append(prefix[:len(prefix):len(prefix)], body...))
		if err != nil || !ok {
			return // a walk decodes what it cannot peek at
		}
		got := []any{string(l.kind), string(l.generation), string(l.key), l.seq, string(l.actor), string(l.source), string(l.digest), l.isEdit}
		want := []any{e.Kind, e.Generation, e.EventKey, e.Seq, text(e.Actor), text(e.SourceName), text(e.SourceDigest), e.Edit != nil}
		if e.OccurredAt != nil {
			got, want = append(got, l.occurredAt.UnixMilli()), append(want, e.OccurredAt.UnixMilli())
		}
		if p := e.Edit; p != nil {
			got, want = append(got, l.editNum, string(l.op), l.late, string(l.title)), append(want, p.EditNum, text(p.Op), p.Late, text(p.TableTitle))
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
