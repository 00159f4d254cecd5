package snowflake

import (
	"regexp"
	"strings"
)

// Patterns for Snowflake's names and texts.
const (
	word = `(?:"(?:[^"]|"")*"|[A-Za-z_][\w$]*)`
	path = word + `(?:\.` + word + `)*`
	text = `'(?:[^'\\]|''|\\.)*'`
)

// pattern compiles the form of a whole statement, where a space stands for any
// white space and <path>, <word> and <text> are captured.
func pattern(form string) *regexp.Regexp {
	groups := strings.NewReplacer(" ", `\s+`, "<path>", "("+path+")", "<word>", "("+word+")", "<text>", "("+text+")")
	return regexp.MustCompile(`(?is)^` + groups.Replace(form) + `$`)
}

var (
	words     = regexp.MustCompile(word)
	texts     = regexp.MustCompile(`(?s)` + text)
	unescaper = strings.NewReplacer(`''`, `'`, `\'`, `'`, `\\`, `\`, `\n`, "\n", `\t`, "\t", `\"`, `"`, `\u0000`, "\x00", `\`, "")
)

// names splits a path into the names that Snowflake takes it for.
func names(path string) []string {
	parts := words.FindAllString(path, -1)
	for i, p := range parts {
		if p[0] == '"' {
			parts[i] = strings.ReplaceAll(p[1:len(p)-1], `""`, `"`)
		} else {
			parts[i] = strings.ToUpper(p)
		}
	}
	return parts
}

func unquote(literal string) string {
	if literal == "" {
		return ""
	}
	return unescaper.Replace(literal[1 : len(literal)-1])
}

// indexOutsideQuotes returns the index of the first stop byte that is outside quotes and
// brackets, or len(s).
func indexOutsideQuotes(s string, stop byte) int {
	var depth int
	var quote byte
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case quote == '\'' && c == '\\':
			i++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == stop && depth == 0:
			return i
		case c == '\'' || c == '"':
			quote = c
		case c == '(':
			depth++
		case c == ')':
			depth--
		}
	}
	return len(s)
}

// splitList splits a list at its commas.
func splitList(list string) (all []string) {
	for list != "" {
		i := indexOutsideQuotes(list, ',')
		all = append(all, strings.TrimSpace(list[:i]))
		list = list[min(i+1, len(list)):]
	}
	return all
}
