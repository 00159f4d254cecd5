package export

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/auditfeed/auditfeed/source"
)

// objects reads JSON Lines, or one JSON array of rows.
type objects struct {
	settings
	in      *meter
	decoder *json.Decoder
	inArray bool

	raw    json.RawMessage
	keys   []string // of the last row, which the next is likely to share
	layout layout
	rows   int
	seen   [columnCount]bool
}

// meter counts lines, and stops a row at maxRowBytes.
type meter struct {
	io.Reader
	lines, size int
}

var errRowTooLong = errors.New("row too long")

func (m *meter) Read(p []byte) (int, error) {
	if m.size > maxRowBytes {
		return 0, errRowTooLong
	}
	n, err := m.Reader.Read(p[:min(len(p), headBytes)])
	m.lines += bytes.Count(p[:n], []byte("\n"))
	m.size += n
	return n, err
}

func newObjects(in *bufio.Reader, s settings, array bool) (*objects, error) {
	(&scanner{in: in}).skip(bom)
	o := &objects{settings: s, in: &meter{Reader: in}, inArray: array, layout: s.layoutOf(nil)}
	o.decoder = json.NewDecoder(o.in)
	if array {
		if _, err := o.decoder.Token(); err != nil {
			return nil, o.fault(err)
		}
	}
	return o, nil
}

// line is where the last row began or, if it could not be read, the next does.
func (o *objects) line() int {
	ahead, _ := io.ReadAll(o.decoder.Buffered()) // it reads from memory
	if len(o.raw) == 0 {
		ahead = bytes.TrimLeft(ahead, ", \t\r\n")
	}
	return 1 + o.in.lines - bytes.Count(ahead, []byte("\n")) - bytes.Count(o.raw, []byte("\n"))
}

func (o *objects) next() (r record, err error) {
	o.raw, o.in.size = o.raw[:0], 0
	if o.inArray && !o.decoder.More() {
		if _, err := o.decoder.Token(); err != nil {
			return r, o.fault(err)
		}
		o.inArray = false
	}
	if err := o.decoder.Decode(&o.raw); errors.Is(err, io.EOF) && !o.inArray {
		return r, o.end()
	} else if err != nil {
		return r, o.fault(err)
	}
	if o.raw[0] != '{' {
		return r, refuse(o.line(), "write each row as an object, with the columns' names for keys", "the row is not a JSON object")
	}
	var keys []string
	var values []gjson.Result
	gjson.ParseBytes(o.raw).ForEach(func(key, value gjson.Result) bool {
		keys, values = append(keys, key.Str), append(values, value)
		return len(keys) <= maxColumns
	})
	if len(keys) > maxColumns {
		return r, rowTooLong(o.line())
	}
	if !slices.Equal(keys, o.keys) {
		if o.keys, o.layout = keys, o.layoutOf(keys); o.layout.twice != [columnCount]bool{} {
			return r, o.layout.refuseTwins(o.line())
		}
	}
	o.rows++
	for c, i := range o.layout.index {
		if r.values[c].Null = true; i >= 0 { // Spark leaves out a key whose value is null
			r.values[c], o.seen[c] = textOf(values[i]), true
		}
	}
	return r, nil
}

func textOf(v gjson.Result) source.Value {
	switch v.Type {
	case gjson.Null:
		return source.Value{Null: true}
	case gjson.String:
		return source.Value{Text: v.Str}
	case gjson.JSON:
		return source.Value{Text: v.Get("@ugly").Raw}
	}
	return source.Value{Text: v.Raw}
}

// end refuses a column that no row had.
func (o *objects) end() error {
	var all layout
	for c, seen := range o.seen {
		if !seen {
			all.index[c] = -1
		}
	}
	if missing := o.missing(all); o.rows > 0 && len(missing) > 0 {
		return o.refuseMissing(1, missing)
	}
	return io.EOF
}

// fault leaves out the decoder's own words, which quote the file.
func (o *objects) fault(err error) error {
	o.raw = o.raw[:0]
	if _, invalid := errors.AsType[*json.SyntaxError](err); invalid {
		return refuse(o.line(), "mend it, or "+exportAgain, "the row is not valid JSON")
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return refuse(o.line(), exportAgain, "the file is cut off in the middle of a row")
	case errors.Is(err, errRowTooLong):
		return rowTooLong(o.line())
	}
	return err
}
