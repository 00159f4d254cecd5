package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/schemas"
)

// The producer's own marks, per source.
const (
	markWarehouse = "warehouse"
	markMasking   = "masking"
)

var errAnotherWarehouse = errors.New("it is another warehouse than the one that the feed was published from")

// checkMarks compares the warehouse and the masking rules with those that the topic
// updateMarks.
func (p *poller) checkMarks(ctx context.Context) error {
	if p.in.Identity != nil {
		now, err := p.in.Identity(ctx)
		if err != nil {
			return err
		}
		was := p.out.Mark(markWarehouse)
		if now != "" && was != "" && now != was && !p.in.Moved {
			return refusal.Setting(fmt.Errorf("%w: this is %s, and that was %s", errAnotherWarehouse, now, was),
				fmt.Sprintf("give a copy its own --feed; if the warehouse has really moved, run once with --moved %s", p.in.Name))
		}
		if now != "" {
			if err := p.updateMark(ctx, markWarehouse, now, fmt.Sprintf("Source %s moved from %s to %s.", p.in.Name, was, now)); err != nil {
				return err
			}
		}
	}
	rules := "none"
	if p.Mask != nil {
		rules = cmp.Or(p.Mask.Digest(), rules)
	}
	return p.updateMark(ctx, markMasking, rules, fmt.Sprintf("The masking rules for source %s changed.", p.in.Name))
}

// updateMark sets a mark, with a notice if it had another value.
func (p *poller) updateMark(ctx context.Context, name, value, change string) error {
	p.marking.Lock()
	defer p.marking.Unlock()
	switch p.out.Mark(name) {
	case value:
		return nil
	case "":
		return p.out.SetMark(ctx, name, value, nil)
	}
	return p.out.SetMark(ctx, name, value, &schemas.Event{
		Kind: schemas.KindNotice, EventKey: p.in.Name,
		Notice: &schemas.Notice{NoticeType: schemas.NoticeConfigChanged, Detail: change},
	})
}
