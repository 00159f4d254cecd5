package mask_test

import (
	"bytes"
	"context"
	"database/sql"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditfeed/auditfeed/internal/demo/sigma"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/internal/warehouse/sqlite"
	"github.com/auditfeed/auditfeed/producer/mask"
	"github.com/auditfeed/auditfeed/producer/wal"
	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
	"github.com/auditfeed/auditfeed/testenv"
	"github.com/auditfeed/auditfeed/testenv/memfeed"
)

// world is one simulated input table in a warehouse.
type world struct {
	db        *sql.DB
	warehouse *sqlite.Warehouse
	edits     []sigma.Edit
	dsID      string
	column    sigma.Column // its first, which holds text
}

func simulate(t *testing.T, dataTables bool) *world {
	path := filepath.Join(t.TempDir(), "sigma.db")
	w := &world{db: must(sql.Open("sqlite", path+"?_pragma=synchronous(off)"))}
	sim := sigma.New(w.db, sigma.Options{Seed: testenv.Rand(t).Uint64(), Tables: 1, TextIDs: true, DataTables: dataTables})
	must(0, sim.Steps(t.Context(), 200))
	w.edits = sim.Edits()
	w.dsID, w.column = w.edits[0].DSID, w.edits[1].Column
	w.warehouse = must(sqlite.Open("sqlite:"+path, warehouse.Options{}))
	t.Cleanup(func() { w.warehouse.Close(); w.db.Close() })
	return w
}

// addOddRows adds every kind of row whose text reaches a feed by another way than
// a cell that was understood. Each holds the value SECRET and the actor zoe.
func (w *world) addOddRows() {
	const metadata = `{"userEmail":"zoe@example.com","lastValue":"SECRET","sigmaUrl":"https://example.com/w?Region=SECRET"}`
	insert := func(dsID, editNum any, edit, metadata string) {
		must(w.db.Exec(`INSERT INTO "`+w.edits[0].WAL+`" VALUES (?, ?, NULL, ?, ?)`, dsID, editNum, strings.ReplaceAll(edit, "CODE", w.column.Code), metadata))
	}
	const plain = `{"updateRow":{"updatedBy":"zoe@example.com","updates":{"CODE":"SECRET"}}}`
	for i, edit := range []string{
		plain, plain[:len(plain)-2], `SECRET by zoe@example.com`, `{"SECRET":1}`, `{"zoe@example.com":1}`,
		`{"mergeRows":{"by":"zoe@example.com","updates":{"CODE":"SECRET"}}}`,
		`{"updateRow":{"updates":{"column":"CODE","value":"SECRET"}}}`,
		`{"updateRow":{"updates":{"R1":{"value":{"CODE":"SECRET"}}}}}`,
		`{"updateRow":{"updates":[["a SECRET","CODE"]]}}`,
		`{"updateRow":{"updates":{"CODE":{"type":"SECRET"}}}}`,
		`{"updateRow":{"updates":{"` + w.column.Name + `":"SECRET"}}}`,
	} {
		insert(w.dsID, len(w.edits)+1+i, edit, metadata[:len(metadata)-i%2])
	}
	insert(w.dsID, 1, plain, metadata)
	insert(nil, 1, plain, metadata)
	insert(w.dsID, "seven", plain, metadata)
}

type masked struct {
	*memfeed.Feed
	masker *mask.Masker
}

func (m masked) Append(ctx context.Context, e *schemas.Event) error {
	m.masker.Apply(e)
	return m.Feed.Append(ctx, e)
}

// publish returns the events, and every byte that left: Avro, checkpoint and log.
func (w *world) publish(t *testing.T, m *mask.Masker) (events []*schemas.Event, out []byte) {
	var log bytes.Buffer
	state := wal.NewState()
	feed := memfeed.New(t, "test", state)
	src := wal.New(state, w.warehouse, wal.Options{Name: "test", OldValuesWait: -1, Log: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	for report := must(src.Poll(t.Context(), masked{feed, m})); report.Again > 0 || report.Wake != nil; {
		time.Sleep(10 * time.Millisecond)
		report = must(src.Poll(t.Context(), masked{feed, m}))
	}
	must(0, src.Close())
	for _, e := range feed.Events() {
		out = append(out, must(schemas.NewEncoder().Encode(e))...)
	}
	return feed.Events(), slices.Concat(out, must(state.Snapshot()), log.Bytes())
}

func TestAMaskedValueOrActorIsInNoByteThatLeaves(t *testing.T) {
	for _, dataTables := range []bool{true, false} {
		w := simulate(t, dataTables)
		w.addOddRows()
		values, actors := []string{"SECRET"}, []string{"zoe@", "@example.com"}
		for _, e := range w.edits {
			// A shorter value turns up in any bytes by chance.
			if v := e.After[w.column.Code].Text; len(v) >= 4 && slices.Contains(e.Changed, w.column.Code) {
				values = append(values, v)
			}
			for _, cells := range e.Copied {
				if v := cells[w.column.Code].Text; len(v) >= 4 && dataTables {
					values = append(values, v)
				}
			}
		}
		plain, plainBytes := w.publish(t, masker(mask.Rules{}))
		for name, c := range map[string]struct {
			rules         mask.Rules
			gone, remains []string
		}{
			"all values":    {mask.Rules{Values: mask.Omit}, values, actors},
			"a table":       {mask.Rules{Rules: []mask.Rule{{Table: w.dsID, Action: mask.Hash}}}, values, actors},
			"a code":        {mask.Rules{Rules: []mask.Rule{{Table: w.dsID, Column: w.column.Code, Action: mask.Omit}}}, values, actors},
			"a name":        {mask.Rules{Rules: []mask.Rule{{Column: w.column.Name, Action: mask.Hash}}}, values, actors},
			"hashed actors": {mask.Rules{Actors: mask.Hash}, actors, values},
			"no actors":     {mask.Rules{Actors: mask.Omit}, actors, values},
		} {
			c.rules.ColumnNames = sigma.ColumnNames()
			events, out := w.publish(t, masker(c.rules))
			if len(events) != len(plain) {
				t.Errorf("%s: %d events, and %d unmasked", name, len(events), len(plain))
			}
			for _, text := range slices.Concat(c.gone, c.remains, []string{*plain[len(plain)/2].SourceDigest}) {
				if found := bytes.Contains(out, []byte(text)); found != slices.Contains(c.remains, text) || !bytes.Contains(plainBytes, []byte(text)) {
					t.Errorf("%s, data tables %t: found %q: %t", name, dataTables, text, found)
				}
			}
		}
	}
}

func TestAFormulaCarriesNoMaskedColumnOutUnderANewCode(t *testing.T) {
	for name, c := range map[string]struct {
		rules mask.Rules
		rows  int
	}{
		"one column": {mask.Rules{Rules: []mask.Rule{{Column: "SALARY1", Action: mask.Hash}}}, 0},
		"all values": {mask.Rules{Values: mask.Hash}, 1},
	} {
		cast := schemas.Change{ColumnID: "NEWCODE1", NewValue: new("SECRET"), OldState: schemas.StateUnknown, NewState: schemas.StateKnown}
		e := &schemas.Event{DSID: new(tableA), Edit: &schemas.Edit{
			Op: new(schemas.OpAddColumnFromFormula), BulkRows: []schemas.BulkRow{{RowID: "r", Cells: []schemas.Change{cast}}},
		}}
		masker(c.rules).Apply(e)
		if out := must(schemas.AppendJSON(nil, e)); bytes.Contains(out, []byte("SECRET")) || len(e.Edit.BulkRows) != c.rows {
			t.Errorf("%s: %s", name, out)
		}
	}
}

func TestOtherColumnsKeepTheirValues(t *testing.T) {
	w := simulate(t, true)
	events, _ := w.publish(t, masker(mask.Rules{Rules: []mask.Rule{{Column: w.column.Code, Action: mask.Hash}}}))
	checked := 0
	for _, e := range events {
		if e.Edit == nil || *e.Edit.Op != schemas.OpUpdateRow {
			continue
		}
		for _, c := range e.Edit.Changes {
			want := w.edits[e.Edit.EditNum-1].Before[c.ColumnID]
			if c.ColumnID == w.column.Code && !want.Null {
				want.Text = key.Hash("value", want.Text)
			}
			checked++
			if (c.OldValue == nil) != want.Null || !want.Null && *c.OldValue != want.Text {
				t.Fatalf("edit %d: got %+v, want the old value %+v", e.Edit.EditNum, c, want)
			}
		}
	}
	if checked == 0 {
		t.Error("no cell was published")
	}
}

func TestARuleThatMatchesNoKnownColumnIsRefused(t *testing.T) {
	for _, dataTables := range []bool{true, false} {
		w := simulate(t, dataTables)
		names := map[string]string{w.column.Code: "Area"}
		for _, c := range []struct {
			rule  mask.Rule
			names map[string]string
			want  string
		}{
			{rule: mask.Rule{}},
			{rule: mask.Rule{Table: w.dsID}},
			{rule: mask.Rule{Column: strings.ToLower(w.column.Code)}},
			{rule: mask.Rule{Table: w.dsID, Column: "area"}, names: names},
			{rule: mask.Rule{Column: "Aera"}, names: names, want: `none is called "Aera"`},
			{rule: mask.Rule{Column: "UPDATED_BY"}, want: "none is called"},
			{rule: mask.Rule{Table: "Sales forecast"}, want: `no input table has the ds_id "Sales forecast"`},
			{rule: mask.Rule{Table: tableA, Column: w.column.Code}, want: "no input table"},
		} {
			c.rule.Action = mask.Omit
			m, known := must(mask.New(mask.Rules{Key: secret, Rules: []mask.Rule{c.rule}, ColumnNames: c.names})), mask.Known{}
			must(0, m.Gather(t.Context(), known, w.warehouse, nil, nil))
			if err := m.Check(known); refusal.Is(err) != (c.want != "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("%+v, data tables %t: got %v, want %q", c.rule, dataTables, err, c.want)
			}
		}
	}
}

// counting counts the WAL entries that are read.
type counting struct {
	mask.Warehouse
	entries int
}

func (c *counting) Entries(ctx context.Context, spans []source.Span, each func(*source.Entry) error) error {
	return c.Warehouse.Entries(ctx, spans, func(e *source.Entry) error {
		c.entries++
		return each(e)
	})
}

func TestGatherReadsTheWALOnlyUntilEveryRuleIsMatched(t *testing.T) {
	for _, dataTables := range []bool{true, false} {
		w := simulate(t, dataTables)
		want := 1 + slices.IndexFunc(w.edits, func(e sigma.Edit) bool { return slices.Contains(e.Changed, w.column.Code) })
		if dataTables {
			want = 0
		}
		counted := &counting{Warehouse: w.warehouse}
		m := masker(mask.Rules{Rules: []mask.Rule{{Column: w.column.Code, Action: mask.Omit}}})
		must(0, m.Gather(t.Context(), mask.Known{}, counted, nil, nil))
		if counted.entries != want {
			t.Errorf("read %d entries, want %d", counted.entries, want)
		}
	}
}
