package live

import (
	"encoding/json"
	"math"
	"math/big"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// A part is one total of one group, from which values can be taken out again.
type part interface {
	add(v query.Value, sign int)
	// lost reports whether the group's rows must be counted again to know the total.
	lost() bool
	// text returns the total as JSON. It depends on the values alone, and not on how they came.
	text() []byte
}

// newParts leaves nil for a count, which is the group's own. Each value of the group that is a time
// has a part too, since its rows may spell it in several ways: that gives the least spelling.
func newParts(totals []query.Total, by []query.Value) []part {
	parts := make([]part, len(totals)+len(by))
	for i, v := range by {
		if v.IsTime() {
			parts[len(totals)+i] = &extreme{direction: 1}
		}
	}
	for i, total := range totals {
		switch total.Op {
		case query.TotalSum, query.TotalAvg:
			parts[i] = &sum{mean: total.Op == query.TotalAvg}
		case query.TotalMin:
			parts[i] = &extreme{direction: 1}
		case query.TotalMax:
			parts[i] = &extreme{direction: -1}
		}
	}
	return parts
}

func valueText(v query.Value) []byte {
	text, _ := v.MarshalJSON() // every Value marshals
	return text
}

// exactBits hold any sum of floats with no rounding: 2,098 for their range, and 64 for their number.
const exactBits = 2200

// A sum is exact, so it cannot drift however often values come and go.
type sum struct {
	mean bool

	numbers, floats int
	whole           int64
	rest            *big.Float // the floats, and the integers that whole had no room for
	long            big.Int    // the integers that no int64 holds
	above, below    int        // how many are infinite
}

func (s *sum) add(v query.Value, sign int) {
	if v.Kind() != query.Number {
		return
	}
	s.numbers += sign
	number := v.Any()
	if long, ok := number.(json.Number); ok && strings.Contains(string(long), ".") {
		v = rowjson.Rounded(v) // only integers are added with all their digits
		number = v.Any()
	}
	switch n := number.(type) {
	case int64:
		if roomy := int64(1 << 61); -roomy < n && n < roomy && -roomy < s.whole && s.whole < roomy {
			s.whole += n * int64(sign)
		} else {
			s.addBig(new(big.Float).SetInt64(n), sign)
		}
	case json.Number:
		s.addLong(v, sign)
	case float64:
		if rowjson.IsLong(n) {
			s.addLong(v, sign)
			return
		}
		s.floats += sign
		switch {
		case math.IsInf(n, 1):
			s.above += sign
		case math.IsInf(n, -1):
			s.below += sign
		default:
			s.addBig(big.NewFloat(n), sign)
		}
	}
}

func (s *sum) addLong(v query.Value, sign int) {
	n, _ := new(big.Int).SetString(v.String(), 10) // it has only a sign and digits
	if sign < 0 {
		n.Neg(n)
	}
	s.long.Add(&s.long, n)
}

func (s *sum) addBig(n *big.Float, sign int) {
	if s.rest == nil {
		s.rest = new(big.Float).SetPrec(exactBits)
	}
	if sign < 0 {
		n.Neg(n)
	}
	s.rest.Add(s.rest, n)
}

func (*sum) lost() bool { return false }

func (s *sum) text() []byte {
	switch {
	case s.mean && s.numbers == 0, s.above > 0 && s.below > 0:
		return []byte("null")
	case s.above+s.below > 0:
		return floatText(math.Inf(s.above - s.below))
	}
	total := new(big.Rat).SetInt64(s.whole)
	if s.long.Sign() != 0 {
		total.Add(total, new(big.Rat).SetInt(&s.long))
	}
	if s.rest != nil {
		rest, _ := s.rest.Rat(nil)
		total.Add(total, rest)
	}
	if s.mean {
		total.Quo(total, big.NewRat(int64(s.numbers), 1))
	} else if s.floats == 0 {
		return total.Num().Append(nil, 10)
	}
	nearest, _ := total.Float64()
	return floatText(nearest)
}

func floatText(f float64) []byte {
	v, _ := query.ValueOf(f) // it is not NaN
	return valueText(v)
}

// runnersUp is how many values an extreme keeps, so that the first can leave with no need to read the rest.
const runnersUp = 8

// An extreme has a group's first values in one direction.
type extreme struct {
	direction int
	first     []countedValue
	more      bool // there may be values after those
}

type countedValue struct {
	value query.Value
	rows  int
}

func (e *extreme) add(v query.Value, sign int) {
	if !match.Links(v) {
		return
	}
	i, found := slices.BinarySearchFunc(e.first, v, func(c countedValue, v query.Value) int {
		order := c.value.Compare(v)
		if order == 0 && v.IsTime() {
			order = strings.Compare(c.value.String(), v.String())
		}
		return e.direction * order
	})
	switch {
	case found && e.first[i].rows+sign == 0:
		e.first = slices.Delete(e.first, i, i+1)
	case found:
		e.first[i].rows += sign
	case sign > 0 && (i < len(e.first) || !e.more):
		e.first = slices.Insert(e.first, i, countedValue{v, 1})
	}
	if len(e.first) > runnersUp {
		e.first, e.more = slices.Delete(e.first, runnersUp, len(e.first)), true
	}
}

func (e *extreme) lost() bool { return e.more && len(e.first) == 0 }

func (e *extreme) text() []byte {
	if len(e.first) == 0 {
		return []byte("null")
	}
	return valueText(e.first[0].value)
}
