package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/auditfeed/auditfeed/internal/archive"
	"github.com/auditfeed/auditfeed/internal/feed"
	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/seal"
)

// A walk checks one partition. This file judges its seals, and events.go what
// they cover.
type walk struct {
	*check
	topic     *topic
	p         kafka.Partition
	log       feed.Log
	sealsOnly bool
	chain     *seal.Chain
	next, end int64
	witnesses []*witness
	found     findings
	archived  list // the violations in the archive's copy of what the topic holds

	head    seal.Head // of the last batch that passed
	headEnd int64     // the offset after it
	// refused is what the last batch that did not pass claimed to be. One that
	// extends it is no second finding.
	refused  seal.Head
	skipped  []skip
	unsigned *Offsets // the batches that wait for a signature to cover them
	gone     [][2]int64

	// holes and damage count the places where history is trimmed, or at fault.
	holes, damage int

	batches int64
	signed  map[string]int64 // batches by key id
	content
}

// A skip is a run of batch numbers that the chain jumped, and may yet turn up.
type skip struct {
	first, last int64
	finding     int
}

func (c *check) newWalk(t *topic, p kafka.Partition) *walk {
	w := &walk{check: c, topic: t, p: p, log: c.feed.Records, signed: map[string]int64{}, content: newContent()}
	w.restart(false)
	for _, x := range t.witnesses {
		if x.partition == p.Index {
			w.witnesses = append(w.witnesses, x)
		}
	}
	return w
}

func (w *walk) restart(midway bool) {
	trust := w.feed.Trust()
	// An unsigned start is judged here, once it is known what follows it.
	trust.Unsigned = true
	w.chain = seal.NewChain(w.feed.Stream(w.topic.stream), w.p.Index, trust)
	if midway {
		w.chain.ResumeMidway()
	}
}

func (w *walk) finding(kind string, first, last int64, format string, args ...any) Finding {
	return Finding{Kind: kind, Topic: w.p.Topic, Offsets: &Offsets{w.p.Index, first, last}, Detail: fmt.Sprintf(format, args...)}
}

func (w *walk) violation(kind string, first, last int64, format string, args ...any) {
	w.found.violations.add(w.finding(kind, first, last, format, args...))
}

func (w *walk) note(kind string, first, last int64, format string, args ...any) {
	w.found.notes.add(w.finding(kind, first, last, format, args...))
}

// aim sets the end to the partition's present one.
func (w *walk) aim(ctx context.Context) error {
	start, end, err := w.log.Bounds(ctx, w.p)
	if err != nil {
		return err
	}
	if w.next < start {
		w.pass(start, "")
	}
	if w.end = end; w.Progress != nil {
		w.Progress.Expect(max(0, end-w.next))
	}
	return nil
}

// pass goes on at an offset. What lies before it was trimmed, or lost to a fault
// in the archive.
func (w *walk) pass(to int64, fault string) {
	for _, v := range w.chain.Drain() {
		first, last := v.Offsets()
		w.note(Unchecked, first, last, "the seal of their batch is gone")
	}
	w.closeUnsigned(false)
	if fault == "" {
		w.note(Trimmed, w.next, to-1, "retention has removed them")
		w.holes++
	} else {
		w.violation(Archive, w.next, to-1, "they are lost, since %s", fault)
		w.damage++
	}
	w.gone = append(w.gone, [2]int64{w.next, to})
	if w.next < w.end && w.Progress != nil {
		w.Progress.Add(min(to, w.end) - w.next)
	}
	w.next = to
	w.restart(true)
}

func (w *walk) run(ctx context.Context) error {
	for w.next < w.end {
		var judgeErr error
		err := w.log.Read(ctx, w.p, w.next, w.end, func(records []kafka.Record, at kafka.Progress) error {
			if w.Progress != nil {
				w.Progress.Add(at.Next - w.next)
			}
			w.next = at.Next
			judgeErr = w.judge(ctx, w.chain.Add(records))
			return judgeErr
		})
		if hole, ok := errors.AsType[*archive.Hole](err); ok && judgeErr == nil {
			w.pass(hole.To, hole.Fault)
			continue
		}
		if err == nil {
			break
		}
		if !errors.Is(err, kafka.ErrOutOfRange) {
			return err
		}
		start, _, boundsErr := w.log.Bounds(ctx, w.p)
		if boundsErr != nil || start <= w.next {
			return errors.Join(fmt.Errorf("%s was made anew while it was being read: %w", w.p, err), boundsErr)
		}
		w.pass(start, "")
	}
	return w.judge(ctx, w.chain.Drain())
}

func (w *walk) judge(ctx context.Context, verdicts []seal.Verdict) (err error) {
	w.chain.DismissDoubt() // its batches are violations, whatever follows
	for i := 0; i < len(verdicts) && err == nil; i++ {
		v := &verdicts[i]
		first, last := v.Offsets()
		if v.Seal != nil {
			for _, x := range w.witnesses {
				x.see(v)
			}
		}
		switch v.Class {
		case seal.Fence:
			err = w.fence(ctx, &v.Records[0])
		case seal.Foreign, seal.Untrusted:
			w.refuse(v)
		case seal.Trimmed:
			w.note(Unchecked, first, last, "the start of their batch was trimmed, so they cannot be checked against its seal")
			w.accept(v)
		case seal.Accepted:
			if w.accept(v); !w.sealsOnly {
				err = w.checkEvents(ctx, v.Records)
			}
		}
	}
	return err
}

func (w *walk) fence(ctx context.Context, r *kafka.Record) error {
	fault, err := seal.CheckOpening(ctx, w.feed.Decoder, r)
	if fault != "" {
		w.violation(Inserted, r.Offset, r.Offset, "no seal covers it, and %s", fault)
	}
	return err
}

// refuse says what is wrong with records that did not pass.
func (w *walk) refuse(v *seal.Verdict) {
	w.damage++
	first, last := v.Offsets()
	s := v.Seal
	if s == nil {
		w.violation(Inserted, first, last, "%s", v.Reason)
		return
	}
	late := slices.IndexFunc(w.skipped, func(k skip) bool { return k.first <= s.Number && s.Number <= k.last })
	switch {
	case s.KeyID != "" && !w.chain.Trust().Anyone && w.chain.Trust().Keys[s.KeyID] == nil:
		w.violation(UnknownKey, first, last, "signed by key %s, which was not given; if it is the feed's, add it with --public-key", s.KeyID)
	case s.KeyID == "" && !w.chain.Trust().Anyone && w.head.Signed:
		w.violation(Unsigned, first, last, "unsigned, after signed batches")
	case s.Partition != w.p.Index:
		w.violation(Inserted, first, last, "%s", v.Reason)
	case late >= 0:
		w.found.violations.kept[w.skipped[late].finding].Kind = Reordered
		w.violation(Reordered, first, last, "batch %d comes after batch %d", s.Number, w.head.Number)
	case s.Number <= w.head.Number:
		w.violation(Repeated, first, last, "batch %d comes again after batch %d", s.Number, w.head.Number)
	case len(v.Records) < s.Count:
		w.violation(Removed, first, last, "%s", v.Reason)
	default:
		w.violation(Changed, first, last, "%s", v.Reason)
	}
	if s.Number > w.head.Number {
		w.refused = s.Head()
	}
}

func (w *walk) accept(v *seal.Verdict) {
	first, last := v.Offsets()
	s := v.Seal
	if v.Broken && (w.refused.Number == 0 || !s.Extends(w.refused)) {
		w.broken(v)
	}
	switch {
	case s.KeyID != "":
		w.signed[s.KeyID]++
		w.closeUnsigned(!v.Broken)
	case w.chain.Trust().Anyone:
	case w.unsigned == nil:
		w.unsigned = &Offsets{w.p.Index, first, last}
	default:
		w.unsigned.Last = last
	}
	w.head, w.headEnd = s.Head(), last+1
	w.batches++
}

func (w *walk) broken(v *seal.Verdict) {
	w.damage++
	first, last := v.Offsets()
	from, to := v.After.Number+1, v.Seal.Number-1
	if from > to {
		w.violation(Changed, max(0, w.headEnd-1), last, "batch %d does not link to the batch before it, so one of them was replaced", v.Seal.Number)
		return
	}
	if n := len(w.found.violations.kept); n < maxFindings {
		w.skipped = append(w.skipped, skip{from, to, n})
	}
	if from == to {
		w.violation(Removed, min(w.headEnd, first), first, "batch %d is missing before batch %d", from, v.Seal.Number)
	} else {
		w.violation(Removed, min(w.headEnd, first), first, "batches %d to %d are missing before batch %d", from, to, v.Seal.Number)
	}
}

// closeUnsigned ends a run of unsigned batches. It is covered if a trusted
// signature extends it, as that vouches for all the chain before.
func (w *walk) closeUnsigned(covered bool) {
	switch u := w.unsigned; {
	case u == nil:
	case !covered:
		w.violation(Unsigned, u.First, u.Last, "unsigned, and no later signature covers them")
	case w.feed.AllowUnsigned:
		w.note(Unsigned, u.First, u.Last, "written before the feed was signed; the first signature covers them as they then stood")
	default:
		w.violation(Unsigned, u.First, u.Last, "written before the feed was signed; the first signature covers them, and --allow-unsigned accepts that")
	}
	w.unsigned = nil
}
