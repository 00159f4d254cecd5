package export

import (
	"bufio"
	"bytes"
	"regexp"
	"strings"

	"github.com/auditfeed/auditfeed/source"
)

// maxTitleLines is how many lines may come before the header.
const maxTitleLines = 100

var (
	sepLine = regexp.MustCompile(`(?i)^\x{FEFF}?"?sep=([\t -~])`)
	lineEnd = regexp.MustCompile(`\r\r\n|\r\n?|\n`)
	// nonDataLine matches the lines that tools write among the rows: a comment, a code
	// fence, a rule, a count of rows, a second file's sep= line, and DOS's end mark.
	nonDataLine = regexp.MustCompile(`(?i)^(#.*|\x60{3}\w*|[-+=| ]+|\(\d+ rows?( affected)?\)|sep=.?|\x1a)$`)
	// copyEscapes are those of PostgreSQL's COPY in its text format.
	copyEscapes = strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\r`, "\r", `\t`, "\t", `\b`, "\b", `\f`, "\f", `\v`, "\v")
)

// header is the line of a file that is most like a WAL's header.
type header struct {
	layout
	delimiter    byte
	line, offset int
}

// findHeader returns the first line that names every column or, failing that, the
// one that names the most. It tries each delimiter on each line by itself, so that
// an unclosed quote in a title line does not swallow the header.
func (s settings) findHeader(head []byte) header {
	delimiters := []byte(",;\t|")
	if m := sepLine.FindSubmatch(head); m != nil {
		delimiters = append([]byte{m[1][0]}, delimiters...)
	}
	best, offset := header{layout: s.layoutOf(nil), line: 1}, 0
	for i, end := range append(lineEnd.FindAllIndex(head, maxTitleLines+1), []int{len(head), len(head)}) {
		for _, d := range delimiters {
			line := scanner{in: bufio.NewReader(bytes.NewReader(head[offset:end[0]])), delimiter: d}
			fields, _ := line.next(nil) // a line that does not split has no fields
			if l := s.layoutOf(fields); l.found > best.found {
				best = header{l, d, i + 1, offset}
			}
		}
		if len(s.missing(best.layout)) == 0 {
			break
		}
		offset = end[1]
	}
	return best
}

// delimitedReader reads CSV, TSV and the like.
type delimitedReader struct {
	settings
	scanner
	layout layout
	fields []string
}

// newDelimitedReader skips the title lines. next treats the header as it treats one that
// is repeated further down.
func newDelimitedReader(in *bufio.Reader, s settings, h header) (*delimitedReader, error) {
	_, err := in.Discard(h.offset)
	return &delimitedReader{settings: s, scanner: scanner{in: in, delimiter: h.delimiter, lines: h.line - 1}, layout: h.layout}, err
}

func (d *delimitedReader) line() int { return d.start }

func (d *delimitedReader) next() (r record, err error) {
	for {
		d.fields, err = d.scanner.next(d.fields)
		if err != nil {
			return r, err
		}
		if allBlank(d.fields) || allBlank(d.fields[1:]) && nonDataLine.MatchString(strings.TrimSpace(d.fields[0])) {
			continue
		}
		if l, ok := d.asHeader(); ok {
			if err := l.refuseDuplicates(d.start); err != nil {
				return r, err
			}
			d.layout = l
			continue
		}
		return d.record()
	}
}

// asHeader reports whether the current row is a header. Files that were joined end
// to end have several, perhaps with their columns in different orders.
func (d *delimitedReader) asHeader() (layout, bool) {
	if i := d.layout.index[colEdit]; i < len(d.fields) && strings.HasPrefix(d.fields[i], "{") {
		return layout{}, false // nearly every row, and far quicker
	}
	l := d.layoutOf(d.fields)
	return l, len(d.missing(l)) == 0
}

func (d *delimitedReader) record() (r record, err error) {
	fields := d.fields
	if len(fields) > d.layout.width && !allBlank(fields[d.layout.width:]) {
		return r, refuseLine(d.start, "export again with quotes around fields that hold the delimiter",
			"the row has %d fields and the header has %d", len(fields), d.layout.width)
	}
	// A doubled backslash before ds_id's hex shows that PostgreSQL's COPY wrote the row.
	id := d.layout.index[colDSID]
	escaped := id < len(fields) && strings.HasPrefix(fields[id], `\\x`)
	for c, i := range d.layout.index {
		switch {
		case i >= len(fields) && d.unterminated:
			return r, refuseLine(d.start, exportAgain+endWithLineBreak, "the file is cut off after %d of the row's %d fields", len(fields), d.layout.width)
		case i < 0, i >= len(fields), isNull(fields[i]): // spreadsheets leave out empty cells at a row's end
			r.values[c].Null = true
		case escaped:
			r.values[c] = source.Value{Text: copyEscapes.Replace(fields[i])}
		default:
			r.values[c] = source.Value{Text: fields[i]}
		}
		r.unterminated[c] = d.unterminated && i == len(fields)-1
	}
	return r, nil
}

func isNull(field string) bool {
	switch strings.TrimSpace(field) {
	case "", `\N`, `\\N`, "NULL", "null", "(null)", "[NULL]":
		return true
	}
	return false
}
