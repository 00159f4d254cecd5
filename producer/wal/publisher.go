package wal

import (
	"context"

	"github.com/auditfeed/auditfeed/producer"
	"github.com/auditfeed/auditfeed/source"
)

// An item is a row whose turn has come.
type item struct {
	entry  source.Entry
	rivals []source.Entry // the different rows that have its number
	hole   optional[run]  // what lies between it and the edit before
	late   bool
}

// A batch is bounded in rows, and in bytes of its entries.
const (
	batchRows  = 16_384
	batchBytes = 8 << 20
)

// A publisher appends the items of one plan after another, with their notices.
// Where there is a data table it holds them back a batch at a time, so that one
// query finds the row versions for all.
type publisher struct {
	ctx       context.Context
	out       producer.Output
	warehouse Warehouse
	opts      *Options

	plan    *plan
	halted  bool // the plan takes no more items
	builder builder
	op      operation
	batch   []batched
	bytes   int
	cells   []cell // each join's, in turn
}

// A batched item has been parsed, and may have been found in the data table.
type batched struct {
	item
	op    operation
	match match
	bulk  *bulkEntry // nil unless it is a bulk operation
}

func (w *publisher) begin(p *plan) {
	w.plan, w.halted = p, false
	w.builder.begin(p.key, w.opts)
}

func (w *publisher) add(it *item) error {
	if w.plan.lookup.table == nil {
		w.op.read(&scanner{text: it.entry.Edit.Text})
		return w.publish(it, &w.op)
	}
	if len(w.batch) < cap(w.batch) {
		w.batch = w.batch[:len(w.batch)+1] // its cells are reused
	} else {
		w.batch = append(w.batch, batched{})
	}
	b := &w.batch[len(w.batch)-1]
	b.item, b.match, b.bulk = *it, match{}, nil
	b.op.read(&scanner{text: it.entry.Edit.Text})
	w.bytes += len(it.entry.Edit.Text) + len(it.entry.Metadata.Text)
	if len(w.batch) < batchRows && w.bytes < batchBytes {
		return nil
	}
	return w.flush()
}

// flush publishes the batch, up to the first edit that must wait for its version.
func (w *publisher) flush() error {
	batch := w.batch
	w.batch, w.bytes = w.batch[:0], 0
	if len(batch) == 0 {
		return nil
	}
	ready, why := w.lookUp(batch)
	if ready < len(batch) {
		w.plan.outcome, w.halted = why, true
	}
	for i := range batch[:ready] {
		if err := w.publish(&batch[i].item, &batch[i].op); err != nil {
			return err
		}
	}
	return nil
}

func (w *publisher) publish(it *item, op *operation) error {
	p, n, rivals := w.plan, it.entry.EditNum, it.rivals
	if it.hole.ok && !w.opts.NoGapNotices {
		if err := w.out.Append(w.ctx, gapNotice(p.key, it.hole.value, it.entry.Table)); err != nil {
			return err
		}
	}
	published := it.late && p.ledger.published.has(n)
	if !published {
		event := w.builder.build(&it.entry, op)
		event.Edit.Late, event.Backfill = it.late, p.backfill.covers(&it.entry)
		if err := w.out.Append(w.ctx, event); err != nil {
			return err
		}
	}
	if len(rivals) > 0 && !p.ledger.conflicts.has(n) {
		if published { // The state holds no texts, so it cannot say which row that was.
			rivals = append([]source.Entry{it.entry}, rivals...)
		}
		if err := w.out.Append(w.ctx, conflictNotice(p.key, rivals, published)); err != nil {
			return err
		}
	}
	p.done = p.done.extend(run{n, n})
	return nil
}
