package warehouse

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/wildcard"
	"github.com/auditfeed/auditfeed/source"
)

// Pattern is one of a Scope's schemas. In either part, * and ? are wildcards and
// case is ignored.
type Pattern struct {
	Database, Schema string
}

// Patterns are a Scope's schemas.
type Patterns []Pattern

// ParseScope returns the patterns of a scope, given the source URL's database and
// schemas. An empty database matches any. A name with a dot in it is written in
// double quotes.
func ParseScope(scope source.Scope, database string, schemas ...string) Patterns {
	var patterns Patterns
	add := func(database, schema string) {
		patterns = append(patterns, Pattern{database, schema})
	}
	for _, s := range scope.Schemas {
		if m := qualified.FindStringSubmatch(s); m != nil {
			add(unquote(m[1]), unquote(m[2]))
		} else {
			add(database, unquote(s))
		}
	}
	if len(patterns) == 0 {
		for _, s := range schemas {
			add(database, s)
		}
	}
	return patterns
}

var qualified = regexp.MustCompile(`(?s)^("(?:[^"]|"")*"|[^".]*)\.(.*)$`)

func unquote(name string) string {
	if len(name) < 2 || name[0] != '"' || name[len(name)-1] != '"' {
		return name
	}
	return strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
}

// HasWildcard reports whether a part of a pattern can match several names.
func HasWildcard(part string) bool { return strings.ContainsAny(part, "*?") }

// MatchDatabase reports whether the pattern can match a schema of the database.
func (p Pattern) MatchDatabase(database string) bool {
	return p.Database == "" || wildcard.Match(p.Database, database)
}

// Match reports whether the pattern matches a schema.
func (p Pattern) Match(database, schema string) bool {
	return p.MatchDatabase(database) && wildcard.Match(p.Schema, schema)
}

// Match reports whether any of the patterns matches a schema.
func (ps Patterns) Match(database, schema string) bool {
	return slices.ContainsFunc(ps, func(p Pattern) bool { return p.Match(database, schema) })
}

// Require refuses, with fix, the first pattern without wildcards that matches none
// of the schemas seen, of which only Database and Schema count.
func (ps Patterns) Require(seen []source.Table, fix string) error {
	for _, p := range ps {
		if !HasWildcard(p.Database+p.Schema) && !slices.ContainsFunc(seen, func(t source.Table) bool { return p.Match(t.Database, t.Schema) }) {
			return refusal.Setting(fmt.Errorf("the schema %s does not exist, or may not be read", source.Table{Database: p.Database, Schema: p.Schema}), fix)
		}
	}
	return nil
}

// Wanted reports whether a table, in one of the scope's schemas, is in scope.
func Wanted(scope source.Scope, t source.Table) bool { return scope.Match == nil || scope.Match(t) }
