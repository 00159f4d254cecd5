package wal

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/memfeed"
)

func TestAnEditThatCommitsAPollLateKeepsItsPlace(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add(oldWAL, dsA, 1, 3)
		if again := r.poll().Again; again != gapWait {
			r.Fatalf("asked for a poll in %s, want %s", again, gapWait)
		}
		r.want("A:1")
		r.add(oldWAL, dsA, 2)
		r.insert(walB, dsB, 1, r.now().Add(-time.Hour), "{}", "{}")
		if waited := r.catchUp(); waited != 0 {
			r.Fatalf("waited %s for a hole that had filled", waited)
		}
		r.want("A:2-3 B:1")
		r.catchUpAfresh()
	})
}

func TestAHoleHoldsOneTableThenBecomesAGap(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add(oldWAL, dsA, 1, 2, 4)
		r.poll()
		r.want("A:1-2")
		r.pass(gapWait - time.Second)
		r.add(oldWAL, dsB, 1, 2)
		r.poll()
		r.want("B:1-2")
		if waited := r.catchUp(); waited != time.Second {
			r.Fatalf("waited %s more, want 1s", waited)
		}
		r.want("A:gap(3-3) A:4")
		r.add(oldWAL, dsA, 3, 5)
		r.catchUp()
		r.want("A:5 A:3(late)")
		r.catchUpAfresh()
	})
}

func TestHolesSeenTogetherWaitOnceAndALaterOneWaitsItsOwnTime(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add(walA, dsA, 1, 3, 6)
		r.poll()
		r.pass(gapWait / 2)
		r.add(walA, dsA, 7, 9)
		r.poll()
		r.want("A:1")
		r.pass(gapWait / 2)
		r.poll()
		r.want("A:gap(2-2) A:3 A:gap(4-5) A:6-7")
		if waited := r.catchUp(); waited != gapWait/2 {
			r.Fatalf("waited %s more, want %s", waited, gapWait/2)
		}
		r.want("A:gap(8-8) A:9")
	})
}

func TestAGapNeedsASecondReadEvenWithNoWaitAndAnUnchangedToken(t *testing.T) {
	onEach(t, func(r *rig) {
		r.opts.GapWait, r.spy.stamps = 0, frozenTokens
		r.add(walA, dsA, 1, 3)
		r.poll()
		r.add(walA, dsA, 2)
		r.catchUp()
		r.want("A:1-3")
	})
}

func frozenTokens(stamps []source.Stamp) []source.Stamp {
	for i := range stamps {
		stamps[i].Token = "frozen"
	}
	return stamps
}

func TestOldRowsDoNotWaitOnAFirstRead(t *testing.T) {
	onEach(t, func(r *rig) {
		r.fill(walA, dsA, 1, 5, 2)
		r.add(walA, dsA, 7)
		r.fill(walB, dsB, 1, 3, 2)
		r.poll()
		r.want("A:1 A:gap(2-2) A:3 A:gap(4-4) A:5 B:1 B:gap(2-2) B:3")
		r.catchUp()
		r.want("A:gap(6-6) A:7")
		r.fill(walB, dsB, 5, 5, 1)
		if waited := r.catchUp(); waited != gapWait {
			r.Fatalf("an old row on a later read waited %s, want %s", waited, gapWait)
		}
	})
}

func TestAHoleAfterEveryRowNeedsNoWaitAndLittleState(t *testing.T) {
	onEach(t, func(r *rig) {
		const rows = 100_000
		r.fill(walA, dsA, 1, 2*rows, 2)
		for _, quiet := range []bool{false, true} {
			r.stop()
			r.state, r.opts.NoGapNotices = NewState(), quiet
			out := &counter{Output: memfeed.New(r, "main", r.state), state: r.state}
			r.out = out
			if waited := r.catchUp(); waited != 0 {
				r.Fatalf("waited %s", waited)
			}
			if want := map[bool]int{false: rows - 1}[quiet]; out.edits != rows || out.notices != want {
				r.Fatalf("published %d edits and %d notices, want %d and %d", out.edits, out.notices, rows, want)
			}
			if snapshot, err := r.state.Snapshot(); err != nil || len(snapshot) > 1000 {
				r.Fatalf("the snapshot has %d bytes (%v)", len(snapshot), err)
			}
		}
	})
}

func TestWithoutGapNoticesNothingWaits(t *testing.T) {
	onEach(t, func(r *rig) {
		r.opts.NoGapNotices = true
		r.add(walA, dsA, 1)
		r.poll()
		r.add(walA, dsA, 3, 6)
		if waited := r.catchUp(); waited != 0 {
			r.Fatalf("waited %s", waited)
		}
		r.add(walA, dsA, 2)
		r.catchUp()
		r.want("A:1 A:3 A:6 A:2(late)")
	})
}

func TestACrashAfterAGapNoticeDoesNotRepeatIt(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add(walA, dsA, 1, 4)
		r.poll()
		r.pass(gapWait)
		r.feed.CrashAfter(1)
		if _, err := r.tryPoll(); !errors.Is(err, memfeed.ErrCrash) {
			r.Fatalf("got %v, want the crash", err)
		}
		r.feed.Checkpoint()
		r.restart()
		if waited := r.catchUp(); waited != 0 {
			r.Fatalf("waited %s for a gap that was announced", waited)
		}
		r.want("A:1 A:gap(2-3) A:4")
	})
}

func TestAnyNumberCanBeFirstAndOneBelowItIsLate(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add(walA, dsA, -1, 0, 1)
		r.add(walB, dsB, math.MaxInt64-1, math.MaxInt64)
		r.catchUp()
		r.want("A:-1-1 B:9223372036854775806-9223372036854775807")
		r.add(walA, dsA, math.MinInt64, -7)
		r.catchUp()
		r.want("A:-9223372036854775808(late) A:-7(late)")
		r.feed.Checkpoint()
		r.restart()
		r.catchUp()
		r.want("")
	})
}

func TestNumbersAsTextKeepTheirOrderAndValue(t *testing.T) {
	onEach(t, func(r *rig) {
		r.exec(`CREATE TABLE "` + walA + `" (ds_id TEXT, edit_num TEXT, "timestamp" TIMESTAMP, edit TEXT, metadata TEXT)`)
		for _, n := range []string{"9007199254740993", "10", "9"} {
			r.insert(walA, dsA, n, r.now(), "{}", "{}")
		}
		r.catchUp()
		r.want("A:9-10 A:gap(11-9007199254740992) A:9007199254740993")
		r.catchUpAfresh()
	})
}

func TestAnOldAndANewWALAreMerged(t *testing.T) {
	onEach(t, func(r *rig) {
		r.fill(oldWAL, dsA, 1, 5000, 1)
		r.fill(walA, dsA, 4990, 5100, 1)
		r.catchUp()
		r.want("A:1-5100")
		r.catchUpAfresh()
	})
}

func TestANewTablesFirstEditsAreSoughtInEveryWAL(t *testing.T) {
	onEach(t, func(r *rig) {
		r.spy.stamps = frozenTokens
		r.create(oldWAL)
		r.catchUp()
		r.add(oldWAL, dsA, 1, 2)
		r.add(walA, dsA, 3)
		r.catchUp()
		r.want("A:1-3")
	})
}

func TestARowThatCommitsBetweenCountAndReadIsNotOvertaken(t *testing.T) {
	for name, c := range map[string]struct {
		visible []int64
		racer   int64
		want    string
	}{
		"below the first": {[]int64{2, 3}, 1, "A:1-3"},
		"in a hole":       {[]int64{1, 3}, 2, "A:1-3"},
		"above the last":  {[]int64{1, 2}, 3, "A:1-3"},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(r *rig) {
				r.opts.NoGapNotices = true
				r.add(walA, dsA, c.visible...)
				race := sync.OnceFunc(func() { r.add(walA, dsA, c.racer) })
				r.spy.before = func(method string, _ []source.Table) error {
					if method == "Entries" {
						race()
					}
					return nil
				}
				r.catchUp()
				r.catchUp()
				r.want(c.want)
			})
		})
	}
}

var errCut = errors.New("the result was cut short")

func cutAfter(rows int) func(string, int) error {
	return func(_ string, i int) error { return map[bool]error{true: errCut}[i >= rows] }
}

func TestResultsThatEndEarlyLoseNothing(t *testing.T) {
	for _, rows := range []int{0, 1, 40} {
		t.Run(fmt.Sprint(rows), func(t *testing.T) {
			onEach(t, func(r *rig) {
				r.opts.GapWait, r.spy.row = 0, cutAfter(rows)
				r.fill(walA, dsA, 1, 1000, 1)
				for i := range 6 {
					if report, err := r.tryPoll(); !errors.Is(err, errCut) && report.Again == 0 && report.Problem == "" {
						r.Fatalf("settled, with the error %v", err)
					}
					r.pass(time.Second)
					if i == 2 {
						r.restart()
					}
				}
				r.restart()
				r.spy.row = nil
				r.catchUp()
				r.want("A:1-1000")
			})
		})
	}
}

func TestAWaitOfOverADayOutlastsTheDailyRestart(t *testing.T) {
	onEach(t, func(r *rig) {
		r.opts.GapWait = 25 * time.Hour
		r.add(walA, dsA, 1, 3)
		r.poll()
		r.pass(24 * time.Hour)
		r.feed.Checkpoint()
		r.restart()
		if waited := r.catchUp(); waited != time.Hour {
			r.Fatalf("waited %s more, want 1h", waited)
		}
		r.want("A:1 A:gap(2-2) A:3")
	})
}

func TestFiguresThatOnlyLookDenseAreFoundOut(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add(walA, dsA, 1, 2, 2, 5, 5, 6) // the count, bounds and sum of 1 to 6
		r.catchUp()
		r.want("A:1-2 A:gap(3-4) A:5-6")
	})
}
