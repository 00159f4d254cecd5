package schemas

import "time"

// writeEdit writes an event whose only part is an Edit without bulk rows, field by field. It spares
// a backfill the library's walk over the schema, which is a tenth of its CPU time.
// A test holds the two ways to the same bytes.
func (c *Encoder) writeEdit(e *Event) {
	w, p := c.w, e.Edit
	w.WriteString(e.EventID)
	w.WriteString(e.Kind)
	w.WriteString(e.Feed)
	w.WriteString(e.Generation)
	w.WriteString(e.EventKey)
	w.WriteLong(e.Seq)
	c.texts(e.DSID)
	c.instant(e.OccurredAt)
	w.WriteLong(e.PublishedAt.UnixMilli())
	c.texts(e.Actor, e.SourceName, e.Origin, e.SourceDigest)
	w.WriteBool(e.Backfill)
	w.WriteBool(e.Truncated)

	c.present(true)
	w.WriteLong(p.EditNum)
	c.texts(p.Op)
	w.WriteBool(p.Late)
	c.texts(p.TableTitle, p.URL, p.WorkbookID, p.RowID)
	c.number(p.RowVersion)
	c.number(p.PrevRowVersion)
	c.texts(p.ColumnID, p.ColumnType)
	if len(p.Changes) > 0 {
		w.WriteLong(int64(len(p.Changes)))
	}
	for i := range p.Changes {
		change := &p.Changes[i]
		w.WriteString(change.ColumnID)
		c.texts(change.ColumnName, change.ValueType, change.OldValue, change.NewValue)
		w.WriteString(change.OldState)
		w.WriteString(change.NewState)
	}
	w.WriteLong(0) // the end of the array
	c.texts(p.RawEdit, p.RawMetadata)
	w.WriteLong(0) // no bulk rows

	for range 5 { // ddl, job, notice, alert and heartbeat
		c.present(false)
	}
}

// present writes which branch of a ["null", T] union follows: 0 or 1, which Avro
// stores as the bytes 0 and 2.
func (c *Encoder) present(is bool) bool {
	branch := [1]byte{0}
	if is {
		branch[0] = 2
	}
	_, _ = c.w.Write(branch[:])
	return is
}

func (c *Encoder) texts(fields ...*string) {
	for _, s := range fields {
		if c.present(s != nil) {
			c.w.WriteString(*s)
		}
	}
}

func (c *Encoder) number(n *int64) {
	if c.present(n != nil) {
		c.w.WriteLong(*n)
	}
}

func (c *Encoder) instant(t *time.Time) {
	if c.present(t != nil) {
		c.w.WriteLong(t.UnixMilli())
	}
}
