package history_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/consumer/history"
	"github.com/auditfeed/auditfeed/schemas"
)

// replaced is the notice that Bo's row, made an hour later, has taken edit n's place.
func replaced(n int64) *schemas.Event {
	e := notice(schemas.NoticeConflict, n, n)
	e.SourceDigest, e.OccurredAt, e.Actor = new("digest"), new(minute(60+n)), new("bo@example.com")
	return e
}

func ranged(noticeType string, first, last int64) *schemas.Event {
	e := notice(noticeType, first, last)
	e.Notice.EditRanges = []schemas.EditRange{{FirstEditNum: first, LastEditNum: last}}
	return e
}

// beforeRestore has edits 6 to 8, all of row r, and then more events.
func beforeRestore(more ...*schemas.Event) feed {
	r := inRow("r")
	return append(begun(but(update(6, 3, "A=kept"), r), but(update(7, 6, "A=lost"), r), but(update(8, 7, "B=lost"), r)), more...)
}

func TestNoValueRestsOnARolledBackEdit(t *testing.T) {
	const listed = "6:A:?>kept conflict 7:A:?>lost conflict 8:B:?>lost "
	next := func(prev int64) *schemas.Event { return but(update(9, prev, "A=new"), inRow("r")) }
	missing := func(first, last int64) *schemas.Event { return ranged(schemas.NoticeRowsMissing, first, last) }
	for name, c := range map[string]struct {
		feed            feed
		entries, after8 string
	}{
		"replaced": {
			beforeRestore(replaced(7), replaced(8)), strings.TrimSpace(listed),
			"[r,?] [#4,?] [#5,?] Some edits were rolled back, as by a restore, and are left out (#7 to #8).",
		},
		"then edited after a replacing row":   {beforeRestore(replaced(7), replaced(8), next(8)), listed + "9:A:?>new", "r,? [#4,?]"},
		"then edited after the last kept one": {beforeRestore(replaced(7), replaced(8), next(6)), listed + "9:A:kept>new", "r,kept [#4,?]"},
		"replaced twice":                      {beforeRestore(replaced(8), replaced(8)), "6:A:?>kept 7:A:kept>lost conflict conflict 8:B:?>lost", "[r,?]"},
		"removed": {
			beforeRestore(missing(7, 8)), "6:A:?>kept source_rows_missing 7:A:?>lost 8:B:?>lost",
			"[r,?] [#4,?] [#5,?] Some edits may have been rolled back, as by a restore, and are left out (#7 to #8).",
		},
		"removed and reused": {
			beforeRestore(missing(8, 8), ranged(schemas.NoticeRowsReturned, 8, 8), next(8)),
			"6:A:?>kept 7:A:kept>lost source_rows_missing source_rows_returned 8:B:?>lost 9:A:?>new", "r,? ",
		},
		"published again from another row": {
			beforeRestore(but(update(8, 4, "A=other"), func(e *schemas.Event) { e.OccurredAt = new(minute(68)) })),
			"6:A:?>kept 7:A:kept>lost 8:B:?>lost", "[r,?]",
		},
		"only purged": {
			beforeRestore(missing(1, 7), missing(8, 8)),
			"source_rows_missing 6:A:?>kept 7:A:kept>lost source_rows_missing 8:B:?>lost", "r,lost,lost #4,?,?",
		},
	} {
		if got := told(t, c.feed, history.Filter{}); got != c.entries {
			t.Errorf("%s: got %q, want %q", name, got, c.entries)
		}
		table := c.feed.load(t, dsA)
		if got := picture(table.At(8, history.Filter{})); !strings.HasPrefix(got, "after 8: "+c.after8) {
			t.Errorf("%s: got %q, want %q", name, got, c.after8)
		}
		if got := picture(table.At(6, history.Filter{})); !strings.HasPrefix(got, "after 6: r,kept") {
			t.Errorf("%s: before the restore point, got %q", name, got)
		}
	}
}

func TestARolledBackEditIsMarkedInEveryFormat(t *testing.T) {
	table := beforeRestore(replaced(8)).load(t, dsA)
	all := entries(t, table, history.Filter{})
	for _, e := range all {
		if e.RolledBack != (e.Kind == schemas.KindEdit && *e.EditNum == 8) {
			t.Errorf("%s has rolled_back %t", story(e), e.RolledBack)
		}
	}
	for _, format := range []history.Format{history.Text, history.WideText, history.JSON, history.CSV} {
		var out strings.Builder
		check(t, format.WriteEntries(&out, table, slices.Values(all)))
		if strings.Count(out.String(), "rolled back: ") != 1 || strings.Count(out.String(), "#8: rewritten") != 1 {
			t.Errorf("got\n%s", out.String())
		}
	}
}

func TestFiltersFindRolledBackEdits(t *testing.T) {
	f := begun(update(6, 3, "A=x"), edit(7, schemas.OpAddRow), update(8, 7, "A=lost"), replaced(7), replaced(8))
	for _, c := range []struct {
		filter history.Filter
		want   string
	}{
		{history.Filter{Rows: []string{"#8"}}, "conflict 7:addRow conflict 8:A:?>lost"},
		{history.Filter{Where: []string{"A=lost"}}, "conflict 7:addRow conflict 8:A:?>lost"},
		{history.Filter{Rows: []string{"#3"}}, "6:A:?>x conflict conflict"},
		{history.Filter{From: minute(68)}, "conflict"},
	} {
		if got := told(t, f, c.filter); got != c.want {
			t.Errorf("%+v: got %q, want %q", c.filter, got, c.want)
		}
	}
	// The table held other values then than it does after edit 6.
	if got := picture(f.load(t, dsA).AtTime(minute(30), history.Filter{})); !strings.HasPrefix(got, "after 8: [#3,?] [#4,?] [#5,?] Some") {
		t.Errorf("between the edits and the restore, got %q", got)
	}
}
