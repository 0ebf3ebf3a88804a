package querymodel

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var timeParts = regexp.MustCompile(`^(\d{4}|[1-9]\d{4,6}|[+-]\d{4,9})(-\d\d-\d\d)` +
	`(?:[Tt ](\d\d:\d\d)(?::([0-5]\d|60)(\.\d+)?(?:[Zz]|([+-])([01]\d|2[0-3])(?:([0-5]\d)|:([0-5]\d)(?::([0-5]\d))?)?)?)?)?( [Bb][Cc])?$`)

// An instant is a minute and a time into it, which in a leap second is over a minute.
type instant struct {
	minute time.Time
	into   time.Duration
}

func instantOf(s string) (at instant, ok bool) {
	m := timeParts.FindStringSubmatch(s)
	if m == nil {
		return instant{}, false
	}
	year := must(strconv.Atoi(m[1]))
	signed, bc := strings.ContainsAny(m[1], "+-"), m[11] != ""
	if signed && 0 <= year && year <= 9999 || len(m[1]) > 4 && m[3] == "" || bc && (len(m[1]) != 4 || year == 0) {
		return instant{}, false
	}
	if bc {
		year = 1 - year
	}
	// The calendar repeats every 400 years.
	like := 2000 + year%400
	local, err := time.Parse("2006-01-02 15:04", strconv.Itoa(like)+m[2]+" "+cmp.Or(m[3], "00:00"))
	minute := local.AddDate(year-like, 0, 0).Add(-must(time.ParseDuration(m[6] + cmp.Or(m[7], "0") + "h" + cmp.Or(m[8], m[9], "0") + "m")))
	nanoseconds := (strings.TrimPrefix(m[5], ".") + "000000000")[:9]
	into := must(time.ParseDuration(cmp.Or(m[4], "0") + "s" + nanoseconds + "ns"))
	if odd := must(time.ParseDuration(m[6] + cmp.Or(m[10], "0") + "s")); odd != 0 {
		exact := minute.Add(into - odd)
		whole := exact.Add(-time.Duration(exact.Second())*time.Second - time.Duration(exact.Nanosecond()))
		return instant{whole, exact.Sub(whole)}, err == nil && m[4] != "60"
	}
	return instant{minute, into}, err == nil
}

// text places an instant among the strings that are not times.
func (at instant) text() string {
	switch {
	case at.minute.Year() < 0:
		return "0000-01-00\xff"
	case at.minute.Year() > 9999:
		return "9999-12-32\xff"
	case at.into >= time.Minute:
		return at.minute.Format("2006-01-02T15:04:60") + at.minute.Add(at.into).Format(".999999999")
	default:
		return at.minute.Add(at.into).Format("2006-01-02T15:04:05.999999999")
	}
}

func compareStrings(a, b string) int {
	x, aIsTime := instantOf(a)
	y, bIsTime := instantOf(b)
	switch {
	case aIsTime && bIsTime:
		return cmp.Or(x.minute.Compare(y.minute), cmp.Compare(x.into, y.into))
	case aIsTime:
		a = x.text()
	case bIsTime:
		b = y.text()
	}
	return strings.Compare(a, b)
}
