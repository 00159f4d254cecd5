package warehousetest

import (
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/source"
)

func oldAndNewWALMerge(f *fixture) {
	a, b := uuid(1), uuid(2)
	older := f.wal(f.Home, oldWAL(9), walTypes{upper: true, id: f.h.Binary})
	newer := f.wal(f.Home, newWAL(1), walTypes{number: f.h.Text})
	empty := f.wal(f.Home, newWAL(3), walTypes{})
	f.insert(older, row{hexed(1), 10}, row{hexed(2), 7}, row{hexed(1), 2}, row{hexed(1), 4}, row{hexed(2), 7})
	f.insert(newer, row{a, 11}, row{a, 4}, row{a, 3})

	tallies := f.tally(older, empty, newer)
	f.equal("tallies", figuresOf(tallies), map[[2]string]figures{
		{older.Name, a}: {3, 2, 10, 16}, {older.Name, b}: {2, 7, 7, 14}, {newer.Name, a}: {3, 3, 11, 18},
	})
	spans := whole(tallies)
	f.equal("all", f.numbers(spans), map[string][]int64{a: {2, 3, 4, 4, 10, 11}, b: {7, 7}})

	for i := range spans {
		spans[i].First, spans[i].Last = 3, 10
	}
	var from []string
	for _, e := range f.entries(slices.Concat(spans, spans))[a] {
		from = append(from, fmt.Sprint(e.EditNum, e.Table == older.Table))
	}
	slices.Sort(from)
	f.equal("3 to 10, asked for twice, and whether from the old WAL", from, []string{"10 true", "3 false", "4 false", "4 true"})
	for i := range spans {
		spans[i].First, spans[i].Last = 4, math.MaxInt64
	}
	f.equal("the tails from 4", f.numbers(spans), map[string][]int64{a: {4, 4, 10, 11}, b: {7, 7}})
	f.equal("no spans", f.numbers(nil), map[string][]int64{})
	f.equal("no tables", f.tally(), []source.Tally{})
	f.equal("an empty table", f.tally(empty), []source.Tally{})
}

func idsOfEveryType(f *fixture) {
	const odd, sixteen = `it's "odd" \' \\ \n ${x} ? :1 %_é\`, "sixteen-letters!"
	texts := f.wal(f.Home, oldWAL(1), walTypes{})
	f.insert(texts, row{uuid(1), 1}, row{strings.ToUpper(uuid(1)), 2}, row{hexed(1), 3},
		row{odd, 1}, row{sixteen, 1}, row{"case", 1}, row{"CASE", 2}, row{"case ", 3})
	bytes := f.wal(f.Home, oldWAL(2), walTypes{id: f.h.Binary})
	f.insert(bytes, row{hexed(1), 4}, row{hex.EncodeToString([]byte(uuid(1))), 5}, row{hex.EncodeToString([]byte(odd)), 2}, row{"ff00fe", 1})
	tables := []table{texts, bytes}
	want := map[string][]int64{uuid(1): {1, 2, 3, 4, 5}, odd: {1, 2}, sixteen: {1}, "case": {1}, "CASE": {2}, "case ": {3}, "ff00fe": {1}}
	if f.h.UUID.Name != "" {
		uuids := f.wal(f.Home, oldWAL(3), walTypes{id: f.h.UUID})
		f.insert(uuids, row{uuid(1), 6}, row{uuid(2), 1})
		tables, want[uuid(1)], want[uuid(2)] = append(tables, uuids), append(want[uuid(1)], 6), []int64{1}
	}
	spans := whole(f.tally(tables...))
	f.equal("all", f.numbers(spans), want)
	spans = slices.DeleteFunc(spans, func(s source.Span) bool { return s.DSID != odd })
	f.equal("one id", f.numbers(spans), map[string][]int64{odd: {1, 2}})
}

func numbersAsTextAndUnusableRows(f *fixture) {
	const big = 9007199254740993 // no float64 holds it
	a, b := uuid(1), uuid(2)
	texts := f.wal(f.Home, newWAL(1), walTypes{number: f.h.Text})
	f.insert(texts, row{a, "10"}, row{a, "9"}, row{a, big}, row{a, "12.0"}, row{a, " 13 "}, row{a, "-1"}, row{a, int64(math.MaxInt64)},
		row{a, "x", "2024-01-02 03:04:05.678+01:00", "{}", "about"}, row{a, "1.5"}, row{a, "7up"}, row{a, ""}, row{a, nil},
		row{a, "9223372036854775808000"}, row{uuid(3), "y"}, row{nil, "1"}, row{"", "2"})
	decimals := f.wal(f.Home, newWAL(2), walTypes{number: f.h.Decimal, id: f.h.Binary})
	f.insert(decimals, row{hexed(2), "10"}, row{hexed(2), "9"}, row{hexed(2), big}, row{hexed(2), "2.5"}, row{hexed(2), "1" + strings.Repeat("0", 30)})

	tallies := f.tally(texts, decimals)
	f.equal("tallies", figuresOf(tallies), map[[2]string]figures{
		{texts.Name, a}:     {7, -1, math.MaxInt64, 43 + big%source.SumModulus + math.MaxInt64%source.SumModulus},
		{texts.Name, ""}:    {Count: 9},
		{decimals.Name, b}:  {3, 9, big, 19 + big%source.SumModulus},
		{decimals.Name, ""}: {Count: 2},
	})
	f.equal("count of tallies", len(tallies), 4)
	spans := whole(tallies)
	f.equal("all", f.numbers(spans), map[string][]int64{a: {-1, 9, 10, 12, 13, big, math.MaxInt64}, b: {9, 10, big}})
	for i := range spans {
		spans[i].First, spans[i].Last = 10, big-1
	}
	f.equal("up to one short of the big number", f.numbers(spans), map[string][]int64{a: {10, 12, 13}, b: {10}})
	for i := range spans {
		spans[i].First, spans[i].Last = math.MinInt64, 9
	}
	f.equal("up to 9", f.numbers(spans), map[string][]int64{a: {-1, 9}, b: {9}})

	strays := func(t table, limit int) []source.Stray {
		strays, err := f.Warehouse.Strays(f.Context(), t.Table, limit)
		f.check(err)
		return strays
	}
	all := strays(texts, 100)
	if len(all) != 9 {
		f.Fatalf("the strays are %v, want 9", all)
	}
	f.equal("the first strays", strays(texts, 4), all[:4])
	for _, want := range []source.Stray{
		{DSID: text(a), EditNum: text("x"), Timestamp: text("2024-01-02T02:04:05.678Z"), Edit: text("{}"), Metadata: text("about")},
		{DSID: null, EditNum: text("1"), Timestamp: null, Edit: null, Metadata: null},
	} {
		if !slices.Contains(all, want) {
			f.Errorf("%v is not among the strays %v", want, all)
		}
	}
	if got := strays(decimals, 100); len(got) != 2 || got[0].DSID != text(b) {
		f.Errorf("the strays are %v, want two of %s", got, b)
	}
}

func timesInEveryTypeAndZone(f *fixture) {
	if time.Local.String() != processZone {
		f.Fatal("TestMain must call warehousetest.Main")
	}
	losAngeles, err := time.LoadLocation("America/Los_Angeles")
	f.check(err)
	instants := []time.Time{
		time.Date(2024, 3, 10, 2, 30, 0, 0, time.UTC), // no clock in Los Angeles read 02:30 that day
		time.Date(2024, 3, 10, 9, 59, 59, 123e6, time.UTC),
		time.Date(2024, 3, 10, 10, 0, 0, 0, time.UTC),
		time.Date(2024, 11, 3, 8, 30, 0, 0, time.UTC), // and these two both read 01:30
		time.Date(2024, 11, 3, 9, 30, 0, 5e6, time.UTC),
	}
	var tables []table
	want := map[string][]time.Time{}
	add := func(typ Type, unknown any, write ...func(time.Time) any) {
		id := fmt.Sprint(len(tables), " ", typ.Name)
		var rows []row
		for _, w := range write {
			for _, at := range instants {
				rows, want[id] = append(rows, row{id, len(rows), w(at)}), append(want[id], at)
			}
		}
		t := f.wal(f.Home, newWAL(len(tables)), walTypes{at: typ})
		f.insert(t, append(rows, row{id, len(rows), unknown})...)
		tables, want[id] = append(tables, t), append(want[id], time.Time{})
	}
	zoned := func(t time.Time) any { return t.In(losAngeles).Format("2006-01-02 15:04:05.000-07:00") }
	unzoned := func(t time.Time) any { return t.Format("2006-01-02 15:04:05.000") }
	millis := func(t time.Time) any { return t.UnixMilli() }
	for _, typ := range f.h.Zoned {
		add(typ, nil, zoned)
	}
	for _, typ := range f.h.Unzoned {
		add(typ, nil, unzoned)
	}
	add(f.h.Text, "yesterday", zoned, unzoned, millis, func(t time.Time) any { return t.Local().Format(time.RFC3339Nano) })
	add(f.h.Integer, nil, millis, func(t time.Time) any { return t.UnixMicro() })

	got := map[string][]time.Time{}
	for id, entries := range f.entries(whole(f.tally(tables...))) {
		for _, e := range entries {
			got[id] = append(got[id], e.At)
		}
	}
	f.equal("times", got, want)
}

func editsAsTextAndJSON(f *fixture) {
	const edit, metadata = `{"addRow":{"v":[9007199254740993,"é\"\\"]}}`, `{"userEmail":"ann@example.com"}`
	long := " {broken\n" + strings.Repeat("0123456789", 5000)
	tables := []table{f.wal(f.Home, newWAL(0), walTypes{})}
	f.insert(tables[0], row{"text", 1, nil, edit, nil}, row{"text", 2, nil, nil, ""}, row{"text", 3, nil, "", long})
	for i, typ := range f.h.JSON {
		t := f.wal(f.Home, newWAL(i+1), walTypes{edit: typ})
		f.insert(t, row{typ.Name, 1, nil, edit, metadata}, row{typ.Name, 2})
		tables = append(tables, t)
	}
	got := map[string][]source.Value{}
	for id, entries := range f.entries(whole(f.tally(tables...))) {
		for _, e := range entries {
			if id != "text" { // a JSON type keeps the value, but not its spacing
				e.Edit.Text = strings.Join(strings.Fields(e.Edit.Text), "")
				e.Metadata.Text = strings.Join(strings.Fields(e.Metadata.Text), "")
			}
			got[id] = append(got[id], e.Edit, e.Metadata)
		}
	}
	want := map[string][]source.Value{"text": {text(edit), null, null, text(""), text(""), text(long)}}
	for _, typ := range f.h.JSON {
		want[typ.Name] = []source.Value{text(edit), text(metadata), null, null}
	}
	f.equal("edits and metadata", got, want)
}

func oddNamesAndMissingColumns(f *fixture) {
	odd := f.wal(f.Home, f.h.OddName, walTypes{})
	f.insert(odd, row{"a", 1})
	f.equal("probed", f.probed(source.Scope{}), []source.Table{odd.Table})
	f.equal("numbers", f.numbers(whole(f.tally(odd))), map[string][]int64{"a": {1}})

	lacking := f.create(f.Home, newWAL(1), odd.columns[:4]...)
	_, err := f.Warehouse.Tally(f.Context(), []source.Table{odd.Table, lacking.Table})
	if !refusal.Is(err) || !strings.Contains(err.Error(), lacking.Name+" has no column metadata") {
		f.Errorf("a table without metadata gave %v, want a refusal that names both", err)
	}
	f.exec("ALTER TABLE %s ADD COLUMN %s %s", lacking.sql, f.h.Quote("metadata"), f.h.Text.Name)
	f.equal("tallies once it is mended", len(f.tally(odd, lacking)), 1)
}
