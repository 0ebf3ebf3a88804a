package electrictest

import (
	"fmt"
	"regexp"
	"strings"
)

var tokenPattern = regexp.MustCompile(`"(?:[^"]|"")*"|'(?:[^']|'')*'|\$\d+|-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|[\pL_][\pL\d_]*|<=|>=|<>|!=|::|\S`)

var wordPattern = regexp.MustCompile(`^[\pL_]`)

// A token is a piece of SQL. Text outside quotes is in lower case.
type token struct {
	text  string
	quote byte // ' or " if it was in quotes
}

// A parser reads a little SQL. After its first error it sees no more tokens.
type parser struct {
	tokens []token
	err    error

	db     *database
	params map[string]string
	depth  int
}

func newParser(sql string) *parser {
	p := &parser{}
	for _, text := range tokenPattern.FindAllString(sql, -1) {
		t := token{text: strings.ToLower(text)}
		if q := text[:1]; len(text) > 1 && (q == `"` || q == `'`) {
			t = token{text: strings.ReplaceAll(text[1:len(text)-1], q+q, q), quote: text[0]}
		}
		p.tokens = append(p.tokens, t)
	}
	return p
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err, p.tokens = fmt.Errorf(format, args...), nil
	}
}

func (p *parser) peek() token {
	if len(p.tokens) == 0 {
		return token{}
	}
	return p.tokens[0]
}

func (p *parser) next() token {
	t := p.peek()
	p.tokens = p.tokens[min(1, len(p.tokens)):]
	return t
}

// take consumes words if they all come next.
func (p *parser) take(words ...string) bool {
	for i, word := range words {
		if i == len(p.tokens) || p.tokens[i] != (token{text: word}) {
			return false
		}
	}
	p.tokens = p.tokens[len(words):]
	return true
}

func (p *parser) unexpected() { p.fail("syntax error at or near %q", p.peek().text) }

func (p *parser) expect(words ...string) {
	if !p.take(words...) {
		p.unexpected()
	}
}

func (p *parser) finish() error {
	if len(p.tokens) > 0 {
		p.unexpected()
	}
	return p.err
}

func (p *parser) name() string {
	if t := p.peek(); t.quote != '"' && (t.quote != 0 || !wordPattern.MatchString(t.text)) {
		p.unexpected()
	}
	return p.next().text
}

// column reads a column's name and returns its position, or 0 after an error.
func (p *parser) column(t *table) int {
	name := p.name()
	at := t.column(name)
	if at < 0 {
		p.fail("unknown reference %s", name)
	}
	return max(at, 0)
}

// An ordering is an ORDER BY clause.
type ordering []sortTerm

type sortTerm struct {
	at               int
	compare          func(a, b string) int
	desc, nullsFirst bool
}

func parseOrder(t *table, sql string) (ordering, error) {
	p := newParser(sql)
	var order ordering
	for more := true; more; more = p.take(",") {
		term := sortTerm{at: p.column(t)}
		term.compare = t.columns[term.at].comparer()
		term.desc = !p.take("asc") && p.take("desc")
		term.nullsFirst = p.take("nulls", "first") || !p.take("nulls", "last") && term.desc
		order = append(order, term)
	}
	return order, p.finish()
}

func (o ordering) compare(a, b *version) int {
	for _, term := range o {
		x, y := a.cells[term.at], b.cells[term.at]
		switch {
		case x == y:
			continue
		case (x == null || y == null) && (x == null) == term.nullsFirst:
			return -1
		case x == null || y == null:
			return 1
		case term.desc:
			x, y = y, x
		}
		if order := term.compare(x, y); order != 0 {
			return order
		}
	}
	return 0
}
