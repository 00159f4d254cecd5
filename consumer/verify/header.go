package verify

import (
	"bytes"
	"context"
	"encoding/binary"
	"time"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/schemas"
)

// An eventHeader is the fields at the start of an event (not its Kafka headers),
// which are all that most checks need. Reading them in place takes a small part of
// the time of a full decode.
type eventHeader struct {
	kind, generation, key []byte
	seq                   int64
	occurredAt            time.Time // zero if unknown
	actor, source, digest []byte

	isEdit    bool
	editNum   int64
	op, title []byte
	late      bool
}

// parse reads the body of a value that has this release's layout.
func (h *eventHeader) parse(body []byte) (ok bool) {
	in := avroReader{data: body}
	in.text() // event_id
	h.kind = in.text()
	in.text() // feed
	h.generation, h.key, h.seq = in.text(), in.text(), in.long()
	in.optionalText() // ds_id
	h.occurredAt = (time.Time{})
	if in.present() {
		h.occurredAt = time.UnixMilli(in.long())
	}
	in.long() // published_at
	h.actor, h.source = in.optionalText(), in.optionalText()
	in.optionalText() // origin
	h.digest = in.optionalText()
	in.take(2) // backfill and truncated
	h.isEdit = in.present()
	if h.isEdit {
		h.editNum, h.op = in.long(), in.optionalText()
		h.late = string(in.take(1)) == "\x01"
		h.title = in.optionalText()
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

// A headerReader knows which values can be read in place: those whose framing and kind
// are those of one that this release would have encoded to the same bytes. That
// holds for any framing, and needs no comparing of schemas.
type headerReader struct {
	encoder *schemas.Encoder
	prefix  []byte
	kinds   map[string]bool // under prefix
	header  eventHeader
}

// readHeader returns a record's header, which is valid until the next call. The event is
// not nil for heartbeats and notices.
func (pc *partitionCheck) readHeader(ctx context.Context, r *kafka.Record) (*eventHeader, *schemas.Event, error) {
	p := &pc.headers
	prefix := schemas.Prefix(r.Value)
	if !bytes.Equal(prefix, p.prefix) {
		p.prefix = bytes.Clone(prefix)
		p.kinds = map[string]bool{}
	}
	body := r.Value[len(prefix):]
	if p.header.parse(body) && p.kinds[string(p.header.kind)] {
		return &p.header, nil, nil
	}
	e, err := pc.feed.Decode(ctx, pc.p, r)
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
	p.header.parse(own)
	return &p.header, e, nil
}
