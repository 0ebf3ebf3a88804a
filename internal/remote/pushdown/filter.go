package pushdown

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/query"
)

// A translator turns conditions into SQL for one table.
type translator struct {
	schema *pg.Schema
	guess  bool // see [New]

	usesLike bool         // some SQL has LIKE on a column whose collation may refuse that
	guessed  bool         // some SQL takes a type for an enum
	uneven   []*pg.Column // the columns used whose types have irregular values
}

// column returns the column that decides field. It is nil if the field is null in
// every row, and opaque if Postgres cannot see the field as the cache does.
func (t *translator) column(field query.Path) (c *pg.Column, opaque bool) {
	c = t.schema.ByName[field[0]]
	switch {
	case c == nil:
		return nil, false
	case c.Opaque:
		return c, true
	case c.Domain:
		return c, true // Electric has no operators for it
	case c.Dims == 0 && (c.Type == "json" || c.Type == "jsonb"), strings.Contains(c.Name, hole):
		return c, true // JSON's null is not SQL's, and Electric has no JSON operators
	case len(field) > 1:
		return nil, false
	}
	return c, false
}

func (t *translator) node(n predicate.Node) cond {
	switch n.Op {
	case predicate.In:
		if n.Field == nil {
			return t.keys(n.Set)
		}
		return t.member(n.Field, n.Set)
	case predicate.Like, predicate.Unlike:
		return t.like(n)
	}
	operands := make([]cond, len(n.Of))
	for i, operand := range n.Of {
		operands[i] = t.node(operand)
	}
	if n.Op == predicate.Or {
		return or(operands...)
	}
	return and(operands...)
}

func (t *translator) member(field query.Path, set predicate.Set) cond {
	c, opaque := t.column(field)
	hasNull := set.Contains(query.Value{})
	switch {
	case opaque:
		return anything()
	case c == nil:
		return constant(hasNull)
	case hasNull:
		return or(isNull(c), t.present(c, set))
	}
	return t.present(c, set)
}

// present selects the values of c that are in set and not null.
func (t *translator) present(c *pg.Column, set predicate.Set) cond {
	all := predicate.Between(predicate.After(query.Value{}), predicate.End())
	switch set = set.Intersect(all); {
	case len(set) == 0:
		return constant(false)
	case slices.Equal(set, all):
		return notNull(c)
	case isUUID(c):
		return uuidMember(c, set)
	}
	if s := scaleOf(c); s != nil {
		t.use(c, s)
		return s.member(c, set)
	}
	if operand := t.textOperand(c); operand != "" {
		return t.textMember(c, operand, set)
	}
	return notNull(c).widened()
}

func (t *translator) use(c *pg.Column, s *scale) {
	if s.mayBeIrregular != nil && !slices.Contains(t.uneven, c) {
		t.uneven = append(t.uneven, c)
	}
}

func (t *translator) like(n predicate.Node) cond {
	c, opaque := t.column(n.Field)
	if c == nil {
		return constant(n.Op == predicate.Unlike)
	}
	operand := t.textOperand(c)
	switch {
	case opaque || slices.Contains(n.Pattern, 0), operand == "" && n.Op == predicate.Unlike:
		return anything()
	case operand == "":
		return t.present(c, n.Pattern.Values()).widened()
	case n.Op == predicate.Like:
		return t.pattern(c, operand, n.Pattern)
	case hasCollation(c):
		return anything()
	}
	return or(isNull(c), not(like(operand, n.Pattern)))
}

// keys selects the rows whose key is in set. A key does not say the types of its
// parts, so each stands for a string and for the JSON that it spells.
func (t *translator) keys(set predicate.Set) cond {
	keys, listed := set.Points()
	if !listed {
		return anything()
	}
	if len(t.schema.Key) == 1 {
		parts := make([]*string, len(keys))
		for i, key := range keys {
			parts[i] = new(key.String())
		}
		return t.keyPart(t.schema.Key[0], parts...).widened()
	}
	var rows []cond
	for _, key := range keys {
		var parts []*string
		if json.Unmarshal([]byte(key.String()), &parts) != nil || len(parts) != len(t.schema.Key) {
			continue // no row has such a key
		}
		columns := make([]cond, len(parts))
		for i, c := range t.schema.Key {
			columns[i] = t.keyPart(c, parts[i])
		}
		rows = append(rows, and(columns...))
	}
	return or(rows...).widened()
}

func (t *translator) keyPart(c *pg.Column, parts ...*string) cond {
	field := query.Path{c.Name}
	in := query.Filter{Op: query.OpIn, Field: field}
	either := query.Filter{Op: query.OpOr}
	for _, part := range parts {
		if part == nil || *part == "null" {
			either.Of = []query.Filter{{Op: query.OpNull, Field: field}}
		}
		if part == nil {
			continue
		}
		if scaleOf(c) == nil {
			in.Values = append(in.Values, query.KeyValue(*part)) // of a time in text, only this spelling is wanted
		} else {
			in.Values = append(in.Values, text(*part))
		}
		if value, err := query.ParseValue([]byte(*part)); err == nil {
			in.Values = append(in.Values, value)
		}
	}
	either.Of = append(either.Of, in)
	return t.node(predicate.Of(either))
}
