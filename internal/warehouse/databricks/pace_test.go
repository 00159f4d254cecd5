package databricks

import (
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/testenv"
)

// The bounds are those that docs/databricks.md gives.
func TestPacingKeepsItsBoundsForAnyUsers(t *testing.T) {
	random := testenv.Rand(t)
	for range 200 {
		c := compute{AutoStopMins: []int{1, 5, 10, 20}[random.IntN(4)]}
		// A real warehouse notices its idleness a little late.
		stopsAfter := c.autoStop() + time.Duration(random.IntN(90))*time.Second
		longSilence := 2*(c.autoStop()+stopSlack) + linger

		now := time.Unix(1e9, 0)
		p := &pacer{now: func() time.Time { return now }, maxDelay: time.Hour}
		var lastUse, lastCause, unreadSince, busyUntil time.Time
		var token string
		for range 12 * time.Hour / walPoll {
			now = now.Add(walPoll)
			if random.IntN(1500) == 0 {
				busyUntil = now.Add(time.Duration(random.IntN(120)) * time.Minute)
			}
			if now.Before(busyUntil) && random.IntN(20) == 0 {
				lastUse, lastCause = now, now
				if unreadSince.IsZero() && random.IntN(10) == 0 {
					unreadSince = now
				}
			}
			c.State = "STOPPED"
			if now.Sub(lastUse) < stopsAfter {
				c.State = "RUNNING"
			}
			lastRound := p.roundAt
			if next := p.token(c); next != token {
				if now.Sub(lastRound) >= p.maxDelay {
					lastCause = now
				}
				token, lastUse = next, now
				p.use()()
				if !unreadSince.IsZero() {
					unreadSince, lastCause = time.Time{}, now
					p.foundEdits()
				}
			}
			switch {
			case !unreadSince.IsZero() && now.Sub(unreadSince) >= p.maxDelay:
				t.Fatalf("%+v: an edit has been unread for max_delay", c)
			case c.up() && now.Sub(p.roundAt) > longSilence+walPoll:
				t.Fatalf("%+v: a running warehouse has been unread for %v", c, now.Sub(p.roundAt))
			case c.up() && now.Sub(lastCause) > 2*stopsAfter+linger:
				t.Fatalf("%+v: it still runs %v after anybody had a reason", c, now.Sub(lastCause))
			}
		}
	}
}
