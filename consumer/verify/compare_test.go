package verify_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/consumer/verify"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/keyed"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/broker"
)

// wal is one WAL table. Its rows are in order.
type wal struct {
	rows []source.Entry
	// short is how many reads end after one row, as a driver's can.
	short int
	// unreadable is what the probe says of the table.
	unreadable error
}

func (w *wal) Probe(context.Context, source.Scope) ([]source.Stamp, error) {
	return []source.Stamp{{Table: source.Table{Schema: "SIGMA", Name: "SIGDS_WAL"}, Err: w.unreadable}}, nil
}

func (w *wal) Tally(context.Context, []source.Table) (all []source.Tally, _ error) {
	for i, r := range w.rows {
		if i == 0 || r.DSID != w.rows[i-1].DSID {
			all = append(all, source.Tally{Part: source.Part{DSID: r.DSID}, Min: r.EditNum})
		}
		all[len(all)-1].Count++
		all[len(all)-1].Max = r.EditNum
	}
	return all, nil
}

func (w *wal) Entries(_ context.Context, spans []source.Span, each func(*source.Entry) error) error {
	rows := w.rows
	w.short--
	if w.short >= 0 {
		rows = rows[:1]
	}
	for _, r := range rows {
		if slices.ContainsFunc(spans, func(s source.Span) bool { return s.DSID == r.DSID }) {
			check(each(&r))
		}
	}
	return nil
}

func against(rows ...[]source.Entry) verify.Options {
	return verify.Options{Sources: []verify.Source{{Name: "warehouse", WAL: &wal{rows: slices.Concat(rows...)}}}}
}

func entries(table int, numbers ...int64) (rows []source.Entry) {
	for _, n := range numbers {
		rows = append(rows, entry(table, n))
	}
	return rows
}

func altered(rows []source.Entry, i int) []source.Entry {
	rows[i].Edit.Text += " "
	return rows
}

func edits(rows []source.Entry) (events []*schemas.Event) {
	for _, r := range rows {
		events = append(events, editOf(r))
	}
	return events
}

func noticeOf(noticeType string, first, last int64) *schemas.Event {
	return &schemas.Event{Kind: schemas.KindNotice, EventKey: dsID(0), DSID: new(dsID(0)), Notice: &schemas.Notice{
		NoticeType: noticeType, FirstEditNum: &first, LastEditNum: &last, Detail: "Something is amiss.\nedit: a cell's value",
	}}
}

func TestTheFeedIsComparedWithTheWAL(t *testing.T) {
	t.Parallel()
	r := newRig(t).open().publish(edits(entries(0, 1, 2, 5, 6))...).publish(noticeOf(schemas.NoticeConflict, 6, 6)).close()
	for name, c := range map[string]struct {
		rows      []source.Entry
		want      verify.Comparison
		violation []string
		edits     string
	}{
		"the same rows":         {entries(0, 1, 2, 5, 6), verify.Comparison{Rows: 4}, nil, ""},
		"a row twice":           {entries(0, 1, 2, 2, 5, 6), verify.Comparison{Rows: 4}, nil, ""},
		"newer rows":            {entries(0, 1, 2, 5, 6, 7, 9), verify.Comparison{Rows: 6, Newer: 2}, nil, "edits 7, 9"},
		"rows passed over":      {entries(0, -1, 1, 2, 3, 4, 5, 6), verify.Comparison{Rows: 7, Unpublished: 3}, []string{verify.RowsUnpublished}, "edits -1, 3 to 4"},
		"a changed row":         {altered(entries(0, 1, 2, 5, 6), 2), verify.Comparison{Rows: 4, Changed: 1}, []string{verify.RowsChanged}, "edits 5"},
		"deleted rows":          {entries(0, 2, 5), verify.Comparison{Rows: 2, Deleted: 2}, []string{verify.RowsDeleted}, "edits 1, 6"},
		"a dropped table":       {nil, verify.Comparison{Deleted: 4}, []string{verify.RowsDeleted}, "edits 1 to 2, 5 to 6"},
		"a reported conflict":   {altered(entries(0, 1, 2, 5, 6, 6), 3), verify.Comparison{Rows: 4}, nil, ""},
		"a conflict in silence": {altered(entries(0, 1, 2, 2, 5, 6), 1), verify.Comparison{Rows: 4}, []string{verify.RowsUnpublished}, "edits 2"},
	} {
		result := expect(t, r.config(), against(c.rows), c.violation...)
		if got := result.Tables[0]; *got.WAL != c.want || got.Edits != 4 || !strings.Contains(result.Text(), c.edits+":") {
			t.Errorf("%s: got %+v in\n%s", name, got.WAL, result.Text())
		}
	}

	export := against(entries(0, 2))
	export.Sources[0].Partial = true
	if got := *expect(t, r.config(), export).Tables[0].WAL; got != (verify.Comparison{Rows: 1, Absent: 3}) {
		t.Errorf("an export: %+v", got)
	}
	if got := *expect(t, r.config(), against(entries(0, 1, 2, 5, 6), entries(1, 1))).Tables[1].WAL; got != (verify.Comparison{Rows: 1, Newer: 1}) {
		t.Errorf("a new table: %+v", got)
	}
}

// replacement is the notice that a row has taken the place of a published one.
func replacement(row source.Entry) *schemas.Event {
	e := noticeOf(schemas.NoticeConflict, row.EditNum, row.EditNum)
	e.SourceName, e.SourceDigest, e.OccurredAt = new("warehouse"), new(row.Digest()), &row.At
	return e
}

func TestAReplacedRowIsComparedWithItsLatestNotice(t *testing.T) {
	t.Parallel()
	first, second, third := entries(0, 1, 2, 3), altered(entries(0, 1, 2, 3), 1), altered(altered(entries(0, 1, 2, 3), 1), 1)
	r := newRig(t).open().publish(edits(first[:2])...).publish(replacement(second[1]), editOf(first[2]))
	result := expect(t, r.config(), against(second))
	if got := *result.Tables[0].WAL; got != (verify.Comparison{Rows: 3}) || !strings.Contains(result.Text(), "note conflict") {
		t.Errorf("got %+v in\n%s", got, result.Text())
	}
	expect(t, r.config(), against(first), verify.RowsChanged)
	expect(t, r.config(), against(third), verify.RowsChanged)
	expect(t, r.config(), against(entries(0, 1, 3)), verify.RowsDeleted)
	expect(t, r.config(), against(second[:2], third[1:]), verify.RowsUnpublished) // the notice excuses no second row

	// This notice is masked, and the edit was not.
	secret := []byte("0123456789abcdef")
	masked := replacement(third[1])
	masked.SourceDigest = new(must(keyed.New(secret)).SourceDigest(*masked.SourceDigest))
	r.publish(masked)
	agrees, differs := against(third), against(second)
	if got := *expect(t, r.config(), differs).Tables[0].WAL; got != (verify.Comparison{Rows: 3, Uncompared: 1}) {
		t.Errorf("without the key: %+v", got)
	}
	agrees.MaskKey, differs.MaskKey = secret, secret
	expect(t, r.config(), agrees)
	expect(t, r.config(), differs, verify.RowsChanged)

	broker.Trim(t, r.topic(), kafka.NewRouter(partitions).Route([]byte(dsID(0))), -1)
	r.publish(replacement(second[1])).close()
	if got := *expect(t, r.config(), against(second)).Tables[0].WAL; got != (verify.Comparison{Rows: 3, Trimmed: 2}) {
		t.Errorf("with the edits trimmed: %+v", got)
	}
	expect(t, r.config(), against(third), verify.RowsChanged)
}

func TestATableThatCannotBeReadFailsTheCheck(t *testing.T) {
	t.Parallel()
	rows, hidden := entries(0, 1), errors.New("row-level security hides its rows")
	cfg := newRig(t).open().publish(edits(rows)...).close().config()
	_, err := verify.Check(t.Context(), cfg, verify.Options{Sources: []verify.Source{{WAL: &wal{rows: rows, unreadable: hidden}}}})
	if !errors.Is(err, hidden) || !strings.Contains(err.Error(), "SIGDS_WAL") {
		t.Errorf("got %v", err)
	}
}

func TestAReadThatEndsEarlyIsNeverTakenForDeletedRows(t *testing.T) {
	t.Parallel()
	rows := entries(0, 1, 2, 3)
	cfg := newRig(t).open().publish(edits(rows)...).close().config()
	expect(t, cfg, verify.Options{Sources: []verify.Source{{WAL: &wal{rows: rows, short: 1}}}})
	if result, err := verify.Check(t.Context(), cfg, verify.Options{Sources: []verify.Source{{WAL: &wal{rows: rows, short: 99}}}}); err == nil {
		t.Error(result.Text())
	}
}

func TestATableOfASourceThatWasNotGivenIsNotCompared(t *testing.T) {
	t.Parallel()
	other := editOf(entry(1, 1))
	other.SourceName = new("other")
	cfg := newRig(t).open().publish(editOf(entry(0, 1)), other).close().config()
	noted(t, expect(t, cfg, against(entries(0, 1))), verify.Unchecked)
}

func TestRowsInTrimmedHistoryAreNoOmissions(t *testing.T) {
	t.Parallel()
	late := editOf(entry(0, 2))
	late.Edit.Late = true
	r := newRig(t).open().publish(edits(entries(0, 1, 3, 4))...)
	p := kafka.NewRouter(partitions).Route([]byte(dsID(0)))
	broker.Trim(t, r.topic(), p, -1)
	rows := entries(0, 1, 2, 3, 4, 5, 6, 7)
	if got := *expect(t, r.config(), against(rows[:4])).Tables[0].WAL; got != (verify.Comparison{Rows: 4, Trimmed: 4}) {
		t.Errorf("all trimmed: %+v", got)
	}
	r.publish(late).publish(edits(entries(0, 5, 7))...).close()
	if got := *expect(t, r.config(), against(rows), verify.RowsUnpublished).Tables[0].WAL; got != (verify.Comparison{Rows: 7, Trimmed: 3, Unpublished: 1}) {
		t.Errorf("got %+v", got)
	}
}

func TestAMaskedFeedIsComparedUnderItsKey(t *testing.T) {
	t.Parallel()
	secret := []byte("0123456789abcdef")
	events := edits(entries(0, 1, 2, 3))
	for _, e := range events[1:] { // masking began after the first
		e.SourceDigest = new(must(keyed.New(secret)).SourceDigest(*e.SourceDigest))
	}
	cfg := newRig(t).open().publish(events...).close().config()
	opts := against(altered(entries(0, 1, 2, 3), 2))
	for _, opts.MaskKey = range [][]byte{nil, []byte("another key, as long")} {
		if got := *expect(t, cfg, opts).Tables[0].WAL; got != (verify.Comparison{Rows: 3, Uncompared: 2}) {
			t.Errorf("got %+v", got)
		}
	}
	opts.MaskKey = secret
	if got := *expect(t, cfg, opts, verify.RowsChanged).Tables[0].WAL; got != (verify.Comparison{Rows: 3, Changed: 1}) {
		t.Errorf("got %+v", got)
	}
}

func TestTheReportIsOfOneTableAndPeriod(t *testing.T) {
	t.Parallel()
	events := edits(entries(0, 1, 2, 7, 8, 4))
	events[0].Edit.Op, events[2].Edit.Op = new(schemas.OpAppendFromQuery), new(schemas.OpAppendFromQuery)
	events[2].Actor = new("eve\x1b[2J\n# OK")
	events[4].Edit.TableTitle, events[4].Edit.Late = new("Q1 | <b>[x](https://example.com)"), true
	r := newRig(t).open().publish(slices.Insert(slices.Clip(events), 2, noticeOf(schemas.NoticeGap, 3, 6))...).publish(editOf(entry(1, 3))).close()

	opts := against(entries(0, 2, 4, 7, 9)) // 1 and 8 are gone, but lie outside the period
	opts.Scope = verify.Scope{DSID: dsID(0), From: epoch.Add(2 * time.Hour), Until: epoch.Add(8 * time.Hour)}
	result := expect(t, r.config(), opts)
	want := []verify.Table{{
		DSID: dsID(0), Title: *events[4].Edit.TableTitle, Edits: 3, WAL: &verify.Comparison{Rows: 3},
		Gaps:       []schemas.EditRange{{FirstEditNum: 3, LastEditNum: 3}, {FirstEditNum: 5, LastEditNum: 6}},
		BulkCopies: []verify.BulkCopy{{EditNum: 7, At: epoch.Add(7 * time.Hour), Actor: *events[2].Actor}},
	}}
	if !reflect.DeepEqual(result.Tables, want) {
		t.Errorf("got %+v", result.Tables)
	}
	report := result.Markdown()
	for _, part := range []string{
		`| Q1 \| \<b\>\[x\](https\://example.com) (` + dsID(0) + ") | 3 | 3 | 0 |", "): 3, 5 to 6\n",
		`edit 7 by eve\\x1b\[2J\\n\# OK at 2026-03-01T07:00:00Z`, result.Keys[0].ID, "| Edits made from | 2026-03-01T02:00:00Z |",
	} {
		if !strings.Contains(report, part) {
			t.Errorf("no %q in\n%s", part, report)
		}
	}
	if strings.Contains(report+result.Text(), "a cell's value") || !reflect.DeepEqual(must(verify.ParseReceipt([]byte(report))), result.Receipt) {
		t.Error(report)
	}
}
