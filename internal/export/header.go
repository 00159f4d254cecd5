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

var spellings = map[string]column{
	"dsid": colDSID, "datasheetid": colDSID,
	"editnum": colEditNum, "editnumber": colEditNum, "editno": colEditNum,
	"timestamp": colTimestamp, "edit": colEdit, "metadata": colMetadata,
}

// letters reduces Ds Id, DS_ID and dsId to dsid.
func letters(header string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, header)
}

// match says which column a header names, and how well: 0 not at all, 1 after
// dropping a qualifier (wal.ds_id), 2 but for its spelling, and 3 as the user
// gave it.
func (s settings) match(header string) (best column, rank int) {
	plain := letters(header)
	for c := range columnCount {
		switch given := s.headers[c]; {
		case given == "":
		case given == strings.TrimSpace(header):
			return c, 3
		case plain != "" && letters(given) == plain:
			best, rank = c, 2
		}
	}
	for i, name := range []string{plain, letters(header[strings.LastIndexByte(header, '.')+1:])} {
		c, known := spellings[name]
		if _, overridden := s.headers[c]; known && !overridden && rank == 0 {
			best, rank = c, 2-i
		}
	}
	return best, rank
}

// layout is where a header puts the WAL's columns.
type layout struct {
	index [columnCount]int // -1 if absent
	twice [columnCount]bool
	found int
	width int
}

func (s settings) layoutOf(headers []string) layout {
	l := layout{index: [columnCount]int{-1, -1, -1, -1, -1}, width: len(headers)}
	var ranks [columnCount]int
	for i, header := range headers {
		switch c, rank := s.match(header); {
		case rank > ranks[c]:
			if ranks[c] == 0 {
				l.found++
			}
			l.index[c], l.twice[c], ranks[c] = i, false, rank
		case rank > 0 && rank == ranks[c]:
			l.twice[c] = true
		}
	}
	return l
}

// missing returns the columns that the file must have and l lacks.
func (s settings) missing(l layout) (columns []column) {
	for c := range columnCount {
		if l.index[c] < 0 && !s.lacks(c) {
			columns = append(columns, c)
		}
	}
	return columns
}

func (l layout) refuseTwins(line int) error {
	for c := range columnCount {
		if l.twice[c] {
			return refuse(line, fmt.Sprintf("remove one, or choose by its exact spelling with --column %s=HEADER", c), "two columns could be %s", c)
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
		names, flags = append(names, name), append(flags, fmt.Sprintf("--column %s=HEADER", c))
		if c.optional() {
			leaveOut = ", or leave HEADER empty if the file lacks timestamp or metadata"
		}
	}
	return refuse(line, "export all five of the WAL's columns under a header, or give their names with "+strings.Join(flags, " ")+leaveOut,
		"no column is named %s", strings.Join(names, " or "))
}
