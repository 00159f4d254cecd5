package databricks

import (
	"strconv"
	"sync"
	"time"
)

const (
	defaultMaxDelay = time.Hour
	// linger is how long we go on reading after a sign that somebody is at work.
	linger = 5 * time.Minute
	// stopSlack is how late a warehouse may be in stopping, and how long the
	// slower sources get to take their turn.
	stopSlack = 2 * time.Minute
)

// pacer decides when rows are worth reading. Nothing free tells of new rows, and
// every read restarts the warehouse's idle timer, so reading whenever it runs
// would keep it running for good. Instead, a round of reading begins
//
//   - at each poll, for a while after a sign of life: somebody else started the
//     warehouse, a read found edits, or it is still running though we have been
//     silent for longer than its auto-stop;
//   - when the last round is maxDelay old;
//   - at each poll, if silence for maxDelay would not stop the warehouse anyway.
//
// The token names the latest round. All tables and sources share it, and so
// share one waking.
type pacer struct {
	now      func() time.Time
	maxDelay time.Duration

	mu            sync.Mutex
	round         int64
	roundAt       time.Time
	eagerUntil    time.Time
	inFlight      int
	lastStatement time.Time
	stoppedAt     time.Time // when the last look found it stopped; otherwise zero
	inVain        int       // silences in a row that ended in no stop and no edit
}

// token takes in the warehouse's present state.
func (p *pacer) token(c compute) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	if p.othersAtWork(c, now) {
		p.eagerUntil = now.Add(linger)
	}
	neverStops := c.autoStop() == 0 || c.autoStop() >= p.maxDelay
	if p.round == 0 || now.Sub(p.roundAt) >= p.maxDelay || c.up() && (neverStops || now.Before(p.eagerUntil)) {
		// From the clock, so that no other process has used the number.
		p.round, p.roundAt = max(p.round+1, now.UnixNano()), now
	}
	return strconv.FormatInt(p.round, 36)
}

func (p *pacer) othersAtWork(c compute, now time.Time) bool {
	stoppedAt := p.stoppedAt
	if !c.up() {
		p.stoppedAt, p.inVain = now, 0
		return false
	}
	p.stoppedAt = time.Time{}
	switch {
	case p.inFlight > 0:
		return false
	case p.round == 0:
		return true
	case !stoppedAt.IsZero():
		return p.lastStatement.Before(stoppedAt)
	}
	// Two feeds on one warehouse would each take the other for a user, for ever.
	// One of their silences in three is long enough for both to fall silent.
	silence := c.autoStop() + stopSlack
	if p.inVain%3 == 2 {
		silence = 2*silence + linger
	}
	if now.Sub(p.lastStatement) < silence || now.Sub(p.eagerUntil) < silence {
		return false
	}
	p.inVain++
	return true
}

// foundEdits notes that a read gave new rows, so that more are likely.
func (p *pacer) foundEdits() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.eagerUntil, p.inVain = p.now().Add(linger), 0
}

// use notes that we are keeping the warehouse busy until done is called.
func (p *pacer) use() (done func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlight++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.inFlight--
		p.lastStatement = p.now()
	}
}

// asleep reports whether the warehouse is stopped, as far as we know.
func (p *pacer) asleep() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.inFlight == 0 && p.lastStatement.Before(p.stoppedAt)
}
