package warehouse

import (
	"bytes"
	"encoding/hex"
	"errors"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/auditfeed/auditfeed/source"
)

// Value copies a cell.
func Value(cell []byte) source.Value {
	return source.Value{Text: string(cell), Null: cell == nil}
}

var errNotInteger = errors.New("the warehouse gave something else where an integer was due")

// integers parses the leading cells, which may end in a zero fraction.
func integers(cells [][]byte, into ...*int64) error {
	for i, target := range into {
		if n, err := strconv.Atoi(string(cells[i])); err == nil { // the usual case, and a quicker parser
			*target = int64(n)
			continue
		}
		whole, fraction, _ := bytes.Cut(cells[i], []byte("."))
		n, err := strconv.ParseInt(string(whole), 10, 64)
		if err != nil || len(bytes.Trim(fraction, "0")) > 0 {
			return errNotInteger
		}
		*target = n
	}
	return nil
}

// A Part's Stored is one of these marks, then the text of its Key.
const storedBytes, storedText = "x", "t"

// identify gives the DSID and the Stored of a Key's text and IsBinary.
func identify(text, isBinary []byte) (dsID, stored string) {
	if string(isBinary) != "1" {
		return source.DSID(string(text)), storedText + string(text)
	}
	raw, err := hex.DecodeString(string(text))
	if err != nil || len(raw) == 16 || !utf8.Valid(raw) {
		raw = bytes.ToLower(text)
	}
	return source.DSID(string(raw)), storedBytes + string(text)
}

// canHold is false if stored was found in a column of bytes and this is one of text,
// or the other way round.
func (k Key) canHold(stored string) bool {
	if strings.HasPrefix(stored, storedBytes) {
		return k.IsBinary != "0"
	}
	return k.IsBinary != "1"
}

func (k Key) literal(stored string) string {
	if text, ok := strings.CutPrefix(stored, storedBytes); ok {
		return k.Literal(text, true)
	}
	return k.Literal(strings.TrimPrefix(stored, storedText), false)
}

// ParseTime reads a time in UTC. It takes ISO 8601 with a T or a space, where no
// zone means UTC, and a number of seconds, milliseconds, microseconds or
// nanoseconds since 1970, told apart by size. Anything else, and any time
// outside the years 1 to 9999, gives the zero time.
func ParseTime(text []byte) time.Time {
	text = bytes.TrimSpace(text)
	var t time.Time
	if len(text) >= len(time.DateOnly) && text[4] == '-' {
		t = parseISO(text)
	} else {
		t = parseEpoch(string(text))
	}
	t = t.UTC()
	if t.Year() < 1 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}

// parseISO respells the time as RFC 3339, for which time has a fast parser.
func parseISO(text []byte) time.Time {
	date, clock := text[:len(time.DateOnly)], text[len(time.DateOnly):]
	if len(clock) > 0 && (clock[0] == ' ' || clock[0] == 'T') {
		clock = clock[1:]
	}
	end := 0
	for end < len(clock) && (clock[end] == '.' || '0' <= clock[end] && clock[end] <= ':') {
		end++
	}
	offset, ok := parseOffset(bytes.TrimSpace(clock[end:]))
	const midnight = "00:00:00"
	b := append(append(append(make([]byte, 0, 48), date...), 'T'), clock[:end]...)
	if end == 0 || end == len("00:00") {
		b = append(b, midnight[end:]...)
	}
	var t time.Time
	if !ok || t.UnmarshalText(append(b, 'Z')) != nil {
		return time.Time{}
	}
	return t.Add(-offset)
}

// parseOffset reads Z, UTC, +03, +0300 or +03:00, and ignores a name after a number.
func parseOffset(zone []byte) (offset time.Duration, ok bool) {
	switch string(zone) {
	case "", "Z", "UTC", "GMT":
		return 0, true
	}
	digits, name, _ := bytes.Cut(zone[1:], []byte(" "))
	if zone[0] != '+' && zone[0] != '-' || len(digits) == 0 || string(name) == "BC" {
		return 0, false
	}
	for unit := time.Hour; len(digits) > 0; unit /= 60 {
		if len(digits) < 2 || digits[0]-'0' > 5 || digits[1]-'0' > 9 || unit < time.Second {
			return 0, false
		}
		offset += unit * time.Duration((digits[0]-'0')*10+digits[1]-'0')
		digits = bytes.TrimPrefix(digits[2:], []byte(":"))
	}
	if zone[0] == '-' {
		offset = -offset
	}
	return offset, offset.Abs() < 24*time.Hour
}

func parseEpoch(text string) time.Time {
	if strings.ContainsAny(text, "eE") { // a float's text
		f, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return time.Time{}
		}
		text = strconv.FormatFloat(f, 'f', -1, 64)
	}
	whole, fraction, _ := strings.Cut(text, ".")
	n, err := strconv.ParseInt(whole, 10, 64)
	if err != nil || strings.Trim(fraction, "0123456789") != "" {
		return time.Time{}
	}
	billionths, _ := strconv.ParseInt((fraction + "000000000")[:9], 10, 64) // they are digits
	if whole[0] == '-' {
		billionths = -billionths
	}
	// 1e11 is the year 5138 in seconds, and 1973 in milliseconds.
	perSecond := int64(1)
	for size := n / 1e11; size != 0 && perSecond < 1e9; size /= 1000 {
		perSecond *= 1000
	}
	return time.Unix(n/perSecond, (n%perSecond*1e9+billionths)/perSecond)
}
