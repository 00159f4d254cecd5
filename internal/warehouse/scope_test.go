package warehouse

import (
	"testing"

	"github.com/auditfeed/auditfeed/source"
)

func TestPatternsMatchSchemas(t *testing.T) {
	for _, c := range []struct {
		pattern, database, schema string
		want                      bool
	}{
		{"sigma", "DB", "SIGMA", true},
		{"sigma", "other", "sigma", false},
		{"sigma", "db", "sigma2", false},
		{"*.s?gma*", "other", "Sigma_2", true},
		{"a_b", "db", "axb", false},
		{`"a.b"`, "db", "a.b", true},
		{`"a.b"`, "db", "axb", false},
		{`"x.y"."a""b"`, "x.y", `a"b`, true},
		{`a\*`, "db", `a\b`, true},
	} {
		if got := ParseScope(source.Scope{Schemas: []string{c.pattern}}, "db", "home").Match(c.database, c.schema); got != c.want {
			t.Errorf("%s matches %s.%s: %t", c.pattern, c.database, c.schema, got)
		}
	}
}
