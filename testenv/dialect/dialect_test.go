package dialect

import (
	"slices"
	"testing"
)

func TestTellsSQLFromWhatOnlyLooksLikeIt(t *testing.T) {
	badEverywhere := []string{
		"", "SELEC a", "SELECT a FROM", "SELECT (a FROM t", "SELECT 'a FROM t", "SELECT 1; SELECT 2",
		"SHOW NONSENSE OF ANY KIND", "SHOW TABLES IN SCHEMA a.b LIMIT FROM FROM", "CALL what ever (",
	}
	for dialect, c := range map[string]struct{ good, bad []string }{
		"snowflake": {
			good: []string{
				`SELECT v:a.b::STRING FROM "d"."s"."t" QUALIFY ROW_NUMBER() OVER (ORDER BY a) = 1`,
				`SHOW TABLES IN SCHEMA "d"."s" LIMIT 10 FROM 'a'`,
				`SHOW PARAMETERS IN SESSION`,
			},
			bad: []string{"SELECT a FROM `d`.`s t`"},
		},
		"databricks": {
			good: []string{"SELECT a FROM `d`.`s t`", "DESCRIBE HISTORY `d`.`s`.`t` LIMIT 5", "SHOW TABLES IN `d`.`s`"},
			bad:  []string{`SHOW TABLES IN SCHEMA "d"."s" LIMIT 10 FROM 'a'`},
		},
	} {
		t.Run(dialect, func(t *testing.T) {
			all := slices.Concat(c.good, c.bad, badEverywhere)
			for i, problem := range parseErrors(t, dialect, all) {
				if good := i < len(c.good); good != (problem == "") {
					t.Errorf("%q: good is %t, but the fault is %q", all[i], good, problem)
				}
			}
		})
	}
}
