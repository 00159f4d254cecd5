package export

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var errNotATime = &valueError{"timestamp is not a date and time in any known form", "export it in ISO 8601, as 2026-03-17T14:05:00Z, or name another column with --column timestamp=HEADER"}

var (
	compactTime = regexp.MustCompile(`^((?:19|20)\d\d)(\d\d)(\d\d)(?:[T _-]?(\d\d)(\d\d)(\d\d)([.,]\d+)?(Z|[-+]\d{2,4})?)?$`)
	dottedTime  = regexp.MustCompile(`^(.+ \d{1,2})\.(\d\d)\.(\d\d(?:\.\d+)?(?: .*)?)$`)
	// timeOfDayForm finds the time of day, and takes its zone from what follows.
	timeOfDayForm = regexp.MustCompile(`(?i)(?:^|[^\d:])(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,:](\d+))?)? ?(?:([ap])\.? ?m\b\.?)?` +
		` ?(?:(?:utc|gmt)? ?([-+])(\d\d?)(?::?(\d\d))?\b(?: ?\(.*\)| ?\[.*\]| [a-z]{3,5}$| [-+]\d+$)?|\[?([a-z]+(?:/[\w+-]+)+|(?-i:[A-Z]{1,5})\b|utc|z\b)\]?)?`)
	oddSpaces = strings.NewReplacer("\u00a0", " ", "\u202f", " ", "\u2212", "-")
)

// timeOfDay has its zone too, if the text names one.
type timeOfDay struct {
	hour, minute, second, nanos int
	offset                      *time.Location
	zoneName                    string
}

// atoi is for digits that a pattern has matched. No digits are 0.
func atoi(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

func nanos(fraction string) int { return atoi((fraction + "000000000")[:9]) }

// splitTime splits a timestamp into the text of its date, and its time of day.
func splitTime(text string) (date string, c timeOfDay, ok bool) {
	text = strings.Join(strings.Fields(oddSpaces.Replace(text)), " ")
	if m := compactTime.FindStringSubmatch(text); m != nil {
		text = strings.Join(m[1:4], "-")
		if m[4] != "" {
			text += " " + strings.Join(m[4:7], ":") + m[7] + m[8]
		}
	}
	if !strings.Contains(text, ":") {
		text = dottedTime.ReplaceAllString(text, "$1:$2:$3")
	}
	at := timeOfDayForm.FindStringSubmatchIndex(text)
	if at == nil {
		return text, c, true
	}
	group := func(i int) string { return text[max(0, at[2*i]):max(0, at[2*i+1])] }
	c = timeOfDay{hour: atoi(group(1)), minute: atoi(group(2)), second: atoi(group(3)), nanos: nanos(group(4)), zoneName: group(9)}
	if half := strings.ToLower(group(5)); half != "" {
		if c.hour > 12 {
			return "", c, false
		}
		c.hour %= 12
		if half == "p" {
			c.hour += 12
		}
	}
	if group(6) != "" {
		c.offset = time.FixedZone("", atoi(group(6)+"1")*(atoi(group(7))*3600+atoi(group(8))*60))
	}
	return text[:at[2]] + " " + text[at[1]:], c, c.hour < 24 && c.minute < 60 && c.second < 60 && atoi(group(7)) <= 18 && atoi(group(8)) < 60
}

func (p *parser) readTime(text string, wholeFile conventionsFunc) (time.Time, error) {
	t, err := p.readAnyTime(text, wholeFile)
	if year := t.UTC().Year(); err == nil && (year < 0 || year > 9999) { // RFC 3339 cannot write it
		return t, errNotATime
	}
	return t, err
}

func (p *parser) readAnyTime(text string, wholeFile conventionsFunc) (time.Time, error) {
	for _, layout := range []string{time.RFC3339Nano, "2006-01-02 15:04:05 -0700"} { // the common ones, quickly
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	for _, mark := range []byte(".,") {
		if d, ok := readDecimal(text, mark); ok && !compactTime.MatchString(text) {
			return p.readNumericTime(d)
		}
	}
	dateText, c, ok := splitTime(text)
	if !ok {
		return time.Time{}, errNotATime
	}
	day, err := p.readDate(dateText, wholeFile)
	if err != nil {
		return time.Time{}, err
	}
	wall := day.Add(time.Duration(c.hour*3600+c.minute*60+c.second)*time.Second + time.Duration(c.nanos))
	switch {
	case c.offset != nil:
		return p.inZone(wall, c.offset), nil
	case c.zoneName != "":
		return p.inNamedZone(wall, c.zoneName)
	}
	return p.inZone(wall, p.zone), nil
}

// readNumericTime reads days as a spreadsheet counts them, or a Unix time. From 2001
// to 2286 each unit has a number of digits to itself.
func (p *parser) readNumericTime(d decimal) (time.Time, error) {
	digits := d.whole + d.fraction
	switch {
	case d.rounded:
		return time.Time{}, lostDigitsError(colTimestamp)
	case strings.ContainsAny(d.whole, "+-"):
	case len(d.whole) == 5:
		// A day's eighth decimal is under a millisecond; with fewer, milliseconds are noise.
		unit := time.Millisecond
		if len(d.fraction) < 8 {
			unit = time.Second
		}
		partOfDay := time.Duration(nanos(d.fraction) * 24 * 60 * 60)
		return p.inZone(time.Date(1899, time.December, 30+atoi(d.whole), 0, 0, 0, 0, time.UTC).Add(partOfDay.Round(unit)), p.zone), nil
	case len(d.whole) == 10, len(d.whole) == 13, len(d.whole) == 16, len(d.whole) == 19:
		seconds, err := strconv.ParseInt(digits[:10], 10, 64)
		return time.Unix(seconds, int64(nanos(digits[10:]))), err
	}
	return time.Time{}, errNotATime
}

// possibleInstants returns when clocks in zone showed wall, whose own zone is UTC: twice
// in the hour that they go back, and never in the hour that they skip.
func possibleInstants(wall time.Time, zone *time.Location) (found []time.Time) {
	for _, near := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		_, offset := wall.Add(near).In(zone).Zone()
		t := wall.Add(-time.Duration(offset) * time.Second).In(zone)
		if _, actual := t.Zone(); actual == offset && (len(found) == 0 || !found[0].Equal(t)) {
			found = append(found, t)
		}
	}
	return found
}

// inZone returns when clocks in zone showed wall. In an hour that a change of the
// clocks skips or repeats, it uses the offset from before the change. No flag could
// resolve such a time, so it warns and does not refuse.
func (p *parser) inZone(wall time.Time, zone *time.Location) time.Time {
	found := possibleInstants(wall, zone)
	if len(found) == 1 {
		return found[0]
	}
	if !p.warned {
		p.warned = true
		p.log.Warn("the export has times with no offset in an hour when the clocks changed, which may be read an hour out; export in UTC to avoid it",
			"first", wall.Format(time.DateTime), "zone", zone.String())
	}
	_, offset := wall.Add(-24 * time.Hour).In(zone).Zone()
	return wall.Add(-time.Duration(offset) * time.Second)
}

// zoneHours has the abbreviations with one meaning in practice; CST, IST and BST have several.
var zoneHours = map[string]time.Duration{
	"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9,
	"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
}

func (p *parser) inNamedZone(wall time.Time, name string) (time.Time, error) {
	if strings.Contains(name, "/") {
		if p.lastZone.String() != name {
			zone, err := time.LoadLocation(name)
			if err != nil {
				return time.Time{}, errNotATime
			}
			p.lastZone = zone
		}
		return p.inZone(wall, p.lastZone), nil
	}
	for _, t := range possibleInstants(wall, p.zone) {
		if abbreviation, _ := t.Zone(); abbreviation == name {
			return t, nil
		}
	}
	if hours, ok := zoneHours[strings.ToUpper(name)]; ok {
		return wall.Add(-hours * time.Hour), nil
	}
	return time.Time{}, &valueError{fmt.Sprintf("the time zone %s is unknown or has several meanings", name), "name it with --time-zone NAME, such as America/Chicago"}
}
