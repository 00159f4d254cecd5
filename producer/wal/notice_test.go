package wal

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv/memfeed"
)

func TestADeletionHiddenByALateCommitIsFound(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add(walA, dsA, 1, 2, 4)
		r.catchUp()
		r.want("A:1-2 A:gap(3-3) A:4")
		r.exec(`DELETE FROM "` + walA + `" WHERE edit_num = 1`)
		r.add(walA, dsA, 3)
		r.catchUp()
		r.want("A:3(late) A:source_rows_missing(1-1)")
		r.catchUpAfresh()
	})
}

func TestTheSweepFindsWhatTheFiguresHide(t *testing.T) {
	onEach(t, func(r *rig) {
		r.opts.NoGapNotices, r.opts.Sweep = true, time.Hour
		r.add(walA, dsA, 1, 2, 5, 6)
		r.catchUp()
		r.exec(`UPDATE "` + walA + `" SET edit_num = CASE edit_num WHEN 2 THEN 3 WHEN 5 THEN 4 ELSE edit_num END`)
		r.catchUp()
		r.want("A:1-2 A:5-6")
		r.pass(time.Hour)
		r.catchUp()
		r.want("A:3(late) A:4(late) A:source_rows_missing(2-5)")
	})
}

func TestMissingRowsAreRangesOverThePublishedNumbers(t *testing.T) {
	onEach(t, func(r *rig) {
		r.opts.NoGapNotices = true
		r.fill(walA, dsA, 1, 19, 2)
		r.fill(walB, dsB, 1, 19, 2)
		r.catchUp()
		r.fresh()
		r.exec(`DELETE FROM "` + walA + `" WHERE edit_num IN (3, 5, 7, 19)`)
		r.exec(`DROP TABLE "` + walB + `"`)
		r.restart()
		r.catchUp()
		var got []string
		for _, events := range byKey(r.fresh()) {
			for _, e := range events {
				got = append(got, fmt.Sprint(e.Notice.EditRanges))
			}
		}
		if want := "[[{3 7} {19 19}] [{1 19}]]"; fmt.Sprint(got) != want {
			r.Fatalf("ranges %s, want %s", got, want)
		}
		r.catchUpAfresh()

		r.add(walA, dsA, 4)
		r.catchUp()
		r.exec(`DELETE FROM "` + walA + `" WHERE edit_num = 4`)
		r.catchUp()
		r.want("A:4(late) A:source_rows_missing(4-4)")
	})
}

func TestOneStalePollReportsNothingMissing(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add(walA, dsA, 1, 2, 3)
		r.catchUp()
		r.want("A:1-3")
		r.spy.stamps = func([]source.Stamp) []source.Stamp { return nil }
		r.poll()
		r.spy.stamps, r.spy.tallies = frozenTokens, nil
		r.catchUp()

		r.restart()
		r.spy.tallies = func([]source.Tally) []source.Tally { return nil }
		r.poll()
		r.spy.tallies = nil
		r.catchUp()
		r.want("")
	})
}

func TestOneCountThatLacksTheNewerWALReportsNothingMissing(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add(oldWAL, dsA, 1)
		stale := r.countAll()
		r.add(walA, dsA, 2, 3)
		r.catchUp()
		r.want("A:1-3")

		r.restart()
		r.spy.tallies = func([]source.Tally) []source.Tally { return stale }
		r.poll()
		r.source.tasks.Close()
		r.spy.tallies = nil
		r.catchUp()
		r.want("")
	})
}

func TestRowsThatMoveToAnotherWALAreNotMissing(t *testing.T) {
	onEach(t, func(r *rig) {
		r.spy.stamps = frozenTokens
		r.add(oldWAL, dsA, 1, 2)
		r.create(walA)
		r.catchUp()
		r.exec(`INSERT INTO "` + walA + `" SELECT * FROM "` + oldWAL + `"`)
		r.exec(`DROP TABLE "` + oldWAL + `"`)
		r.catchUp()
		r.want("A:1-2")
	})
}

func TestAPartialSourceMissesNothing(t *testing.T) {
	onEach(t, func(r *rig) {
		r.opts.Partial = true
		r.add(walA, dsA, 1, 2, 3)
		r.catchUp()
		r.exec(`DELETE FROM "` + walA + `" WHERE edit_num < 3`)
		r.add(walA, dsA, 4)
		r.restart()
		r.catchUp()
		r.want("A:1-4")
	})
}

// wantQuoted checks that a notice quotes texts, and only below its first line.
func (r *rig) wantQuoted(e *schemas.Event, texts ...string) {
	r.Helper()
	first, rest, _ := strings.Cut(e.Notice.Detail, "\n")
	for _, text := range texts {
		if strings.Contains(first, text) || !strings.Contains(rest, text) {
			r.Fatalf("detail %q should quote %q, below its first line", e.Notice.Detail, text)
		}
	}
}

func TestTwoRowsWithOneNumberAreAnEditAndAConflict(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add(walA, dsA, 1, 3)
		r.insert(oldWAL, dsA, 2, r.now().Add(time.Second), `{"second":{}}`, nil)
		r.insert(walA, dsA, 2, r.now(), `{"first":{}}`, nil)
		r.catchUp()
		r.want("A:1-2 A:conflict(2-2) A:3")
		edit, notice := r.feed.Events()[1], r.feed.Events()[2]
		r.wantQuoted(notice, `{"second":{}}`, oldWAL)
		if *edit.Edit.Op != "first" || strings.Contains(notice.Notice.Detail, "first") {
			r.Fatalf("published %s, and quoted %q", *edit.Edit.Op, notice.Notice.Detail)
		}
		r.catchUpAfresh()
	})
}

func TestARivalThatComesLaterIsAConflictAndACopyIsNot(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add(walA, dsA, 1, 2)
		r.catchUp()
		r.add(walA, dsA, 1, 2)
		r.catchUp()
		r.want("A:1-2")
		r.insert(walA, dsA, 1, r.now(), `{"rival":{}}`, nil)
		r.catchUp()
		r.want("A:conflict(1-1)")
		r.wantQuoted(r.feed.Events()[2], `{"rival":{}}`, `{"addRow":{}}`)
		r.catchUpAfresh()
	})
}

func TestAConflictSurvivesAShortReadAndACrash(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add(walA, dsA, 1)
		r.insert(walA, dsA, 1, r.now(), `{"rival":{}}`, nil)
		r.spy.row = func(method string, i int) error { return map[bool]error{true: errCut}[method == "Entries" && i > 0] }
		if _, err := r.tryPoll(); !errors.Is(err, errCut) {
			r.Fatalf("got %v, want the cut", err)
		}
		r.want("")
		r.spy.row = nil
		r.restart()
		r.feed.CrashAfter(1)
		if _, err := r.tryPoll(); !errors.Is(err, memfeed.ErrCrash) {
			r.Fatalf("got %v, want the crash", err)
		}
		r.restart()
		r.catchUp()
		r.want("A:1 A:conflict(1-1)")
	})
}

func TestEachUnreadableRowGetsOneNotice(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add(oldWAL, dsA, 1)
		r.insert(oldWAL, dsA, nil, r.now(), `{"numberless":{}}`, nil)
		r.insert(oldWAL, nil, 7, r.now(), `{"nameless":{}}`, nil)
		r.catchUp()
		r.want("A:unreadable A:1 M:unreadable")
		groups := byKey(r.feed.Events())
		r.wantQuoted(groups[0][0], `{"numberless":{}}`)
		r.wantQuoted(groups[1][0], `{"nameless":{}}`, "edit_num: 7")
		if e := groups[1][0]; e.DSID != nil || e.EventKey != "main/"+*e.Origin || *groups[0][0].DSID != dsA {
			r.Fatalf("keys %q and %q", e.EventKey, groups[0][0].EventKey)
		}
		r.insert(oldWAL, nil, 7, r.now(), `{"nameless":{}}`, nil)
		r.catchUp()
		r.want("M:unreadable")
		r.exec(`UPDATE "` + oldWAL + `" SET edit = 'the subject does not depend on this' WHERE ds_id IS NULL OR edit_num IS NULL`)
		r.catchUpAfresh()
	})
}

func TestAFloodOfUnreadableRowsIsSummedUpAndUnhealthy(t *testing.T) {
	onEach(t, func(r *rig) {
		r.fill(oldWAL, dsA, 1, 1201, 1)
		r.exec(`UPDATE "` + oldWAL + `" SET ds_id = NULL WHERE edit_num > 1`)
		for range 2 {
			if report := r.poll(); !strings.Contains(report.Problem, "1200 rows") || report.Again != 0 {
				r.Fatalf("reported %+v", report)
			}
			r.restart()
		}
		r.want("A:1" + strings.Repeat(" M:unreadable", 1001))
		r.exec(`DELETE FROM "` + oldWAL + `" WHERE ds_id IS NULL`)
		r.catchUp()
	})
}

func TestNumbersThatComeBackAreNoticedOnce(t *testing.T) {
	r := onSQLite(t)
	r.fill(walA, dsA, 1, 3, 1)
	r.catchUp()
	r.exec(`DELETE FROM "` + walA + `"`)
	r.catchUp()
	r.fresh()
	r.fill(walA, dsA, 1, 2, 1)
	r.catchUp()
	r.restart()
	r.catchUp()
	if got := r.fresh(); len(got) != 1 || got[0].Notice.NoticeType != "source_rows_returned" || *got[0].Notice.LastEditNum != 2 {
		t.Fatalf("got %s", story(got))
	}
}
