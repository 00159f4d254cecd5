package rowversion

import (
	"encoding/json"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/auditfeed/auditfeed/internal/optional"
	"github.com/auditfeed/auditfeed/source"
)

// SameValue reports whether an entry and a data table give one value, which a
// warehouse may spell in its own way unless it is text.
func SameValue(logged, stored optional.Value[string], valueType string) bool {
	a, b := logged.V, stored.V
	switch {
	case logged == stored:
		return true
	case !logged.OK || !stored.OK || strings.EqualFold(valueType, "text") || strings.EqualFold(valueType, "string"):
		return false
	case a == "true" && b == "1" || a == "false" && b == "0":
		return true
	}
	return sameNumber(a, b) || sameTime(a, b) || sameJSON(a, b)
}

func sameNumber(a, b string) bool {
	x, ok := parseDecimal(a)
	y, alsoOK := parseDecimal(b)
	return ok && alsoOK && x == y
}

// A decimal is digits times a power of ten, in the one form that has no zeros
// at either end.
type decimal struct {
	negative bool
	digits   string
	exponent int64
}

func parseDecimal(text string) (d decimal, ok bool) {
	text, d.negative = strings.CutPrefix(text, "-")
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		var err error
		d.exponent, err = strconv.ParseInt(text[i+1:], 10, 32)
		if err != nil {
			return d, false
		}
		text = text[:i]
	}
	whole, fraction, _ := strings.Cut(text, ".")
	digits := whole + fraction
	if digits == "" || strings.Trim(digits, "0123456789") != "" {
		return d, false
	}
	d.digits = strings.TrimRight(digits, "0")
	d.exponent += int64(len(whole) - len(d.digits))
	d.digits = strings.TrimLeft(d.digits, "0")
	if d.digits == "" {
		return decimal{}, true
	}
	return d, true
}

// sameTime also reads a logged number as milliseconds since 1970.
func sameTime(logged, stored string) bool {
	y, ok := parseTime(stored)
	if !ok {
		return false
	}
	if millis, err := strconv.ParseInt(logged, 10, 64); err == nil {
		return time.UnixMilli(millis).Equal(y)
	}
	x, ok := parseTime(logged)
	return ok && x.Equal(y)
}

func parseTime(text string) (time.Time, bool) {
	text = strings.Replace(text, " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// sameJSON ignores white space and the order of keys.
func sameJSON(a, b string) bool {
	var values [2]any
	for i, text := range []string{a, b} {
		d := json.NewDecoder(strings.NewReader(text))
		d.UseNumber()
		if !json.Valid([]byte(text)) || d.Decode(&values[i]) != nil {
			return false
		}
	}
	return reflect.DeepEqual(values[0], values[1])
}

// differentIDs reports whether two row ids are UUIDs, and differ. Ids of other
// forms could be two spellings of one.
func differentIDs(a, b string) bool {
	return a != b && uuid.Validate(a) == nil && uuid.Validate(b) == nil && source.DSID(a) != source.DSID(b)
}
