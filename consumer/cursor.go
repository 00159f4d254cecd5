package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/auditfeed/auditfeed/internal/archive"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/seal"
	"github.com/auditfeed/auditfeed/schemas"
)

// A cursor reads one partition for one round.
type cursor struct {
	*read
	p     kafka.Partition
	chain seal.Chain
	// Records are read from next, and delivered from from, which can be later.
	next, from int64
	end        int64 // when the round began

	batch   Batch // what is gathered for the next delivery
	size    int
	unsound []Record // raw records that wait for a seal to follow them
}

// A Batch ends at the first seal past either of these.
const (
	batchEvents = 1000
	batchBytes  = 1 << 20
)

func (x *read) newCursor(ctx context.Context, p kafka.Partition) (*cursor, error) {
	start, end, err := x.feed.Records.Bounds(ctx, p)
	if err != nil {
		return nil, err
	}
	c := &cursor{read: x, p: p, end: end}
	at, ok := x.at(p)
	if !ok {
		if at.Offset, err = c.firstOffset(ctx, start); err != nil {
			return nil, err
		}
		x.reach(p, c.position(at.Offset, ""))
	}
	return c, c.seek(ctx, at, start)
}

// firstOffset is where a partition with no position starts. It is 0 if the
// caller wants records that may have been trimmed, so that it is told of them.
func (c *cursor) firstOffset(ctx context.Context, start int64) (int64, error) {
	if c.opts.Latest && slices.Contains(c.known, c.p) {
		return c.end, nil
	}
	if c.opts.Since.IsZero() {
		return 0, nil
	}
	offset, err := c.feed.Records.OffsetAt(ctx, c.p, c.opts.Since)
	switch {
	case offset < 0:
		return c.end, err
	case offset == start:
		return 0, err
	}
	return offset, err
}

// seek prepares to deliver from a position.
func (c *cursor) seek(ctx context.Context, at Position, start int64) error {
	c.chain, c.from = c.feed.Chain(c.streams[c.p.Topic], c.p.Index), at.Offset
	head, linked := parseHead(at.Chain)
	if linked && at.Offset > start && at.Offset <= c.end {
		var err error
		if linked, err = c.endsWith(ctx, at.Offset, head); err != nil {
			return err
		}
		if !linked {
			return c.startOver(ctx, at, start)
		}
	}
	switch {
	case at.Offset > c.end && linked:
		return c.startOver(ctx, at, start)
	case at.Offset < start:
		c.next, c.from, c.chain.Midway = start, start, true
		return c.problem(Trimmed, at.Offset, start-1, "retention has removed them")
	case linked:
		c.next, c.chain.Head = at.Offset, head
	default:
		// The offset may be inside a batch, which is checked only as a whole.
		c.from = min(at.Offset, c.end)
		c.next = max(start, c.from-seal.MaxRecords)
		c.chain.Midway = c.next > 0
	}
	return nil
}

// endsWith reports whether the record before an offset carries head's seal.
func (c *cursor) endsWith(ctx context.Context, offset int64, head seal.Head) (found bool, err error) {
	err = c.feed.Records.Read(ctx, c.p, offset-1, offset, func(records []kafka.Record, _ kafka.Progress) error {
		found = found || len(records) == 1 && seal.Ends(&records[0], head)
		return nil
	})
	if _, ok := errors.AsType[*archive.Hole](err); ok {
		return true, nil // as for a trimmed record, nothing says otherwise
	}
	return found, err
}

// startOver reads a partition that was made anew from its beginning. To go on
// from the old offset would skip events.
func (c *cursor) startOver(ctx context.Context, old Position, start int64) error {
	if err := c.problem(Break, old.Offset, old.Offset, "the partition is not the one that this position was taken in, so it is read from its beginning"); err != nil {
		return err
	}
	c.reach(c.p, c.position(0, ""))
	return c.seek(ctx, Position{}, start)
}

func (c *cursor) run(ctx context.Context) error {
	to := c.end
	if c.opts.Follow {
		to = kafka.Forever
	}
	for c.from < to {
		var takeErr error
		err := c.feed.Records.Read(ctx, c.p, c.next, to, func(records []kafka.Record, at kafka.Progress) error {
			takeErr = c.take(ctx, c.chain.Add(records), at)
			return takeErr
		})
		if hole, ok := errors.AsType[*archive.Hole](err); ok && takeErr == nil {
			if err := c.pass(ctx, hole); err != nil {
				return err
			}
			continue
		}
		if err == nil {
			return c.take(ctx, c.chain.Drain(), kafka.Progress{Next: to, End: to})
		}
		if !errors.Is(err, kafka.ErrOutOfRange) {
			return err
		}
		// Retention overtook the reader, or the topic was made anew.
		if c, err = c.newCursor(ctx, c.p); err != nil {
			return err
		}
	}
	return nil
}

// pass goes on after offsets that neither the archive nor the topic has.
func (c *cursor) pass(ctx context.Context, hole *archive.Hole) error {
	if err := c.take(ctx, c.chain.Drain(), kafka.Progress{Next: hole.From, End: c.end}); err != nil {
		return err
	}
	first := max(hole.From, c.from)
	c.next, c.from, c.unsound = hole.To, max(hole.To, c.from), nil
	c.chain.Head, c.chain.Midway = seal.Head{}, true
	switch {
	case first >= hole.To:
		return nil // all before what was asked for
	case hole.Fault != "":
		return c.problem(Break, first, hole.To-1, hole.Fault)
	}
	return c.problem(Trimmed, first, hole.To-1, "retention removed them before they were archived")
}

// take gathers what the verdicts accept, and delivers it when there is enough or
// no more has arrived.
func (c *cursor) take(ctx context.Context, verdicts []seal.Verdict, at kafka.Progress) error {
	for _, v := range verdicts {
		if d := c.chain.Doubt; d != nil && d.Last < c.from && d.Settled {
			c.chain.Doubt = nil // all before what was asked for
		}
		if d := c.chain.Doubt; d != nil && d.Settled && v.Records[0].Offset >= d.First {
			break
		}
		if err := c.gather(ctx, v); err != nil {
			return err
		}
	}
	d := c.chain.Doubt
	stuck := d != nil && d.Last >= c.from && (d.Settled || at.Next >= at.End)
	if b := c.batch; b.Next.Offset > 0 && (stuck || !at.More || len(b.Events) >= batchEvents || c.size >= batchBytes) {
		b.Stream, b.End = c.streams[c.p.Topic], at.End
		c.batch, c.size = Batch{}, 0
		if err := c.deliver(ctx, c.p, &b); err != nil {
			return err
		}
	}
	switch {
	case stuck && d.KeyID == "":
		return refusal.Setting(fmt.Errorf("%s is unsigned from offset %d", c.p, d.First), "if the feed began before it was signed, give --allow-unsigned")
	case stuck:
		return refusal.Setting(fmt.Errorf("%s is signed from offset %d by key %s, which was not given", c.p, d.First, d.KeyID), "if that key is the feed's, give it with --public-key")
	}
	return nil
}

func (c *cursor) gather(ctx context.Context, v seal.Verdict) error {
	whole, last := v.Offsets()
	if last < c.from {
		return nil
	}
	records := v.Records[slices.IndexFunc(v.Records, func(r kafka.Record) bool { return r.Offset >= c.from }):]
	first := records[0].Offset
	if c.opts.Raw {
		for _, r := range records {
			c.unsound = append(c.unsound, public(r))
		}
	}
	var err error
	switch v.Class {
	case seal.Foreign:
		return c.problem(Foreign, first, last, v.Reason)
	case seal.Untrusted:
		return c.problem(Foreign, first, last, fmt.Sprintf("batch %d is under no trusted key", v.Seal.Number))
	case seal.Fence:
		if seal.IsOpening(ctx, c.feed.Decoder, &records[0]) {
			return nil
		}
		return c.problem(Foreign, first, last, "it only calls itself an opening heartbeat")
	case seal.Trimmed:
		if err = c.problem(Unchecked, first, last, "the start of their batch was trimmed"); len(c.feed.PublicKeys) > 0 {
			records = nil
		}
	case seal.Accepted:
		if v.Broken && whole >= c.from {
			err = c.problem(Break, first, last, fmt.Sprintf("batch %d does not follow batch %d", v.Seal.Number, v.After.Number))
		}
	}
	for i := 0; i < len(records) && err == nil; i++ {
		err = c.decode(ctx, &records[i])
	}
	c.batch.Next = c.position(last+1, formatHead(v.Seal.Head()))
	c.batch.Records, c.unsound = append(c.batch.Records, c.unsound...), nil
	return err
}

func (c *cursor) decode(ctx context.Context, r *kafka.Record) error {
	e, err := c.feed.Decode(ctx, c.p, r)
	switch {
	case errors.Is(err, schemas.ErrMalformed):
		return c.problem(Unreadable, r.Offset, r.Offset, err.Error())
	case err != nil:
		return fmt.Errorf("read %s offset %d: %w", c.p, r.Offset, err)
	case e.Kind != schemas.KindHeartbeat || c.opts.Heartbeats:
		c.batch.Events, c.batch.Offsets = append(c.batch.Events, e), append(c.batch.Offsets, r.Offset)
	}
	c.size += len(r.Value)
	return nil
}

func (c *cursor) problem(kind string, first, last int64, detail string) error {
	return c.report(Problem{Kind: kind, Topic: c.p.Topic, Partition: c.p.Index, First: first, Last: last, Detail: detail})
}

func (c *cursor) position(offset int64, chain string) Position {
	return Position{Topic: c.p.Topic, Partition: c.p.Index, Offset: offset, Chain: chain}
}

func public(r kafka.Record) Record {
	out := Record{Offset: r.Offset, Time: r.Time, Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		out.Headers = append(out.Headers, Header(h))
	}
	return out
}

// headFormat is how a head is kept in Position.Chain, and so in a group's commits.
const headFormat = "v=1 batch=%d sum=%s signed=%t"

func formatHead(h seal.Head) string { return fmt.Sprintf(headFormat, h.Number, h.Sum, h.Signed) }

func parseHead(text string) (h seal.Head, ok bool) {
	var sum string
	_, err := fmt.Sscanf(text, headFormat, &h.Number, &sum, &h.Signed)
	return h, err == nil && h.Sum.UnmarshalText([]byte(sum)) == nil
}
