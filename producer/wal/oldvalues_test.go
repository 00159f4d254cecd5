package wal

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/tasks"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// version commits rows of ID, ROW_VERSION, TOMBSTONE_VERSION, T and N to A's data table.
func (r *rig) version(rows string) {
	r.Helper()
	r.exec(`CREATE TABLE IF NOT EXISTS "` + dataA + `" ("ID" TEXT, "ROW_VERSION" BIGINT, "TOMBSTONE_VERSION" BIGINT, "T" TEXT, "N" TEXT, "UPDATED_BY" TEXT)`)
	r.exec(`INSERT INTO "` + dataA + `" ("ID", "ROW_VERSION", "TOMBSTONE_VERSION", "T", "N") VALUES ` + rows)
}

// wantValues checks the one new event's row_id, prev_row_version and changes.
func (r *rig) wantValues(want string) {
	r.Helper()
	var got []string
	for _, e := range r.fresh() {
		got = append(got, strings.TrimSpace(fmt.Sprint(show(e.Edit.RowID), " ", show(e.Edit.PrevRowVersion), " ", changesOf(e))))
	}
	if len(got) != 1 || got[0] != want {
		r.Fatalf("published %s, want %s", got, want)
	}
}

const (
	setT    = `{"updateRow":{"prevRowVersion":3,"updates":{"T":{"text":"b"}}}}`
	setTRaw = `null 3 T/text:?>"b"`
)

func TestValuesComeFromTheRowVersionsOrAreUnknown(t *testing.T) {
	const first, deleteRow = `('r', 3, NULL, 'a', '1')`, `{"deleteRow":{}}`
	const deleted = `"r" 3 T:"a">null N:"1">null`
	for name, c := range map[string]struct{ edit, versions, want string }{
		"added":                      {`{"addRow":{"rowVersion":9}}`, `('r', 9, NULL, '', NULL)`, `"r" null T:null>""`},
		"updated":                    {setT, first + `, ('r', 1, NULL, 'z', '1'), ('r', 9, NULL, 'b', '1'), ('r', 10, NULL, 'c', '1')`, `"r" 3 T/text:"a">"b"`},
		"updated and since deleted":  {setT, first + `, ('r', 9, 10, 'b', '1')`, `"r" 3 T/text:"a">"b"`},
		"set to what it was":         {setT, `('r', 3, NULL, 'b', '1'), ('r', 9, NULL, 'b', '1')`, `"r" 3 T/text:"b">"b"`},
		"updates of unknown shape":   {`{"updateRow":{"updates":{"cells":[[0,1]]}}}`, first + `, ('r', 9, NULL, NULL, '2')`, `"r" 3 T:"a">null N:"1">"2"`},
		"a number spelt another way": {`{"updateRow":{"updates":{"n":1200.5}}}`, first + `, ('r', 9, NULL, 'a', '1200.50')`, `"r" 3 N:"1">"1200.50"`},
		"a column since dropped":     {`{"updateRow":{"updates":{"X":1}}}`, first + `, ('r', 9, NULL, 'a', '1')`, `"r" 3 X:?>"1"`},

		"tombstone in place":         {deleteRow, `('r', 1, NULL, 'z', '1'), ('r', 3, 9, 'a', '1'), ('s', 4, NULL, 'x', '2')`, deleted},
		"tombstone on every version": {deleteRow, `('r', 1, 9, 'z', '1'), ('r', 3, 9, 'a', '1')`, deleted},
		"tombstone as a new version": {deleteRow, first + `, ('r', 9, 9, 'a', '1')`, deleted},
		"tombstone without cells":    {deleteRow, first + `, ('r', 9, 9, NULL, NULL)`, deleted},
		"tombstone as a copy":        {deleteRow, first + `, ('r', 3, 9, 'a', '1')`, deleted},

		"no version":               {setT, first, setTRaw},
		"no earlier version":       {setT, `('q', 3, NULL, 'a', '1'), ('r', 9, NULL, 'b', '1')`, setTRaw},
		"another earlier version":  {setT, first + `, ('r', 5, NULL, 'x', '1'), ('r', 9, NULL, 'b', '1')`, setTRaw},
		"another new value":        {setT, first + `, ('r', 9, NULL, 'c', '1')`, setTRaw},
		"two rows":                 {setT, first + `, ('r', 9, NULL, 'b', '1'), ('s', 3, NULL, 'x', '1'), ('s', 9, NULL, 'b', '1')`, setTRaw},
		"two of one version":       {setT, first + `, ('r', 9, NULL, 'b', '1'), ('r', 9, NULL, 'b', '2')`, setTRaw},
		"an added row with a past": {`{"addRow":{}}`, first + `, ('r', 9, NULL, 'b', '1')`, `null null`},
		"a deleted row that lives": {deleteRow, first + `, ('r', 9, NULL, 'a', '1')`, `null null`},
		"a bulk copy":              {`{"appendFromQuery":{}}`, `('r', 9, NULL, 'a', '1')`, `null null`},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(r *rig) {
				r.version(c.versions)
				r.insert(walA, dsA, 9, r.now().Add(-time.Hour), c.edit, nil)
				if waited := r.catchUp(); waited != 0 {
					r.Fatalf("an old edit waited %s", waited)
				}
				r.wantValues(c.want)
			})
		})
	}
}

// bulkRowsOf returns an event's bulk rows, each as "id@version cells".
func bulkRowsOf(e *schemas.Event) string {
	var rows []string
	for _, r := range e.Edit.BulkRows {
		rows = append(rows, fmt.Sprintf("%s@%d %s", r.RowID, r.RowVersion, changesOf(&schemas.Event{Edit: &schemas.Edit{Changes: r.Cells}})))
	}
	return strings.Join(rows, "; ")
}

func TestABulkOperationHasAllItsRowsOrNone(t *testing.T) {
	const copied, formula, old = `{"appendFromQuery":{}}`, `{"addColumnFromFormula":{"type":"text"}}`, time.Hour
	large := `'` + strings.Repeat("x", 256<<10) + `'`
	for name, c := range map[string]struct {
		edit     string
		age      time.Duration
		versions string
		want     string
	}{
		"a copy":                     {copied, 0, `('q', 3, NULL, 'z', '1'), ('r', 9, 10, 'a', NULL), ('s', 9, NULL, NULL, NULL), ('s', 11, NULL, 'b', '2')`, `r@9 T:null>"a"; s@9 `},
		"a copy that never shows":    {copied, 0, `('q', 3, NULL, 'z', '1')`, ``},
		"a copied row with a past":   {copied, old, `('q', 9, NULL, 'z', '1'), ('r', 3, NULL, 'a', '1'), ('r', 9, NULL, 'b', '1')`, ``},
		"a copied row twice":         {copied, old, `('q', 9, NULL, 'z', '1'), ('r', 9, NULL, 'a', '1'), ('r', 9, NULL, 'b', '1')`, ``},
		"a copy that is too large":   {copied, old, `('q', 9, NULL, 'z', '1'), ('r', 9, NULL, ` + large + `, '1'), ('s', 9, NULL, ` + large + `, '1')`, ``},
		"a formula that fills":       {formula, old, `('r', 1, NULL, 'z', '1'), ('r', 3, 10, 'a', '1'), ('s', 10, NULL, 'b', '2')`, `r@3 T:?>"a" N:?>"1"`},
		"a formula with versions":    {formula, 0, `('r', 3, NULL, 'a', NULL), ('r', 9, NULL, 'a', '1')`, `r@9 T:?>"a" N:?>"1"`},
		"a formula after deletions":  {formula, old, `('p', 1, 5, 'x', '1'), ('q', 2, NULL, 'y', '1'), ('q', 6, 6, 'y', '1'), ('r', 3, NULL, 'a', NULL), ('s', 4, NULL, 'b', '1'), ('s', 4, 7, 'b', '1')`, `r@3 T:?>"a"`},
		"a tombstone further back":   {formula, old, `('p', 1, 7, 'x', '1'), ('p', 5, NULL, 'y', '1'), ('r', 3, NULL, 'a', NULL)`, `r@3 T:?>"a"`},
		"a formula and a later edit": {formula, 0, `('r', 3, NULL, 'a', NULL), ('r', 10, NULL, 'b', NULL)`, `r@3 T:?>"a"`},
		"a formula maybe not done":   {formula, 0, `('r', 3, NULL, 'a', NULL)`, ``},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(r *rig) {
				r.version(c.versions)
				r.insert(walA, dsA, 9, r.now().Add(-c.age), c.edit, nil)
				if waited := r.catchUp(); (waited > 0) != (c.age == 0 && c.want == "") {
					r.Errorf("waited %s", waited)
				}
				if events := r.fresh(); len(events) != 1 || bulkRowsOf(events[0]) != c.want {
					r.Fatalf("published %d events, the first with %.200q, want %q", len(events), bulkRowsOf(events[0]), c.want)
				}
			})
		})
	}
}

func TestBulkRowsThatCannotBeReadLeaveOtherEditsTheirOldValues(t *testing.T) {
	onEach(t, func(r *rig) {
		r.spy.before = func(method string, _ []source.Table) error {
			if method == "Versions" && r.spy.count(method)%2 == 0 {
				return errors.New("timeout")
			}
			return nil
		}
		r.version(`('r', 3, NULL, 'a', '1'), ('r', 4, NULL, 'b', '1'), ('s', 5, NULL, 'c', NULL)`)
		r.insert(walA, dsA, 4, r.now(), setT, nil)
		r.insert(walA, dsA, 5, r.now(), `{"appendFromQuery":{}}`, nil)
		r.catchUp()
		if events := r.fresh(); len(events) != 2 || changesOf(events[0]) != `T/text:"a">"b"` || bulkRowsOf(events[1]) != "" {
			r.Fatalf("published %s", story(events))
		}
	})
}

func TestALaggingVersionHoldsOnlyItsTableAndOnlyBriefly(t *testing.T) {
	onEach(t, func(r *rig) {
		r.opts.OldValuesWait = 5 * time.Second
		r.version(`('r', 3, NULL, 'a', '1')`)
		r.insert(walA, dsA, 4, r.now(), setT, nil)
		r.add(walB, dsB, 1)
		r.poll()
		r.pass(4 * time.Second)
		r.poll()
		r.want("B:1")
		r.version(`('r', 4, NULL, 'b', '1')`)
		r.catchUp()
		r.wantValues(`"r" 3 T/text:"a">"b"`)

		r.add(walA, dsA, 5, 6, 7)
		if waited := r.catchUp(); waited != 5*time.Second {
			r.Fatalf("three edits without versions waited %s, want 5s", waited)
		}
		r.want("A:5-7")
	})
}

func TestANewInputTableWaitsForItsDataTableIfOthersHaveOne(t *testing.T) {
	onEach(t, func(r *rig) {
		r.exec(`CREATE TABLE "SIGDS_bbbbbbbb_0000_4000_8000_000000000000" ("ID" TEXT)`)
		r.catchUp()
		r.add(walA, dsA, 1)
		r.poll()
		r.version(`('r', 1, NULL, 'a', NULL)`)
		r.catchUp()
		r.wantValues(`"r" null T:null>"a"`)
	})
}

func TestADataTableThatCannotBeReadCostsOnlyTheOldValues(t *testing.T) {
	for name, c := range map[string]struct {
		fault error
		times int
		want  string
	}{
		"refused":         {refusal.Setting(errors.New("permission denied"), "grant SELECT"), 1, setTRaw},
		"always failing":  {errors.New("timeout"), versionTries, setTRaw},
		"briefly failing": {errors.New("timeout"), versionTries - 1, `"r" 3 T/text:"a">"b"`},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(r *rig) {
				var log bytes.Buffer
				r.opts.Log = slog.New(slog.NewTextHandler(&log, nil))
				left := c.times
				r.spy.before = func(method string, _ []source.Table) error {
					if method == "Versions" && left > 0 {
						left--
						return c.fault
					}
					return nil
				}
				r.version(`('r', 3, NULL, 'a', '1'), ('r', 4, NULL, 'b', '1'), ('s', 5, NULL, 'c', NULL)`)
				r.insert(walA, dsA, 4, r.now(), setT, nil)
				r.catchUp()
				r.wantValues(c.want)
				if strings.Contains(log.String(), dataA) != (c.want == setTRaw) {
					r.Fatalf("logged %q", &log)
				}
				r.pass(tasks.RefusalWait)
				r.add(walA, dsA, 5)
				r.catchUp()
				r.wantValues(`"s" null T:null>"c"`)
			})
		})
	}
}

func TestOldValuesCostOneQueryABatchAndNothingWhenIdleOrOff(t *testing.T) {
	onEach(t, func(r *rig) {
		r.spy.stamps = frozenTokens
		r.version(`('first', 1, NULL, 'a', NULL), ('last', 16385, NULL, 'b', NULL)`)
		r.fill(walA, dsA, 1, batchRows+1, 1)
		r.catchUp()
		r.wantCost("[Entries:1 Probe:1 Tally:1 Versions:2]")
		if events := r.fresh(); changesOf(events[0]) != `T:null>"a"` || changesOf(events[batchRows]) != `T:null>"b"` {
			r.Fatal("a batch lacks its values")
		}
		r.catchUp()
		r.wantCost("[Probe:1]")

		r.opts.NoOldValues = true
		r.restart()
		r.add(walA, dsA, batchRows+2)
		r.catchUp()
		r.wantCost("[Entries:1 Numbers:1 Probe:1 Tally:1]")
	})
}
