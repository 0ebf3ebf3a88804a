package zero_test

import (
	"slices"
	"strings"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/query"
)

// A spec is a query in the terms of ZQL. The scripts build it with Zero's builder, and [spec.ours] with ours.
type spec struct {
	Table     string
	Where     *condition `json:",omitempty"`
	Order     []term     `json:",omitempty"`
	Start     row        `json:",omitempty"`
	Inclusive bool       `json:",omitempty"`
	Limit     *int       `json:",omitempty"`
	Related   []related  `json:",omitempty"`
}

type term struct {
	Column string
	Desc   bool `json:",omitempty"`
}

type related struct {
	Link  string
	Query spec
}

// A condition's Op is one of ZQL's comparisons, or and, or, not or exists.
type condition struct {
	Op      string
	Column  string      `json:",omitempty"`
	Value   any         `json:",omitempty"`
	Of      []condition `json:",omitempty"`
	Related *related    `json:",omitempty"`
}

func (s spec) ours() query.Query {
	q := query.All().From(s.Table)
	if s.Where != nil {
		q = q.Where(s.Where.ours(s.Table))
	}
	at := query.Position{Key: write{Table: s.Table, Row: s.Start}.key()}
	for _, t := range s.Order {
		q.Order = append(q.Order, query.Sort{Field: query.Path{t.Column}, Desc: t.Desc})
		value, _ := query.ValueOf(s.Start[t.Column])
		at.Values = append(at.Values, value)
	}
	switch {
	case s.Start != nil && s.Inclusive:
		q = q.At(at.Cursor())
	case s.Start != nil:
		q = q.After(at.Cursor())
	}
	if s.Limit != nil {
		q = q.Limit(*s.Limit)
	}
	for _, r := range s.Related {
		q = q.Include(r.Link, r.ours(s.Table))
	}
	return q
}

func field(columns []string) string {
	if len(columns) == 1 {
		return columns[0]
	}
	return query.Tuple(columns...)
}

func (r related) ours(from string) query.Relation {
	hops := tables[from].Links[r.Link]
	first, last := hops[0], hops[len(hops)-1]
	relation := query.OnTable(field(first.From), last.Table, field(last.To)).Select(r.Query.ours())
	if len(hops) > 1 {
		return relation.Through(query.OnTable(field(first.To), first.Table, field(last.From)))
	}
	return relation
}

func (c condition) ours(table string) query.Query {
	var operands []query.Query
	for _, operand := range c.Of {
		operands = append(operands, operand.ours(table))
	}
	if positive, negated := map[string]string{"!=": "=", "IS NOT": "IS", "NOT IN": "IN", "NOT LIKE": "LIKE", "NOT ILIKE": "ILIKE"}[c.Op]; negated {
		c.Op = positive
		return query.Not(c.ours(table))
	}
	switch c.Op {
	case "and":
		return query.And(operands...)
	case "or":
		return query.Or(operands...)
	case "not":
		return query.Not(operands[0])
	case "exists":
		return query.Exists(c.Related.ours(table))
	case "IN":
		return query.In(c.Column, c.Value.([]any)...)
	case "LIKE":
		return query.Like(c.Column, c.Value.(string))
	case "ILIKE":
		return query.Like(query.Fold(c.Column), c.Value.(string))
	case "IS":
		if c.Value == nil {
			return query.IsNull(c.Column)
		}
		return query.And(query.Not(query.IsNull(c.Column)), query.Eq(c.Column, c.Value))
	}
	compare := map[string]func(string, any) query.Query{"=": query.Eq, "<": query.Lt, "<=": query.Lte, ">": query.Gt, ">=": query.Gte}
	return compare[c.Op](c.Column, c.Value)
}

// features names what a query has, for the declared reach.
func (s spec) features() (names []string) {
	for name, has := range map[string]bool{"limit": s.Limit != nil, "cursor": s.Start != nil, "related": s.Related != nil, "exists": s.Where.tests("exists")} {
		if has {
			names = append(names, name)
		}
	}
	return names
}

func (c *condition) tests(op string) bool {
	return c != nil && (c.Op == op || slices.ContainsFunc(c.Of, func(operand condition) bool { return operand.tests(op) }))
}

func (p pools) queries() *rapid.Generator[spec] {
	return rapid.Custom(func(t *rapid.T) spec {
		s := p.spec(t, rapid.SampledFrom(drawnTables()).Draw(t, "table"), 2, true)
		if rapid.IntRange(0, 2).Draw(t, "cursor") == 2 {
			s.Start, s.Inclusive = p.row(t, s.Table), rapid.Bool().Draw(t, "inclusive")
		}
		return s
	})
}

// spec draws a query with no cursor. ZQL has no order or limit through a junction.
func (p pools) spec(t *rapid.T, name string, depth int, windowed bool) spec {
	s := spec{Table: name}
	if rapid.Bool().Draw(t, "filtered") {
		s.Where = new(p.condition(t, name, depth, false))
	}
	if windowed {
		for _, column := range rapid.SliceOfNDistinct(rapid.SampledFrom(sorted(tables[name].Columns)), 0, 2, rapid.ID).Draw(t, "order") {
			s.Order = append(s.Order, term{column, rapid.Bool().Draw(t, "desc")})
		}
		for _, column := range tables[name].Key {
			if p.stock && !slices.IsSorted(tables[name].Key) && !slices.ContainsFunc(s.Order, func(t term) bool { return t.Column == column }) {
				s.Order = append(s.Order, term{Column: column})
			}
		}
		s.Limit = rapid.Ptr(rapid.SampledFrom([]int{1, 2, 3, 0}), true).Draw(t, "limit")
	}
	if links := sorted(tables[name].Links); depth > 0 && len(links) > 0 {
		for _, link := range rapid.SliceOfNDistinct(rapid.SampledFrom(links), 0, 2, rapid.ID).Draw(t, "related") {
			hops := tables[name].Links[link]
			s.Related = append(s.Related, related{link, p.spec(t, hops[len(hops)-1].Table, depth-1, len(hops) == 1)})
		}
	}
	return s
}

func (p pools) condition(t *rapid.T, name string, depth int, negated bool) condition {
	links := sorted(tables[name].Links)
	switch op := rapid.SampledFrom([]string{"", "exists", "", "or", "and", "not"}).Draw(t, "kind"); {
	case depth == 0 || op == "" || op == "exists" && (len(links) == 0 || negated && p.stock):
		return p.comparison(t, name)
	case op == "exists":
		link := rapid.SampledFrom(links).Draw(t, "link")
		hops := tables[name].Links[link]
		inner := spec{Table: hops[len(hops)-1].Table}
		if rapid.Bool().Draw(t, "filtered") {
			inner.Where = new(p.condition(t, inner.Table, depth-1, false))
		}
		return condition{Op: op, Related: &related{link, inner}}
	case op == "not":
		return condition{Op: op, Of: []condition{p.condition(t, name, depth-1, !negated)}}
	default:
		return condition{Op: op, Of: []condition{p.condition(t, name, depth-1, negated), p.condition(t, name, depth-1, negated)}}
	}
}

// comparison leaves out the two corners in which Zero's own evaluators disagree: an empty list, which may be
// negated, and a _ that may meet a character beyond U+FFFF.
func (p pools) comparison(t *rapid.T, name string) condition {
	c := condition{Column: rapid.SampledFrom(sorted(tables[name].Columns)).Draw(t, "column")}
	ops := []string{">=", "!=", "<", "=", "<=", ">", "IS", "IS NOT", "IN", "NOT IN"}
	if tables[name].Columns[c.Column] == "string" {
		ops = append(ops, "LIKE", "NOT LIKE", "ILIKE", "NOT ILIKE")
	}
	c.Op = rapid.SampledFrom(ops).Draw(t, "op")
	values := rapid.SampledFrom(p.of(name, c.Column))
	switch {
	case strings.HasSuffix(c.Op, "IN"):
		c.Value = rapid.SliceOfN(values, 1, 3).Draw(t, "values")
	case strings.HasSuffix(c.Op, "LIKE"):
		c.Value = rapid.SampledFrom([]string{"a%", "%", "A", "a_", "%b", `a\_b`, `%\%`, `%\\%`, "é", "2024-03%", "%Z", "m_n"}).Draw(t, "pattern")
	case rapid.IntRange(0, 4).Draw(t, "null") < 4:
		c.Value = values.Draw(t, "value")
	}
	return c
}

// shapes are the queries of the fixed histories.
func shapes(p pools) []spec {
	due, issue := p.of("issues", "due"), p.of("issues", "id")
	exists := func(link, table string, where *condition) condition {
		return condition{Op: "exists", Related: &related{link, spec{Table: table, Where: where}}}
	}
	all := []spec{
		{Table: "issues", Limit: new(3)},
		{Table: "tags", Limit: new(3)},
		{Table: "issues", Order: []term{{Column: "due"}}, Limit: new(3)},
		{Table: "issues", Order: []term{{"open", true}}, Start: row{"open": true, "id": issue[2]}, Limit: new(2)},
		{Table: "issues", Order: []term{{"due", true}}, Start: row{"due": due[0], "id": issue[0]}, Inclusive: true},
		{Table: "notes", Where: &condition{Op: ">", Column: "due", Value: due[0]}},
		{Table: "notes", Where: &condition{Op: "!=", Column: "due", Value: due[0]}},
		{Table: "issues", Where: &condition{Op: "IS", Column: "rank"}},
		{Table: "issues", Related: []related{{"labels", spec{Table: "labels"}}, {"sameDay", spec{Table: "notes", Limit: new(1)}}}},
		{Table: "projects", Related: []related{{"issues", spec{Table: "issues", Order: []term{{"due", true}}, Limit: new(1)}}}},
		{Table: "issues", Where: new(exists("twins", "notes", nil)), Limit: new(1)},
		{Table: "issues", Where: new(exists("labels", "labels", &condition{Op: "ILIKE", Column: "title", Value: "A%"}))},
	}
	if !p.stock {
		all = append(all, spec{Table: "members", Limit: new(2)})
		all = append(all, spec{Table: "issues", Where: &condition{Op: "not", Of: []condition{exists("sameDay", "notes", nil)}}, Limit: new(2)})
	}
	return all
}
