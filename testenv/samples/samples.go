// Package samples makes events for the tests of formats and sinks.
package samples

import (
	"fmt"
	"time"

	"github.com/auditfeed/auditfeed/schemas"
)

// Hostile is text that tries to be something else in every format at once.
// Its start, which survives the formats that clip, has one of each character.
const Hostile = "=1|\x1b[2J\a\r\x00\x7f\u009b\u202e\u2028<!channel> @here \"\\\r\n" +
	"<14>1 - h a - - - CEF:0|x|x|1|1|forged|10|suser=root \\u0000 &amp; \",\"'); DROP TABLE auditfeed_events;-- \\"

const dsID = "7d1f0c52-93b4-4a6e-8c1d-5f2e9a40b7c3"

var at = time.Date(2026, 3, 17, 14, 5, 0, 123e6, time.UTC)

func event(n int, kind string) *schemas.Event {
	return &schemas.Event{
		EventID: fmt.Sprintf("event-%04d", n), Kind: kind, Feed: "auditfeed", Generation: "g1", EventKey: dsID, Seq: int64(n),
		OccurredAt: new(at.Add(time.Duration(n) * time.Second)), PublishedAt: at.Add(time.Hour), SourceName: new("warehouse"),
	}
}

// Edit returns the nth edit of a table, which sets one cell.
func Edit(n int, value string) *schemas.Event {
	e := event(n, schemas.KindEdit)
	e.DSID, e.Actor = new(dsID), new("dana@example.com")
	e.Edit = &schemas.Edit{
		EditNum: int64(n), Op: new(schemas.OpUpdateRow), TableTitle: new("Q3 forecast"), RowID: new("r17"), URL: new("https://sigma.example.com/workbook/w1"),
		Changes: []schemas.Change{{ColumnID: "3HNOK9IT3B", ColumnName: new("Amount"), OldValue: new("1200"), NewValue: &value, OldState: "known", NewState: "known"}},
	}
	return e
}

// Edits returns edits 1 to n.
func Edits(n int) []*schemas.Event {
	events := make([]*schemas.Event, n)
	for i := range events {
		events[i] = Edit(i+1, fmt.Sprint(1250+i))
	}
	return events
}

// All returns every kind and operation, some that do not exist yet, events with
// nothing optional set, and events with Hostile wherever a user can write.
func All() (events []*schemas.Event) {
	add := func(kind string) *schemas.Event {
		events = append(events, event(len(events)+1, kind))
		return events[len(events)-1]
	}
	edit := func(value string) *schemas.Event {
		events = append(events, Edit(len(events)+1, value))
		return events[len(events)-1]
	}
	edit("2026-03-17") // first, so that an index takes cells for dates if it is let
	edit("").Edit.Changes = []schemas.Change{
		{ColumnID: "null", OldValue: new("-1.50"), OldState: "known", NewState: "known"},
		{ColumnID: "empty", NewValue: new(""), OldState: "unknown", NewState: "known"},
		{ColumnID: "hidden", OldValue: new("long"), OldState: "truncated", NewState: "masked"},
	}
	for _, op := range []string{"createDatasheet", "addColumn", "addRow", "deleteRow", "appendFromQuery", "addColumnFromFormula", "mergeRows"} {
		e := edit("")
		e.Edit.Op, e.Edit.Changes = &op, nil
		if op == schemas.OpAppendFromQuery || op == schemas.OpAddColumnFromFormula {
			for _, value := range []string{"2026-03-17", "no date"} {
				cell := schemas.Change{ColumnID: "copied", NewValue: &value, OldState: "known", NewState: "known"}
				e.Edit.BulkRows = append(e.Edit.BulkRows, schemas.BulkRow{RowID: "row " + value, RowVersion: e.Edit.EditNum, Cells: []schemas.Change{cell}})
			}
		}
	}
	text, number := &schemas.Column{ColumnName: "a.b", DataType: "TEXT", MaxLength: new(int64(80))}, &schemas.Column{ColumnName: "a.b", DataType: "NUMBER", Nullable: new(false)}
	for _, d := range []schemas.DDL{
		{Op: "table_seen", TableColumns: []schemas.Column{*text}}, {Op: "table_created"}, {Op: "table_dropped"}, {Op: "table_replaced"}, {Op: "view_created"},
		{Op: "column_seen", ColumnName: new("a.b"), NewDefinition: text},
		{Op: "column_added", ColumnName: new("a.b"), NewDefinition: text, RenamedFrom: new("a_b")},
		{Op: "column_dropped", ColumnName: new("a.b"), OldDefinition: text},
		{Op: "column_changed", ColumnName: new("a.b"), OldDefinition: text, NewDefinition: number, NotBefore: &at},
	} {
		d.TableName = "FINANCE.PUBLIC.ORDERS"
		add(schemas.KindDDL).DDL = &d
	}
	for _, outcome := range []string{"scheduled", "running", "succeeded", "partial", "failed", "cancelled", "skipped", "unknown"} {
		e := add(schemas.KindJob)
		e.EventKey, e.Job = "warehouse/hevo/42", &schemas.Job{
			JobSystem: "hevo", JobLevel: "job", JobID: "j1", PipelineID: new("42"), Outcome: outcome, Status: &outcome,
			StartedAt: &at, EndedAt: new(at.Add(90 * time.Second)), DurationMS: new(int64(90_000)), OutputRows: new(int64(980)),
		}
	}
	for _, notice := range []string{"gap", "conflict", "unreadable", "source_rows_missing", "schema_missing", "foreign_record", "config_changed", "reset"} {
		add(schemas.KindNotice).Notice = &schemas.Notice{NoticeType: notice, FirstEditNum: new(int64(3)), Detail: "What happened.\nThe row."}
	}
	for _, severity := range []string{"info", "low", "medium", "high", "critical", "dire"} {
		add(schemas.KindAlert).Alert = &schemas.Alert{
			RuleName: "mass_deletion", Severity: severity, Summary: "50 rows deleted", MatchCount: 50, EvidenceIDs: []string{"event-0006"}, FirstMatchAt: &at,
		}
	}
	add(schemas.KindHeartbeat).Heartbeat = &schemas.Heartbeat{SourceHealthy: true, SourceCheckedAt: &at}
	add("grant")

	known := len(events)
	add(schemas.KindEdit).Edit = &schemas.Edit{}
	add(schemas.KindDDL).DDL = &schemas.DDL{}
	add(schemas.KindJob).Job = &schemas.Job{}
	add(schemas.KindNotice).Notice = &schemas.Notice{}
	add(schemas.KindAlert).Alert = &schemas.Alert{}
	add(schemas.KindHeartbeat).Heartbeat = &schemas.Heartbeat{}
	add(schemas.KindEdit) // without its part
	for _, e := range events[known:] {
		e.OccurredAt, e.SourceName = nil, nil
	}

	bare, h := len(events), new(Hostile)
	add(schemas.KindEdit).Edit = &schemas.Edit{
		Op: h, TableTitle: h, URL: new("https://example.com/" + Hostile), RowID: h, ColumnType: h, RawEdit: h,
		Changes: []schemas.Change{{ColumnID: Hostile, ColumnName: h, OldValue: h, NewValue: h, OldState: "known", NewState: "known"}},
	}
	add(schemas.KindDDL).DDL = &schemas.DDL{TableName: Hostile, Op: "column_added", ColumnName: h, NewDefinition: &schemas.Column{DataType: Hostile, ColumnDefault: h}}
	add(schemas.KindJob).Job = &schemas.Job{JobID: Hostile, PipelineID: h, ObjectName: h, Status: h, Outcome: "failed", ErrorMessage: h}
	add(schemas.KindNotice).Notice = &schemas.Notice{NoticeType: "conflict", Detail: Hostile}
	add(schemas.KindAlert).Alert = &schemas.Alert{RuleName: Hostile, Severity: "high", Summary: Hostile, GroupKey: h}
	add(schemas.KindHeartbeat).Heartbeat = &schemas.Heartbeat{SourceStates: []schemas.SourceHealth{{SourceName: "warehouse", Problem: h}}}
	add(Hostile)
	for _, e := range events[bare:] {
		e.Actor, e.EventKey = h, Hostile
	}
	return events
}
