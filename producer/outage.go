package producer

import (
	"context"
	"time"

	"github.com/auditfeed/auditfeed/internal/retry"
)

const (
	// firstContact caps RetryFor until a source has answered: its address may be wrong.
	firstContact = 15 * time.Second
	// healthySpell is the least time without a failure that separates two outages.
	healthySpell = time.Minute
)

// sourceOutage decides when a run of failures of one source has ended, and so
// when its RetryFor starts afresh.
type sourceOutage struct {
	policy   retry.Policy
	step     string
	current  *retry.Outage
	answered bool
	failedAt time.Time
}

func newSourceOutage(policy retry.Policy, step string) *sourceOutage {
	first := policy
	first.For = min(policy.For, firstContact)
	return &sourceOutage{policy: policy, step: step, current: first.Outage(step)}
}

// wait sleeps after a failure. It returns an error if the poller should give up.
func (o *sourceOutage) wait(ctx context.Context, cause error) error {
	err := o.current.Wait(ctx, cause)
	o.failedAt = time.Now()
	return err
}

// reported takes in a call that worked.
//
// A report with Wake set has only started a read, which may fail as the last one
// did. If it ended the outage, a read that always fails would be retried at full
// speed and for ever. But a busy source may never be without a read, so the outage
// also ends once nothing has failed for as long as an outage may last.
func (o *sourceOutage) reported(r Report) {
	if !o.answered || r.Wake == nil || time.Since(o.failedAt) > max(healthySpell, o.policy.For) {
		o.current = o.policy.Outage(o.step)
	}
	o.answered = true
}
