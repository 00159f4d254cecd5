package ddl

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/wildcard"
	"github.com/auditfeed/auditfeed/source"
)

// scope is which tables a source follows, in the form that its mark stores.
type scope struct {
	Schemas []string `json:"schemas,omitempty"`
	Include []string `json:"include,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
	// Home is what the source URL's schema turned out to be, if it is followed.
	// Only a scan can tell, and a later one may find it empty.
	Home []string `json:"home,omitempty"`
}

// normalizePatterns drops the differences between lists of patterns that change nothing.
func normalizePatterns(patterns []string) []string {
	lower := make([]string, len(patterns))
	for i, p := range patterns {
		lower[i] = strings.ToLower(p)
	}
	slices.Sort(lower)
	return slices.Compact(lower)
}

func (s scope) samePatterns(o scope) bool {
	return slices.Equal(s.Schemas, o.Schemas) && slices.Equal(s.Include, o.Include) && slices.Equal(s.Exclude, o.Exclude)
}

func (s scope) String() string {
	schemas := s.Schemas
	if len(schemas) == 0 {
		schemas = s.Home
	}
	return fmt.Sprintf("schemas %q, include %q, exclude %q", schemas, s.Include, s.Exclude)
}

// filter is a scope's patterns, parsed.
type filter struct {
	schemas     []pattern // as schema.*
	unqualified []pattern // the includes that apply within schemas, or Home
	qualified   []pattern // the includes that name their own schemas
	exclude     []pattern
}

func (s scope) filter() (f filter, err error) {
	parse := func(what string, texts []string, most int) (patterns []pattern) {
		for _, text := range texts {
			p := splitName(text)
			if len(p) > most || slices.Contains(p, "") {
				err = errors.Join(err, refusal.Setting(fmt.Errorf("%s pattern %q is not valid", what, text),
					`write a table as table, schema.table or database.schema.table, a schema as schema or database.schema, and a name with a dot in "double quotes"`))
			}
			patterns = append(patterns, p)
		}
		return patterns
	}
	for _, p := range parse("the schema", s.Schemas, 2) {
		f.schemas = append(f.schemas, append(p, "*"))
	}
	for _, p := range parse("the include", s.Include, 3) {
		if len(p) == 1 {
			f.unqualified = append(f.unqualified, p)
		} else {
			f.qualified = append(f.qualified, p)
		}
	}
	if len(s.Include) == 0 {
		f.unqualified = []pattern{{"*"}}
	}
	f.exclude = parse("the exclude", s.Exclude, 3)
	return f, err
}

func (f filter) followsURLSchema() bool { return len(f.schemas) == 0 && len(f.unqualified) > 0 }

// includes reports whether t is in scope, given the source URL's schema.
func (f filter) includes(t source.Table, home []string) bool {
	base := matchAny(f.schemas, t) || slices.Contains(home, schemaOf(t))
	return (base && matchAny(f.unqualified, t) || matchAny(f.qualified, t)) && !matchAny(f.exclude, t)
}

// requests returns what to ask the warehouse for. One source.Scope cannot name
// both the URL's schema and others, so there may be two, the URL's first.
func (f filter) requests() (requests []source.Scope) {
	if f.followsURLSchema() {
		requests = append(requests, source.Scope{Match: func(t source.Table) bool {
			return matchAny(f.unqualified, t) && !matchAny(f.exclude, t)
		}})
	}
	named := f.qualified
	if len(f.unqualified) > 0 {
		named = slices.Concat(f.schemas, named)
	}
	var schemas []string
	for _, p := range named {
		schemas = append(schemas, schemaOf(p.table()))
	}
	if len(schemas) > 0 {
		requests = append(requests, source.Scope{Schemas: normalizePatterns(schemas), Match: func(t source.Table) bool { return f.includes(t, nil) }})
	}
	return requests
}

func schemaOf(t source.Table) string {
	return source.Table{Database: t.Database, Schema: t.Schema}.String()
}

// pattern is the parts of a dotted name, the table's last.
type pattern []string

// splitName undoes source.Table.String. It returns one empty part if a quote is open.
func splitName(name string) (parts pattern) {
	var part []byte
	quoted := false
	for i := 0; i < len(name); i++ {
		switch c := name[i]; {
		case quoted && strings.HasPrefix(name[i:], `""`):
			part = append(part, c)
			i++
		case c == '"':
			quoted = !quoted
		case c == '.' && !quoted:
			parts = append(parts, string(part))
			part = part[:0]
		default:
			part = append(part, c)
		}
	}
	if quoted {
		return pattern{""}
	}
	return append(parts, string(part))
}

func (p pattern) table() source.Table {
	p = append(pattern{"", ""}, p...)[len(p)-1:]
	return source.Table{Database: p[0], Schema: p[1], Name: p[2]}
}

func matchAny(patterns []pattern, t source.Table) bool {
	levels := []string{t.Database, t.Schema, t.Name}
	return slices.ContainsFunc(patterns, func(p pattern) bool { return slices.EqualFunc(p, levels[3-len(p):], wildcard.Match) })
}
