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
	var afterStar, resumeAt string
	sawStar := false
	for name != "" {
		p, pSize := utf8.DecodeRuneInString(pattern)
		n, nSize := utf8.DecodeRuneInString(name)
		switch {
		case p == '*':
			pattern = pattern[1:]
			afterStar, resumeAt, sawStar = pattern, name, true
		case pattern != "" && (p == '?' || foldCase(p) == foldCase(n)):
			pattern, name = pattern[pSize:], name[nSize:]
		case sawStar:
			_, size := utf8.DecodeRuneInString(resumeAt)
			resumeAt = resumeAt[size:]
			pattern, name = afterStar, resumeAt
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

// foldCase goes through upper case, so that ς equals σ, and then lower, so that İ equals i.
func foldCase(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }
