package query

import (
	"slices"

	"github.com/claimcache/claimcache/internal/base/derived"
)

func derive(kind derived.Kind, fields ...string) string { return Field(kind.Of(fields...)...) }

// Fold returns a field that is this one with no case, by Unicode's folding. What it is compared with
// is folded too. Use it in a condition, an order, a relation or an index:
//
//	query.Like(query.Fold("title"), "%Bug%").OrderBy(query.Fold("title"))
func Fold(field string) string { return derive(derived.Fold, field) }

// Tuple returns a field that holds several, to relate rows by all of them at once. Declare an index
// on the foreign one in the same way.
//
//	query.On(query.Tuple("org", "user"), "users", query.Tuple("org", "id"))
func Tuple(fields ...string) string { return derive(derived.Tuple, fields...) }

// Each returns the first field of an index that serves [Contains] on this one.
func Each(field string) string { return derive(derived.Each, field) }

// Words returns the first field of an index that serves [Search] in these fields, or in some of them.
func Words(fields ...string) string { return derive(derived.Words, fields...) }

// Contains selects rows whose field is an array that has any of values. It is never unknown: what
// is no array has nothing in it. For all of several values, combine one for each with [And].
func Contains[T any](field string, values ...T) Query { return test(OpContains, field, values...) }

// Search selects rows that have every word of text in the strings of these fields, or with no fields
// anywhere in them. Case and accents do not matter. The last word may be unfinished, unless
// something follows it. Words in double quotes must follow one another. Nothing else in text has a
// meaning, so pass it as the user typed it. With no words it selects every row.
func Search(text string, fields ...string) Query { return test(OpSearch, Words(fields...), text) }

// Ranked adds a term to the order that puts the rows first which best fit the [Search] that q has
// been narrowed by. A word counts for more in a shorter string, and in an earlier field.
func (q Query) Ranked() Query {
	search, found := searchIn(q.Filter)
	if !found {
		return q.failed(invalid("Ranked needs a Search that every row must fit"))
	}
	return q.OrderByDesc(derive(derived.Rank, search.Field.String(), search.Values[0].String()))
}

func searchIn(f Filter) (search Filter, found bool) {
	if f.Op != OpAnd {
		return f, f.Op == OpSearch && len(f.Values) == 1
	}
	for _, operand := range f.Of {
		if search, found := searchIn(operand); found {
			return search, true
		}
	}
	return Filter{}, false
}

// validateDerived checks a derived path of one of some kinds, and the fields that it is computed from.
func (p Path) validateDerived(allowed ...derived.Kind) error {
	kind, arguments := derived.KindOf(p), len(p)-1
	var fits bool
	var sources []derived.Kind
	switch kind {
	case derived.Fold:
		fits = arguments == 1
	case derived.Each:
		fits, sources = arguments == 1, []derived.Kind{derived.Fold}
	case derived.Tuple:
		fits, sources = arguments > 0, []derived.Kind{derived.Fold}
	case derived.Words:
		fits = true
	case derived.Rank:
		fits, sources = arguments == 2 && derived.KindOf(ParsePath(p[1])) == derived.Words, []derived.Kind{derived.Words}
	}
	if !fits || !slices.Contains(allowed, kind) {
		return invalid("the field %.60q cannot stand here: Each and Words only begin an index, and Tuple only relates rows", p.String())
	}
	for _, source := range derived.Sources(p) {
		if err := ParsePath(source).validate(sources...); err != nil {
			return err
		}
	}
	return nil
}

// ValidateIndex reports the first mistake in the fields of an index, wrapping [ErrInvalid].
func ValidateIndex(fields []Path) error {
	if len(fields) == 0 || len(fields) > maxTerms {
		return invalid("an index needs a field, and has at most %d", maxTerms)
	}
	allowed := []derived.Kind{derived.Fold, derived.Tuple, derived.Each, derived.Words}
	for _, field := range fields {
		if err := field.validate(allowed...); err != nil {
			return err
		}
		allowed = allowed[:2]
	}
	return nil
}

// shape returns a text that is the same for two valid fields that are derived in the same way.
func (p Path) shape() string {
	kind := derived.KindOf(p)
	if kind == derived.None {
		return ""
	}
	shape := string(kind)
	for _, source := range derived.Sources(p) {
		shape += "(" + ParsePath(source).shape() + ")"
	}
	return shape
}
