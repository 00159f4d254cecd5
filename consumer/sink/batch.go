package sink

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/auditfeed/auditfeed/consumer/format"
	"github.com/auditfeed/auditfeed/schemas"
)

// A record is one line of an event's output, which a remote sink takes as a unit.
type record struct {
	index int // the event's, in the batch
	line  int // from 1; only cells has more than one
	event *schemas.Event
	data  []byte
}

// A batch is one Write to a remote sink.
type batch struct {
	records  []record
	rejected []Rejection
}

func newBatch(enc *format.Encoder, events []*schemas.Event) *batch {
	b := &batch{records: make([]record, 0, len(events))}
	var buf []byte
	for i, e := range events {
		var err error
		buf, err = enc.Append(buf[:0], e)
		if err != nil {
			b.reject(record{index: i}, err.Error())
		}
		n := 0
		for line := range bytes.Lines(buf) {
			n++
			b.records = append(b.records, record{i, n, e, bytes.Clone(line[:len(line)-1])})
		}
	}
	return b
}

func (b *batch) reject(r record, reason string) {
	b.rejected = append(b.rejected, Rejection{r.index, reason})
}

// result is what Write returns: one rejection an event at most, in order.
func (b *batch) result(err error) ([]Rejection, error) {
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(b.rejected, func(a, b Rejection) int { return a.Index - b.Index })
	return slices.CompactFunc(b.rejected, func(a, b Rejection) bool { return a.Index == b.Index }), nil
}

// badDataError is a request refused for what one of its records holds, or for its size.
type badDataError struct {
	reason string
	// blamed is the place of the record that the receiver blames, if it does.
	blamed *int
}

func (e *badDataError) Error() string { return e.reason }

// A sender makes one request.
type sender func(context.Context, []record) error

// deliver sends the records in order, in requests of at most limit bytes; a
// larger record goes alone.
func (b *batch) deliver(ctx context.Context, limit int, send sender) ([]Rejection, error) {
	for rest := b.records; len(rest) > 0; {
		n, size := 1, len(rest[0].data)
		for ; n < len(rest) && size+len(rest[n].data) <= limit; n++ {
			size += len(rest[n].data)
		}
		if err := b.sendOrSplit(ctx, rest[:n], send); err != nil {
			return nil, err
		}
		rest = rest[n:]
	}
	return b.result(ctx.Err())
}

// sendOrSplit splits a request with bad data until the cause stands alone. A record
// is rejected only once it was refused by itself, even if the receiver blamed it
// before, and nothing in a refused request is taken to have arrived: receivers
// differ on both.
func (b *batch) sendOrSplit(ctx context.Context, records []record, send sender) error {
	if len(records) == 0 {
		return nil
	}
	err := send(ctx, records)
	bad, ok := errors.AsType[*badDataError](err)
	if !ok {
		return err
	}
	if len(records) == 1 {
		b.reject(records[0], bad.reason)
		return nil
	}
	parts := [][]record{records[:len(records)/2], records[len(records)/2:]}
	if i := bad.blamed; i != nil && *i >= 0 && *i < len(records) {
		parts = [][]record{records[:*i], records[*i : *i+1], records[*i+1:]}
	}
	for _, part := range parts {
		if err := b.sendOrSplit(ctx, part, send); err != nil {
			return err
		}
	}
	return nil
}

func joinRecords(records []record) []byte {
	var body []byte
	for _, r := range records {
		body = append(body, r.data...)
	}
	return body
}
