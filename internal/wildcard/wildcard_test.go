package wildcard_test

import (
	"path"
	"strings"
	"testing"

	"github.com/auditfeed/auditfeed/internal/wildcard"
)

func TestCaseIsIgnoredAndOnlyTwoCharactersAreSpecial(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"sales_*", "SALES_2024", true},
		{"sales", "sales_2024", false},
		{"?", "é", true},
		{"??", "é", false},
		{"a*", "a/b\nc", true},
		{`[a]\*`, `[a]\b`, true},
		{"[a]", "a", false},
		{"a.c", "abc", false},
		{strings.ToLower("İzmir"), "İzmir", true},
		{strings.ToLower("ΠΩΛΗΣΕΙΣ"), "πωλησεις", true},
		{"", "\uFFFD", false},
		{"a?", "a\xff", true},
	} {
		if got := wildcard.Match(c.pattern, c.name); got != c.want {
			t.Errorf("%q matches %q: %t", c.pattern, c.name, got)
		}
	}
}

func TestEveryShortPatternMatchesAsPathMatchDoes(t *testing.T) {
	words := func(letters string) []string {
		all := []string{""}
		for i := 0; len(all[i]) < 5; i++ {
			for _, r := range letters {
				all = append(all, all[i]+string(r))
			}
		}
		return all
	}
	for _, pattern := range words("ab*?") {
		for _, name := range words("ab") {
			if want, _ := path.Match(pattern, name); wildcard.Match(pattern, name) != want {
				t.Fatalf("%q matches %q: %t", pattern, name, !want)
			}
		}
	}
}
