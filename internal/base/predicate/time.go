package predicate

import (
	"strings"
	"time"

	"github.com/claimcache/claimcache/query"
)

// A time is written with its local date, and compares by its instant. No offset is as long as a day, so
// the date in its text is at most one day from its date in UTC.

// Dates returns each date that the text of a time can begin with, if it equals the time v. They are in order.
func Dates(v query.Value) (dates []string) {
	utc := v.Canonical().String()
	month, _ := time.Parse("2006-01", utc[:len("2006-01")]) // every instant has a real month
	for _, shift := range []int{-1, 0, 1} {
		if date := month.AddDate(0, 0, dayOf(utc)-1+shift); 0 <= date.Year() && date.Year() <= 9999 {
			dates = append(dates, date.Format(time.DateOnly))
		}
	}
	return dates
}

func dayOf(date string) int { return int(date[8]-'0')*10 + int(date[9]-'0') }

// mayBeginTime reports whether the text of a time might begin with prefix. The empty one does not count.
func mayBeginTime(prefix string) bool {
	const digit = "0123456789"
	allowed := [...]string{digit, digit, digit, digit, "-", digit, digit, "-", digit, digit, "Tt "}
	for i := range min(len(prefix), len(allowed)) {
		if strings.IndexByte(allowed[i], prefix[i]) < 0 {
			return false
		}
	}
	return prefix != ""
}

// aroundDates returns a span that has every string which begins with prefix, and every time whose text does.
func aroundDates(prefix string) Span {
	prefix = prefix[:min(len(prefix), len(time.DateOnly))]
	span := Span{Before(text(prefix)), Before(text(prefix + "\xff"))}
	// What the prefix lacks of a date is filled in with the least digits and the greatest.
	if before := dateNear(prefix+"0000-00-00"[len(prefix):], -1); Before(before).compare(span.Lo) < 0 {
		span.Lo = Before(before)
	}
	if after := dateNear(prefix+"9999-99-99"[len(prefix):], 2); Before(after).compare(span.Hi) > 0 {
		span.Hi = Before(after)
	}
	return span
}

// dateNear returns the midnight that is some days from the real date nearest to digits. Beyond the years
// of four digits it returns a string that is past every time.
func dateNear(digits string, days int) query.Value {
	month, _ := time.Parse("2006-01", digits[:len("2006-")]+min(max(digits[5:7], "01"), "12")) // the month is real
	day := min(max(dayOf(digits), 1), month.AddDate(0, 1, -1).Day())
	switch date := month.AddDate(0, 0, day-1+days); {
	case date.Year() < 0:
		return text("0000")
	case date.Year() > 9999:
		return text("9999-13")
	default:
		return text(date.Format(time.DateOnly))
	}
}
