package schemas

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"
)

// AppendJSON appends the event as one line of JSON, without a line break: the
// schema's field names, no union wrappers, and RFC 3339 UTC times. Empty lists
// are [], never null. Control characters, line separators and bidirectional
// controls are escaped, so the line is safe on a terminal.
//
// It fails only on a time outside the years 0 to 9999, and then returns dst.
func AppendJSON(dst []byte, e *Event) ([]byte, error) {
	// Written out by hand because reflection would be most of a replay's time.
	// A test holds it to the struct tags.
	w := jsonWriter{b: dst}
	w.text(`{"event_id":`, &e.EventID)
	w.text(`,"kind":`, &e.Kind)
	w.text(`,"feed":`, &e.Feed)
	w.text(`,"generation":`, &e.Generation)
	w.text(`,"event_key":`, &e.EventKey)
	w.long(`,"seq":`, &e.Seq)
	w.text(`,"ds_id":`, e.DSID)
	w.time(`,"occurred_at":`, e.OccurredAt)
	w.time(`,"published_at":`, &e.PublishedAt)
	w.text(`,"actor":`, e.Actor)
	w.text(`,"source_name":`, e.SourceName)
	w.text(`,"origin":`, e.Origin)
	w.text(`,"source_digest":`, e.SourceDigest)
	w.flag(`,"backfill":`, &e.Backfill)
	w.flag(`,"truncated":`, &e.Truncated)
	jsonRecord(&w, `,"edit":`, e.Edit, w.edit)
	jsonRecord(&w, `,"ddl":`, e.DDL, w.ddl)
	jsonRecord(&w, `,"job":`, e.Job, w.job)
	jsonRecord(&w, `,"notice":`, e.Notice, w.notice)
	jsonRecord(&w, `,"alert":`, e.Alert, w.alert)
	jsonRecord(&w, `,"heartbeat":`, e.Heartbeat, w.heartbeat)
	if w.badTime {
		return dst, fmt.Errorf("event %s has a time outside the years 0 to 9999", e.EventID)
	}
	return append(w.b, '}'), nil
}

func (w *jsonWriter) edit(e *Edit) {
	w.long(`{"edit_num":`, &e.EditNum)
	w.text(`,"op":`, e.Op)
	w.flag(`,"late":`, &e.Late)
	w.text(`,"table_title":`, e.TableTitle)
	w.text(`,"url":`, e.URL)
	w.text(`,"workbook_id":`, e.WorkbookID)
	w.text(`,"row_id":`, e.RowID)
	w.long(`,"row_version":`, e.RowVersion)
	w.long(`,"prev_row_version":`, e.PrevRowVersion)
	w.text(`,"column_id":`, e.ColumnID)
	w.text(`,"column_type":`, e.ColumnType)
	jsonList(w, `,"changes":`, e.Changes, w.change)
	w.text(`,"raw_edit":`, e.RawEdit)
	w.text(`,"raw_metadata":`, e.RawMetadata)
	jsonList(w, `,"bulk_rows":`, e.BulkRows, w.bulkRow)
	w.end()
}

func (w *jsonWriter) bulkRow(r *BulkRow) {
	w.text(`{"row_id":`, &r.RowID)
	w.long(`,"row_version":`, &r.RowVersion)
	jsonList(w, `,"cells":`, r.Cells, w.change)
	w.end()
}

func (w *jsonWriter) change(c *Change) {
	w.text(`{"column_id":`, &c.ColumnID)
	w.text(`,"column_name":`, c.ColumnName)
	w.text(`,"value_type":`, c.ValueType)
	w.text(`,"old_value":`, c.OldValue)
	w.text(`,"new_value":`, c.NewValue)
	w.text(`,"old_state":`, &c.OldState)
	w.text(`,"new_state":`, &c.NewState)
	w.end()
}

func (w *jsonWriter) ddl(d *DDL) {
	w.text(`{"table_name":`, &d.TableName)
	w.text(`,"op":`, &d.Op)
	w.text(`,"column_name":`, d.ColumnName)
	jsonRecord(w, `,"old_definition":`, d.OldDefinition, w.column)
	jsonRecord(w, `,"new_definition":`, d.NewDefinition, w.column)
	jsonList(w, `,"table_columns":`, d.TableColumns, w.column)
	w.text(`,"renamed_from":`, d.RenamedFrom)
	w.flag(`,"confirmed":`, &d.Confirmed)
	w.flag(`,"actor_inferred":`, &d.ActorInferred)
	w.time(`,"not_before":`, d.NotBefore)
	w.text(`,"catalog_id":`, d.CatalogID)
	w.text(`,"renamed_to":`, d.RenamedTo)
	w.long(`,"column_position":`, d.ColumnPosition)
	w.long(`,"column_count":`, d.ColumnCount)
	w.end()
}

func (w *jsonWriter) column(c *Column) {
	w.text(`{"column_name":`, &c.ColumnName)
	w.text(`,"data_type":`, &c.DataType)
	w.flag(`,"nullable":`, c.Nullable)
	w.long(`,"max_length":`, c.MaxLength)
	w.long(`,"numeric_precision":`, c.NumericPrecision)
	w.long(`,"numeric_scale":`, c.NumericScale)
	w.text(`,"column_default":`, c.ColumnDefault)
	w.text(`,"column_comment":`, c.ColumnComment)
	w.text(`,"catalog_id":`, c.CatalogID)
	w.text(`,"definition_digest":`, c.DefinitionDigest)
	w.end()
}

func (w *jsonWriter) job(j *Job) {
	w.text(`{"job_system":`, &j.JobSystem)
	w.text(`,"job_level":`, &j.JobLevel)
	w.text(`,"job_id":`, &j.JobID)
	w.text(`,"pipeline_id":`, j.PipelineID)
	w.text(`,"object_name":`, j.ObjectName)
	w.text(`,"status":`, j.Status)
	w.text(`,"outcome":`, &j.Outcome)
	w.time(`,"started_at":`, j.StartedAt)
	w.time(`,"ended_at":`, j.EndedAt)
	w.long(`,"duration_ms":`, j.DurationMS)
	w.long(`,"input_rows":`, j.InputRows)
	w.long(`,"output_rows":`, j.OutputRows)
	w.long(`,"error_rows":`, j.ErrorRows)
	w.long(`,"billable_rows":`, j.BillableRows)
	w.text(`,"error_message":`, j.ErrorMessage)
	w.text(`,"pipeline_source":`, j.PipelineSource)
	w.text(`,"pipeline_destination":`, j.PipelineDestination)
	w.text(`,"load_mode":`, j.LoadMode)
	w.flag(`,"custom_stage":`, j.CustomStage)
	w.text(`,"event_name":`, j.EventName)
	w.text(`,"stage":`, j.Stage)
	w.long(`,"attempt":`, j.Attempt)
	w.end()
}

func (w *jsonWriter) notice(n *Notice) {
	w.text(`{"notice_type":`, &n.NoticeType)
	w.long(`,"first_edit_num":`, n.FirstEditNum)
	w.long(`,"last_edit_num":`, n.LastEditNum)
	w.text(`,"detail":`, &n.Detail)
	jsonList(w, `,"edit_ranges":`, n.EditRanges, w.editRange)
	w.text(`,"subject_id":`, n.SubjectID)
	jsonList(w, `,"marks":`, n.Marks, w.mark)
	w.end()
}

func (w *jsonWriter) editRange(r *EditRange) {
	w.long(`{"first_edit_num":`, &r.FirstEditNum)
	w.long(`,"last_edit_num":`, &r.LastEditNum)
	w.end()
}

func (w *jsonWriter) alert(a *Alert) {
	w.text(`{"rule_name":`, &a.RuleName)
	w.text(`,"severity":`, &a.Severity)
	w.text(`,"summary":`, &a.Summary)
	jsonList(w, `,"evidence_ids":`, a.EvidenceIDs, func(id *string) { w.text("", id) })
	w.text(`,"group_key":`, a.GroupKey)
	w.long(`,"match_count":`, &a.MatchCount)
	w.time(`,"first_match_at":`, a.FirstMatchAt)
	w.text(`,"recovery_state":`, a.RecoveryState)
	w.end()
}

func (w *jsonWriter) heartbeat(h *Heartbeat) {
	w.time(`{"source_checked_at":`, h.SourceCheckedAt)
	w.flag(`,"source_healthy":`, &h.SourceHealthy)
	jsonList(w, `,"source_states":`, h.SourceStates, w.sourceHealth)
	w.flag(`,"opening":`, &h.Opening)
	w.flag(`,"after_reset":`, &h.AfterReset)
	w.long(`,"producer_id":`, &h.ProducerID)
	w.long(`,"producer_epoch":`, &h.ProducerEpoch)
	jsonList(w, `,"marks":`, h.Marks, w.mark)
	w.end()
}

func (w *jsonWriter) sourceHealth(s *SourceHealth) {
	w.text(`{"source_name":`, &s.SourceName)
	w.time(`,"checked_at":`, s.CheckedAt)
	w.flag(`,"healthy":`, &s.Healthy)
	w.long(`,"backlog":`, &s.Backlog)
	w.text(`,"problem":`, s.Problem)
	w.end()
}

func (w *jsonWriter) mark(m *Mark) {
	w.text(`{"mark_name":`, &m.MarkName)
	w.text(`,"mark_value":`, &m.MarkValue)
	w.long(`,"revision":`, &m.Revision)
	w.end()
}

// jsonWriter appends values. Each key comes with its punctuation.
type jsonWriter struct {
	b       []byte
	badTime bool
}

// key writes a key, and null if it has no value. It reports whether it has.
func (w *jsonWriter) key(key string, present bool) bool {
	w.b = append(w.b, key...)
	if !present {
		w.b = append(w.b, "null"...)
	}
	return present
}

func (w *jsonWriter) end() { w.b = append(w.b, '}') }

func jsonRecord[T any](w *jsonWriter, key string, v *T, write func(*T)) {
	if w.key(key, v != nil) {
		write(v)
	}
}

func jsonList[T any](w *jsonWriter, key string, items []T, write func(*T)) {
	w.b = append(append(w.b, key...), '[')
	for i := range items {
		if i > 0 {
			w.b = append(w.b, ',')
		}
		write(&items[i])
	}
	w.b = append(w.b, ']')
}

func (w *jsonWriter) long(key string, n *int64) {
	if w.key(key, n != nil) {
		w.b = strconv.AppendInt(w.b, *n, 10)
	}
}

func (w *jsonWriter) flag(key string, v *bool) {
	if w.key(key, v != nil) {
		w.b = strconv.AppendBool(w.b, *v)
	}
}

func (w *jsonWriter) time(key string, t *time.Time) {
	if w.key(key, t != nil) {
		b, err := t.UTC().AppendText(append(w.b, '"'))
		if err != nil {
			w.badTime = true
			return
		}
		w.b = append(b, '"')
	}
}

func (w *jsonWriter) text(key string, s *string) {
	if w.key(key, s != nil) {
		w.b = appendJSONString(w.b, *s)
	}
}

// jsonEscapes has 0 for a byte that is copied, 'u' for one that starts a rune
// which needs a closer look, and otherwise the letter of the byte's escape.
var jsonEscapes = func() (t [256]byte) {
	for c := range t {
		if c < ' ' || c >= 0x7f {
			t[c] = 'u'
		}
	}
	t['"'], t['\\'], t['\b'], t['\f'], t['\n'], t['\r'], t['\t'] = '"', '\\', 'b', 'f', 'n', 'r', 't'
	return t
}()

// plainJSON counts the leading bytes of s that are copied, eight at a time.
func plainJSON(s string) (n int) {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	for ; n+8 <= len(s); n += 8 {
		x := binary.LittleEndian.Uint64([]byte(s[n : n+8]))
		// Each term sets the top bit of the bytes that it is after. Its borrow or
		// carry can also set later ones, but only the first is used.
		if found := (x | (x + ones) | (x - ' '*ones) | ((x ^ '"'*ones) - ones) | ((x ^ '\\'*ones) - ones)) & tops; found != 0 {
			return n + bits.TrailingZeros64(found)/8
		}
	}
	for n < len(s) && jsonEscapes[s[n]] == 0 {
		n++
	}
	return n
}

func appendJSONString(b []byte, s string) []byte {
	const hex = "0123456789abcdef"
	b = append(b, '"')
	copied := 0
	for i := plainJSON(s); i < len(s); i += 1 + plainJSON(s[i+1:]) {
		switch escape := jsonEscapes[s[i]]; escape {
		case 'u':
			r, size := utf8.DecodeRuneInString(s[i:])
			if size == 1 || r <= 0x9f || r == '\u2028' || r == '\u2029' || unicode.Is(unicode.Bidi_Control, r) {
				b = append(append(b, s[copied:i]...), '\\', 'u', hex[r>>12], hex[r>>8&15], hex[r>>4&15], hex[r&15])
				copied = i + size
			}
			i += size - 1
		default:
			b = append(append(b, s[copied:i]...), '\\', escape)
			copied = i + 1
		}
	}
	return append(append(b, s[copied:]...), '"')
}
