package adhoc

import (
	"cmp"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// A long decimal too is given to SQLite as a REAL that stands for no other number. See [longs]. But it lies among
// ordinary numbers, which a run does not keep track of. So a run that meets one starts over, and is then careful:
// it notes every number. Ordinary ones never move. A decimal may be moved past one that the statement does not
// rank, but between two that it does there may be no room. It is an error to meet that decimal and its neighbour.

var (
	errDecimal = errors.New("the run has met a long decimal")
	errDropped = errors.New("the run has dropped rows")
	errCrowded = errDigits("has others too close to them")
)

// errDigits says what a statement does that would spoil long decimals.
func errDigits(does string) error {
	return fmt.Errorf("SQLite cannot keep these long decimals exact in a statement that %s; "+
		"leave out their column, or read the rows with a query", does)
}

// furthest is how far a decimal may have been moved, as a share of its size, and still serve for arithmetic.
const furthest = 1e-12

// hasManyDigits reports whether some JSON is a number that may be a long decimal. It is quick to say no.
func hasManyDigits(text []byte) bool {
	const most = 17
	if len(text) <= most+1 || !isNumber(text) {
		return false
	}
	digits := 0
	for _, c := range text {
		if c == 'e' || c == 'E' {
			break
		}
		if c > '0' || c == '0' && digits > 0 {
			digits++
		}
		if digits > most && c > '0' { // zeros at the end do not count
			return isReal(text)
		}
	}
	return false
}

// decimalIn returns the magnitude of some JSON, if that is a long decimal with a REAL near it.
func decimalIn(text []byte) (long, bool) {
	if !hasManyDigits(text) {
		return long{}, false
	}
	digits, isLong := parsed(text).(json.Number)
	f := math.Abs(longFloat(text))
	return long{digits: strings.TrimPrefix(string(digits), "-"), nearest: f, decimal: true}, isLong && f != 0 && !math.IsInf(f, 0)
}

// ordinary returns the magnitude of a value, if that is a number that must stay where it is.
func ordinary(value driver.Value) (long, bool) {
	size, isNumber := sizeOfNumber(value)
	if !isNumber || math.IsInf(size, 0) {
		return long{}, false
	}
	v, _ := query.ValueOf(value) // it is not NaN
	return long{digits: strings.TrimPrefix(v.String(), "-"), nearest: size, fixed: true}, true
}

func sizeOfNumber(value driver.Value) (float64, bool) {
	switch v := value.(type) {
	case int64:
		return math.Abs(float64(v)), true
	case float64:
		return math.Abs(v), true
	}
	return 0, false
}

// note remembers an ordinary value, if the run is careful.
func (ls *longs) note(value driver.Value) {
	if !ls.careful {
		return
	}
	size, isNumber := sizeOfNumber(value)
	if !isNumber {
		return
	}
	if ls.noted == nil {
		ls.noted = map[float64]bool{}
	}
	ls.noted[size] = true
	if ls.byReal[size].decimal {
		ls.failure = cmp.Or(ls.failure, errClash)
	}
}

// collect prepares to spread a field of a row. found is for the numbers that must keep their order.
func (ls *longs) collect(found map[string]long, text []byte, ranked bool) {
	l, ok := longIn(text)
	switch {
	case ok || !ls.careful:
	case ranked:
		l, ok = ordinary(valueOf(text))
	default:
		ls.note(valueOf(text))
	}
	if ok {
		found[l.digits] = l
	}
	// No decimal may be moved past the whole number beside it, or ceil would be out by one. Large ones have no room to spare.
	if ok && l.decimal && fitsInteger(l.nearest) && l.nearest < 1<<40 {
		whole, _ := ordinary(l.nearest)
		found[whole.digits] = whole
	}
}

// isFar reports whether a decimal has been moved too far for its REAL to serve as its value.
func (l long) isFar(at float64) bool { return math.Abs(math.Abs(at)-l.nearest) > furthest*l.nearest }

// checkDecimal sees whether a long decimal can be given the REAL at.
func (ls *longs) checkDecimal(l long, at float64, from []string) {
	computes := ls.rounded.has(from...) || ls.spoilt.has(from...)
	ls.computed = ls.computed || computes
	switch {
	case !ls.careful:
		ls.failure = cmp.Or(ls.failure, errDecimal)
	case ls.noted[at]:
		ls.failure = cmp.Or(ls.failure, errClash)
	case computes && l.isFar(at):
		ls.failure = errDigits(computing)
	}
}

// mayChange reports whether the run could yet start over and choose other rows, having moved a decimal that it has
// computed with. It could not then tell which it had sent, so it holds them back. If they are too many for that, it
// drops them and runs once more.
func (ls *longs) mayChange() bool {
	return ls.computed && !ls.rehearsed && !ls.random && (ls.moved == nil || ls.sample.inUse)
}

const (
	heldValues = 1 << 19
	heldBytes  = 16 << 20
)

// lookForMoved fails if a text has a decimal that has been moved, since SQLite would read it as another number.
func (ls *longs) lookForMoved(text string) {
	for number := range strings.FieldsFuncSeq(text, func(r rune) bool { return r != '.' && (r < '0' || r > '9') }) {
		if l, ok := decimalIn([]byte(number)); ok && ls.moved[l.digits] != 0 {
			ls.failure = errDigits(parsing)
		}
	}
}

// mayRound reports whether a row of within may have a long decimal that SQL rounds to a term's value.
// For an equality it asks the index, which serves one value far better than a range.
func (s scan) mayRound(within query.Query, next term, value driver.Value) (bool, error) {
	c := s.table.columns[next.column]
	if c.integral || c.kind == boolKind || c.path == nil {
		return false, nil
	}
	var about float64
	switch v := value.(type) {
	case int64:
		about = float64(v)
	case float64:
		about = v
	default:
		return false, nil
	}
	if !next.fixes() || !next.served || !s.rows.Whole() || rowjson.IsLong(about) {
		return true, nil
	}
	field := c.path.String()
	near := query.And(query.Gt(field, math.Nextafter(about, math.Inf(-1))), query.Lt(field, math.Nextafter(about, math.Inf(1))))
	n, err := s.rows.Rows.Count(within.Where(near).Where(query.Not(query.Eq(field, value))).Limit(1))
	return n > 0, err
}
