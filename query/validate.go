package query

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"github.com/claimcache/claimcache/internal/base/derived"
)

// These bound what a query can cost, here and at a server.
const (
	maxNesting    = 64
	maxTerms      = 32
	maxConditions = 2000
	maxText       = 4096
	maxSearch     = 1000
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
		if err := s.Field.validate(derived.Fold, derived.Rank); err != nil {
			return err
		}
	}
	if q.Group != nil {
		return q.Group.validate(q)
	}
	for i, r := range q.Related {
		if slices.ContainsFunc(q.Related[:i], func(o Relation) bool { return o.As == r.As }) {
			return invalid("two relations are both named %.40q", r.As)
		}
		if err := c.relation(r, depth); err != nil {
			return err
		}
	}
	return q.validateJoined()
}

func (c *validator) relation(r Relation, depth int) error {
	switch {
	case r.Link != LinkJoin && r.Link != LinkLeftJoin && r.Link != LinkInclude:
		return invalid("unknown link %.40q", r.Link)
	case r.Query.Start != nil:
		return invalid("the related rows %.40q cannot have a cursor", r.As)
	}
	return cmp.Or(Path{r.As}.validate(), c.link(r, depth))
}

// link checks how a relation finds its rows.
func (c *validator) link(r Relation, depth int) error {
	if err := c.hop(r, depth); err != nil {
		return err
	}
	j := r.Junction
	switch {
	case j == nil:
		return relatable(r.Local, r.Foreign)
	case j.Junction != nil || !j.Query.onlyFilters():
		return invalid("a junction takes only a table and a filter")
	}
	if err := c.hop(*j, depth); err != nil {
		return err
	}
	return cmp.Or(relatable(r.Local, j.Local), relatable(j.Foreign, r.Foreign))
}

// relatable refuses to relate two valid fields that could hardly ever be equal.
func relatable(a, b Path) error {
	if a.shape() != b.shape() {
		return invalid("a relation must have Fold, and a Tuple of as many fields, on both sides or on neither")
	}
	return nil
}

// hop checks a relation without its junction. The relation is not counted. Its query's filter is
// counted, even if empty, and stands for it.
func (c *validator) hop(r Relation, depth int) error {
	if r.Query.Group != nil {
		return invalid("related rows cannot have totals")
	}
	return cmp.Or(r.Local.validate(derived.Fold, derived.Tuple), r.Foreign.validate(derived.Fold, derived.Tuple), c.query(r.Query, depth+1))
}

func (q Query) onlyFilters() bool {
	return q.Order == nil && q.Start == nil && q.Skip == 0 && q.Take == nil && q.Related == nil && q.Group == nil
}

// validateJoined refuses a field of included rows, which has no one value, and a relation from a
// related row, since each sees only the row's own fields.
func (q Query) validateJoined() (err error) {
	check := func(p Path) {
		includes := func(r Relation) bool { return r.Link == LinkInclude && len(p) > 1 && p[0] == r.As }
		if err == nil && slices.ContainsFunc(q.Related, includes) {
			err = invalid("%.40q is a field of included rows; filter by those with Exists, or use Join", p.String())
		}
	}
	if len(q.Related) > 0 {
		q.Filter.eachField(check)
		for _, term := range q.Order {
			term.Field.eachSource(check)
		}
	}
	for _, r := range q.Related {
		r.Local.eachSource(func(p Path) {
			// A relation whose local field is under its own name replaces an object that the row has.
			brings := func(other Relation) bool {
				return len(p) > 1 && p[0] == other.As && other.Local[0] != other.As && other.As != r.As
			}
			if err == nil && slices.ContainsFunc(q.Related, brings) {
				err = invalid("%.40q is a field of a related row; to relate from that row, nest the relation with Select", p.String())
			}
		})
	}
	return err
}

func (f Filter) eachField(fn func(Path)) {
	f.Field.eachSource(fn)
	if f.Relation != nil {
		f.Relation.Local.eachSource(fn)
	}
	for _, operand := range f.Of {
		operand.eachField(fn)
	}
}

// eachSource calls fn with each stored field that p is computed from, or with p if it is one.
func (p Path) eachSource(fn func(Path)) {
	if derived.KindOf(p) == derived.None {
		fn(p)
		return
	}
	for _, source := range derived.Sources(p) {
		ParsePath(source).eachSource(fn)
	}
}

// validate checks a stored field, or a derived one of the kinds that are allowed.
func (p Path) validate(allowed ...derived.Kind) error {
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
	if derived.KindOf(p) != derived.None {
		return p.validateDerived(allowed...)
	}
	return nil
}

func (c *validator) filter(f Filter, depth int) error {
	if err := cmp.Or(c.enter(depth), f.validateShape()); err != nil {
		return err
	}
	if f.Op == OpExists {
		return c.link(*f.Relation, depth)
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
	case v.kind == Composite, v.kind != String && (op == OpLike || op == OpKey || op == OpSearch):
		return invalid("%s cannot take the value %s", op, v)
	case v.kind == Time:
		return c.enter(depth)
	case op == OpLike && len(v.spelling()) > maxText:
		return invalid("a pattern is past the limit of %d bytes", maxText)
	case op == OpSearch && len(v.spelling()) > maxSearch:
		return invalid("the text of a search is past the limit of %d bytes", maxSearch)
	case !fitsJSON(v.spelling()), (op == OpLike || op == OpSearch) && !utf8.ValidString(v.spelling()):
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
	case OpIn, OpContains, OpKey:
		fits, hasField = operands == 0, f.Op != OpKey
	case OpSearch:
		fits, hasField = values == 1 && operands == 0 && derived.KindOf(f.Field) == derived.Words, true
	case OpExists:
		fits = values == 0 && operands == 0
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
	case (f.Op == OpExists) != (f.Relation != nil), f.Relation != nil && !f.Relation.Query.onlyFilters():
		return invalid("Exists takes a relation whose query has only a table and a filter, which may have an Exists of its own")
	case f.Op == OpSearch:
		return f.Field.validate(derived.Words)
	case hasField:
		return f.Field.validate(derived.Fold)
	case len(f.Field) > 0:
		return invalid("%q cannot take a field", f.Op)
	}
	return nil
}
