package walfaults_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/consumer/history"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/check"
	"github.com/auditfeed/auditfeed/testenv/cli"
	"github.com/auditfeed/auditfeed/testenv/editors"
)

// In each test ten edits are published, and the warehouse is then restored to edit 6.
// This is what follows them if six other edits are made.
const afterRestore = "replaced:7 replaced:8 replaced:9 replaced:10 11 12"

func (s *site) restoreToSix(table *editors.InputTable, newEdits int) {
	s.Helper()
	s.must(table.Restore(s.Context(), 6, newEdits))
}

func TestARestoreBetweenTwoRunsIsReportedOnceAndShownByHistory(t *testing.T) {
	s := newSite(t)
	table, untouched := s.wh.NewInputTable(10), s.wh.NewInputTable(10)
	s.runOnce()
	s.restoreToSix(table, 6)
	for range 2 {
		s.runOnce()
		s.wantFeed(table, afterRestore)
		s.wantFeed(untouched, "")
	}
	s.must(check.Complete(s.events(table), table.Rows()))
	s.verifyAgainstSource(0)

	var rolledBack []int64
	for line := range strings.Lines(cli.Run(t, 0, s.args("history", table.DSID, "--json")...).Stdout) {
		var entry history.Entry
		s.must(json.Unmarshal([]byte(line), &entry))
		if entry.RolledBack {
			rolledBack = append(rolledBack, *entry.EditNum)
		}
	}
	if !slices.Equal(rolledBack, []int64{7, 8, 9, 10}) {
		t.Errorf("history calls edits %v rolled back, want 7 to 10", rolledBack)
	}
	present := cli.Run(t, 0, s.args("history", table.DSID, "--at-edit", "12", "--wide")...).Stdout
	for _, row := range table.Rows() {
		if row.RemovedAfter > 0 && strings.Contains(present, row.Value) {
			t.Errorf("history shows the rolled-back value %s:\n%s", row.Value, present)
		}
	}
	s.contains(present, table.Rows()[15].Value)
}

func TestARestoreThatLeavesAsManyRowsIsFoundWithoutANewNumber(t *testing.T) {
	s := newSite(t)
	table := s.wh.NewInputTable(10)
	s.runOnce()
	s.restoreToSix(table, 4)
	s.runOnce()
	s.wantFeed(table, "replaced:7 replaced:8 replaced:9 replaced:10")
}

func TestARestoreIsReportedUnderMaskingWithNoValueInClear(t *testing.T) {
	s := newSite(t)
	s.hashEverything()
	table := s.wh.NewInputTable(10)
	s.runOnce()
	s.restoreToSix(table, 6)
	s.runOnce()
	s.wantFeed(table, afterRestore)
	s.must(check.Current(s.events(table), table.Rows()))
	s.wantNoClearText()
	s.verifyAgainstSource(0)
}

func TestANewMaskingKeyNeitherHidesARestoreNorPassesForOne(t *testing.T) {
	s := newSite(t)
	s.hashEverything()
	restoredAtOnce, restoredLater, untouched := s.wh.NewInputTable(10), s.wh.NewInputTable(10), s.wh.NewInputTable(10)
	s.runOnce()

	s.hashEverything()
	s.restoreToSix(restoredAtOnce, 6)
	s.runOnce()
	s.wantFeed(restoredAtOnce, afterRestore)
	s.wantFeed(restoredLater, "")
	s.wantFeed(untouched, "")

	s.restoreToSix(restoredLater, 6)
	s.edit(untouched, 1)
	s.runOnce()
	s.wantFeed(restoredAtOnce, afterRestore)
	s.wantFeed(restoredLater, afterRestore)
	s.wantFeed(untouched, "11")
	s.wantNoClearText()
}

func TestARestoreIsFoundFromTheFeedAndCheckpointOfTheRelease(t *testing.T) {
	for name, configure := range map[string]func(*site){"plain": func(*site) {}, "masked": (*site).hashEverything} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			configure(s)
			table, untouched := s.wh.NewInputTable(10), s.wh.NewInputTable(10)
			released := filepath.Join(testenv.Need(t, "release"), "auditfeed")
			cli.RunBinary(t, released, 0, s.args("run", "--once", "--no-election")...)
			s.restoreToSix(table, 6)
			s.runOnce()
			s.wantFeed(table, afterRestore)
			s.wantFeed(untouched, "")
			s.verifyAgainstSource(0)
		})
	}
}

func TestARestoreToFewerRowsIsFollowedEditByEdit(t *testing.T) {
	s := newSite(t)
	table := s.wh.NewInputTable(10)
	s.runOnce()
	s.restoreToSix(table, 0)
	s.runOnce()
	s.wantFeed(table, "source_rows_missing:7-10")
	s.contains(s.verifyAgainstSource(1), "rows_deleted")

	// Complete has each number return, and its new row reported, before the next edit.
	for range 6 {
		s.edit(table, 1)
		s.runOnce()
		s.must(check.Complete(s.events(table), table.Rows()))
	}
	s.verifyAgainstSource(0)
}

func TestRestoresWhileRunIsUpAreReported(t *testing.T) {
	s := newSite(t)
	table := s.wh.NewInputTable(10)
	s.start()
	s.awaitComplete(table)
	s.restoreToSix(table, 6)
	s.awaitComplete(table)
	s.wantFeed(table, afterRestore)

	s.restoreToSix(table, 0)
	s.awaitComplete(table)
	for range 7 {
		s.edit(table, 1)
		s.awaitComplete(table)
	}
	s.verifyAgainstSource(0)
}

func TestARowThatIsCommittedLateAfterARestoreIsReportedToo(t *testing.T) {
	s := newSite(t)
	table := s.wh.NewInputTable(10)
	s.runOnce()
	s.restoreToSix(table, 4)
	// The new row 7 is kept out of sight, as if it were still to be committed.
	s.exec("CREATE SCHEMA aside", fmt.Sprintf("CREATE TABLE aside.late AS SELECT * FROM %s WHERE edit_num = 7", table.WAL),
		fmt.Sprintf("DELETE FROM %s WHERE edit_num = 7", table.WAL))
	s.runOnce()
	s.exec(fmt.Sprintf("INSERT INTO %s SELECT * FROM aside.late", table.WAL))
	s.runOnce()
	s.must(check.Current(s.events(table), table.Rows()))
	s.verifyAgainstSource(0)
}
