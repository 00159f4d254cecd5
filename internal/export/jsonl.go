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

// jsonReader reads JSON Lines, or one JSON array of rows.
type jsonReader struct {
	settings
	in      *countingReader
	decoder *json.Decoder
	inArray bool

	raw    json.RawMessage
	keys   []string // of the last row, which the next is likely to share
	layout layout
	rows   int
	seen   [columnCount]bool
}

// countingReader counts lines, and stops a row at maxRowBytes.
type countingReader struct {
	io.Reader
	lines, size int
}

var errRowTooLong = errors.New("row too long")

func (c *countingReader) Read(p []byte) (int, error) {
	if c.size > maxRowBytes {
		return 0, errRowTooLong
	}
	n, err := c.Reader.Read(p[:min(len(p), headBytes)])
	c.lines += bytes.Count(p[:n], []byte("\n"))
	c.size += n
	return n, err
}

func newJSONReader(in *bufio.Reader, s settings, array bool) (*jsonReader, error) {
	(&scanner{in: in}).skip(bom)
	j := &jsonReader{settings: s, in: &countingReader{Reader: in}, inArray: array, layout: s.layoutOf(nil)}
	j.decoder = json.NewDecoder(j.in)
	if array {
		if _, err := j.decoder.Token(); err != nil {
			return nil, j.explain(err)
		}
	}
	return j, nil
}

// line is where the last row began or, after a row that could not be read, where
// that row begins. The decoder reads ahead, so what it has buffered is subtracted.
func (j *jsonReader) line() int {
	ahead, _ := io.ReadAll(j.decoder.Buffered()) // it reads from memory
	if len(j.raw) == 0 {
		ahead = bytes.TrimLeft(ahead, ", \t\r\n")
	}
	return 1 + j.in.lines - bytes.Count(ahead, []byte("\n")) - bytes.Count(j.raw, []byte("\n"))
}

func (j *jsonReader) next() (r record, err error) {
	j.raw = j.raw[:0]
	j.in.size = 0
	if j.inArray && !j.decoder.More() {
		if _, err := j.decoder.Token(); err != nil {
			return r, j.explain(err)
		}
		j.inArray = false
	}
	if err := j.decoder.Decode(&j.raw); errors.Is(err, io.EOF) && !j.inArray {
		return r, j.end()
	} else if err != nil {
		return r, j.explain(err)
	}
	if j.raw[0] != '{' {
		return r, refuseLine(j.line(), "write each row as an object, with the columns' names for keys", "the row is not a JSON object")
	}
	var keys []string
	var values []gjson.Result
	gjson.ParseBytes(j.raw).ForEach(func(key, value gjson.Result) bool {
		keys, values = append(keys, key.Str), append(values, value)
		return len(keys) <= maxColumns
	})
	if len(keys) > maxColumns {
		return r, rowTooLong(j.line())
	}
	if !slices.Equal(keys, j.keys) {
		j.keys, j.layout = keys, j.layoutOf(keys)
		if j.layout.duplicated != [columnCount]bool{} {
			return r, j.layout.refuseDuplicates(j.line())
		}
	}
	j.rows++
	for c, i := range j.layout.index {
		if i < 0 { // Spark leaves out a key whose value is null
			r.values[c].Null = true
			continue
		}
		r.values[c] = textOf(values[i])
		j.seen[c] = true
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

// end returns io.EOF, or refuses the file if a column was in none of its rows.
func (j *jsonReader) end() error {
	var all layout
	for c, seen := range j.seen {
		if !seen {
			all.index[c] = -1
		}
	}
	if missing := j.missing(all); j.rows > 0 && len(missing) > 0 {
		return j.refuseMissing(1, missing)
	}
	return io.EOF
}

// explain turns a decoding error into a refusal. It leaves out the decoder's own
// message, which quotes the file.
func (j *jsonReader) explain(err error) error {
	j.raw = j.raw[:0]
	if _, invalid := errors.AsType[*json.SyntaxError](err); invalid {
		return refuseLine(j.line(), "mend it, or "+exportAgain, "the row is not valid JSON")
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return refuseLine(j.line(), exportAgain, "the file is cut off in the middle of a row")
	case errors.Is(err, errRowTooLong):
		return rowTooLong(j.line())
	}
	return err
}
