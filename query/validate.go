package query

import (
	"cmp"
	"slices"
	"unicode/utf8"
)

// These keep a query's SQL within SQLite's own limits.
const (
	maxNesting    = 64
	maxTerms      = 32
	maxConditions = 2000
	maxText       = 4096
)

// Validate reports the first mistake in q, wrapping [ErrInvalid]. Every read calls
// it, so building a query never fails or panics.
func (q Query) Validate() error { return new(validator).query(q, 1) }

type validator struct{ conditions int }

// enter counts one more condition, relation or time, and fails if the query is past a limit.
func (c *validator) enter(depth int) error {
	c.conditions++
	switch {
	case depth > maxNesting:
		return invalid("it is nested past the limit of %d levels", maxNesting)
	case c.conditions > maxConditions:
		return invalid("it is past the limit of %d conditions and times; In takes any number of other values", maxConditions)
	}
	return nil
}

func (c *validator) query(q Query, depth int) error {
	switch {
	case q.err != nil:
		return q.err
	case !utf8.ValidString(q.Table):
		return invalid("the table %.40q is not UTF-8", q.Table)
	case q.Skip < 0 || q.Take != nil && *q.Take < 0:
		return invalid("the limit and the offset cannot be negative")
	case len(q.Order) > maxTerms:
		return invalid("its order is past the limit of %d terms", maxTerms)
	case q.Start != nil && len(q.Start.Values) != len(q.Order),
		q.Start != nil && slices.ContainsFunc(q.Start.Values, func(v Value) bool { return v.kind == Time }):
		return invalid("the cursor comes from a query with another order")
	}
	if err := c.filter(q.Filter, depth); err != nil {
		return err
	}
	for _, s := range q.Order {
		if err := s.Field.validate(); err != nil {
			return err
		}
	}
	for i, r := range q.Related {
		if slices.ContainsFunc(q.Related[:i], func(o Relation) bool { return o.As == r.As }) {
			return invalid("two relations are both named %.40q", r.As)
		}
		if err := c.relation(r, depth); err != nil {
			return err
		}
	}
	return nil
}

func (c *validator) relation(r Relation, depth int) error {
	switch {
	case r.Link != LinkJoin && r.Link != LinkLeftJoin && r.Link != LinkInclude:
		return invalid("unknown link %.40q", r.Link)
	case r.Query.Start != nil:
		return invalid("the related rows %.40q cannot have a cursor", r.As)
	}
	// The relation is not counted here. Its query's filter is counted, even if empty, and stands for it.
	return cmp.Or(Path{r.As}.validate(), r.Local.validate(), r.Foreign.validate(), c.query(r.Query, depth+1))
}

func (p Path) validate() error {
	if len(p) == 0 {
		return invalid("a field has no name")
	}
	size := len(p) - 1
	for _, name := range p {
		if size += len(name); size > maxText {
			return invalid("a field is past the limit of %d bytes", maxText)
		}
		if !utf8.ValidString(name) {
			return invalid("the field %.40q is not UTF-8", name)
		}
	}
	return nil
}

func (c *validator) filter(f Filter, depth int) error {
	if err := cmp.Or(c.enter(depth), f.validateShape()); err != nil {
		return err
	}
	for _, v := range f.Values {
		if err := c.value(f.Op, v, depth); err != nil {
			return err
		}
	}
	for _, operand := range f.Of {
		if err := c.filter(operand, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (c *validator) value(op Op, v Value, depth int) error {
	switch {
	case v.kind == Composite, v.kind != String && (op == OpLike || op == OpKey):
		return invalid("%s cannot take the value %s", op, v)
	case v.kind == Time:
		return c.enter(depth)
	case op == OpLike && len(v.spelling()) > maxText:
		return invalid("a pattern is past the limit of %d bytes", maxText)
	case !fitsJSON(v.spelling()), op == OpLike && !utf8.ValidString(v.spelling()):
		return invalid("the string %.40q is not UTF-8", v.spelling())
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
	case len(f.Field) > 0:
		return invalid("%q cannot take a field", f.Op)
	}
	return nil
}
