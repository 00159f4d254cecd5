package deliver

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/auditfeed/auditfeed/consumer"
	"github.com/auditfeed/auditfeed/internal/refusal"
)

// The layouts of a time. One without a zone is in UTC, like every time in a feed.
var layouts = []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

// ParseTime reads the value of a flag: RFC 3339, a date, or a duration before now.
func ParseTime(flag, text string, now time.Time) (time.Time, error) {
	if d, ok := parseAgo(text); ok {
		return now.Add(-d).UTC(), nil
	}
	for _, layout := range layouts {
		if t, err := time.Parse(layout, strings.ToUpper(strings.Replace(text, " ", "T", 1))); err == nil {
			return t.UTC(), nil
		}
	}
	return time.Time{}, refusal.Setting(fmt.Errorf("--%s %.40q is not a time", flag, text),
		"write it as 2026-03-17T14:05:00Z, as 2026-03-17, or as how long ago, such as 90m, 24h or 7d")
}

// ParsePeriod reads the values of --from and --until. One that is empty gives the zero time.
func ParsePeriod(fromText, untilText string, now time.Time) (from, until time.Time, err error) {
	if fromText != "" {
		from, err = ParseTime("from", fromText, now)
	}
	if err == nil && untilText != "" {
		until, err = ParseTime("until", untilText, now)
	}
	return from, until, err
}

// IsRelative reports whether the time that text names depends on the clock.
func IsRelative(text string) bool {
	_, ok := parseAgo(text)
	return ok
}

var ago = regexp.MustCompile(`^-?(?:(\d{1,4})d)?(\d[\d.a-z]*[a-z])?(?: ago)?$`)

// parseAgo is time.ParseDuration with days.
func parseAgo(text string) (d time.Duration, ok bool) {
	m := ago.FindStringSubmatch(text)
	if m == nil || m[1]+m[2] == "" {
		return 0, false
	}
	days, _ := strconv.Atoi(m[1]) // zero if there are none
	d, err := time.ParseDuration("0s" + m[2])
	d += time.Duration(days) * 24 * time.Hour
	return d, err == nil && d >= 0
}

// Start is where a partition with no position is read from. The zero Start is
// its beginning.
type Start struct {
	Latest bool
	// Since is a time of publishing.
	Since time.Time
}

// ParseStart reads the value of --start.
func ParseStart(text string, now time.Time) (Start, error) {
	switch strings.ToLower(text) {
	case "", "earliest":
		return Start{}, nil
	case "latest":
		return Start{Latest: true}, nil
	}
	since, err := ParseTime("start", text, now)
	if err != nil {
		err = fmt.Errorf("%w; or give earliest or latest", err)
	}
	return Start{Since: since}, err
}

func (s Start) apply(o *consumer.Options) { o.Latest, o.Since = s.Latest, s.Since }
