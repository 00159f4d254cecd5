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
	// remark matches the lines that tools write among the rows: a comment, a code
	// fence, a rule, a count of rows, a second file's sep= line, and DOS's end mark.
	remark = regexp.MustCompile(`(?i)^(#.*|\x60{3}\w*|[-+=| ]+|\(\d+ rows?( affected)?\)|sep=.?|\x1a)$`)
	// copyEscapes are those of PostgreSQL's COPY in its text format.
	copyEscapes = strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\r`, "\r", `\t`, "\t", `\b`, "\b", `\f`, "\f", `\v`, "\v")
)

// header is the line of a file that is most like a WAL's header.
type header struct {
	layout
	delimiter    byte
	line, offset int
}

// findHeader tries each delimiter on each line by itself, so that a quote in a
// title does no harm.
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

// delimited reads CSV and its kin.
type delimited struct {
	settings
	scanner
	layout layout
	fields []string
}

// newDelimited starts at the header, which next then reads like any repeat of it.
func newDelimited(in *bufio.Reader, s settings, h header) (*delimited, error) {
	_, err := in.Discard(h.offset)
	return &delimited{settings: s, scanner: scanner{in: in, delimiter: h.delimiter, lines: h.line - 1}, layout: h.layout}, err
}

func (d *delimited) line() int { return d.start }

func (d *delimited) next() (r record, err error) {
	for {
		if d.fields, err = d.scanner.next(d.fields); err != nil {
			return r, err
		}
		if blank(d.fields) || blank(d.fields[1:]) && remark.MatchString(strings.TrimSpace(d.fields[0])) {
			continue
		}
		if l, ok := d.asHeader(); ok {
			if err := l.refuseTwins(d.start); err != nil {
				return r, err
			}
			d.layout = l
			continue
		}
		return d.record()
	}
}

func (d *delimited) asHeader() (layout, bool) {
	if i := d.layout.index[colEdit]; i < len(d.fields) && strings.HasPrefix(d.fields[i], "{") {
		return layout{}, false // nearly every row, and far quicker
	}
	l := d.layoutOf(d.fields)
	return l, len(d.missing(l)) == 0
}

func (d *delimited) record() (r record, err error) {
	fields := d.fields
	if len(fields) > d.layout.width && !blank(fields[d.layout.width:]) {
		return r, refuse(d.start, "export again with quotes around fields that hold the delimiter",
			"the row has %d fields and the header has %d", len(fields), d.layout.width)
	}
	id := d.layout.index[colDSID]
	escaped := id < len(fields) && strings.HasPrefix(fields[id], `\\x`)
	for c, i := range d.layout.index {
		switch {
		case i >= len(fields) && d.open:
			return r, refuse(d.start, exportAgain+endWithLineBreak, "the file is cut off after %d of the row's %d fields", len(fields), d.layout.width)
		case i < 0, i >= len(fields), isNull(fields[i]): // spreadsheets leave out empty cells at a row's end
			r.values[c].Null = true
		case escaped:
			r.values[c] = source.Value{Text: copyEscapes.Replace(fields[i])}
		default:
			r.values[c] = source.Value{Text: fields[i]}
		}
		r.atEnd[c] = d.open && i == len(fields)-1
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
