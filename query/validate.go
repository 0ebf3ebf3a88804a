package query

import (
	"cmp"
	"slices"
	"unicode/utf8"
)

const (
	maxNesting = 64
	maxTerms   = 32
)

// Validate reports the first mistake in q, wrapping [ErrInvalid]. Every read calls
// it, so building a query never fails or panics.
func (q Query) Validate() error { return q.validate(1) }

func tooDeep() error { return invalid("it is nested past the limit of %d levels", maxNesting) }

func (q Query) validate(depth int) error {
	switch {
	case q.err != nil:
		return q.err
	case depth > maxNesting:
		return tooDeep()
	case q.Skip < 0 || q.Take != nil && *q.Take < 0:
		return invalid("the limit and the offset cannot be negative")
	case len(q.Order) > maxTerms:
		return invalid("its order is past the limit of %d terms", maxTerms)
	case q.Start != nil && len(q.Start.Values) != len(q.Order),
		q.Start != nil && slices.ContainsFunc(q.Start.Values, func(v Value) bool { return v.kind == Time }):
		return invalid("the cursor comes from a query with another order")
	}
	for _, s := range q.Order {
		if err := s.Field.validate(); err != nil {
			return err
		}
	}
	for i, r := range q.Related {
		if slices.ContainsFunc(q.Related[:i], func(o Relation) bool { return o.As == r.As }) {
			return invalid("two relations are both named %q", r.As)
		}
		if err := r.validate(depth); err != nil {
			return err
		}
	}
	return q.Filter.validate(depth)
}

func (r Relation) validate(depth int) error {
	switch {
	case r.Link != LinkJoin && r.Link != LinkLeftJoin && r.Link != LinkInclude:
		return invalid("unknown link %q", r.Link)
	case r.Query.Start != nil:
		return invalid("the related rows %q cannot have a cursor", r.As)
	}
	return cmp.Or(Path{r.As}.validate(), r.Local.validate(), r.Foreign.validate(), r.Query.validate(depth+1))
}

func (p Path) validate() error {
	if len(p) == 0 {
		return invalid("a field has no name")
	}
	for _, name := range p {
		if !utf8.ValidString(name) {
			return invalid("the field %.40q is not UTF-8", name)
		}
	}
	return nil
}

func (f Filter) validate(depth int) error {
	if depth > maxNesting {
		return tooDeep()
	}
	if err := f.validateShape(); err != nil {
		return err
	}
	for _, v := range f.Values {
		if v.kind == Composite || v.kind != String && (f.Op == OpLike || f.Op == OpKey) {
			return invalid("%s cannot take the value %s", f.Op, v)
		}
		if err := v.validate(); err != nil {
			return err
		}
	}
	for _, operand := range f.Of {
		if err := operand.validate(depth + 1); err != nil {
			return err
		}
	}
	return nil
}

func (f Filter) validateShape() error {
	var fits, hasField bool
	values, operands := len(f.Values), len(f.Of)
	switch f.Op {
	case OpEq, OpLt, OpLte, OpGt, OpGte, OpLike:
		fits, hasField = values == 1 && operands == 0, true
	case OpIn, OpKey:
		fits, hasField = operands == 0, f.Op == OpIn
	case OpNull, OpAll:
		fits, hasField = values == 0 && operands == 0, f.Op == OpNull
	case OpAnd, OpOr:
		fits = values == 0
	case OpNot:
		fits = values == 0 && operands == 1
	default:
		return invalid("unknown operator %.40q", f.Op)
	}
	switch {
	case !fits:
		return invalid("%q cannot take %d values and %d conditions", f.Op, values, operands)
	case hasField:
		return f.Field.validate()
	}
	return nil
}
