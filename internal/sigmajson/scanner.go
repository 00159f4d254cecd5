package sigmajson

import (
	"encoding/binary"
	"math/bits"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// maxDepth is how deep JSON may nest before it counts as broken.
const maxDepth = 128

// A scanner walks and validates a JSON text in one pass, and allocates only
// for strings with escapes. Libraries need a pass to validate and another for
// each level, which would be most of what a row costs.
//
// After a fault it is at the end of the text, with broken set.
type scanner struct {
	text   string
	pos    int
	depth  int
	broken bool
	trace  *tracer // nil unless key paths are wanted
}

func (s *scanner) fail() {
	s.pos = len(s.text)
	s.broken = true
}

// peek skips white space, and returns the next byte or 0.
func (s *scanner) peek() byte {
	for ; s.pos < len(s.text); s.pos++ {
		if c := s.text[s.pos]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (s *scanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.pos++
	return true
}

// valid reports whether the text was one well-formed value.
func (s *scanner) valid() bool {
	s.peek()
	return !s.broken && s.pos == len(s.text)
}

// object calls member at the value of each key. It reports false, having read
// nothing, if no object comes next; so do array and str. A member that reports
// false was not understood, and is skipped unless it was read.
func (s *scanner) object(member func(key string) bool) bool {
	if !s.take('{') {
		return false
	}
	for more := s.enter('}'); more; more = s.next('}') {
		key, ok := s.str()
		if !ok || !s.take(':') {
			s.fail()
		}
		s.peek()
		start := s.pos
		s.trace.push(key)
		understood := member(key)
		if s.pos == start {
			s.skip()
		}
		s.trace.pop(understood)
	}
	return true
}

// array is object for a list.
func (s *scanner) array(element func(i int) bool) bool {
	if !s.take('[') {
		return false
	}
	for i, more := 0, s.enter(']'); more; i, more = i+1, s.next(']') {
		s.peek()
		start := s.pos
		s.trace.pushElement()
		understood := element(i)
		if s.pos == start {
			s.skip()
		}
		s.trace.pop(understood)
	}
	return true
}

func (s *scanner) enter(closer byte) (more bool) {
	if s.depth == maxDepth {
		s.fail()
	}
	if s.broken || s.take(closer) {
		return false
	}
	s.depth++
	return true
}

func (s *scanner) next(closer byte) (more bool) {
	if s.take(',') {
		return true
	}
	if !s.take(closer) {
		s.fail()
	}
	s.depth--
	return false
}

func (s *scanner) str() (string, bool) {
	if !s.take('"') {
		return "", false
	}
	text, start := s.text, s.pos
	end, escaped := endOfPlain(text, start), false
	for end < len(text) && text[end] == '\\' {
		end, escaped = endOfPlain(text, end+2), true
	}
	if end >= len(text) || text[end] != '"' {
		s.fail()
		return "", true
	}
	s.pos = end + 1
	if escaped {
		return s.unescape(text[start:end]), true
	}
	return text[start:end], true
}

// endOfPlain returns where the next quote, backslash or control character is.
// It tries eight bytes at a time: taking n from each sets the top bit of the
// first that is below n, and xor turns a sought byte into one below 1.
func endOfPlain(text string, i int) int {
	const each = 0x0101010101010101
	for ; i+8 <= len(text); i += 8 {
		w := binary.LittleEndian.Uint64([]byte(text[i : i+8]))
		if found := ((w - each*' ') | ((w ^ each*'"') - each) | ((w ^ each*'\\') - each)) &^ w & (each * 0x80); found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(text) && text[i] >= ' ' && text[i] != '"' && text[i] != '\\' {
		i++
	}
	return i
}

// unescape turns half a surrogate pair into U+FFFD, as encoding/json does.
func (s *scanner) unescape(text string) string {
	var b strings.Builder
	b.Grow(len(text))
	for {
		i := strings.IndexByte(text, '\\')
		if i < 0 {
			b.WriteString(text)
			return b.String()
		}
		b.WriteString(text[:i])
		if short := strings.IndexByte(`"\/bfnrt`, text[i+1]); short >= 0 {
			b.WriteByte("\"\\/\b\f\n\r\t"[short])
			text = text[i+2:]
			continue
		}
		r, ok := codeUnit(text[i:])
		if !ok {
			s.fail()
			return ""
		}
		text = text[i+6:]
		if low, ok := codeUnit(text); ok && utf16.DecodeRune(r, low) != utf8.RuneError {
			r, text = utf16.DecodeRune(r, low), text[6:]
		}
		b.WriteRune(r)
	}
}

// codeUnit reads the \uXXXX that text starts with.
func codeUnit(text string) (rune, bool) {
	if len(text) < 6 || text[:2] != `\u` {
		return 0, false
	}
	n, err := strconv.ParseUint(text[2:6], 16, 16)
	return rune(n), err == nil
}

// skip reads any value, and returns it as it is written.
func (s *scanner) skip() string {
	c := s.peek()
	start := s.pos
	switch c {
	case '"':
		s.str()
	case '{':
		s.object(func(string) bool { return false })
	case '[':
		s.array(func(int) bool { return false })
	default:
		if !s.accept("null") && !s.accept("true") && !s.accept("false") {
			s.number()
		}
	}
	return s.text[start:s.pos]
}

func (s *scanner) accept(word string) bool {
	if !strings.HasPrefix(s.text[s.pos:], word) {
		return false
	}
	s.pos += len(word)
	return true
}

func (s *scanner) number() {
	s.accept("-")
	if !s.accept("0") {
		s.digits()
	}
	if s.accept(".") {
		s.digits()
	}
	if s.accept("e") || s.accept("E") {
		_ = s.accept("+") || s.accept("-")
		s.digits()
	}
}

func (s *scanner) digits() {
	start := s.pos
	for s.pos < len(s.text) && s.text[s.pos]-'0' < 10 {
		s.pos++
	}
	if s.pos == start {
		s.fail()
	}
}
