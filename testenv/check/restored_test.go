package check_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/check"
	"github.com/auditfeed/auditfeed/testenv/editors"
)

// restored is a WAL that had rows 1 to 4, was restored to row 2 with another row 3
// in the same moment, and then got another row 4, row 5, and rows 6 and 7 out of
// order. Last, row 1 was purged.
var restored = []editors.Row{
	{EditNum: 1, InOrder: true, RemovedAfter: 9, Vacated: true},
	{EditNum: 2, InOrder: true},
	{EditNum: 3, InOrder: true, RemovedAfter: 4},
	{EditNum: 4, InOrder: true, RemovedAfter: 4, Vacated: true},
	{EditNum: 3, InOrder: true},
	{EditNum: 4, InOrder: true},
	{EditNum: 5, InOrder: true},
	{EditNum: 6},
	{EditNum: 7, InOrder: true},
}

// restoredEvent reads a word such as "3", "replaced3'" or "missing1". The mark
// means the second row with that number.
func restoredEvent(word string, rows []editors.Row) *schemas.Event {
	word, second := strings.CutSuffix(word, "'")
	kind := strings.TrimRight(word, "0123456789")
	n, _ := strconv.ParseInt(word[len(kind):], 10, 64)
	var row editors.Row
	for _, r := range rows {
		if r.EditNum == n && (second || row.EditNum == 0) {
			row = r
		}
	}
	entry := source.Entry{DSID: "a", EditNum: n, At: row.At, Edit: source.Value{Text: row.RawEdit}}
	e := &schemas.Event{EventKey: "a", OccurredAt: &row.At, Actor: &row.Actor, SourceDigest: new(entry.Digest())}
	edit := &schemas.Edit{EditNum: n, RawEdit: &row.RawEdit, Late: kind == "late"}
	notice := &schemas.Notice{
		NoticeType: schemas.NoticeConflict, FirstEditNum: &n, LastEditNum: &n, Detail: "Replaced.\n" + row.RawEdit,
		EditRanges: []schemas.EditRange{{FirstEditNum: n, LastEditNum: n}},
	}
	switch kind {
	case "", "late":
		e.Edit = edit
	case "altered":
		edit.RawEdit = new("{}")
		e.Edit = edit
	case "misremembered":
		edit.Changes = []schemas.Change{{OldState: schemas.StateKnown, OldValue: new("other")}}
		e.Edit = edit
	case "misdigested":
		e.SourceDigest = new("00")
	case "misattributed":
		e.Actor = new("other")
	case "unquoted":
		notice.Detail = "Replaced."
	case "coexisting":
		e.SourceDigest = nil
	case "gap":
		notice.NoticeType = schemas.NoticeGap
	case "missing":
		notice.NoticeType = schemas.NoticeRowsMissing
	case "returned":
		notice.NoticeType = schemas.NoticeRowsReturned
	}
	if e.Edit == nil {
		e.Notice = notice
	}
	return e
}

func TestTheValidatorsOfARestoredWALFailOnBrokenFeeds(t *testing.T) {
	rows := make([]editors.Row, len(restored))
	for i, row := range restored {
		row.At = time.UnixMilli(int64(i))
		row.RawEdit = fmt.Sprintf(`{"row":%d}`, i)
		rows[i] = row
	}
	for sketch, want := range map[string]string{
		"1 2 3 4 replaced3' replaced4' 5 6 7 missing1":                    "",
		"1 2 3' 4' 5 gap6 7 late6 missing1":                               "",
		"1 2 3 replaced3' 4' 5 6 7 missing1":                              "",
		"1 2 3 4 replaced3' missing4 returned4 replaced4' 5 6 7 missing1": "",

		"1 2 3 4 replaced3' replaced4' 5 6 missing1":            "row 7 is not the feed's latest",
		"1 2 3 4 replaced3'":                                    "row 4 is not the feed's latest",
		"1 2 3' 4' 5 6 7":                                       "the WAL lacks [1]",
		"1 2 3 4 replaced3' missing4 replaced4' 5 6 7 missing1": "rows [1 4] are missing",
		"1 2 3 4 5":                       "before the notice that row 3",
		"1 2 3 4 replaced3' 5 replaced4'": "before the notice that row 4",
		"1 2 3 3'":                        "repeated",
		"1 2 3 8":                         "no row 8",
		"1 altered2":                      "not as it was written",
		"1 misremembered2":                `goes from "other"`,
		"1 2 replaced2":                   "or has this one",
		"1 2 replaced3'":                  "no earlier row",
		"1 2 3 replaced3' replaced3'":     "or has this one",
		"1 2 3' replaced3":                "no earlier row",
		"1 2 3 misdigested3'":             "no row 3",
		"1 2 3 misattributed3'":           "no row 3",
		"1 2 3 unquoted3'":                "does not quote",
		"1 2 3 coexisting3'":              "a conflict notice",
		"1 gap2":                          "nothing overtook",
		"1 2 missing2":                    "has been in the WAL",
		"1 2 3 missing3":                  "has been in the WAL",
		"1 2 3' 4' missing4":              "has been in the WAL",
		"1 2 missing4":                    "names no published row",
		"1 missing1 missing1":             "twice",
		"1 missing1 returned1":            "still is",
		"1 2 3 4 replaced3' returned4":    "was not missing",
	} {
		var events []*schemas.Event
		for word := range strings.FieldsSeq(sketch) {
			events = append(events, restoredEvent(word, rows))
		}
		err := check.Complete(events, rows)
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gives %v, want %q", sketch, err, want)
		}
	}
}
