// Package wildcard matches names against the patterns that users type.
package wildcard

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Match reports whether the pattern covers all of name, in any case. In a pattern,
// * is any text and ? is any one character. Unlike path.Match it has no escapes,
// classes or separators, since each of those can be part of a name.
func Match(pattern, name string) bool {
	// After a mismatch, the last * takes one more character, and the rest is tried again.
	var afterStar, untaken string
	starred := false
	for name != "" {
		p, pSize := utf8.DecodeRuneInString(pattern)
		n, nSize := utf8.DecodeRuneInString(name)
		switch {
		case p == '*':
			pattern = pattern[1:]
			afterStar, untaken, starred = pattern, name, true
		case pattern != "" && (p == '?' || fold(p) == fold(n)):
			pattern, name = pattern[pSize:], name[nSize:]
		case starred:
			_, size := utf8.DecodeRuneInString(untaken)
			untaken = untaken[size:]
			pattern, name = afterStar, untaken
		default:
			return false
		}
	}
	return strings.Trim(pattern, "*") == ""
}

// Any reports whether one of the patterns matches name.
func Any(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool { return Match(p, name) })
}

// fold goes both ways, so that ς meets σ, and İ the i that it is lowered to.
func fold(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }
