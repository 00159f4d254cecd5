package check_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/testenv/check"
)

// feed reads a sketch such as "1 gap2 3 late2" as the events of one input table.
func feed(sketch string) (events []*schemas.Event) {
	for i, word := range strings.Fields(sketch) {
		kind := strings.TrimRight(word, "0123456789")
		n, _ := strconv.ParseInt(word[len(kind):], 10, 64)
		e := &schemas.Event{EventID: "a:" + word[len(kind):], EventKey: "a", DSID: new("a"), Seq: int64(i + 1), Actor: new(""), OccurredAt: new(time.Time{})}
		e.Edit = &schemas.Edit{EditNum: n, RawEdit: new(""), Late: kind == "late"}
		switch kind {
		case "gap", "conflict":
			e.EventID = strconv.Itoa(i)
			e.Edit = nil
			e.Notice = &schemas.Notice{NoticeType: kind, FirstEditNum: &n, LastEditNum: &n}
		case "altered":
			e.Edit.RawEdit = new("{}")
		case "skip":
			e.Seq++
		}
		events = append(events, e)
	}
	return events
}

func TestEachValidatorFailsOnTheFeedsThatBreakItsGuarantee(t *testing.T) {
	written := []sigma.Edit{{DSID: "a", EditNum: 1}, {DSID: "a", EditNum: 2}, {DSID: "a", EditNum: 3}}
	for sketch, want := range map[string]string{
		"1 2 3":               "",
		"1 gap2 3 late2":      "",
		"":                    "exactly",
		"1 2":                 "exactly",
		"1 3":                 "exactly ordered",
		"1 2 3 4":             "exactly",
		"1 altered2 3":        "exactly",
		"1 2 2 3":             "exactly numbered ordered",
		"1 3 2":               "ordered",
		"1 late2 3":           "ordered",
		"1 gap2 3 2":          "ordered",
		"1 gap2 gap2 3 late2": "ordered",
		"1 2 skip3":           "numbered",
		"1 conflict1 2 3":     "quiet",
	} {
		events := feed(sketch)
		var failed []string
		for name, err := range map[string]error{
			"exactly": check.Exactly(events, written), "numbered": check.Numbered(events),
			"ordered": check.Ordered(events), "quiet": check.Quiet(events, "gap"),
		} {
			if err != nil {
				failed = append(failed, name)
			}
		}
		slices.Sort(failed)
		if strings.Join(failed, " ") != want {
			t.Errorf("%q fails %q, want %q", sketch, failed, want)
		}
	}
}
