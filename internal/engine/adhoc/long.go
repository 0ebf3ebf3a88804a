package adhoc

import (
	"bytes"
	"cmp"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/claimcache/claimcache/internal/base/rowjson"
)

// SQLite has no integer past 64 bits. Text would not compare as a number does, so such an integer is given
// to it as a REAL that stands for no other number in that run:
//
//  1. Each gets its nearest REAL, and is remembered. That is nearly always the end of it.
//  2. If two have the same, the run is given up. All those that the statement can read are then put in order,
//     each is moved up to the first REAL that is free, and the statement runs again.
//  3. In the result, each such REAL is replaced by its digits.
//
// So they compare, sort, group and join exactly, and arithmetic is that of floats. A statement fails if it
// may take one as an int64 or as text, or may compute with one once any has been moved. See [flow].

var (
	errClash = errors.New("two integers past 64 bits have the same nearest REAL")
	errHuge  = errors.New("an integer is too large even for a REAL; leave out its column, or read the rows with a query")
)

// errInexact says what a statement does that would spoil such integers.
func errInexact(does string) error {
	return fmt.Errorf("SQLite cannot keep these integers past 64 bits exact in a statement that %s; "+
		"do that part in Go or in another statement, or read the rows with a query", does)
}

// A long is the magnitude of a number that is past the int64s.
type long struct {
	digits  string
	nearest float64
	integer bool // it was written as one, and not as a float
}

// leastLong is always known, since its negative is an int64 that no other number may equal.
var leastLong = long{digits: "9223372036854775808", nearest: 1 << 63}

// longOf returns the magnitude of a float, or of the integer that it was read from if text is one.
func longOf(f float64, text []byte) long {
	f = math.Abs(f)
	switch {
	case len(text) > 0 && !isReal(text):
		return long{digits: string(bytes.TrimPrefix(text, []byte("-"))), nearest: f, integer: true}
	case f == leastLong.nearest:
		return leastLong
	}
	return long{digits: strconv.FormatFloat(f, 'f', -1, 64), nearest: f}
}

// longIn returns the magnitude of some JSON, if that is such a number.
func longIn(text []byte) (long, bool) {
	if !isLongInteger(text) && !isReal(text) {
		return long{}, false
	}
	f, _ := valueOf(text).(float64)
	if !rowjson.IsLong(f) {
		return long{}, false
	}
	return longOf(f, text), true
}

// isLongInteger reports whether some JSON is an integer that no int64 holds.
func isLongInteger(text []byte) bool {
	if len(text) < len(leastLong.digits) || !isNumber(text) || isReal(text) {
		return false
	}
	_, err := strconv.ParseInt(string(text), 10, 64)
	return err != nil
}

// signed returns the digits with the sign of f.
func (l long) signed(f float64) json.Number {
	if f < 0 {
		return json.Number("-" + l.digits)
	}
	return json.Number(l.digits)
}

// longs has those that one run has met. It is used only on the goroutine that runs SQLite.
type longs struct {
	handling
	byReal  map[float64]long
	given   []long             // the statement's own, and its arguments
	inside  map[float64]string // the digits in texts that SQLite may read a number from; empty if they differ
	moved   map[string]float64 // by digits; nil until they have been spread
	failure error              // of which SQLite would keep only the text
}

// admit remembers a number, and returns its REAL with the sign of f. from has the names of its source.
func (ls *longs) admit(l long, f float64, from ...string) float64 {
	if ls.byReal == nil {
		ls.byReal = map[float64]long{leastLong.nearest: leastLong}
	}
	at := cmp.Or(ls.moved[l.digits], l.nearest)
	switch other, taken := ls.byReal[at]; {
	case taken && other.digits != l.digits:
		ls.failure = cmp.Or(ls.failure, errClash)
	case !other.integer:
		ls.byReal[at] = l
	}
	ls.checkInside(at)
	switch {
	case l.integer && ls.spoilt.has(from...):
		ls.failure = errInexact("may use one as an int64 or as text, as %, &, ||, LIKE, CAST and most functions do")
	case len(ls.moved) > 0 && (ls.rounded.has(from...) || ls.spoilt.has(from...)):
		ls.failure = errInexact(computing)
	}
	return math.Copysign(at, f)
}

// show returns what SQLite is to have for a value, which was read from some JSON.
func (ls *longs) show(value driver.Value, text []byte, from ...string) (driver.Value, error) {
	switch v := value.(type) {
	case string:
		if ls.parsed.has(from...) {
			ls.lookInside(v)
		}
	case float64:
		if rowjson.IsLong(v) {
			value = ls.admit(longOf(v, text), v, from...)
		} else if isLongInteger(text) {
			ls.failure = errHuge
		}
	}
	return value, ls.failure
}

// peek is [longs.show] for a value that SQLite has not asked for.
func (ls *longs) peek(value driver.Value, text []byte) driver.Value {
	if f, _ := value.(float64); rowjson.IsLong(f) && len(ls.moved) > 0 {
		return math.Copysign(cmp.Or(ls.moved[longOf(f, text).digits], f), f)
	}
	return value
}

// lookInside notes the integers in a text. SQLite rounds those itself, so none may pass for another that it is given.
func (ls *longs) lookInside(text string) {
	for digits := range strings.FieldsFuncSeq(text, func(r rune) bool { return r < '0' || r > '9' }) {
		if len(digits) < len(leastLong.digits) {
			continue
		}
		l, ok := longIn([]byte(strings.TrimLeft(digits, "0")))
		if !ok {
			continue
		}
		if len(ls.moved) > 0 {
			ls.failure = errInexact(parsing)
		}
		if other, taken := ls.inside[l.nearest]; taken && other != l.digits {
			l.digits = ""
		}
		if ls.inside == nil {
			ls.inside = map[float64]string{}
		}
		ls.inside[l.nearest] = l.digits
		ls.checkInside(l.nearest)
	}
}

const (
	parsing   = "may read one from text, as a CAST or a JSON function does"
	computing = "may compute with them, since some are too close together for a REAL"
)

func (ls *longs) checkInside(at float64) {
	if digits, taken := ls.inside[at]; taken && ls.byReal[at].integer && ls.byReal[at].digits != digits {
		ls.failure = errInexact(parsing)
	}
}

// spread gives each of some numbers, and each that was given, a REAL of its own.
func (ls *longs) spread(found map[string]long) error {
	for _, l := range append(ls.given, leastLong) {
		found[l.digits] = l
	}
	byValue := func(a, b long) int {
		return cmp.Or(cmp.Compare(len(a.digits), len(b.digits)), strings.Compare(a.digits, b.digits))
	}
	ls.moved = map[string]float64{}
	var last float64
	for _, l := range slices.SortedFunc(maps.Values(found), byValue) {
		last = max(l.nearest, math.Nextafter(last, math.Inf(1)))
		switch {
		case last == l.nearest:
			continue
		case math.IsInf(last, 0):
			return errHuge
		}
		ls.moved[l.digits] = last
	}
	return nil
}

// sought returns the number that a value stands for in a condition. It is a float if a row's float can equal it.
func (ls *longs) sought(value driver.Value) driver.Value {
	f, _ := value.(float64)
	switch l, known := ls.byReal[math.Abs(f)]; {
	case !known:
		return value
	case l.digits == longOf(l.nearest, nil).digits:
		return math.Copysign(l.nearest, f)
	default:
		return l.signed(f)
	}
}

// restore puts back the numbers in a row of the result. computed reports whether the statement may have made a
// column's number, which can come to the REAL of another.
func (ls *longs) restore(row []driver.Value, computed func(column int) bool) error {
	for i, value := range row {
		f, _ := value.(float64)
		switch l, known := ls.byReal[math.Abs(f)]; {
		case !known, !l.integer && l.nearest == math.Abs(f):
		case ls.compound && ls.flow.computes:
			return errInexact("both computes and is compound, as with UNION")
		case computed(i):
			if len(ls.moved) > 0 {
				return errInexact(computing)
			}
		case l.integer:
			row[i] = l.signed(f)
		default:
			row[i] = math.Copysign(l.nearest, f)
		}
	}
	return nil
}
