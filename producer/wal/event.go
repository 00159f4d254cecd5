package wal

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// maxIDPrefix is the longest ds_id that an event_id spells out.
const maxIDPrefix = 128

// A builder makes edit events, all in the same memory. Append may overwrite
// what an event points to, so events point only to copies made for each.
type builder struct {
	key      string
	id       []byte // "<ds_id>:"
	names    map[string]string
	table    source.Table
	origin   string
	metaText string // the last row's, which the next often repeats
	meta     metadata

	event   schemas.Event
	edit    schemas.Edit
	changes []schemas.Change
	copies  struct {
		dsID, origin, digest     string
		at                       time.Time
		actor, rawEdit, metaText optional[string]
		meta                     metadata
	}
}

func (b *builder) begin(key string, opts *Options) {
	b.key = key
	if len(key) > maxIDPrefix {
		sum := sha256.Sum256([]byte(key))
		key = hex.EncodeToString(sum[:])
	}
	b.id = append(append(make([]byte, 0, len(key)+21), key...), ':')
	b.names = opts.namesFor(b.key)
}

// namesFor returns an input table's display names by upper-case code.
func (o *Options) namesFor(key string) map[string]string {
	names := map[string]string{}
	for code, name := range o.ColumnNames {
		names[strings.ToUpper(code)] = name
	}
	for code, name := range o.TableColumnNames[key] {
		names[strings.ToUpper(code)] = name
	}
	return names
}

// build returns an event that points into op, and is valid until the next call.
func (b *builder) build(e *source.Entry, op *operation) *schemas.Event {
	if e.Table != b.table {
		b.table, b.origin = e.Table, e.Table.String()
	}
	if e.Metadata.Text != b.metaText {
		b.metaText, b.meta = e.Metadata.Text, readMetadata(&scanner{text: e.Metadata.Text})
	}
	c := &b.copies
	c.dsID, c.origin, c.digest, c.meta = b.key, b.origin, e.Digest(), b.meta
	c.actor, c.rawEdit, c.metaText = op.actor.or(b.meta.userEmail), textOf(e.Edit), textOf(e.Metadata)

	b.changes = b.appendChanges(b.changes[:0], op.cells)
	b.edit = schemas.Edit{
		EditNum: e.EditNum, Op: op.name.pointer(),
		TableTitle: c.meta.title.pointer(), URL: c.meta.url.pointer(), WorkbookID: c.meta.workbookID.pointer(),
		RowID: op.rowID.pointer(), RowVersion: op.rowVersion.pointer(), PrevRowVersion: op.prevRowVersion.pointer(),
		ColumnID: op.columnID.pointer(), ColumnType: op.columnType.pointer(), Changes: b.changes,
		RawEdit: c.rawEdit.pointer(), RawMetadata: c.metaText.pointer(),
	}
	for _, row := range op.bulkRows {
		b.edit.BulkRows = append(b.edit.BulkRows, schemas.BulkRow{RowID: row.id, RowVersion: row.version, Cells: b.appendChanges(nil, row.cells)})
	}
	b.event = schemas.Event{
		EventID: string(strconv.AppendInt(b.id, e.EditNum, 10)), Kind: schemas.KindEdit, EventKey: b.key,
		DSID: &c.dsID, Actor: c.actor.pointer(), Origin: &c.origin, SourceDigest: &c.digest, Edit: &b.edit,
	}
	if !e.At.IsZero() {
		c.at = e.At.UTC()
		b.event.OccurredAt = &c.at
	}
	return &b.event
}

func (b *builder) appendChanges(changes []schemas.Change, cells []cell) []schemas.Change {
	for i := range cells {
		cell := &cells[i]
		if len(b.names) > 0 {
			cell.name.value, cell.name.ok = b.names[strings.ToUpper(cell.column)]
		}
		changes = append(changes, schemas.Change{
			ColumnID: cell.column, ColumnName: cell.name.pointer(), ValueType: cell.valueType.pointer(),
			OldValue: cell.before.pointer(), OldState: stateOf(cell.knownBefore),
			NewValue: cell.after.pointer(), NewState: stateOf(cell.knownAfter),
		})
	}
	return changes
}

func textOf(v source.Value) optional[string] {
	if v.Null {
		return optional[string]{}
	}
	return some(v.Text)
}

func stateOf(known bool) string {
	if known {
		return schemas.StateKnown
	}
	return schemas.StateUnknown
}
