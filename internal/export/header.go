package export

import (
	"fmt"
	"strings"
	"unicode"
)

// column is one of the WAL's five.
type column int

const (
	colDSID column = iota
	colEditNum
	colTimestamp
	colEdit
	colMetadata
	columnCount
)

var columnNames = [columnCount]string{"ds_id", "edit_num", "timestamp", "edit", "metadata"}

func (c column) String() string { return columnNames[c] }

func (c column) optional() bool { return c == colTimestamp || c == colMetadata }

var usualHeaders = map[string]column{
	"dsid": colDSID, "datasheetid": colDSID,
	"editnum": colEditNum, "editnumber": colEditNum, "editno": colEditNum,
	"timestamp": colTimestamp, "edit": colEdit, "metadata": colMetadata,
}

// alphanumerics reduces Ds Id, DS_ID and dsId to dsid.
func alphanumerics(header string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, header)
}

// How well a header names a column, from worst to best.
const (
	noMatch        = iota
	qualifiedMatch // after dropping a qualifier, as in wal.ds_id
	looseMatch     // but for case and punctuation
	exactMatch     // exactly as given with --column
)

// matchHeader says which column a header names, and how well.
func (s settings) matchHeader(header string) (best column, rank int) {
	plain := alphanumerics(header)
	for c := range columnCount {
		switch given := s.headers[c]; {
		case given == "":
		case given == strings.TrimSpace(header):
			return c, exactMatch
		case plain != "" && alphanumerics(given) == plain:
			best, rank = c, looseMatch
		}
	}
	if rank != noMatch {
		return best, rank
	}
	if c, ok := s.usualColumn(header); ok {
		return c, looseMatch
	}
	if c, ok := s.usualColumn(header[strings.LastIndexByte(header, '.')+1:]); ok {
		return c, qualifiedMatch
	}
	return 0, noMatch
}

// usualColumn returns the column that usually has this header, unless --column
// gives it another.
func (s settings) usualColumn(header string) (column, bool) {
	c, known := usualHeaders[alphanumerics(header)]
	_, overridden := s.headers[c]
	return c, known && !overridden
}

// layout is where a header puts the WAL's columns.
type layout struct {
	index      [columnCount]int  // -1 if absent
	duplicated [columnCount]bool // two headers match equally well
	found      int               // how many of the five are present
	width      int               // how many headers there are
}

func (s settings) layoutOf(headers []string) layout {
	l := layout{index: [columnCount]int{-1, -1, -1, -1, -1}, width: len(headers)}
	var ranks [columnCount]int
	for i, header := range headers {
		switch c, rank := s.matchHeader(header); {
		case rank > ranks[c]:
			if ranks[c] == noMatch {
				l.found++
			}
			ranks[c] = rank
			l.index[c], l.duplicated[c] = i, false
		case rank != noMatch && rank == ranks[c]:
			l.duplicated[c] = true
		}
	}
	return l
}

// missing returns the columns that the file must have and l lacks.
func (s settings) missing(l layout) (columns []column) {
	for c := range columnCount {
		if l.index[c] < 0 && !s.declaredAbsent(c) {
			columns = append(columns, c)
		}
	}
	return columns
}

func (l layout) refuseDuplicates(line int) error {
	for c := range columnCount {
		if l.duplicated[c] {
			return refuseLine(line, fmt.Sprintf("remove one, or choose by its exact spelling with --column %s=HEADER", c), "two columns could be %s", c)
		}
	}
	return nil
}

func (s settings) refuseMissing(line int, columns []column) error {
	var names, flags []string
	var leaveOut string
	for _, c := range columns {
		name := c.String()
		if given := s.headers[c]; given != "" {
			name = fmt.Sprintf("%q (for %s)", given, c)
		}
		names = append(names, name)
		flags = append(flags, fmt.Sprintf("--column %s=HEADER", c))
		if c.optional() {
			leaveOut = ", or leave HEADER empty if the file lacks timestamp or metadata"
		}
	}
	return refuseLine(line, "export all five of the WAL's columns under a header, or give their names with "+strings.Join(flags, " ")+leaveOut,
		"no column is named %s", strings.Join(names, " or "))
}
