package pushdown

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/query"
)

// A scale numbers the regular values of a type, in an order that Postgres and the
// cache agree on. So a bound of any kind, such as 1.5 for an integer or "2024-03" for
// a timestamp, is found by bisection and sent as a value that the type has.
//
// Irregular values are those beyond the ends, which cannot be sent: NaN and the
// infinities, which are strings in the cache, and years BC or of five digits.
type scale struct {
	min, max int64
	value    func(int64) query.Value // as the cache has it
	param    func(int64) string      // as Electric takes it

	// mayBeIrregular is nil if the type has no irregular values.
	mayBeIrregular func(predicate.Set) bool
	// loose says that rows have values between the marks, of which the cache rounds some.
	loose bool
}

// scaleOf returns nil for a type that has none.
func scaleOf(c *pg.Column) *scale {
	if c.Dims > 0 {
		return nil
	}
	const day, clock = time.DateOnly, "15:04:05.999999"
	switch c.Type {
	case "bool":
		return jsonScale(0, 1, func(i int64) string { return strconv.FormatBool(i == 1) })
	case "int2":
		return integers(math.MaxInt16)
	case "int4":
		return integers(math.MaxInt32)
	case "int8":
		return integers(math.MaxInt64)
	case "float4":
		return floats(int64(math.Float32bits(math.MaxFloat32)), 32)
	case "float8", "numeric":
		s := floats(int64(math.Float64bits(math.MaxFloat64)), 64)
		s.loose = c.Type == "numeric" && (c.Precision == 0 || c.Precision > floatDigits || c.Scale < 0 || c.Scale > c.Precision)
		if s.loose {
			s.spellIntegers()
		}
		return s
	case "date":
		return moments(day, day, microsPerDay)
	case "timestamp":
		return moments(day+"T"+clock, day+"T"+clock, 1)
	case "timestamptz":
		return moments(day+"T"+clock+"-07:00", day+"T"+clock+"Z07:00", 1)
	case "time":
		s := moments(clock, clock, 1)
		s.min, s.max = 0, microsPerDay-1
		return s
	}
	return nil
}

const (
	floatDigits  = 15 // decimals of this many digits stay distinct as floats
	microsPerDay = int64(24 * time.Hour / time.Microsecond)
)

func literal(json string) query.Value {
	v, _ := query.ParseValue([]byte(json)) // only JSON is passed
	return v
}

func text(s string) query.Value {
	v, _ := query.ValueOf(s) // every string converts
	return v
}

func jsonScale(lo, hi int64, param func(int64) string) *scale {
	return &scale{min: lo, max: hi, param: param, value: func(i int64) query.Value { return literal(param(i)) }}
}

func integers(largest int64) *scale {
	return jsonScale(-largest-1, largest, func(i int64) string { return strconv.FormatInt(i, 10) })
}

// floats uses that the bits of positive floats rise with their values.
func floats(largest int64, bits int) *scale {
	s := jsonScale(-largest, largest, func(i int64) string {
		f := math.Float64frombits(uint64(max(i, -i)))
		if bits == 32 {
			f = float64(math.Float32frombits(uint32(max(i, -i))))
		}
		return strconv.FormatFloat(math.Copysign(f, float64(i)), 'g', -1, bits)
	})
	s.mayBeIrregular = func(set predicate.Set) bool {
		// A numeric too large for a float comes with any range that is open at its end.
		return slices.ContainsFunc([]query.Value{text("NaN"), text("Infinity"), text("-Infinity")}, set.Contains) ||
			onlyPast(set, s.value(s.max), predicate.Between(predicate.After(s.value(s.max)), predicate.After(literal("1e999")))) ||
			onlyPast(set, s.value(s.min), predicate.Between(predicate.Before(literal("-1e999")), predicate.Before(s.value(s.min))))
	}
	return s
}

// spellIntegers sends a mark that is a large int64 with all its digits. Its shortest spelling is another
// numeric, and the rows between the two would be on the wrong side of it.
func (s *scale) spellIntegers() {
	shortest := s.param
	s.param = func(i int64) string {
		if n, whole := s.value(i).Any().(int64); whole && (n > 1<<53 || n < -1<<53) {
			return strconv.FormatInt(n, 10)
		}
		return shortest(i)
	}
}

// onlyPast reports whether set has some of the values that are past an end, but not that end.
func onlyPast(set predicate.Set, end query.Value, past predicate.Set) bool {
	return len(set.Intersect(past)) > 0 && !set.Contains(end)
}

// irregularMoment takes the text that a time compares as.
var irregularMoment = regexp.MustCompile(`infinity|^0000-|^9999-12-32|^\d{5}|^24:`)

func moments(stored, sent string, unit int64) *scale {
	format := func(i int64, layout string) string { return time.UnixMicro(i * unit).UTC().Format(layout) }
	return &scale{
		min:   time.Date(1, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro() / unit,
		max:   time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()/unit - 1,
		value: func(i int64) query.Value { return text(format(i, stored)) },
		param: func(i int64) string { return format(i, sent) },
		mayBeIrregular: func(set predicate.Set) bool {
			return slices.ContainsFunc(ofKind(set, query.String), func(s predicate.Span) bool {
				return !s.IsPoint() || irregularMoment.MatchString(s.Lo.Value.String())
			})
		},
	}
}

func ofKind(set predicate.Set, kind query.Kind) predicate.Set {
	return set.Intersect(predicate.Set{predicate.OfKind(kind)})
}

// firstPast returns the first mark past cut.
func (s *scale) firstPast(cut predicate.Cut) (mark int64, found bool) {
	past := func(i int64) bool {
		order := s.value(i).Compare(cut.Value)
		return order > 0 || order == 0 && !cut.After
	}
	lo, hi := s.min, s.max
	for lo < hi {
		if mid := lo + int64(uint64(hi-lo)/2); past(mid) {
			hi = mid
		} else {
			lo = mid + 1
		}
	}
	return lo, past(lo)
}

// marks returns the first and last mark in span, or just outside it on a loose scale.
func (s *scale) marks(span predicate.Span) (first, last int64, found bool) {
	first, found = s.firstPast(span.Lo)
	last, bounded := s.firstPast(span.Hi)
	if s.loose {
		return max(first-1, s.min), last, found
	}
	if bounded && last == s.min {
		return 0, 0, false
	}
	if bounded {
		last--
	}
	return first, last, found && first <= last
}

// member selects the values of c that are in set and not null.
func (s *scale) member(c *pg.Column, set predicate.Set) cond {
	name := pg.Quote(c.Name)
	var points []string
	var ranges []cond
	kind := s.value(s.min).Kind()
	spans := ofKind(set, kind)
	for _, span := range spans {
		first, last, found := s.marks(span)
		switch {
		case !found:
		case first == last:
			points = append(points, s.param(first))
		case first == s.min && last == s.max:
			ranges = append(ranges, notNull(c))
		case first == s.min:
			ranges = append(ranges, s.upTo(name, span.Hi, last))
		case last == s.max:
			ranges = append(ranges, s.from(name, span.Lo, first))
		default:
			ranges = append(ranges, and(s.from(name, span.Lo, first), s.upTo(name, span.Hi, last)))
		}
	}
	regular := or(append(ranges, oneOf(name, points))...)
	if s.loose && len(spans) > 0 && spans[0] != predicate.OfKind(kind) {
		regular = regular.widened()
	}
	if s.mayBeIrregular != nil && s.mayBeIrregular(set) {
		return or(regular, s.irregular(c))
	}
	return regular
}

// from and upTo keep a strict bound strict, so that the SQL has the query's own value.
func (s *scale) from(name string, cut predicate.Cut, first int64) cond {
	if cut.After && !s.loose {
		return compare(name, ">", s.param(first-1))
	}
	return compare(name, ">=", s.param(first))
}

func (s *scale) upTo(name string, cut predicate.Cut, last int64) cond {
	if !cut.After && !s.loose {
		return compare(name, "<", s.param(last+1))
	}
	return compare(name, "<=", s.param(last))
}

// irregular names no such value, since Electric's parser takes none.
func (s *scale) irregular(c *pg.Column) cond {
	return or(compare(pg.Quote(c.Name), "<", s.param(s.min)), compare(pg.Quote(c.Name), ">", s.param(s.max)))
}
