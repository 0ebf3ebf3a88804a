package predicate

import (
	"slices"
	"strings"
	"time"

	"github.com/claimcache/claimcache/query"
)

// A time is written with its local date, and compares by its instant. No offset is as long as a day, so
// the date in its text is at most one day from its date in UTC. So it sorts near its text, unless it is
// far: its year is BC, or has a sign or more than four digits.

// IsFar reports whether v is a time that is spelt so.
func IsFar(v query.Value) bool {
	if !v.IsTime() {
		return false
	}
	s := v.String()
	return s[len("2006")] != '-' || s[len(s)-len(" BC")] == ' '
}

// Dates returns each date that the text of a time can begin with, if it equals the time v. They are in order.
// It fails if some such text has a year before 1 BC or after 9999.
func Dates(v query.Value) (dates []string, ok bool) {
	utc := v.Canonical().String()
	if utc < "0000-01-02" || utc > "9999-12-31T00:00:00" {
		return nil, false
	}
	month, _ := time.Parse("2006-01", utc[:len("2006-01")]) // every instant has a real month
	for _, shift := range []int{-1, 0, 1} {
		date := month.AddDate(0, 0, dayOf(utc)-1+shift)
		if date.Year() == 0 {
			dates = append(dates, "0001"+date.Format("-01-02")) // which is 1 BC
		}
		if date.Year() <= 9999 {
			dates = append(dates, date.Format(time.DateOnly))
		}
	}
	slices.Sort(dates)
	return dates, true
}

func dayOf(date string) int { return int(date[8]-'0')*10 + int(date[9]-'0') }

// mayBeginTime reports whether the text of a time might begin with prefix. The empty one does not count.
func mayBeginTime(prefix string) bool { return mayBeginDate(prefix) || len(farSpans(prefix)) > 0 }

// The times before 1 BC sort between the first two of these strings, and those after 9999 between the others.
const (
	FarPastStart   = "0000"
	FarPastEnd     = "0000-01-02"
	FarFutureStart = "9999-12-31"
	FarFutureEnd   = "9999-13"
)

// farSpans returns spans that have every far time whose text begins with prefix.
func farSpans(prefix string) (spans []Span) {
	if prefix == "" {
		return nil
	}
	if prefix[0] == '-' && mayBeginYear(prefix[1:], 4, 9) || mayBeginDate(prefix) {
		end := FarPastEnd
		if strings.HasPrefix("0001", prefix[:min(len(prefix), len("0001"))]) {
			end = "0001-01-02" // since 1 BC is the year 0
		}
		spans = append(spans, Span{Before(text(FarPastStart)), Before(text(end))})
	}
	if prefix[0] == '+' && mayBeginYear(prefix[1:], 5, 9) || prefix[0] != '0' && mayBeginYear(prefix, 5, 7) {
		spans = append(spans, Span{After(text(FarFutureStart)), Before(text(FarFutureEnd))})
	}
	return spans
}

// mayBeginYear reports whether prefix might begin a time whose year has from least to most digits.
func mayBeginYear(prefix string, least, most int) bool {
	rest := strings.TrimLeft(prefix, "0123456789")
	digits := len(prefix) - len(rest)
	return digits <= most && (rest == "" || digits >= least && mayBeginDate("0000"+rest))
}

// mayBeginDate is [mayBeginTime] for the years that are written with four digits.
func mayBeginDate(prefix string) bool {
	const digit = "0123456789"
	allowed := [...]string{digit, digit, digit, digit, "-", digit, digit, "-", digit, digit, "Tt "}
	for i := range min(len(prefix), len(allowed)) {
		if strings.IndexByte(allowed[i], prefix[i]) < 0 {
			return false
		}
	}
	return prefix != ""
}

// aroundDates returns a span that has every string which begins with prefix, and every time whose text does,
// unless it is far.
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
