package query

import (
	"fmt"
	"strings"
	"time"
)

// stringValue returns a string as a value, and works out its instant if it is a time.
func stringValue(s string) Value {
	if len(s) < len(time.DateOnly) {
		return Value{kind: String, text: s}
	}
	if year, rest, ok := cutYear(s); ok {
		var room [len("2006-01-02T15:04:05.999999999")]byte
		if instant, ok := appendInstant(room[:0], year, rest); ok {
			return Value{kind: String, isTime: true, whole: int64(len(s)), text: s + string(instant)}
		}
	}
	return Value{kind: String, text: s}
}

// appendInstant appends the text that a time compares as, if what follows the year makes it one. That is the
// time in UTC, with no zone and no zeros at the end of its fraction, since such texts sort as their instants
// do. Index entries hold it, so it is part of the stored formats.
func appendInstant(dst []byte, year int, rest string) ([]byte, bool) {
	if !fits(rest, "-00-00") {
		return nil, false
	}
	date, clock := rest[:len("-01-02")], rest[len("-01-02"):]
	switch len(clock) {
	case 0:
		clock = "T00:00:00"
	case len("T15:04"):
		clock += ":00"
	}
	if !strings.Contains("Tt ", clock[:1]) || !fits(clock[1:], "00:00:00") {
		return nil, false
	}
	month, day := time.Month(number(date[1:3])), number(date[4:])
	hour, minute, second := number(clock[1:3]), number(clock[4:6]), clock[7:9]
	fraction, zone := cutFraction(clock[9:])
	east, ok := secondsEast(zone)
	// A day that its month lacks would be carried into another month.
	if !ok || hour > 23 || minute > 59 || second > "60" || time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Month() != month {
		return nil, false
	}
	switch {
	case east == 0 && hasFourDigits(year):
		dst = append(append(append(appendFourDigits(dst, year), date...), 'T'), clock[1:7]...)
	case east%60 == 0:
		dst = appendMinute(dst, time.Date(year, month, day, hour, minute, -east, 0, time.UTC))
	default: // PostgreSQL gives such an offset to a time from before its place had a standard zone
		t := time.Date(year, month, day, hour, minute, number(second)-east, 0, time.UTC)
		return append(t.AppendFormat(appendMinute(dst, t), "05"), fraction...), second != "60"
	}
	// Copying the seconds gives a leap second its place.
	return append(append(dst, second...), fraction...), true
}

// appendMinute appends a time up to its seconds. A year that has not four digits goes just past those that
// have, behind a byte that no string has, so that no string equals it or falls among such years.
func appendMinute(dst []byte, t time.Time) []byte {
	switch year := t.Year(); {
	case year < 0:
		dst = append(dst, fmt.Sprintf("0000-01-00\xff%010d", yearSpan+year)...)
	case year > 9999:
		dst = append(dst, fmt.Sprintf("9999-12-32\xff%010d", year)...)
	default:
		dst = appendFourDigits(dst, year)
	}
	return t.AppendFormat(dst, "-01-02T15:04:")
}

// cutFraction returns the fraction that begins s, as far as it counts nanoseconds, and what follows it.
func cutFraction(s string) (fraction, rest string) {
	if !fits(s, ".0") {
		return "", s
	}
	end := 1
	for fits(s[end:], "0") {
		end++
	}
	return strings.TrimRight(s[:min(end, len(".999999999"))], ".0"), s[end:]
}

func secondsEast(zone string) (east int, ok bool) {
	if zone == "" || zone == "Z" || zone == "z" {
		return 0, true
	}
	var minutes, seconds int
	switch offset := zone[1:]; {
	case len(offset) == len("07") && fits(offset, "00"):
	case len(offset) == len("0700") && fits(offset, "0000"), len(offset) == len("07:00") && fits(offset, "00:00"):
		minutes = number(offset[len(offset)-2:])
	case len(offset) == len("07:00:00") && fits(offset, "00:00:00"):
		minutes, seconds = number(offset[3:5]), number(offset[6:])
	default:
		return 0, false
	}
	hours := number(zone[1:3])
	east = (hours*60+minutes)*60 + seconds
	if zone[0] == '-' {
		east = -east
	}
	return east, (zone[0] == '+' || zone[0] == '-') && hours <= 23 && minutes <= 59 && seconds <= 59
}

// fits reports whether s begins as shape does, in which a zero stands for any digit.
func fits(s, shape string) bool {
	if len(s) < len(shape) {
		return false
	}
	for i := range len(shape) {
		if s[i] != shape[i] && (shape[i] != '0' || s[i] < '0' || s[i] > '9') {
			return false
		}
	}
	return true
}

func number(digits string) (n int) {
	for i := range len(digits) {
		n = n*10 + int(digits[i]-'0')
	}
	return n
}
