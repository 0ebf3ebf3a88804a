package adhoc

import (
	"slices"
	"strconv"
	"strings"
)

// These methods read a statement by SQLite's grammar, and tell the [collator] of each place that compares values.
// SQLite has already compiled the statement, so they look for no errors.

func (c *collator) startsQuery() bool { return c.peek(0).is("select", "values", "with") }

// query reads a whole SELECT, and returns its columns. titles are those that a WITH gives them.
func (c *collator) query(titles []string) []expression {
	defer func(outer bool) { c.filters = outer }(c.filters)
	c.filters = false
	for more := c.accept("with"); more; more = c.accept(",") {
		c.commonTable()
	}
	rows := c.core()
	for c.accept("union", "except", "intersect") {
		c.accept("all")
		rows = append(rows, c.core()...)
	}
	columns := c.define(rows, titles)
	if len(rows) > 1 && c.accept("order") {
		c.accept("by")
		c.terms(func(*expression) {}) // each names a column, which has its collation by now
	}
	c.clauses()
	return columns
}

func (c *collator) commonTable() {
	c.accept("recursive")
	c.next()
	var titles []string
	for c.accept("(", ",") {
		titles = append(titles, fold(c.next().text))
	}
	for len(c.rest) > 0 && !c.accept("(") {
		c.next()
	}
	c.query(titles)
	c.accept(")")
}

// core reads one SELECT of a compound, or the rows of a VALUES.
func (c *collator) core() (rows [][]output) {
	for more := c.accept("values"); more; more = c.accept(",") {
		c.accept("(")
		var row []output
		for i, e := range c.list() {
			row = append(row, output{expression: e, title: "column" + strconv.Itoa(i+1), named: true})
		}
		c.accept(")")
		rows = append(rows, row)
	}
	if rows != nil {
		return rows
	}
	c.accept("select")
	c.accept("distinct", "all")
	var row []output
	for more := true; more; more = c.accept(",") {
		row = append(row, c.resultColumn())
	}
	c.clauses("union", "except", "intersect", "order")
	return [][]output{row}
}

func (c *collator) resultColumn() output {
	before := len(c.insertions)
	e := c.expression()
	if e.isStar() {
		e.traits = traits{time: true, holds: true}
		return output{expression: e}
	}
	startsWindow := c.peek(0).is("window") && c.peek(2).is("as")
	switch {
	case c.accept("as"), c.peek(0).mayName() && !startsWindow:
		return output{expression: e, title: fold(c.next().text), named: true}
	case e.name != "":
		return output{expression: e, title: e.name, named: true}
	}
	return output{expression: e, title: fold(c.statement[e.start:e.end]), edited: len(c.insertions) > before}
}

// clauses reads the rest of a query or of a window, up to a closing parenthesis or one of some keywords.
func (c *collator) clauses(until ...string) {
	for len(c.rest) > 0 && !c.peek(0).is(")") && !c.peek(0).is(until...) {
		switch t := c.next(); {
		case t.is("on", "where"):
			c.filters = true
			c.expression()
			c.filters = false
		case t.is("having", "limit"):
			c.expression()
		case t.is("by") && t.kind == syntaxToken:
			c.terms(c.sort)
		case t.is("("):
			if c.startsQuery() {
				c.query(nil)
			}
			c.clauses()
			c.accept(")")
		case t.is("json_each", "json_tree", "jsonb_each", "jsonb_tree") && c.accept("("):
			holds := madeFrom(c.list()...).holds
			c.accept(")")
			for _, name := range []string{"value", "atom"} {
				c.learn(name, traits{time: holds, loose: holds, holds: holds, text: true, inner: true})
			}
		}
	}
}

// terms reads what rows are sorted, grouped or partitioned by.
func (c *collator) terms(each func(*expression)) {
	for more := true; more; more = c.accept(",") {
		e := c.expression()
		each(&e)
		c.accept("asc", "desc")
		if c.accept("nulls") {
			c.next()
		}
	}
}

func (c *collator) list() (all []expression) {
	for more := !c.peek(0).is(")"); more; more = c.accept(",") {
		all = append(all, c.expression())
	}
	return all
}

// since returns the expression that begins at start and has just been read.
func (c *collator) since(start int, t traits) expression {
	return expression{traits: t, start: start, end: c.end}
}

func (c *collator) expression() expression {
	e, hasOr := c.equality(), false
	for c.peek(0).is("and", "or") {
		hasOr = c.next().is("or") || hasOr
		right := c.equality()
		tests := append(e.markedTests(), right.markedTests()...)
		e = c.since(e.start, madeFrom(e, right))
		e.tests = tests
	}
	if hasOr && c.filters { // the OR can use indexes only if it sees no COLLATE
		for _, test := range e.tests {
			c.wrap(test, "(SELECT ", ")")
		}
		e.marked, e.tests = false, nil
	}
	return e
}

func (c *collator) equality() expression {
	e := c.inequality()
	for {
		var right expression
		c.accept("not") // of NOT IN and the like
		switch {
		case c.accept("=", "=="):
			right = c.inequality()
			c.equate(&e, right)
		case c.accept("is"):
			c.accept("not")
			if c.accept("distinct") {
				c.accept("from")
			}
			fallthrough
		case c.accept("<>", "!="):
			right = c.inequality()
			c.compare(&e, right)
		case c.accept("between"):
			low := c.equality()
			c.accept("and")
			high := c.inequality()
			right = among(low, high)
			c.compare(&e, right)
		case c.accept("in"):
			right = c.members()
			c.compare(&e, right)
		case c.accept("like", "glob", "regexp", "match", "escape"):
			right = c.inequality()
		case c.accept("isnull", "notnull", "null"):
		default:
			return e
		}
		e = c.since(e.start, madeFrom(e, right))
		e = c.inequalityFrom(c.chainFrom(c.withCollation(e))) // any operator may follow an IN or an ISNULL
	}
}

// among returns what stands for several expressions that are all compared with one other.
func among(all ...expression) expression {
	e := expression{traits: oneOf(all...)}
	for _, member := range all {
		e.plain = e.plain || member.plain
		for i, part := range member.parts {
			if i == len(e.parts) {
				e.parts = append(e.parts, expression{})
			}
			e.parts[i].traits = oneOf(e.parts[i], part)
		}
	}
	return e
}

// members reads what follows IN.
func (c *collator) members() (e expression) {
	if !c.accept("(") {
		c.primary()
		return expression{traits: traits{time: true}, parts: []expression{{name: "*"}}} // it is a table
	}
	if c.startsQuery() {
		columns := c.query(nil)
		e = expression{traits: columns[0].traits, name: columns[0].name, parts: columns}
	} else {
		e = among(c.list()...)
	}
	c.accept(")")
	return e
}

func (c *collator) inequality() expression { return c.inequalityFrom(c.chainFrom(c.operand())) }

func (c *collator) inequalityFrom(e expression) expression {
	for c.accept("<", "<=", ">", ">=") {
		right := c.chainFrom(c.operand())
		c.compare(&e, right)
		e = c.since(e.start, madeFrom(e, right))
	}
	return e
}

// chainFrom reads on from an operand, over the operators that compare nothing.
func (c *collator) chainFrom(e expression) expression {
	for c.peek(0).is("+", "-", "*", "/", "%", "&", "|", "<<", ">>", "||", "->", "->>") {
		extracts := c.next().is("->>")
		t := madeFrom(e, c.operand())
		if extracts {
			t.time, t.loose = t.holds, t.holds
		}
		t.plain, t.inner = !extracts, extracts
		e = c.since(e.start, t)
	}
	return e
}

func (c *collator) operand() expression {
	start := c.peek(0).start
	e := c.primary()
	e.start, e.end = start, max(start, c.end)
	return c.withCollation(e)
}

func (c *collator) withCollation(e expression) expression {
	for c.accept("collate") {
		e.collation = fold(c.next().text)
		e.end = c.end
	}
	return e
}

// primary leaves it to its caller to say where the expression is.
func (c *collator) primary() (e expression) {
	switch t := c.next(); {
	case t.is("not"):
		e.traits = madeFrom(c.equality())
	case t.is("-", "~", "exists"):
		e.traits = madeFrom(c.operand())
	case t.is("+"): // it keeps a column's collation, as a CAST does
		e.traits = c.operand().traits
	case t.is("("):
		e = c.parenthesized()
	case t.is("case"):
		e.traits = c.choice()
	case t.text == "x" && c.peek(0).kind == stringToken && c.peek(0).start == t.end: // a blob
		c.next()
	case t.kind == numberToken, t.kind == parameterToken:
	case t.kind == stringToken && !c.peek(0).is("."):
		e.plain = !isTime(t.text)
	case c.accept("("):
		e = c.call(t.text)
	default:
		var table string
		for c.accept(".") {
			table, t = fold(t.text), c.next()
		}
		e.name = fold(t.text)
		e.traits = c.lookUp(table, e.name)
	}
	return e
}

func (c *collator) parenthesized() (e expression) {
	defer c.accept(")")
	if c.startsQuery() { // no collation comes out of it
		columns := c.query(nil)
		for i := range columns {
			columns[i].loose = columns[i].time
		}
		first := columns[0]
		return expression{traits: traits{time: first.time, loose: first.time, holds: first.holds, dated: first.dated}, parts: columns, isQuery: true}
	}
	parts := c.list()
	if len(parts) == 1 {
		return parts[0]
	}
	return expression{traits: madeFrom(parts...), parts: parts}
}

// choice reads on from CASE.
func (c *collator) choice() traits {
	var subject expression
	hasSubject := !c.peek(0).is("when")
	if hasSubject {
		subject = c.expression()
	}
	var tests, results []expression
	for c.peek(0).is("when", "then", "else") {
		if c.next().is("when") {
			tests = append(tests, c.expression())
		} else {
			results = append(results, c.expression())
		}
	}
	c.accept("end")
	if hasSubject {
		c.compare(&subject, among(tests...))
	}
	return madeFrom(append(tests, subject)...).or(oneOf(results...))
}

// call reads on from the parenthesis after a name.
func (c *collator) call(function string) (e expression) {
	distinct := c.accept("distinct")
	c.accept("all")
	args := c.list()
	c.clauses() // an ORDER BY, or the type of a CAST
	c.accept(")")
	for c.peek(0).is("filter", "over") && (c.peek(1).is("(") || c.peek(0).is("over") && c.peek(1).mayName()) {
		c.next()
		if c.next().is("(") {
			c.clauses()
			c.accept(")")
		}
	}
	compares := distinct || slices.Contains([]string{"min", "max", "nullif"}, function)
	switch {
	case len(args) == 0:
		return e
	case compares && len(args) == 1:
		c.sort(&args[0])
	case compares:
		c.compare(&args[0], among(args[1:]...))
	}
	e.traits = madeFrom(args...)
	switch {
	case function == "cast":
		e.traits = args[0].traits
	case function == "likely", function == "unlikely", function == "likelihood": // a subquery's column keeps its name
		e.traits, e.name = oneOf(args[0]), args[0].name
	case slices.Contains(passing, function):
		e.traits = oneOf(args...)
	case function == "date", function == "datetime":
		e.dated = true
	case strings.HasSuffix(function, "_extract"):
		e.time, e.loose, e.inner = e.holds, e.holds, true
	default:
		e.plain = true
	}
	return e
}
