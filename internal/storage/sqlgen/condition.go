package sqlgen

import (
	"encoding/json"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// params collects a statement's arguments. Parameters are numbered, so text that
// holds them can be repeated and put in any order.
type params struct{ args []any }

func (p *params) bind(arg any) string {
	p.args = append(p.args, arg)
	return "?" + strconv.Itoa(len(p.args))
}

// condition returns an expression that is true where n holds, and false or null
// elsewhere. It binds tighter than AND.
func (p *params) condition(n predicate.Node) string {
	switch n.Op {
	case predicate.In:
		if n.Field == nil && n.Set.Contains(query.Value{}) {
			// The set is every key except some, so the exceptions are tested. A range would not do: the
			// column's affinity turns a bound that is a number into text.
			return "NOT " + p.condition(n.Not())
		}
		return p.member(column(n.Field), n.Set)
	case predicate.Like:
		return p.like(n.Field, n.Pattern)
	case predicate.Unlike:
		return "NOT " + p.like(n.Field, n.Pattern)
	}
	terms := make([]string, len(n.Of))
	for i, operand := range n.Of {
		terms[i] = p.condition(operand)
	}
	if n.Op == predicate.And {
		return all(terms...)
	}
	return either(terms...)
}

func all(terms ...string) string    { return balanced(terms, " AND ", "1") }
func either(terms ...string) string { return balanced(terms, " OR ", "0") }

// balanced joins terms as a balanced tree, so that a long list stays far from SQLite's limit on the depth
// of an expression.
func balanced(terms []string, op, empty string) string {
	switch half := len(terms) / 2; len(terms) {
	case 0:
		return empty
	case 1:
		return terms[0]
	default:
		return "(" + balanced(terms[:half], op, empty) + op + balanced(terms[half:], op, empty) + ")"
	}
}

// member tests expr against a set. Single values that are in the set, or are missing
// from it, go in lists, which leaves few ranges.
func (p *params) member(expr string, set predicate.Set) string {
	var terms []string
	var points []query.Value
	if set.Contains(query.Value{}) {
		terms = append(terms, expr+" IS NULL")
		set = set.Intersect(notNull())
	}
	for len(set) > 0 {
		span, holes := set[0], []query.Value(nil)
		for set = set[1:]; len(set) > 0 && set[0].Lo.Value == span.Hi.Value; set = set[1:] {
			span.Hi, holes = set[0].Hi, append(holes, span.Hi.Value)
		}
		switch {
		case span.IsPoint():
			points = append(points, span.Lo.Value)
		case holes == nil:
			terms = append(terms, p.within(expr, span))
		default:
			terms = append(terms, all(p.within(expr, span), "NOT "+p.among(expr, holes)))
		}
	}
	if points != nil {
		terms = append(terms, p.among(expr, points))
	}
	return either(terms...)
}

func notNull() predicate.Set {
	return predicate.Between(predicate.After(query.Value{}), predicate.End())
}

// within tests expr against a span that does not hold null.
func (p *params) within(expr string, span predicate.Span) string {
	return "(" + strings.TrimPrefix(p.lower(expr, span)+p.upper(expr, span), " AND ") + ")"
}

// lower returns the term, to add to others, for a span's lower bound. It is empty if
// the upper bound says enough, since that too is not true of null.
func (p *params) lower(expr string, span predicate.Span) string {
	switch lo := span.Lo; {
	case span == notNull()[0]:
		return " AND " + expr + " >= -9e999" // unlike IS NOT NULL, this is a seek
	case lo.Value.Kind() == query.Null:
		return ""
	case lo.After:
		return " AND " + expr + " > " + p.bind(argument(lo.Value))
	default:
		return " AND " + expr + " >= " + p.bind(argument(lo.Value))
	}
}

// upper returns the term for a span's upper bound, as lower does for its lower bound.
func (p *params) upper(expr string, span predicate.Span) string {
	switch hi := span.Hi; {
	case hi == predicate.End():
		return ""
	case hi.After:
		return " AND " + expr + " <= " + p.bind(argument(hi.Value))
	default:
		return " AND " + expr + " < " + p.bind(argument(hi.Value))
	}
}

// inlined is the length of the longest list whose values are bound one by one.
const inlined = 8

// among tests expr against values, none of which is null.
func (p *params) among(expr string, values []query.Value) string {
	if len(values) == 1 {
		return expr + " = " + p.bind(argument(values[0]))
	}
	if len(values) > inlined {
		list, _ := json.Marshal(values) // every Value marshals
		return expr + " IN (SELECT CASE type WHEN 'false' THEN x'00' WHEN 'true' THEN x'01' WHEN 'array' THEN x'02' ELSE atom END" +
			" FROM json_each(" + p.bind(string(list)) + "))"
	}
	// Repeating the last value up to a power of two makes for few distinct statements.
	list := make([]string, 1<<bits.Len(uint(len(values)-1)))
	for i := range list {
		list[i] = p.bind(argument(values[min(i, len(values)-1)]))
	}
	return expr + " IN (" + strings.Join(list, ", ") + ")"
}

// GLOB ends its text at a NUL, and reads a lone surrogate as U+FFFD. So these
// characters are swapped, on both sides, for code points past the end of Unicode.
const (
	nulStandIn         = "\xf4\x90\x80\x80"
	replacementStandIn = "\xf4\x90\x80\x81"
)

// like uses GLOB, for which case matters. It is never null.
func (p *params) like(field query.Path, pattern predicate.Pattern) string {
	path := jsonPath(field)
	text := "json_extract(value, " + path + ")"
	text = "CASE WHEN instr(" + text + ", char(0)) THEN json_extract(replace(replace(value -> " + path +
		`, '\\', '\u005c'), '\u0000', ` + p.bind(nulStandIn) + "), '$') ELSE " + text + " END"
	if slices.Contains(pattern, utf8.RuneError) {
		text = "replace(" + text + ", char(65533), " + p.bind(replacementStandIn) + ")"
	}
	// SQLite compiles a statement again whenever a bare pattern is bound.
	return "CASE json_type(value, " + path + ") WHEN 'text' THEN " + text + " GLOB (" + p.bind(glob(pattern)) + " || '') ELSE 0 END"
}

func glob(pattern predicate.Pattern) string {
	var b strings.Builder
	for _, r := range pattern {
		switch r {
		case predicate.AnyText:
			b.WriteByte('*')
		case predicate.AnyChar:
			b.WriteByte('?')
		case '*', '?', '[':
			b.WriteString("[" + string(r) + "]")
		case 0:
			b.WriteString(nulStandIn)
		case utf8.RuneError:
			b.WriteString(replacementStandIn)
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}

// after tests that a row comes after start in order.
func (p *params) after(order []query.Sort, start query.Position) string {
	test := "key > " + p.bind(start.Key)
	for i, term := range slices.Backward(order) {
		expr, v := column(term.Field), start.Values[i]
		test = either(p.member(expr, beyond(term, v)), all(expr+" IS "+p.bind(argument(v)), test))
	}
	return test
}

// beyond returns the values that term puts after v.
func beyond(term query.Sort, v query.Value) predicate.Set {
	if term.Desc {
		return predicate.Between(predicate.Start(), predicate.Before(v))
	}
	return predicate.Between(predicate.After(v), predicate.End())
}
