package inert_test

import (
	"encoding/json"
	"regexp"
	"testing"
	"unicode/utf8"

	"github.com/auditfeed/auditfeed/internal/inert"
)

func TestTerminalSpellsOutWhatWouldBeObeyed(t *testing.T) {
	for in, want := range map[string]string{
		`Größe 日本 👩‍💻 C:\new`:      `Größe 日本 👩‍💻 C:\new`,
		"a\nb\r\tc":                `a\nb\r\tc`,
		"\x1b]0;title\a\x7f\x00":   `\x1b]0;title\x07\x7f\x00`,
		"\u009b2J\x9b\u202e\u2028": `\u009b2J\x9b\u202e\u2028`,
	} {
		if got := inert.Terminal(in); got != want {
			t.Errorf("%q: got %q, want %q", in, got, want)
		}
	}
}

func TestSpreadsheetDefusesFormulasAndKeepsNumbers(t *testing.T) {
	for in, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1+1": "'-1+1", "@SUM(A1)": "'@SUM(A1)", "  =A1": "'  =A1", "＝A1": "'＝A1",
		"\tx": "'\tx", "\r=A1": `\r=A1`, "'quoted": "''quoted", "-1\n=A1": "'-1\n=A1",
		"": "", "-12.50": "-12.50", "-1e-9": "-1e-9", "a=b": "a=b", "two\r\nlines": "two\r\nlines", "\x1b[2J": `\x1b[2J`,
	} {
		if got := inert.Spreadsheet(in); got != want {
			t.Errorf("%q: got %q, want %q", in, got, want)
		}
	}
}

func TestClipCountsCharacters(t *testing.T) {
	for in, want := range map[string]string{"abc": "abc", "abcd": "ab…", "äöü": "äöü", "äöüß": "äö…"} {
		if got := inert.Clip(in, 3); got != want {
			t.Errorf("%q: got %q, want %q", in, got, want)
		}
	}
}

func FuzzNothingActiveIsLeft(f *testing.F) {
	active := regexp.MustCompile(`[\pZ\p{Cc}\x{61c}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2066}-\x{2069}]`)
	spaces := regexp.MustCompile(`\p{Zs}`)
	f.Add("a \x1b\x7f\u0085\u202e\u2029\u061c")
	f.Add("\xff\xc2")
	f.Fuzz(func(t *testing.T, s string) {
		doc, _ := json.Marshal(s)
		doc = inert.AppendJSON(nil, doc)
		for _, out := range []string{inert.Terminal(s), string(doc)} {
			if !utf8.ValidString(out) || active.MatchString(spaces.ReplaceAllString(out, "")) {
				t.Errorf("%q became %q", s, out)
			}
		}
		var back string
		if err := json.Unmarshal(doc, &back); err != nil || utf8.ValidString(s) && back != s {
			t.Errorf("%q came back as %q, %v", s, back, err)
		}
	})
}
