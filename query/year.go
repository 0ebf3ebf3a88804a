package query

import (
	"fmt"
	"strings"
	"time"
)

// yearSpan is the first year that has too many digits.
const yearSpan = 1_000_000_000

func hasFourDigits(year int) bool { return 0 <= year && year <= 9999 }

func appendFourDigits(dst []byte, year int) []byte {
	return append(dst, byte('0'+year/1000), byte('0'+year/100%10), byte('0'+year/10%10), byte('0'+year%10))
}

// cutYear returns the year that begins s, which is not empty, and what follows it without the era. 1 BC is
// the year 0. Besides four digits, a year is written:
//
//   - by PostgreSQL, with up to seven digits, or with four and " BC" at the end of s;
//   - by ISO 8601, with a sign and up to nine digits, if it is not one of 0 to 9999.
//
// A sign or a fifth digit counts only before a time of day, since codes and phone numbers look like such dates.
//
// Package predicate knows these spellings too, since it must tell where the times with some prefix lie.
func cutYear(s string) (year int, rest string, ok bool) {
	start := 0
	if s[0] == '+' || s[0] == '-' {
		start = 1
	}
	end := start
	for end < len(s) && end < start+9 && '0' <= s[end] && s[end] <= '9' {
		end++
	}
	if end < start+4 || !strings.HasPrefix(s[end:], "-") {
		return 0, "", false
	}
	year, rest = number(s[start:end]), s[end:]
	switch era := len(rest) - len(" BC"); {
	case end > 4 && len(rest) <= len("-01-02"):
		return 0, "", false
	case s[0] == '-':
		return -year, rest, year > 0
	case s[0] == '+':
		return year, rest, year > 9999
	case end > 4:
		return year, rest, end <= 7 && s[0] != '0'
	case era > 0 && rest[era] == ' ' && strings.EqualFold(rest[era:], " BC"):
		return 1 - year, rest[:era], year > 0
	default:
		return year, rest, true
	}
}

// timeValue spells a time in RFC 3339, or as JavaScript does if its year has not four digits.
func timeValue(t time.Time) (Value, error) {
	t = t.UTC()
	text := t.Format(time.RFC3339Nano)
	if !hasFourDigits(t.Year()) {
		text = fmt.Sprintf("%+07d", t.Year()) + t.Format("-01-02T15:04:05.999999999Z")
	}
	value := stringValue(text)
	if !value.isTime {
		return Value{}, invalid("the year of %s has more than nine digits; use a nearer time, or leave out the bound", text)
	}
	value.kind = Time
	return value, nil
}

// parseTime reads RFC 3339, with any year that [cutYear] takes.
func parseTime(text string) (t time.Time, ok bool) {
	if text == "" {
		return t, false
	}
	year, rest, ok := cutYear(text)
	// Package time reads only four digits, so it gets a year with the same calendar.
	alike := 2000 + year%400
	if !ok || t.UnmarshalText(append(appendFourDigits(nil, alike), rest...)) != nil {
		return t, false
	}
	return t.UTC().AddDate(year-alike, 0, 0), true
}
