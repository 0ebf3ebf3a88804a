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
	"github.com/claimcache/claimcache/query"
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
	errClash = errors.New("two numbers have the same nearest REAL")
	errHuge  = errors.New("an integer is too large even for a REAL; leave out its column, or read the rows with a query")
)

// errInexact says what a statement does that would spoil such integers.
func errInexact(does string) error {
	return fmt.Errorf("SQLite cannot keep these integers past 64 bits exact in a statement that %s; "+
		"do that part in Go or in another statement, or read the rows with a query", does)
}

// A long is the magnitude of a number that is past the int64s, or of a long decimal.
type long struct {
	digits  string
	nearest float64
	integer bool // it was written as one, and not as a float
	decimal bool
	fixed   bool // it cannot be moved, since SQLite has it as it is
}

// leastLong is always known, since its negative is an int64 that no other number may equal.
var leastLong = long{digits: "9223372036854775808", nearest: 1 << 63, fixed: true}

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

// longFor is [longOf] for any float, and reports whether it stands for a long.
func longFor(f float64, text []byte) (long, bool) {
	if l, ok := decimalIn(text); ok {
		return l, true
	}
	if !rowjson.IsLong(f) {
		return long{}, false
	}
	return longOf(f, text), true
}

// longIn returns the magnitude of some JSON, if that is such a number.
func longIn(text []byte) (long, bool) {
	if !isLongInteger(text) && !isReal(text) {
		return long{}, false
	}
	f, isFloat := valueOf(text).(float64)
	if !isFloat {
		return long{}, false
	}
	return longFor(f, text)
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
	byReal    map[float64]long
	given     []long             // the statement's own, and its arguments
	inside    map[float64]string // the digits in texts that SQLite may read a number from; empty if they differ
	moved     map[string]float64 // by digits; nil until they have been spread
	shifted   bool               // some number that is no decimal is among those
	careful   bool               // it has met a long decimal
	noted     map[float64]bool   // the sizes of the ordinary numbers, if it is careful
	sample    sample
	computed  bool  // the statement may have computed with a long decimal
	rehearsed bool  // the statement has run to its end with the numbers where they are
	failure   error // of which SQLite would keep only the text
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
	case l.decimal:
		ls.checkDecimal(l, at, from)
	case l.integer && ls.spoilt.has(from...):
		ls.failure = errInexact("may use one as an int64 or as text, as %, &, ||, LIKE, CAST and most functions do")
	case ls.shifted && (ls.rounded.has(from...) || ls.spoilt.has(from...)):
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
	case int64:
		ls.note(value)
	case float64:
		switch l, isLong := longFor(v, text); {
		case isLong:
			value = ls.admit(l, v, from...)
		case isLongInteger(text):
			ls.failure = errHuge
		default:
			ls.note(value)
		}
	}
	return value, ls.failure
}

// peek is [longs.show] for a value that SQLite has not asked for.
func (ls *longs) peek(value driver.Value, text []byte) driver.Value {
	if f, isFloat := value.(float64); isFloat && len(ls.moved) > 0 {
		if l, isLong := longFor(f, text); isLong {
			return math.Copysign(cmp.Or(ls.moved[l.digits], f), f)
		}
	}
	return value
}

// lookInside notes the integers in a text. SQLite rounds those itself, so none may pass for another that it is given.
func (ls *longs) lookInside(text string) {
	if ls.careful && len(ls.moved) > 0 {
		ls.lookForMoved(text)
	}
	for digits := range strings.FieldsFuncSeq(text, func(r rune) bool { return r < '0' || r > '9' }) {
		if len(digits) < len(leastLong.digits) {
			continue
		}
		l, ok := longIn([]byte(strings.TrimLeft(digits, "0")))
		if !ok {
			continue
		}
		if ls.shifted {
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
	all := slices.SortedFunc(maps.Values(found), func(a, b long) int {
		if a.nearest != b.nearest {
			return cmp.Compare(a.nearest, b.nearest)
		}
		x, _ := query.ParseValue([]byte(a.digits)) // the digits of a number are JSON
		y, _ := query.ParseValue([]byte(b.digits))
		return x.Compare(y)
	})
	ls.moved, ls.shifted = map[string]float64{}, false
	var low float64
	for {
		i := slices.IndexFunc(all, func(l long) bool { return l.fixed })
		if i < 0 {
			return ls.place(all, low, math.Inf(1))
		}
		if err := ls.place(all[:i], low, all[i].nearest); err != nil {
			return err
		}
		low, all = all[i].nearest, all[i+1:]
	}
}

// place gives free REALs between two others to some numbers that are in order. With no room, it moves none.
func (ls *longs) place(numbers []long, low, high float64) error {
	reals, last := make([]float64, len(numbers)), low
	for i, l := range numbers {
		last = max(l.nearest, math.Nextafter(last, math.Inf(1)))
		for last < high && ls.noted[last] {
			last = math.Nextafter(last, high)
		}
		reals[i] = last
	}
	if math.IsInf(last, 0) {
		return errHuge
	}
	for i := range slices.Backward(reals) {
		high = min(reals[i], math.Nextafter(high, 0))
		for high > low && ls.noted[high] {
			high = math.Nextafter(high, low)
		}
		reals[i] = high
	}
	if high <= low {
		return nil
	}
	for i, l := range numbers {
		if reals[i] != l.nearest {
			ls.moved[l.digits] = reals[i]
			ls.shifted = ls.shifted || !l.decimal
		}
	}
	return nil
}

// sought returns the number that a value stands for in a condition. It is a float if a row's float can equal it.
// For a long decimal it is only the nearest float, since a computed number may have come to the same REAL.
func (ls *longs) sought(value driver.Value) (number driver.Value, near bool) {
	f, _ := value.(float64)
	switch l, known := ls.byReal[math.Abs(f)]; {
	case !known:
		return value, false
	case l.decimal, l.digits == longOf(l.nearest, nil).digits:
		return math.Copysign(l.nearest, f), l.decimal
	default:
		return l.signed(f), false
	}
}

// restore puts back the numbers in a row of the result. made says how the statement may have made a
// column's number, which can come to the REAL of another.
func (ls *longs) restore(row []driver.Value, made func(column int) making) error {
	for i, value := range row {
		f, _ := value.(float64)
		switch l, known := ls.byReal[math.Abs(f)]; {
		case l.decimal && !made(i).any && (!ls.compound || !ls.flow.operates):
			row[i] = l.signed(f)
		case l.decimal && l.isFar(f):
			return errDigits(computing)
		case l.decimal:
			row[i] = math.Copysign(l.nearest, f)
		case !known, !l.integer && l.nearest == math.Abs(f):
		case ls.compound && ls.flow.computes:
			return errInexact("both computes and is compound, as with UNION")
		case made(i).computed:
			if ls.shifted {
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
