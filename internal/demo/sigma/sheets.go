package sigma

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/auditfeed/auditfeed/source"
)

const (
	typeText     = "text"
	typeNumber   = "number"
	typeBoolean  = "boolean"
	typeDatetime = "datetime"
)

var null = source.Value{Null: true}

var editors = []string{"ana@example.com", "bo@example.com", "chidi@example.com", "dana@example.com", "emeka@example.com"}

// sheet is a kind of input table.
type sheet struct {
	workbook string
	titles   []string
	fields   []field
}

// field is a kind of column. Its values are spelt as source.Value spells them.
type field struct {
	name, kind string
	value      func(*rand.Rand) string
}

var sheets = []sheet{
	{"Sales-Plan", []string{"Sales forecast", "Q2 sales forecast", "Sales forecast (final)"}, []field{
		{"Region", typeText, oneOf("EMEA", "APAC", "LATAM", "North America", `Zürich, "Nord"`, "東京")},
		{"Forecast", typeNumber, amount(20_000, 900_000)},
		{"Stage", typeText, oneOf("Pipeline", "Best case", "Commit", "Closed won", "Closed lost")},
		{"Close date", typeDatetime, day},
		{"Approved", typeBoolean, oneOf("true", "false")},
	}},
	{"Payables", []string{"Vendor payments", "Vendor payments 2026", "Payment run"}, []field{
		{"Vendor", typeText, oneOf("Harbour Freight Lines", "Müller & Söhne", "Oakline Paper", "Brightside Energy", "O'Neill Catering")},
		{"Amount", typeNumber, amount(150, 80_000)},
		{"Account number", typeNumber, longNumber},
		{"Paid", typeBoolean, oneOf("true", "false")},
		{"Note", typeText, oneOf("Net 30", "On hold: bank details changed", "Checked by phone", "Split in two;\nsecond half in May")},
	}},
	{"People-Plan", []string{"Headcount plan", "Headcount plan FY27", "Hiring plan"}, []field{
		{"Role", typeText, oneOf("Data engineer", "Account executive", "Controller", "Support lead", "Product designer")},
		{"Salary", typeNumber, amount(55_000, 210_000)},
		{"Office", typeText, oneOf("Nairobi", "São Paulo", "Kraków", "Toronto", "Remote")},
		{"Start date", typeDatetime, day},
	}},
	{"Pricing", []string{"Price overrides", "Price overrides (EU)", "Discount approvals"}, []field{
		{"Product", typeText, oneOf("Starter", "Team", "Business", "Enterprise", "Support add-on")},
		{"Discount %", typeNumber, amount(2, 45)},
		{"Order id", typeNumber, longNumber},
		{"Valid until", typeDatetime, day},
	}},
}

// column is a Column and the source of its values.
type column struct {
	Column
	value func(*rand.Rand) string
}

func (s sheet) column(f field) Column {
	sum := sha256.Sum256([]byte(s.workbook + "/" + f.name))
	return Column{Code: base32.StdEncoding.EncodeToString(sum[:])[:10], Name: f.name, Type: f.kind}
}

// retyped is the column that changing f's type to text makes.
func (s sheet) retyped(f field) column {
	f.name, f.kind = f.name+" (text)", typeText
	return column{s.column(f), f.value}
}

func oneOf(values ...string) func(*rand.Rand) string {
	return func(r *rand.Rand) string { return pick(r, values) }
}

// amount has no trailing zero, which a warehouse might not give back.
func amount(low, high int) func(*rand.Rand) string {
	return func(r *rand.Rand) string {
		n := low + r.IntN(high-low)
		if n > 10_000 {
			return strconv.Itoa(n / 250 * 250)
		}
		return strconv.Itoa(n) + pick(r, []string{"", "", ".5", ".25", ".99"})
	}
}

// longNumber is odd and above 2^53, so a float cannot hold it.
func longNumber(r *rand.Rand) string { return fmt.Sprint((1<<53 + r.Int64N(1<<53)) | 1) }

func day(r *rand.Rand) string {
	return time.Date(2026, time.April, 1+r.IntN(270), 0, 0, 0, 0, time.UTC).Format(time.RFC3339)
}
