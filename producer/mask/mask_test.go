package mask_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/keyed"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/producer/mask"
	"github.com/auditfeed/auditfeed/schemas"
)

const (
	tableA = "7d1c2f0a-5b3e-4c69-9a41-0e8f6b2d3c57"
	tableB = "c4e9a6b1-20d7-4f85-b3aa-91c05d7e8f24"
	salary = "3HNOK9IT3B"
	region = "SAKZ1N4J3M"
)

var (
	secret = []byte("0123456789abcdef0123456789abcdef")
	key    = must(keyed.New(secret))
	names  = map[string]string{salary: "Salary", region: "Region"}
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func masker(rules mask.Rules) *mask.Masker {
	rules.Key = secret
	if rules.ColumnNames == nil {
		rules.ColumnNames = names
	}
	return must(mask.New(rules))
}

func update(dsID, column string, value *string) *schemas.Event {
	return &schemas.Event{Kind: schemas.KindEdit, DSID: &dsID, Actor: new("Ana@example.com"), SourceDigest: new("plain"), Edit: &schemas.Edit{
		Op: new(schemas.OpUpdateRow), TableTitle: new("Payroll"), RawEdit: new("{}"), RawMetadata: new("{}"),
		Changes: []schemas.Change{{ColumnID: column, ValueType: new("text"), OldState: schemas.StateUnknown, NewValue: value, NewState: schemas.StateKnown}},
	}}
}

// actionOn says what became of a cell's value.
func actionOn(m *mask.Masker, e *schemas.Event) mask.Action {
	before := *e.Edit.Changes[0].NewValue
	m.Apply(e)
	switch c := e.Edit.Changes[0]; {
	case c.NewState == schemas.StateKnown && *c.NewValue == before:
		return mask.Keep
	case c.NewState == schemas.StateMasked && c.NewValue == nil:
		return mask.Omit
	case c.NewState == schemas.StateMasked && *c.NewValue == key.Hash("value", before):
		return mask.Hash
	}
	return "garbled"
}

func TestTheMostSpecificRuleWinsAndThenTheStricter(t *testing.T) {
	rules := []mask.Rule{
		{Column: "region", Action: mask.Keep},
		{Table: "*", Column: "SALARY", Action: mask.Omit},
		{Table: strings.ToUpper(tableA), Action: mask.Hash},
		{Table: tableB, Column: strings.ToLower(salary), Action: mask.Keep},
	}
	for range 2 {
		m := masker(mask.Rules{Values: mask.Omit, Rules: rules, TableColumnNames: map[string]map[string]string{"C": {"X1": "Region"}}})
		for _, c := range [][3]string{
			{tableA, region, "hash"}, {tableA, salary, "omit"}, {tableA, "X1", "hash"},
			{tableB, region, "keep"}, {tableB, salary, "keep"}, {tableB, "X1", "omit"},
			{"C", "X1", "keep"}, {"D", strings.ToLower(region), "keep"}, {"D", salary, "omit"},
		} {
			if got := actionOn(m, update(c[0], c[1], new("v"))); got != mask.Action(c[2]) {
				t.Errorf("%v: got %s", c, got)
			}
		}
		slices.Reverse(rules)
	}
}

func TestAnEditThatARuleMayCoverIsMasked(t *testing.T) {
	noTable := update("", region, new("v"))
	noTable.DSID = nil
	byCode := masker(mask.Rules{Rules: []mask.Rule{{Table: tableA, Column: salary, Action: mask.Omit}}})
	if actionOn(byCode, noTable) != mask.Omit || actionOn(byCode, update(tableA, "Salary", new("v"))) != mask.Omit {
		t.Error("an edit with no ds_id, or with a name for its column, was kept")
	}
	byTitle := masker(mask.Rules{Rules: []mask.Rule{{Table: "Payroll", Action: mask.Hash}}})
	if actionOn(byTitle, update(tableA, region, new("v"))) != mask.Hash {
		t.Error("an edit with the rule's table for its title was kept")
	}
}

func TestOnlyHashTellsNullFromEmptyAndUnknownStaysUnknown(t *testing.T) {
	for action, alike := range map[mask.Action]bool{mask.Hash: false, mask.Omit: true} {
		m, null, empty := masker(mask.Rules{Values: action}), update(tableA, salary, nil), update(tableA, salary, new(""))
		if action == mask.Omit {
			null.Edit.Changes[0].ValueType = new("null")
		}
		m.Apply(null)
		m.Apply(empty)
		if c := null.Edit.Changes[0]; reflect.DeepEqual(null, empty) != alike || c.NewState != schemas.StateMasked || c.OldState != schemas.StateUnknown {
			t.Errorf("%s: %+v and %+v", action, c, empty.Edit.Changes[0])
		}
	}
}

func TestATableThatNoRuleCoversKeepsAllButItsDigest(t *testing.T) {
	got, want := update(tableB, salary, new("v")), update(tableB, salary, new("v"))
	must(mask.New(mask.Rules{})).Apply(got)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("no rules changed %+v", got)
	}
	masker(mask.Rules{Rules: []mask.Rule{{Table: tableA, Action: mask.Omit}}}).Apply(got)
	want.SourceDigest = new(key.SourceDigest("plain"))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestApplyWritesThroughNoPointerToText(t *testing.T) {
	shared := "Ana@example.com"
	e := update(tableA, salary, &shared)
	e.Actor, e.SourceDigest, e.Edit.RawEdit = &shared, &shared, &shared
	e.Edit.URL = new("https://example.com/w?Salary=9&:nodeId=n1#9")
	masker(mask.Rules{Values: mask.Hash, Actors: mask.Hash}).Apply(e)
	if shared != "Ana@example.com" || *e.Actor != key.Hash("actor", "ana@example.com") || *e.Edit.URL != "https://example.com/w?:nodeId=n1" {
		t.Errorf("shared %s, actor %s, url %s", shared, *e.Actor, *e.Edit.URL)
	}
}

func TestJobErrorsAndDDLActorsAreMasked(t *testing.T) {
	m := masker(mask.Rules{Actors: mask.Omit})
	job := &schemas.Event{Job: &schemas.Job{ErrorMessage: new("user ANA cannot insert '9'")}}
	ddl := &schemas.Event{Actor: new("ANA"), DDL: &schemas.DDL{}}
	m.Apply(job)
	m.Apply(ddl)
	if *job.Job.ErrorMessage != "(masked)" || ddl.Actor != nil {
		t.Errorf("error %q, actor %v", *job.Job.ErrorMessage, ddl.Actor)
	}
}

func TestTheDigestFollowsTheKeyAndWhatIsMasked(t *testing.T) {
	rule := func(table, column string, action mask.Action) []mask.Rule {
		return []mask.Rule{{Table: table, Column: column, Action: action}}
	}
	seen := map[string]int{}
	for i, rules := range []mask.Rules{
		{},
		{Key: secret, Values: mask.Hash},
		{Key: append([]byte("x"), secret...), Values: mask.Hash},
		{Key: secret, Actors: mask.Hash},
		{Key: secret, Rules: rule("", "Salary", mask.Hash), ColumnNames: names},
		{Key: secret, Rules: rule("", "Salary", mask.Omit), ColumnNames: names},
		{Key: secret, Rules: rule(tableA, "Salary", mask.Omit), ColumnNames: names},
		{Key: secret, Rules: rule("", "Salary", mask.Omit), ColumnNames: map[string]string{region: "Salary"}},
	} {
		digest := must(mask.New(rules)).Digest()
		if earlier, ok := seen[digest]; ok || (digest == "") != (i == 0) {
			t.Errorf("rules %d have the digest %q, like rules %d", i, digest, earlier)
		}
		seen[digest] = i
	}
	unrelated := masker(mask.Rules{Rules: rule("*", "salary", mask.Hash), ColumnNames: map[string]string{salary: "Salary", "X1": "Other"}})
	if seen[unrelated.Digest()] != 4 {
		t.Error("a display name that no rule uses changed the digest")
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	for want, rules := range map[string]mask.Rules{
		"mask.key_file":         {Values: mask.Omit},
		`mask.values is "drop"`: {Key: secret, Values: "drop"},
		`mask.actors is "Hash"`: {Key: secret, Actors: "Hash"},
		`mask rule 1 is ""`:     {Key: secret, Rules: []mask.Rule{{Column: salary}}},
	} {
		if _, err := mask.New(rules); !refusal.Is(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func BenchmarkApply(b *testing.B) {
	m := masker(mask.Rules{Actors: mask.Hash, Rules: []mask.Rule{{Column: "Salary", Action: mask.Hash}}})
	for b.Loop() {
		m.Apply(update(tableA, salary, new("120000")))
	}
}
