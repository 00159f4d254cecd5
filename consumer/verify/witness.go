package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/internal/journal"
	"github.com/auditfeed/auditfeed/internal/seal"
)

// A witness saw a chain's head at an earlier time. Seals alone cannot show that a
// chain once went further, or was another.
type witness struct {
	who       string
	partition int
	head      seal.Head
	offset    int64 // after the head's last record

	confirmed bool
	rival     *Offsets // a batch that has the head's number and another digest
}

// see goes by batch numbers, since a mirror has other offsets.
func (x *witness) see(v *seal.Verdict) {
	switch s := v.Seal; {
	case s.Number == x.head.Number && s.Sum == x.head.Sum, s.Extends(x.head):
		x.confirmed = true
	case s.Number == x.head.Number:
		first, last := v.Offsets()
		x.rival = &Offsets{x.partition, first, last}
	}
}

func (c *check) receipted(t *topic) (all []*witness) {
	for _, r := range c.Receipts {
		for _, h := range r.Heads {
			if h.Stream == t.stream {
				x := &witness{who: "the receipt of " + r.At.Format(time.RFC3339), partition: h.Partition, head: seal.Head{Number: h.Batch}, offset: h.Offset}
				_ = x.head.Sum.UnmarshalText([]byte(h.Sum)) // one that is no digest is never confirmed
				all = append(all, x)
			}
		}
	}
	return all
}

var errNoCheckpoint = errors.New("there is none")

func (c *check) checkpointed(ctx context.Context, t *topic) (all []*witness) {
	if c.Checkpoints == nil {
		return nil
	}
	saved, err := c.loadCheckpoint(ctx, c.feed.Stream(t.stream))
	if t.noCheckpoint = err; err != nil {
		return nil
	}
	for i, place := range saved.Places {
		if place.Head.Number > 0 {
			all = append(all, &witness{who: "the checkpoint", partition: i, head: place.Head, offset: place.Offset})
		}
	}
	return all
}

func (c *check) loadCheckpoint(ctx context.Context, stream string) (*journal.Checkpoint, error) {
	data, err := c.Checkpoints.Load(ctx, stream)
	if err != nil {
		return nil, err
	}
	if data == nil {
		return nil, errNoCheckpoint
	}
	saved, err := journal.ParseCheckpoint(data, seal.NewKeys(c.feed.PublicKeys...))
	switch {
	case err != nil:
		return nil, err
	case !strings.HasSuffix("."+stream, "."+saved.Stream):
		return nil, fmt.Errorf("it belongs to %.80q", saved.Stream)
	case saved.KeyID == "" && len(c.feed.PublicKeys) > 0:
		return nil, errors.New("it is unsigned, so anyone could have written it")
	}
	return saved, nil
}

// hear sets each witness against what the walks found.
func (c *check) hear(t *topic) {
	if t.noCheckpoint != nil && (len(t.walks) > 0 || !errors.Is(t.noCheckpoint, errNoCheckpoint)) {
		c.found.notes.add(Finding{Kind: Checkpoint, Topic: t.name, Detail: fmt.Sprintf("its end was not checked against a checkpoint: %v", t.noCheckpoint)})
	}
	for _, x := range t.witnesses {
		if x.partition >= len(t.walks) {
			c.found.violations.add(Finding{Kind: Missing, Topic: t.name, Offsets: &Offsets{x.partition, 0, x.offset - 1},
				Detail: fmt.Sprintf("the partition does not exist, and %s has %d batches in it", x.who, x.head.Number)})
		}
	}
	for _, w := range t.walks {
		w.hear()
	}
}

func (w *walk) hear() {
	for _, x := range w.witnesses {
		switch at := x.offset - 1; {
		case x.confirmed:
		case slices.ContainsFunc(w.gone, func(span [2]int64) bool { return span[0] <= at && at < span[1] }):
			w.note(Unchecked, at, at, "%s ends with batch %d, which is gone", x.who, x.head.Number)
		case x.rival != nil:
			w.violation(Rewritten, x.rival.First, x.rival.Last, "batch %d is not the one in %s, so it or something before it was rewritten", x.head.Number, x.who)
		case w.head.Number < x.head.Number:
			w.violation(Cut, min(w.headEnd, at), at, "the chain ends with batch %d, and %s has batch %d", w.head.Number, x.who, x.head.Number)
		default:
			w.violation(Removed, at, at, "%s ends with batch %d here, and the partition has no such batch", x.who, x.head.Number)
		}
	}
}
