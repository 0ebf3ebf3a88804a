package querymodel

import (
	"cmp"
	"regexp"
	"strings"
	"time"
)

var timeParts = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d:\d\d)(?::([0-5]\d|60)(\.\d+)?(?:[Zz]|([+-](?:[01]\d|2[0-3]))(?::?([0-5]\d))?)?)?)?$`)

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
	minute, err := time.Parse("2006-01-02 15:04 -07:00", m[1]+" "+cmp.Or(m[2], "00:00")+" "+cmp.Or(m[5], "+00")+":"+cmp.Or(m[6], "00"))
	nanoseconds := (strings.TrimPrefix(m[4], ".") + "000000000")[:9]
	return instant{minute.UTC(), must(time.ParseDuration(cmp.Or(m[3], "0") + "s" + nanoseconds + "ns"))}, err == nil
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
