package poll

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A stamp is a time as an API has spelled it.
type stamp struct {
	time  time.Time // read as UTC if it has no zone
	zoned bool
	grain time.Duration // what the spelling rounds down to, if that is more than a second
	// spell writes another time in the same way, rounded down.
	spell func(time.Time) string
}

var (
	// isoTime captures the date's separator, the T, the clock's separator, the seconds, their
	// fraction, all that follows, and the offset in that.
	isoTime  = regexp.MustCompile(`^\d{4}([-/]?)\d\d[-/]?\d\d(?:([T ])\d\d(:?)\d\d(:?\d\d)?([.,]\d+)?( ?(?:Z|UTC|GMT|([-+]\d\d(?::?\d\d)?))(?: [A-Z]+|\[.*\])?)?)?$`)
	unixTime = regexp.MustCompile(`^([1-3]\d{9})((?:\d{3}){0,3})(\.\d+)?$`)
)

// parseStamp reads the common spellings of a time. A number is one if, as Unix seconds or
// a finer unit down to nanoseconds, it falls between 2001 and 2096.
func parseStamp(text string) (s stamp, ok bool) {
	if parts := unixTime.FindStringSubmatch(text); parts != nil {
		return parseUnix(parts[1], parts[2], parts[3]), true
	}
	if parts := isoTime.FindStringSubmatch(text); parts != nil {
		return parseISO(parts)
	}
	for _, layout := range []string{"Mon, 02 Jan 2006 15:04:05 GMT", "Mon, 02 Jan 2006 15:04:05 UTC", time.RFC1123Z, time.RubyDate} {
		if t, err := time.Parse(layout, text); err == nil {
			return stamp{time: t, zoned: true, spell: func(other time.Time) string { return other.In(t.Location()).Format(layout) }}, true
		}
	}
	return stamp{}, false
}

func parseUnix(seconds, finer, fraction string) stamp {
	whole, _ := strconv.ParseInt(seconds, 10, 64)
	part, _ := strconv.ParseFloat("0."+finer+strings.TrimPrefix(fraction, ".")+"0", 64)
	zeros := strings.Repeat("0", len(finer))
	if fraction != "" {
		zeros += "." + strings.Repeat("0", len(fraction)-1)
	}
	return stamp{
		time: time.Unix(whole, int64(math.Round(part*1e9))), zoned: true,
		spell: func(t time.Time) string { return strconv.FormatInt(t.Unix(), 10) + zeros },
	}
}

func parseISO(parts []string) (s stamp, ok bool) {
	dash, tee, colon, seconds, fraction, suffix, offset := parts[1], parts[2], parts[3], parts[4], parts[5], parts[6], parts[7]
	layout := "2006" + dash + "01" + dash + "02"
	switch {
	case tee == "" && dash == "":
		return stamp{}, false // eight digits are more likely a counter
	case tee == "":
		s.grain = 24 * time.Hour
	case seconds == "":
		layout, s.grain = layout+tee+"15"+colon+"04", time.Minute
	default:
		layout += tee + "15" + colon + "04" + colon + "05"
	}
	zone := time.UTC
	if offset != "" {
		t, err := time.Parse("-0700", (strings.ReplaceAll(offset, ":", "") + "00")[:5])
		if err != nil {
			return stamp{}, false
		}
		_, east := t.Zone()
		zone = time.FixedZone("", east)
	}
	t, err := time.ParseInLocation(layout, strings.TrimSuffix(parts[0], suffix), zone)
	s.time, s.zoned = t, suffix != ""
	if digits := len(fraction) - 1; digits >= 3 { // such a fraction has a fixed width, which the API may insist on
		suffix = fraction[:1] + strings.Repeat("0", digits) + suffix
	}
	s.spell = func(t time.Time) string { return t.In(zone).Format(layout) + suffix }
	return s, err == nil
}
