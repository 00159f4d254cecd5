package verify

import (
	"bytes"
	"context"
	"encoding/binary"
	"time"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/schemas"
)

// A lead is the fields at the start of an event, which are all that most checks
// need. Reading them in place takes a small part of the time of a full decode.
type lead struct {
	kind, generation, key []byte
	seq                   int64
	occurredAt            time.Time // zero if unknown
	actor, source, digest []byte

	isEdit    bool
	editNum   int64
	op, title []byte
	late      bool
}

// peek reads the body of a value that has this release's layout.
func (l *lead) peek(body []byte) (ok bool) {
	in := avroReader{data: body}
	in.text() // event_id
	l.kind = in.text()
	in.text() // feed
	l.generation, l.key, l.seq = in.text(), in.text(), in.long()
	in.optionalText() // ds_id
	if l.occurredAt = (time.Time{}); in.present() {
		l.occurredAt = time.UnixMilli(in.long())
	}
	in.long() // published_at
	l.actor, l.source = in.optionalText(), in.optionalText()
	in.optionalText() // origin
	l.digest = in.optionalText()
	in.take(2) // backfill and truncated
	if l.isEdit = in.present(); l.isEdit {
		l.editNum, l.op = in.long(), in.optionalText()
		l.late = string(in.take(1)) == "\x01"
		l.title = in.optionalText()
	}
	return !in.bad
}

// An avroReader moves an index, as reslicing would cost a write barrier per field.
type avroReader struct {
	data []byte
	at   int
	bad  bool
}

func (r *avroReader) long() int64 {
	v, n := binary.Varint(r.data[r.at:])
	if n <= 0 {
		r.bad = true
		return 0
	}
	r.at += n
	return v
}

func (r *avroReader) take(n int64) []byte {
	if n < 0 || n > int64(len(r.data)-r.at) {
		r.bad = true
		return nil
	}
	r.at += int(n)
	return r.data[r.at-int(n) : r.at]
}

func (r *avroReader) text() []byte { return r.take(r.long()) }

// present reads the branch of a union of null and one type.
func (r *avroReader) present() bool {
	branch := r.long()
	r.bad = r.bad || branch&^1 != 0
	return branch == 1
}

func (r *avroReader) optionalText() []byte {
	if r.present() {
		return r.text()
	}
	return nil
}

// A peeker knows which values can be read in place: those whose framing and kind
// are those of one that this release would have encoded to the same bytes. That
// holds for any framing, and needs no comparing of schemas.
type peeker struct {
	encoder *schemas.Encoder
	prefix  []byte
	kinds   map[string]bool // under prefix
	lead    lead
}

// read returns a record's lead, which is valid until the next call. The event is
// not nil for heartbeats and notices.
func (w *walk) read(ctx context.Context, r *kafka.Record) (*lead, *schemas.Event, error) {
	p := &w.peeker
	prefix := schemas.Prefix(r.Value)
	if !bytes.Equal(prefix, p.prefix) {
		p.prefix, p.kinds = bytes.Clone(prefix), map[string]bool{}
	}
	body := r.Value[len(prefix):]
	if p.lead.peek(body) && p.kinds[string(p.lead.kind)] {
		return &p.lead, nil, nil
	}
	e, err := w.feed.Decode(ctx, w.p, r)
	if err != nil {
		return nil, nil, err
	}
	own, err := p.encoder.Encode(e)
	if err != nil {
		return nil, nil, err
	}
	own = own[len(schemas.Prefix(own)):]
	if e.Kind != schemas.KindHeartbeat && e.Kind != schemas.KindNotice && bytes.Equal(own, body) {
		p.kinds[e.Kind] = true
	}
	p.lead.peek(own)
	return &p.lead, e, nil
}
