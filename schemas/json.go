package schemas

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"reflect"
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"
)

// AppendJSON appends the event as one line of JSON, without a line break: the
// schema's field names, no union wrappers, and RFC 3339 UTC times. Empty lists
// are [], never null. Control characters, line separators and bidirectional
// controls are escaped, so the line is safe on a terminal.
//
// It fails only on a time outside the years 0 to 9999, and then returns dst.
func AppendJSON(dst []byte, e *Event) ([]byte, error) {
	w := jsonWriter{b: dst}
	w.value(reflect.ValueOf(e), eventLayout)
	if w.badTime {
		return dst, fmt.Errorf("event %s has a time outside the years 0 to 9999", e.EventID)
	}
	return w.b, nil
}

// A jsonField is what the struct tags say of one field of a record.
type jsonField struct {
	key    string      // with the punctuation around it
	fields []jsonField // of the record or records that it holds, if any
}

// eventLayout is worked out once. encoding/json would not do in its place: it writes a
// nil list as null, keeps a time's zone, and escapes too little.
var eventLayout = layoutOf(reflect.TypeFor[Event]())

func layoutOf(t reflect.Type) (fields []jsonField) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t == reflect.TypeFor[time.Time]() {
		return nil
	}
	before := "{"
	for f := range t.Fields() {
		fields = append(fields, jsonField{key: before + `"` + f.Tag.Get("json") + `":`, fields: layoutOf(f.Type)})
		before = ","
	}
	return fields
}

type jsonWriter struct {
	b       []byte
	badTime bool
}

// value appends v. fields is the layout of the records in it, and nil for a time.
func (w *jsonWriter) value(v reflect.Value, fields []jsonField) {
	if v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	switch v.Kind() {
	case reflect.Invalid: // a nil pointer
		w.b = append(w.b, "null"...)
	case reflect.String:
		w.b = appendJSONString(w.b, v.String())
	case reflect.Int64:
		w.b = strconv.AppendInt(w.b, v.Int(), 10)
	case reflect.Bool:
		w.b = strconv.AppendBool(w.b, v.Bool())
	case reflect.Slice:
		w.b = append(w.b, '[')
		for i := range v.Len() {
			if i > 0 {
				w.b = append(w.b, ',')
			}
			w.value(v.Index(i), fields)
		}
		w.b = append(w.b, ']')
	case reflect.Struct:
		if fields == nil {
			w.time(v.Addr().Interface().(*time.Time))
			return
		}
		for i := range fields {
			w.b = append(w.b, fields[i].key...)
			w.value(v.Field(i), fields[i].fields)
		}
		w.b = append(w.b, '}')
	default:
		panic("schemas: an event has a field of type " + v.Type().String())
	}
}

func (w *jsonWriter) time(t *time.Time) {
	b, err := t.UTC().AppendText(append(w.b, '"'))
	if err != nil {
		w.badTime = true
		return
	}
	w.b = append(b, '"')
}

// jsonEscapes has 0 for a byte that is copied, 'u' for one that starts a rune
// which needs a closer look, and otherwise the letter of the byte's escape.
var jsonEscapes = func() (t [256]byte) {
	for c := range t {
		if c < ' ' || c >= 0x7f {
			t[c] = 'u'
		}
	}
	t['"'], t['\\'], t['\b'], t['\f'], t['\n'], t['\r'], t['\t'] = '"', '\\', 'b', 'f', 'n', 'r', 't'
	return t
}()

// unescapedPrefix counts the leading bytes of s that are copied, eight at a time.
func unescapedPrefix(s string) (n int) {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	for ; n+8 <= len(s); n += 8 {
		x := binary.LittleEndian.Uint64([]byte(s[n : n+8]))
		// Each term sets the top bit of the bytes that it is after. Its borrow or
		// carry can also set later ones, but only the first is used.
		if found := (x | (x + ones) | (x - ' '*ones) | ((x ^ '"'*ones) - ones) | ((x ^ '\\'*ones) - ones)) & tops; found != 0 {
			return n + bits.TrailingZeros64(found)/8
		}
	}
	for n < len(s) && jsonEscapes[s[n]] == 0 {
		n++
	}
	return n
}

func appendJSONString(b []byte, s string) []byte {
	const hex = "0123456789abcdef"
	b = append(b, '"')
	copied := 0
	for i := unescapedPrefix(s); i < len(s); i += 1 + unescapedPrefix(s[i+1:]) {
		switch escape := jsonEscapes[s[i]]; escape {
		case 'u':
			r, size := utf8.DecodeRuneInString(s[i:])
			if size == 1 || r <= 0x9f || r == '\u2028' || r == '\u2029' || unicode.Is(unicode.Bidi_Control, r) {
				b = append(append(b, s[copied:i]...), '\\', 'u', hex[r>>12], hex[r>>8&15], hex[r>>4&15], hex[r&15])
				copied = i + size
			}
			i += size - 1
		default:
			b = append(append(b, s[copied:i]...), '\\', escape)
			copied = i + 1
		}
	}
	return append(append(b, s[copied:]...), '"')
}
