package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/retry"
	"github.com/auditfeed/auditfeed/schemas"
)

// poller runs one source for one session.
type poller struct {
	*publisher
	in        Input
	session   Session
	out       *output
	vouched   bool // the warehouse and the masking rules are as the topic remembers
	checkedAt *time.Time
}

func (p *publisher) newPoller(in Input, session Session) *poller {
	out := &output{Journal: session, topic: p.topic.Name, source: in.Name, mask: p.Mask, observer: p.Observer}
	return &poller{publisher: p, in: in, session: session, out: out}
}

// firstContact caps RetryFor until a source has answered: its address may be wrong.
const firstContact = 15 * time.Second

func (p *poller) run(ctx context.Context) error {
	step := fmt.Sprintf("read %s from source %s", p.topic.Name, p.label())
	outage := retry.Policy{For: min(p.RetryFor, firstContact), Log: p.Log}.Outage(step)
	for p.ended(ctx) == nil {
		began := time.Now()
		report, err := p.poll(ctx)
		if p.ended(ctx) != nil {
			break
		}
		if err := p.tell(ctx, report, err); err != nil {
			return err
		}
		if err != nil {
			if err := outage.Wait(ctx, p.excuse(err)); err != nil {
				return err
			}
			continue
		}
		outage = retry.Policy{For: p.RetryFor, Log: p.Log}.Outage(step)
		if p.Once && report.Again == 0 && report.Wake == nil {
			return report.trouble(step)
		}
		p.rest(ctx, report, p.in.Every-time.Since(began))
	}
	return p.ended(ctx)
}

func (p *poller) label() string { return path.Join(p.in.Name, p.in.Part) }

func (p *poller) ended(ctx context.Context) error {
	return cmp.Or(p.session.Err(), context.Cause(ctx))
}

func (p *poller) poll(ctx context.Context) (report Report, err error) {
	if !p.vouched {
		err = p.vouch(ctx)
	}
	if err == nil {
		report, err = p.in.Source.Poll(ctx, p.out)
	}
	// After a failure, the same address may lead to another warehouse.
	if p.vouched = err == nil; err != nil {
		return report, err
	}
	p.worked.Store(p.label(), true)
	return report, p.out.Flush(ctx)
}

// excuse lets a source that has worked wait out even a refusal, such as a
// password in mid-rotation: to stop would stop the other sources too.
func (p *poller) excuse(err error) error {
	_, worked := p.worked.Load(p.label())
	if worked && !p.Once && refusal.Is(err) && !errors.Is(err, errAnotherWarehouse) {
		return errors.New(err.Error())
	}
	return err
}

// tell passes on how a poll went.
func (p *poller) tell(ctx context.Context, report Report, err error) error {
	if err != nil {
		report.Problem = err.Error()
	} else {
		p.checkedAt = new(p.Now().UTC().Truncate(time.Millisecond))
	}
	h := schemas.SourceHealth{SourceName: p.label(), CheckedAt: p.checkedAt, Healthy: report.Problem == "", Backlog: p.out.backlog()}
	if !h.Healthy {
		h.Problem = &report.Problem
	}
	if p.Observer != nil {
		p.Observer.Polled(p.topic.Name, h)
	}
	return p.session.SetHealth(ctx, h)
}

// trouble is the outcome of a single run whose last poll ended with r.
func (r Report) trouble(step string) error {
	if r.Problem == "" {
		return nil
	}
	return fmt.Errorf("%s: %s", step, r.Problem)
}

// rest waits for the next poll.
func (p *poller) rest(ctx context.Context, r Report, d time.Duration) {
	if r.Again > 0 {
		d = min(d, r.Again)
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-r.Wake:
	case <-ctx.Done():
	}
}

// The producer's own marks, per source.
const (
	markWarehouse = "warehouse"
	markMasking   = "masking"
)

var errAnotherWarehouse = errors.New("it is another warehouse than the one that the feed was published from")

// vouch compares the warehouse and the masking rules with those that the topic
// remembers.
func (p *poller) vouch(ctx context.Context) error {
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
			if err := p.remember(ctx, markWarehouse, now, fmt.Sprintf("Source %s moved from %s to %s.", p.in.Name, was, now)); err != nil {
				return err
			}
		}
	}
	rules := "none"
	if p.Mask != nil {
		rules = cmp.Or(p.Mask.Digest(), rules)
	}
	return p.remember(ctx, markMasking, rules, fmt.Sprintf("The masking rules for source %s changed.", p.in.Name))
}

// remember sets a mark, with a notice if it had another value.
func (p *poller) remember(ctx context.Context, name, value, change string) error {
	p.vouching.Lock()
	defer p.vouching.Unlock()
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
