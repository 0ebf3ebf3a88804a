package electrictest

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/remote/pg"
)

// A truth is one of SQL's three truth values. They are ordered so that AND is a minimum and OR a maximum.
type truth int8

const (
	no truth = iota - 1
	unknown
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

// An expr is a condition: and, or or not of others, a subquery, or a test.
type expr struct {
	op   string
	of   []*expr
	sub  *subquery
	test func(cells) truth
}

// A subquery is "column IN (SELECT selected FROM table WHERE where)".
type subquery struct {
	column   int
	table    *table
	selected int
	where    *expr
	values   map[string]bool // its result, as far as the shape's log has got
}

func (q *subquery) run(at int) map[string]bool {
	values := map[string]bool{}
	for v := range q.table.rows(at) {
		if v.cells[q.selected] != null && q.where.holds(v.cells) {
			values[v.cells[q.selected]] = true
		}
	}
	return values
}

// holds reports whether a row passes e. Every row passes nil.
func (e *expr) holds(row cells) bool { return e == nil || e.eval(row) == yes }

func (e *expr) eval(row cells) truth {
	switch {
	case e.test != nil:
		return e.test(row)
	case e.sub != nil:
		return truthOf(e.sub.values[row[e.sub.column]])
	case e.op == "not":
		return -e.of[0].eval(row)
	}
	decisive := truthOf(e.op == "or")
	result := -decisive
	for _, operand := range e.of {
		switch operand.eval(row) {
		case decisive:
			return decisive
		case unknown:
			result = unknown
		}
	}
	return result
}

// operands flattens the ands or the ors at the top of e.
func (e *expr) operands(op string) []*expr {
	if e.op != op {
		return []*expr{e}
	}
	var all []*expr
	for _, operand := range e.of {
		all = append(all, operand.operands(op)...)
	}
	return all
}

// narrowed joins a subset's clause to a shape's as Electric does, with no parentheses
// around the shape's. So the subset narrows only the last branch of an OR.
func (e *expr) narrowed(by *expr) *expr {
	if e == nil || by == nil {
		return cmp.Or(e, by)
	}
	branches := e.operands("or")
	last := &branches[len(branches)-1]
	*last = &expr{op: "and", of: []*expr{*last, by}}
	return &expr{op: "or", of: branches}
}

func (e *expr) hasSubquery() bool {
	return e != nil && (e.sub != nil || slices.ContainsFunc(e.of, (*expr).hasSubquery))
}

// parseWhere returns nil for an empty clause.
func parseWhere(db *database, t *table, sql string, params map[string]string) (*expr, error) {
	if sql == "" {
		return nil, nil
	}
	p := newParser(sql)
	p.db, p.params = db, params
	e := p.or(t)
	return e, p.finish()
}

func (p *parser) or(t *table) *expr {
	return p.chain("or", func() *expr { return p.chain("and", func() *expr { return p.factor(t) }) })
}

func (p *parser) chain(op string, operand func() *expr) *expr {
	e := &expr{op: op}
	for more := true; more; more = p.take(op) {
		e.of = append(e.of, operand())
	}
	if len(e.of) == 1 {
		return e.of[0]
	}
	return e
}

func not(e *expr) *expr { return &expr{op: "not", of: []*expr{e}} }

func constant(t truth) *expr { return &expr{test: func(cells) truth { return t }} }

const maxDepth = 1000

func (p *parser) factor(t *table) *expr {
	p.depth++
	if p.depth > maxDepth {
		p.fail("the clause is nested too deeply")
	}
	defer func() { p.depth-- }()
	switch {
	case p.take("not"):
		return not(p.factor(t))
	case p.take("("):
		defer p.expect(")")
		return p.or(t)
	case p.take("true", "=", "true"), p.take("true"):
		return constant(yes)
	case p.take("false"):
		return constant(no)
	}
	at := p.column(t)
	c := t.columns[at]
	if p.take("::", "text") {
		if c.Dims > 0 || !isEnum(c.Type) {
			p.fail("only an enum can be cast to text here, not %s", c.Type)
		}
		c.Column = pg.Column{Name: c.Name, Type: "text"}
	}
	c.Precision = 0 // a value to compare with is not rounded
	return p.predicate(at, &c)
}

// isEnum reports whether a type is taken for an enum, as any is that Electric's own parser does not know.
func isEnum(typeName string) bool {
	return !slices.Contains(strings.Fields(`bool int2 int4 int8 float4 float8 numeric text varchar bpchar name uuid date
		time timetz timestamp timestamptz interval bytea json jsonb inet cidr citext money`), typeName)
}

func (p *parser) predicate(at int, c *column) *expr {
	isNull := &expr{test: func(row cells) truth { return truthOf(row[at] == null) }}
	switch {
	case p.take("is", "null"):
		return isNull
	case p.take("is", "not", "null"):
		return not(isNull)
	case c.Dims > 0 || strings.HasPrefix(c.Type, "json") || isEnum(c.Type):
		p.fail("could not select an operator overload for column %s", c.Name)
	case p.take("not"):
		return not(p.membership(at, c))
	}
	op := p.peek().text
	signs := map[string][]int{"=": {0}, "<>": {-1, 1}, "!=": {-1, 1}, "<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}}[op]
	switch {
	case c.Type == "bool" && signs == nil && op != "in":
		return onCell(at, func(cell string) bool { return cell == "t" })
	case signs == nil:
		return p.membership(at, c)
	case c.Type == "bool" && slices.Contains(signs, 1) != slices.Contains(signs, -1):
		p.fail("could not select an operator overload for bool %s bool", op)
	}
	p.next()
	value, compare := p.value(c), c.comparer()
	if value == null {
		return constant(unknown)
	}
	return onCell(at, func(cell string) bool { return slices.Contains(signs, compare(cell, value)) })
}

func onCell(at int, test func(cell string) bool) *expr {
	return &expr{test: func(row cells) truth {
		if row[at] == null {
			return unknown
		}
		return truthOf(test(row[at]))
	}}
}

func (p *parser) membership(at int, c *column) *expr {
	if p.take("like") {
		if c.Type != "text" && c.Type != "varchar" {
			p.fail("could not select an operator overload for %s LIKE text", c.Type)
		}
		return onCell(at, p.likePattern(p.value(c)).MatchString)
	}
	p.expect("in", "(")
	defer p.expect(")")
	if p.take("select") {
		return p.subquery(at)
	}
	var values []string
	otherwise := no
	for more := true; more; more = p.take(",") {
		if value := p.value(c); value == null {
			otherwise = unknown
		} else {
			values = append(values, value)
		}
	}
	compare := c.comparer()
	slices.SortFunc(values, compare)
	return &expr{op: "or", of: []*expr{constant(otherwise), onCell(at, func(cell string) bool {
		_, found := slices.BinarySearchFunc(values, cell, compare)
		return found
	})}}
}

func (p *parser) subquery(at int) *expr {
	selected := p.name()
	p.expect("from")
	schema, name := p.tableName()
	t := p.db.tables[schema+null+name]
	if t == nil || t.column(selected) < 0 {
		p.fail("unknown reference %s.%s", name, selected)
		return constant(no)
	}
	q := &subquery{column: at, table: t, selected: t.column(selected)}
	if p.take("where") {
		q.where = p.or(t)
		if q.where.hasSubquery() {
			p.fail("a subquery cannot have another in it here")
		}
	}
	return &expr{sub: q}
}

// value reads a literal or a parameter as a cell of c.
func (p *parser) value(c *column) string {
	t := p.next()
	number, isParam := strings.CutPrefix(t.text, "$")
	switch {
	case t.quote == '\'':
	case t == token{text: "null"}:
		return null
	case t.quote == 0 && isParam:
		var given bool
		t.text, given = p.params[number]
		if !given {
			p.fail("parameter $%s was not provided", number)
		}
	case t.quote != 0 || t.text != "true" && t.text != "false" && strings.IndexAny(t.text, "-0123456789") != 0:
		p.fail("syntax error at or near %q", t.text)
	}
	cell, err := c.cell(t.text)
	if err != nil {
		p.fail("invalid syntax for type %s: %s", c.Type, t.text)
		return null
	}
	return cell
}

func (p *parser) likePattern(pattern string) *regexp.Regexp {
	var out strings.Builder
	escaped := false
	for _, r := range pattern {
		switch {
		case escaped || !strings.ContainsRune(`%_\`, r):
			out.WriteString(regexp.QuoteMeta(string(r)))
		case r == '%':
			out.WriteString(".*")
		case r == '_':
			out.WriteString(".")
		}
		escaped = !escaped && r == '\\'
	}
	if escaped {
		p.fail("LIKE pattern must not end with escape character")
	}
	return regexp.MustCompile("(?s)^" + out.String() + "$") // all else is quoted
}
