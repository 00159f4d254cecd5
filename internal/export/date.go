package export

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// orders is a set of the ways to read a date of three numbers.
type orders uint8

const (
	dmy orders = 1 << iota
	mdy
	ymd
)

// dateOrders gives the place of the year, month and day in each order.
var dateOrders = []struct {
	order            orders
	name             string
	year, month, day int
}{{dmy, "dmy", 2, 1, 0}, {mdy, "mdy", 2, 0, 1}, {ymd, "ymd", 0, 1, 2}}

// monthNames are in English, German, French, Spanish, Italian, Portuguese and Dutch.
var monthNames = [12]string{
	"january januar jänner janvier enero gennaio janeiro januari",
	"february februar février fevrier febrero febbraio fevereiro februari",
	"march märz maerz mrz mars marzo março maart mrt",
	"april avril abril aprile",
	"may mai mayo maggio maio mei",
	"june juni juin junio giugno junho",
	"july juli juillet julio luglio julho",
	"august août aout agosto augustus",
	"september septembre septiembre settembre setembro",
	"october oktober octobre octubre ottobre outubro",
	"november novembre noviembre novembro",
	"december dezember décembre diciembre dicembre dezembro",
}

// ignoredWords are the other words that a date may hold. Any word beyond them might
// be a zone, so it is not passed over.
const ignoredWords = " t at um de à uhr st nd rd th er 年 月 日 mon tue tues wed thu thur thurs fri sat sun " +
	"monday tuesday wednesday thursday friday saturday sunday montag dienstag mittwoch donnerstag freitag samstag sonntag " +
	"lundi mardi mercredi jeudi vendredi samedi dimanche "

var dateToken = regexp.MustCompile(`\d+|\pL+|[^-/.,\s]`)

// monthOf returns 0 unless word starts the name of exactly one month.
func monthOf(word string) (month int) {
	for i, names := range monthNames {
		if len(word) >= 3 && strings.Contains(" "+names, " "+word) {
			if month != 0 {
				return 0
			}
			month = i + 1
		}
	}
	return month
}

// candidateDays returns the day that text means in each order that it can be read in.
// fixed is true if the text itself shows its order, as ISO 8601 and month names do.
func candidateDays(text string, given orders) (days map[orders]time.Time, fixed bool) {
	var parts []string
	month := 0
	for _, token := range dateToken.FindAllString(strings.ToLower(text), -1) {
		switch {
		case token[0] >= '0' && token[0] <= '9':
			parts = append(parts, token)
		case strings.Contains(ignoredWords, " "+token+" "):
		case month == 0 && monthOf(token) != 0:
			month = monthOf(token)
		default:
			return nil, false
		}
	}
	possible := dmy | mdy | ymd
	if month != 0 && len(parts) == 2 {
		parts = slices.Insert(parts, 1, fmt.Sprint(month))
		possible, fixed = dmy, true
		if given == ymd && len(parts[2]) <= 2 {
			possible = ymd
		}
	} else if month != 0 || len(parts) != 3 {
		return nil, false
	}
	if len(parts[0]) == 4 {
		possible, fixed = ymd, true
	}
	days = map[orders]time.Time{}
	for _, o := range dateOrders {
		if day, ok := calendarDay(parts[o.year], parts[o.month], parts[o.day]); ok && possible&o.order != 0 {
			days[o.order] = day
		}
	}
	return days, fixed
}

func calendarDay(year, month, day string) (time.Time, bool) {
	if len(year) == 2 {
		year = "20" + year
	}
	t := time.Date(atoi(year), time.Month(atoi(month)), atoi(day), 0, 0, 0, 0, time.UTC)
	return t, len(year) == 4 && len(month) <= 2 && len(day) <= 2 && int(t.Month()) == atoi(month) && t.Day() == atoi(day)
}

// uniqueDay returns the day, if all the orders in allowed that fit give the same one.
func uniqueDay(days map[orders]time.Time, allowed orders) (day time.Time, ok bool) {
	for order, d := range days {
		if allowed&order != 0 {
			if ok && !d.Equal(day) {
				return day, false
			}
			day, ok = d, true
		}
	}
	return day, ok
}

func (s settings) readDate(text string, wholeFile conventionsFunc) (time.Time, error) {
	days, fixed := candidateDays(text, s.order)
	if len(days) == 0 {
		return time.Time{}, errNotATime
	}
	allowed := dmy | mdy | ymd
	if s.order != 0 && !fixed {
		allowed = s.order
	}
	if day, ok := uniqueDay(days, allowed); ok {
		return day, nil
	}
	cause := "does not fit the order that was given"
	if s.order == 0 {
		c, err := wholeFile()
		if err != nil {
			return time.Time{}, err
		}
		if day, ok := uniqueDay(days, c.orders); ok {
			return day, nil
		}
		cause = "can be read in more than one order, and the other rows do not settle it"
	}
	var flags []string
	for _, o := range dateOrders {
		if day, ok := days[o.order]; ok {
			flags = append(flags, fmt.Sprintf("--date-order %s for %s", o.name, day.Format("2 January 2006")))
		}
	}
	return time.Time{}, &valueError{fmt.Sprintf("the date %s %s", strings.Trim(text, " ,"), cause), "pass " + strings.Join(flags, ", or ")}
}

func (c *conventions) observeTime(text string) {
	date, _, _ := splitTime(text) // a bad clock is refused when its row is read
	if days, fixed := candidateDays(date, 0); len(days) > 0 && !fixed {
		var fit orders
		for order := range days {
			fit |= order
		}
		c.orders &= fit
	}
}
