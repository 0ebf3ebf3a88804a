package adhoc

import (
	"database/sql/driver"
	"encoding/json"
	"math"
	"sort"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"modernc.org/sqlite/vtab"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// SQL and package query compare in different ways. To SQL a boolean is the number 1 or 0, an array or an
// object is text, a time may be only its text, and every number is less than every text.

// condition returns a filter for at least the rows in which SQL finds a term true of a value.
func (t *table) condition(next term, value driver.Value, compares comparisons) query.Query {
	path := t.columns[next.column].path
	if next.column == keyColumn {
		return t.keyCondition(next, value, compares)
	}
	if path == nil {
		return query.All()
	}
	field := path.String()
	switch v := value.(type) {
	case int64:
		return numberCondition(field, next, v, float64(v), compares)
	case float64:
		return numberCondition(field, next, v, v, compares)
	case json.Number:
		if next.fixes() && !compares.numeric {
			return query.Eq(field, v)
		}
		about, _ := v.Float64() // it has a nearest float
		return numberCondition(field, next, about, about, compares)
	case string:
		if compares.anyText || !utf8.ValidString(v) {
			return query.All()
		}
		return textCondition(field, next, v, compares.ownOrder && t.columns[next.column].byInstant())
	case []byte:
		return query.All()
	}
	if next.op == vtab.OpIS || next.op == vtab.OpISNULL {
		return query.IsNull(field)
	}
	return query.Or()
}

func (t *table) keyCondition(next term, value driver.Value, compares comparisons) query.Query {
	key, isText := value.(string)
	switch {
	case !next.fixes(), isText && compares.anyText, !isText && compares.numeric:
		return query.All()
	case !isText || !utf8.ValidString(key):
		return query.Or()
	case compares.underOthers.has(t.columns[keyColumn].source) && isTime(key):
		return query.All() // any spelling of the instant may be a key, and a join will hash them
	}
	return query.ByKey(key)
}

func numberCondition(field string, next term, number any, about float64, compares comparisons) (q query.Query) {
	// SQL rounds an integer past 64 bits and a long decimal, so any that lies between the floats on either side
	// may equal the number. None is rounded past a number that a float holds, which spares a strict bound.
	strict := next.op == vtab.OpGT || next.op == vtab.OpLT
	rounds := math.Abs(about) >= 1<<63 || compares.near || compares.decimals && (!strict || math.Abs(about) >= 1<<53)
	least, greatest := number, number
	if rounds {
		least, greatest = math.Nextafter(about, math.Inf(-1)), math.Nextafter(about, math.Inf(1))
	}
	switch next.op {
	case vtab.OpGT, vtab.OpGE:
		below := query.Lt(field, least)
		if next.op == vtab.OpGT {
			below = query.Lte(field, least)
		}
		if about > 1 {
			below = query.Or(below, query.In(field, false, true))
		}
		return query.Not(below)
	case vtab.OpLT, vtab.OpLE:
		q = query.Lte(field, greatest)
		if next.op == vtab.OpLT {
			q = query.Lt(field, greatest)
		}
		if about >= 0 {
			q = query.Or(q, query.In(field, false, true))
		}
	default:
		q = query.Eq(field, number)
		switch boolean := about == 0 || about == 1; {
		case rounds:
			q = query.And(query.Gte(field, least), query.Lte(field, greatest))
			if boolean {
				q = query.Or(q, query.Eq(field, about == 1))
			}
		case boolean:
			q = query.In(field, number, any(about == 1))
		}
	}
	if compares.numeric {
		// Text that reads as a number begins with a space, a sign, a point or a digit.
		q = query.Or(q, query.Lt(field, ":"))
	}
	return q
}

// textCondition needs no margin around a bound if SQL too compares times by instant.
func textCondition(field string, next term, text string, byInstant bool) query.Query {
	ranges := next.op == vtab.OpGT || next.op == vtab.OpGE || next.op == vtab.OpLT || next.op == vtab.OpLE
	switch {
	case ranges && !byInstant && isFar(text):
		return query.All() // no margin holds both its text and its instant
	case next.op == vtab.OpGT || next.op == vtab.OpGE:
		if !byInstant {
			text = lowest(text)
		}
		q := query.Not(query.Or(query.Lt(field, text), query.Gte(field, math.Inf(-1)), query.In(field, false, true)))
		if !byInstant && text > "0" && text < ":" {
			q = query.Or(q, farPast(field))
		}
		return q
	case next.op == vtab.OpLT || next.op == vtab.OpLE:
		if !byInstant {
			text = highest(text)
		}
		q := query.Not(query.Gt(field, text))
		if !byInstant && text > "+" && text < ":" {
			q = query.Or(q, farPast(field), farFuture(field))
		}
		return q
	case strings.HasPrefix(text, "[") || strings.HasPrefix(text, "{"):
		return query.Or(query.Eq(field, text), composites(field))
	}
	return query.Eq(field, text)
}

// composites selects arrays and objects, which no test names.
func composites(field string) query.Query {
	return query.And(unlikeSQL(field), query.Not(query.In(field, false, true)))
}

// unlikeSQL selects booleans, arrays and objects, which an index does not put where SQL does.
func unlikeSQL(field string) query.Query {
	return query.Not(query.Or(query.Gte(field, math.Inf(-1)), query.Gte(field, "")))
}

// instant returns the text that a time is indexed by, and any other text as it is.
func instant(text string) string {
	if len(text) < len(time.DateOnly) || text[0] > '9' {
		return text
	}
	if v, _ := query.ValueOf(text); v.IsTime() { // every string is a value
		return v.Canonical().String()
	}
	return text
}

func isTime(text string) bool {
	v, _ := query.ValueOf(text) // every string is a value
	return v.IsTime()
}

// compareInstants is the collation of times.
func compareInstants(a, b string) int {
	const seconds = len("2006-01-02T15:04:05")
	// Such text, whether or not it is a time, begins as its instant does. That spares most of the parsing.
	inUTC := func(s string) bool { return len(s) > seconds && s[len(time.DateOnly)] == 'T' && s[len(s)-1] == 'Z' }
	if a == b || inUTC(a) && inUTC(b) && a[:seconds] != b[:seconds] {
		return strings.Compare(a, b)
	}
	return strings.Compare(instant(a), instant(b))
}

// A time is written with its local date and indexed by its instant, whose date is at most a day away.
// So a string that is at or after some text in one of the two orders is at or after lowest(text) in the
// other. Likewise for highest. That leaves out the years before 1 BC and after 9999, whose text may begin
// with any digit or a sign.

func isFar(text string) bool {
	v, _ := query.ValueOf(text) // every string is a value
	return predicate.IsFar(v)
}

// farPast selects the times before 1 BC, and a few other strings.
func farPast(field string) query.Query {
	return query.And(query.Gte(field, predicate.FarPastStart), query.Lt(field, predicate.FarPastEnd))
}

// farFuture selects the times after 9999, and a few other strings.
func farFuture(field string) query.Query {
	return query.And(query.Gt(field, predicate.FarFutureStart), query.Lt(field, predicate.FarFutureEnd))
}

// farTimes selects the times of those years, without the last day of 9999 that many rows may have for never.
func farTimes(field string) query.Query {
	return query.Or(farPast(field), query.And(farFuture(field), query.Not(query.Like(field, "9999-%"))))
}

// firstDays is how many reach past the year 1. The text of 1 BC is among them, a year from its instant.
const firstDays = 2*366 + 1

func lowest(text string) string {
	switch n, mayBeTime := dayOf(text); {
	case !mayBeTime:
		return text
	case n <= firstDays:
		return "0"
	default:
		return date(n - 1)
	}
}

func highest(text string) string {
	switch n, mayBeTime := dayOf(text); {
	case !mayBeTime:
		return text
	case n+2 >= days:
		return ":"
	default:
		return date(max(n+2, firstDays))
	}
}

// days is how many there are in the years of four digits.
const days = 3_652_425

func date(day int) string { return time.Date(0, 1, 1+day, 0, 0, 0, 0, time.UTC).Format(time.DateOnly) }

// dayOf returns the first day whose times are not all before text, if text sorts among times.
func dayOf(text string) (day int, mayBeTime bool) {
	if text == "" || text[0] < '0' || text[0] > '9' {
		return 0, false
	}
	text = text[:min(len(text), len(time.DateOnly))]
	return sort.Search(days, func(day int) bool { return date(day) >= text }), true
}

// asNumber returns the number that SQLite might read some text as.
func asNumber(text string) (float64, bool) {
	text = strings.Trim(text, " \t\n\v\f\r")
	if text == "" || text[0] > '9' {
		return 0, false
	}
	f, err := strconv.ParseFloat(text, 64)
	return f, err == nil || math.IsInf(f, 0)
}
