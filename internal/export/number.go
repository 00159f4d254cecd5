package export

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// decimal is a number as digits, so that none is lost to a float.
type decimal struct {
	whole    string // with its sign
	fraction string
	// rounded is true if an exponent stands for digits that the file does not have.
	rounded bool
}

// numberForms are by decimal mark. Groups have three digits, or two as in India.
var numberForms = map[byte]*regexp.Regexp{'.': numberForm(`\.`, `,`), ',': numberForm(`,`, `.`)}

func numberForm(mark, group string) *regexp.Regexp {
	group = `[` + group + ` '’\x{A0}\x{2009}\x{202F}]`
	return regexp.MustCompile(`^([-+]?)(\d+|[1-9]\d{0,2}(?:` + group + `\d{2,3})*` + group + `\d{3})(?:` + mark + `(\d*))?(?:[eE]\+?(\d{1,2}))?$`)
}

func readDecimal(text string, mark byte) (d decimal, ok bool) {
	m := numberForms[mark].FindStringSubmatch(text)
	if m == nil || m[4] != "" && alphanumerics(m[2]) != m[2] { // groups never go with an exponent
		return d, false
	}
	d.whole, d.fraction = m[1]+alphanumerics(m[2]), m[3]
	if shift, _ := strconv.Atoi(m[4]); shift > 0 { // no exponent is a shift of 0
		// R and Java write a round number so (1e+05, 1.0E7) and lose nothing. A
		// spreadsheet does it from twelve digits on, and keeps only the first few.
		exact := shift < 11 && (d.fraction == "" || d.fraction == "0")
		d.rounded = len(d.fraction) < shift && !exact
		digits := d.fraction + strings.Repeat("0", max(0, shift-len(d.fraction)))
		d.whole, d.fraction = d.whole+digits[:shift], digits[shift:]
	}
	return d, true
}

func lostDigitsError(c column) error {
	return &valueError{fmt.Sprintf("%s is in scientific notation, and has lost digits", c), "export again, and format the column as text before a spreadsheet saves it"}
}

// readEditNum returns false for what is no whole number of 64 bits.
func (s settings) readEditNum(text string, wholeFile conventionsFunc) (n int64, ok bool, err error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, true, nil
	}
	mark := s.decimal
	if mark == 0 {
		mark, err = decimalMark(text, wholeFile)
		if err != nil {
			return 0, false, err
		}
	}
	d, ok := readDecimal(text, mark)
	if d.rounded {
		return 0, false, lostDigitsError(colEditNum)
	}
	n, err = strconv.ParseInt(d.whole, 10, 64)
	return n, ok && err == nil && strings.Trim(d.fraction, "0") == "", nil
}

// decimalMark works out the mark from the number, or else from the file's other rows.
func decimalMark(text string, wholeFile conventionsFunc) (byte, error) {
	asPoint, point := readDecimal(text, '.')
	asComma, comma := readDecimal(text, ',')
	switch {
	case !comma || asPoint == asComma:
		return '.', nil
	case !point:
		return ',', nil
	}
	c, err := wholeFile()
	switch {
	case err != nil:
		return 0, err
	case c.comma && !c.point:
		return ',', nil
	case c.point && !c.comma:
		return '.', nil
	case strings.Contains(text, ",") && c.noDecimals:
		// A file that writes 2 as 2,000 has no 7, and no 1,234.
		return '.', nil
	}
	return 0, &valueError{
		fmt.Sprintf("edit_num %s may have a thousands separator or a decimal mark, and no other row settles it", text),
		"say which mark the file uses for decimals with --decimal point or --decimal comma",
	}
}

func (c *conventions) observeNumber(text string) {
	if _, err := strconv.ParseInt(text, 10, 64); err == nil {
		c.noDecimals = true
		return
	}
	asPoint, point := readDecimal(text, '.')
	asComma, comma := readDecimal(text, ',')
	c.noDecimals = c.noDecimals || point && comma && strings.Trim(asComma.fraction, "0") != ""
	// An unusable number such as 2.5 says nothing of how the whole numbers are written.
	c.point = c.point || point && !comma && strings.Trim(asPoint.fraction, "0") == ""
	c.comma = c.comma || comma && !point && strings.Trim(asComma.fraction, "0") == ""
}
