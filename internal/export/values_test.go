package export

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// readColumn reads a file whose rows differ in one column, and returns that column.
func readColumn(t *testing.T, c column, opts Options, cells ...string) (values []string, err error) {
	file := head
	for _, cell := range cells {
		fields := strings.Split(strings.TrimSpace(goodLine), ",")
		fields[c] = `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
		file += strings.Join(fields, ",") + "\n"
	}
	rows, err := rowsOf(t, file, opts)
	for _, row := range rows {
		values = append(values, row[c])
	}
	return values, err
}

// wantEach reads each cell in a file of its own.
func wantEach(t *testing.T, c column, opts Options, want string, cells ...string) {
	t.Helper()
	for _, cell := range cells {
		if got, err := readColumn(t, c, opts, cell); err != nil || got[0] != want {
			t.Errorf("%q is %q, %v; want %s", cell, got, err, want)
		}
	}
}

func TestSpellingsOfAnID(t *testing.T) {
	const digits = "7D1C2F0A5B3E4C699A410E8F6B2D3C57"
	wantEach(t, colDSID, Options{}, id, digits, "0x"+digits, `\x`+digits, "X'"+digits+"'", "{"+id+"}", "urn:uuid:"+id, " "+id+" ",
		strings.ReplaceAll(id, "-", "_"), "fRwvCls+TGmaQQ6Pay08Vw==", "fRwvCls-TGmaQQ6Pay08Vw")
	others := []string{"Budget-7", "5kQ2mZr8TbXn1LcVd0HsYw", "5kQ2mZr8TbXn1LcVd0HsYx"}
	if got, err := readColumn(t, colDSID, Options{}, others...); !slices.Equal(got, others) {
		t.Errorf("other ids became %q, %v", got, err)
	}
}

func TestSpellingsOfANumber(t *testing.T) {
	wantEach(t, colEditNum, Options{}, "1234", "1,234", "1234.0", "1234,00", "1 234", "1\u202f234", "1'234", "1,234.00", "1.234,00", "1.234E+03", "001234", `="1234"`, "'1234")
	wantEach(t, colEditNum, Options{}, "1234567", "1.234.567", "12,34,567")
	wantEach(t, colEditNum, Options{}, "9007199254740993", "9007199254740993.0", "9,007,199,254,740,993")
	wantEach(t, colEditNum, Options{}, "100000", "1e+05")
	wantEach(t, colEditNum, Options{Decimal: "comma"}, "1234", "1.234")
	wantEach(t, colEditNum, Options{Decimal: "point"}, "2", "2.000")
	for _, stray := range []string{"12.5", "seven", "99999999999999999999"} {
		wantEach(t, colEditNum, Options{}, stray, stray)
	}
}

func TestSpellingsOfATime(t *testing.T) {
	wantEach(t, colTimestamp, Options{}, "2026-03-17T14:05:00Z",
		"2026-03-17 14:05", "2026-03-17T14:05:00.000+0000", "2026-03-17 07:05:00.000 -0700", "2026-03-17 19:35:00+05:30", "2026-03-17 16:05:00+02",
		"2026-03-17 14:05:00.000 Z", "2026-03-17 14:05:00 UTC", "2026-03-17 14:05:00 +0000 UTC", "2026-03-17 07:05:00 PDT", "2026-03-17 10:35:00 GMT-3:30",
		"2026-03-17 17:05:00 Africa/Nairobi", "2026-03-17T15:05+01:00[Europe/Paris]", "2026/3/17 14:05:00", "2026年3月17日 14:05",
		"17.03.2026 14:05:00", "17.3.2026 14.05.00", "17/03/2026, 14:05", "3/17/2026 2:05:00\u202fPM", "3/17/26 2:05 p.m.", "17-MAR-26 02.05.00.000 PM",
		"Mar 17, 2026 2:05pm", "Tuesday, March 17th, 2026 at 2:05 PM", "17. März 2026 14:05", "17 de marzo de 2026 14:05", "14:05 17 Mar 2026",
		"Tue, 17 Mar 2026 14:05:00 GMT", "Tue Mar 17 14:05:00 UTC 2026", "Tue Mar 17 2026 15:05:00 GMT+0100 (Central European Standard Time)",
		"20260317T140500Z", "20260317140500", "1773756300", "1773756300000", "1773756300000000", "1773756300000000000", "1,773,756,300",
		"46098.586805555555", "46098,5868055556", "46098.586806")
	wantEach(t, colTimestamp, Options{}, "2026-03-17T14:05:00.123Z", "2026-03-17 14:05:00,123", "1773756300.123", "1773756300123", "46098.58680697917")
	wantEach(t, colTimestamp, Options{}, "2026-03-17T00:00:00Z", "2026-03-17", "20260317", "46098", "3/17/2026 12:00 AM")
	wantEach(t, colTimestamp, Options{}, "2026-03-03T12:00:00Z", "03/03/2026 12:00 PM")
	wantEach(t, colTimestamp, Options{}, "<nil>", "", "NULL", `\N`)
}

func TestTheTimeZoneAppliesOnlyToTimesThatNameNone(t *testing.T) {
	chicago := Options{TimeZone: "America/Chicago"}
	wantEach(t, colTimestamp, chicago, "2026-03-17T14:05:00Z", "2026-03-17 09:05", "46098.378472222", "2026-03-17 14:05Z", "1773756300")
	wantEach(t, colTimestamp, chicago, "2026-11-01T06:30:00Z", "2026-11-01 01:30", "2026-11-01 01:30 CDT")
	wantEach(t, colTimestamp, chicago, "2026-11-01T07:30:00Z", "2026-11-01 01:30 CST")
	wantEach(t, colTimestamp, chicago, "2026-03-08T08:30:00Z", "2026-03-08 02:30", "2026-03-08 03:30")
}

func TestAFlagOrALaterRowSettlesAnAmbiguity(t *testing.T) {
	for _, c := range []struct {
		column column
		opts   Options
		cells  []string
		want   string
	}{
		{colTimestamp, Options{DateOrder: "dmy"}, []string{"03/04/2026", "2026-01-02"}, "2026-04-03T00:00:00Z"},
		{colTimestamp, Options{DateOrder: "ymd"}, []string{"26/04/03"}, "2026-04-03T00:00:00Z"},
		{colTimestamp, Options{}, []string{"03/04/2026", "13/04/2026"}, "2026-04-03T00:00:00Z"},
		{colTimestamp, Options{}, []string{"03/04/2026", "2026-01-02", "03/13/2026 1:00"}, "2026-03-04T00:00:00Z"},
		{colEditNum, Options{}, []string{"1.234", "1.234.567"}, "1234"},
		{colEditNum, Options{}, []string{"2.000", "1234.000"}, "2"},
		{colEditNum, Options{}, []string{"2,000", "1234,000"}, "2"},
		{colEditNum, Options{}, []string{"2,000", "999"}, "2000"},
		{colEditNum, Options{}, []string{"2,000", "2,001"}, "2000"},
	} {
		if got, err := readColumn(t, c.column, c.opts, c.cells...); err != nil || got[0] != c.want {
			t.Errorf("%q: got %q, %v; want %s first", c.cells, got, err, c.want)
		}
	}
}

func TestWhatNothingSettlesIsRefused(t *testing.T) {
	for _, c := range []struct {
		column column
		opts   Options
		cells  []string
		want   string
	}{
		{colTimestamp, Options{}, []string{"03/04/2026 10:00", "2026-03-17"}, "--date-order dmy for 3 April 2026, or --date-order mdy for 4 March 2026"},
		{colTimestamp, Options{}, []string{"03/04/2026", "13/04/2026", "04/13/2026"}, "--date-order"},
		{colTimestamp, Options{}, []string{"17/03/26"}, "--date-order ymd for 26 March 2017"},
		{colTimestamp, Options{DateOrder: "mdy"}, []string{"17/03/2026"}, "--date-order dmy"},
		{colTimestamp, Options{}, []string{"2026-03-17 14:05 IST"}, "--time-zone"},
		{colTimestamp, Options{}, []string{"2026-03-17 14:05 Pacific"}, "ISO 8601"},
		{colTimestamp, Options{}, []string{"2026-02-30 14:05"}, "ISO 8601"},
		{colTimestamp, Options{}, []string{"9999-12-31 23:00 PST"}, "ISO 8601"},
		{colTimestamp, Options{}, []string{"05:00.0"}, "ISO 8601"},
		{colTimestamp, Options{}, []string{"1.77376E+12"}, "lost digits"},
		{colEditNum, Options{}, []string{"1.234", "7"}, "--decimal"},
		{colEditNum, Options{}, []string{"1,000", "2,000"}, "--decimal"},
		{colEditNum, Options{}, []string{"9.0072E+15"}, "lost digits"},
	} {
		_, err := readColumn(t, c.column, c.opts, c.cells...)
		wantRefusal(t, err, "line 2", c.want)
	}
}

func FuzzTime(f *testing.F) {
	for _, seed := range []string{"3/17/26 2:05 p.m. PST", "46098,5", "17. März 2026 14.05.00", "20260317T140500+01", "1773756300.5"} {
		f.Add(seed)
	}
	p := &parser{settings: must(Options{DateOrder: "mdy"}.check()), warned: true}
	f.Fuzz(func(t *testing.T, text string) {
		at, err := p.readTime(text, nil)
		if err != nil {
			return
		}
		if again, err := time.Parse(time.RFC3339Nano, at.UTC().Format(time.RFC3339Nano)); err != nil || !again.Equal(at) {
			t.Fatalf("%q is %v, which cannot be stored: %v", text, at, err)
		}
	})
}
