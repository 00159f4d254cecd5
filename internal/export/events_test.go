package export

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/producer/wal"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv/memfeed"
)

// publish runs the WAL source over each file in turn, into one feed.
func publish(t *testing.T, paths ...string) []*schemas.Event {
	state := wal.NewState()
	feed := memfeed.New(t, "export", state)
	for _, path := range paths {
		src := wal.New(state, open(t, "file:"+path), wal.Options{Name: "export", Partial: true})
		for report := must(src.Poll(t.Context(), feed)); report.Again > 0 || report.Wake != nil; {
			time.Sleep(10 * time.Millisecond)
			report = must(src.Poll(t.Context(), feed))
		}
		must(0, src.Close())
	}
	events := feed.Events()
	slices.SortStableFunc(events, func(a, b *schemas.Event) int { return strings.Compare(a.EventKey, b.EventKey) })
	return events
}

// outline is the fields that expected.jsonl has.
type outline struct {
	Kind       string
	DSID       string    `json:"ds_id"`
	OccurredAt time.Time `json:"occurred_at"`
	Actor      *string
	Edit       struct {
		EditNum        int64 `json:"edit_num"`
		Op             *string
		PrevRowVersion *int64  `json:"prev_row_version"`
		TableTitle     *string `json:"table_title"`
		ColumnType     *string `json:"column_type"`
		Changes        []struct {
			ColumnID string  `json:"column_id"`
			NewValue *string `json:"new_value"`
		}
	}
}

func wantExpected(t *testing.T, events []*schemas.Event) {
	t.Helper()
	lines := slices.Collect(strings.Lines(sample("expected.jsonl")))
	if len(events) != len(lines) {
		t.Fatalf("%d events, want %d", len(events), len(lines))
	}
	for i, line := range lines {
		var got, want outline
		published := must(json.Marshal(events[i]))
		must(0, json.Unmarshal(published, &got))
		must(0, json.Unmarshal([]byte(line), &want))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %s\nwant %s", published, line)
		}
	}
}

func TestTheSamplesGiveTheExpectedEvents(t *testing.T) {
	for _, name := range []string{"wal.csv", "wal-worksheet.csv", "wal-spreadsheet.csv"} {
		t.Run(name, func(t *testing.T) { wantExpected(t, publish(t, "testdata/"+name)) })
	}
}

func TestALaterOverlappingExportAddsOnlyWhatIsNew(t *testing.T) {
	lines := slices.Collect(strings.Lines(sample("wal.csv")))
	earlier, later := strings.Join(lines[:9], ""), lines[0]+strings.Join(lines[5:], "")
	wantExpected(t, publish(t, save(t, earlier), save(t, later), "testdata/wal-spreadsheet.csv"))
}
