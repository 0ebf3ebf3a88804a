package adhoc

import (
	"regexp"
	"slices"
	"strings"
)

// SQLite does not say what a statement does with a value, so its text is asked. A value is followed by the name
// of its source: a column of any table, a parameter or a number. Where that is unclear, it may be any value.

// These stand among the names of sources.
const (
	anySource = "*"
	anyColumn = "\x00column"   // beside each name, since a name brings a collation, and a UNION can put other values under it
	newNumber = "\x00computed" // a number that the statement makes
	newValue  = "\x00made"     // whatever else an operation gives, which may be a small number
)

// sources is a set of their names.
type sources map[string]bool

func (s sources) has(names ...string) bool {
	return len(s) > 0 && (s[anySource] || slices.ContainsFunc(names, func(name string) bool { return s[name] }))
}

// A flow says which sources may reach which kinds of operation.
type flow struct {
	rounded  []string // arithmetic, for which a float will do
	spoilt   []string // whatever takes a number as an int64 or as text
	parsed   []string // whatever reads a number from text
	compared []string // the right of a comparison that has a column on its left
	ranked   []string // whatever asks which of two values is the greater

	aliases  map[string][]string
	computes bool // some operation gives a [newNumber]
	operates bool // some gives that or a [newValue]

	reader
	depth int
}

// An effect is what some operations do with their operands.
type effect uint8

const (
	rounds effect = 1 << iota
	spoils
	parses
)

func flowOf(tokens []token) *flow {
	f := &flow{reader: reader{rest: tokens}, aliases: map[string][]string{}}
	f.list(")")
	return f
}

// behind returns some names, and all that they may be aliases of.
func (f *flow) behind(names []string) sources {
	found := sources{}
	for queue := slices.Clone(names); len(queue) > 0; queue = queue[1:] {
		if name := queue[0]; !found[name] {
			found[name] = true
			queue = append(queue, f.aliases[name]...)
		}
	}
	return found
}

// A making says whether a column of the result may have a [newNumber], and whether that or a [newValue].
type making struct{ computed, any bool }

// makingOf takes the name of a column, which is an alias or its expression.
func (f *flow) makingOf(column string) making {
	expression := flow{reader: reader{rest: tokensOf(column)}, aliases: map[string][]string{}}
	from := f.behind(append(expression.list(")"), fold(column), anyColumn))
	return making{computed: f.computes && from.has(newNumber), any: f.operates && from.has(newNumber, newValue)}
}

func (f *flow) alias(name string, of ...string) { f.aliases[name] = append(f.aliases[name], of...) }

// list reads expressions and the keywords between them up to a closing token. Like the methods below, it returns
// the sources of what it has read.
func (f *flow) list(closing string) (all []string) {
	var names []string
	bounds, compound := 0, false // how many bounds of a BETWEEN are to come
	for len(f.rest) > 0 && !f.accept(")") {
		if f.peek(0).is("natural") {
			f.compared = append(f.compared, anySource)
		}
		if !f.peek(0).startsOperand() {
			switch t := f.next(); {
			case t.is("*"):
				all = append(all, anySource)
			case t.is("using"):
				columns := f.operand()
				f.compared = append(f.compared, columns...)
			case t.is("between"):
				f.ranked, bounds = append(f.ranked, names...), 2
			case t.is("order"): // what rows are sorted by does not come out
				f.order(closing, compound)
				return all
			case t.is("union", "except", "intersect"):
				compound = true
				if f.depth > 0 {
					f.alias(anyColumn, anySource)
				}
			}
			continue
		}
		names = f.comparison()
		all = append(all, names...)
		if bounds > 0 {
			f.ranked, bounds = append(f.ranked, names...), bounds-1
		}
		if f.accept(closing) {
			break
		}
		f.accept("as")
		if t := f.peek(0); t.mayName() {
			f.alias(fold(t.text), names...)
		}
	}
	return all
}

// order reads on from ORDER. A term may stand for any column if it is a number, or if the query is compound.
func (f *flow) order(closing string, compound bool) {
	start := f.rest
	names := f.list(closing)
	numbered := false
	for i, t := range start[:len(start)-len(f.rest)] {
		numbered = numbered || t.kind == numberToken && i > 0 && !start[i-1].is("limit", "offset")
	}
	if compound || numbered {
		names = append(names, anySource)
	}
	f.ranked = append(f.ranked, names...)
}

// group reads on from an opening parenthesis.
func (f *flow) group() []string {
	f.depth++
	defer func() { f.depth-- }()
	return f.list(")")
}

// comparison returns no sources if it finds one, since that gives only a truth value.
func (f *flow) comparison() []string {
	names := f.chain()
	for left := names; f.peek(0).is("=", "==", "<>", "!=", "<", "<=", ">", ">=", "is", "in"); {
		ranks := f.next().is("<", "<=", ">", ">=")
		f.accept("not")
		if f.accept("distinct") {
			f.accept("from")
		}
		right := f.chain()
		if slices.Contains(names, anyColumn) {
			f.compared = append(f.compared, right...)
		}
		if ranks {
			f.ranked = append(append(f.ranked, left...), right...)
		}
		names, left = nil, right
	}
	return names
}

// chain reads operands and the operators between them. It takes each operator to reach them all.
func (f *flow) chain() []string {
	names := f.operand()
	var does effect
	for {
		if f.peek(1).is("like", "glob") {
			f.accept("not")
		}
		switch {
		case f.accept("+", "-", "*", "/"):
			does |= rounds
		case f.accept("%", "&", "|", "<<", ">>", "||", "like", "glob", "escape"):
			does |= spoils
		case f.accept("->", "->>"):
			does |= spoils | parses
		default:
			return f.operate(names, does)
		}
		names = append(names, f.operand()...)
	}
}

func (f *flow) operate(names []string, does effect) []string {
	if does == 0 {
		return names
	}
	f.operates = true
	if does&rounds != 0 {
		f.rounded = append(f.rounded, names...)
	}
	if does&spoils != 0 {
		f.spoilt = append(f.spoilt, names...)
	}
	if does&(rounds|parses) != 0 { // arithmetic too reads text as a number
		f.parsed, f.computes = append(f.parsed, names...), true
		return append(names, newNumber)
	}
	return append(names, newValue)
}

// givenName matches the names that SQLite gives to the columns of a subquery that have none.
var givenName = regexp.MustCompile(`^column\d|^[\d.]|[-+(:?@$\s]`)

func (f *flow) operand() (names []string) {
	if !f.peek(0).startsOperand() {
		return nil
	}
	switch t := f.next(); {
	case t.is("-", "+"): // a sign loses nothing
		return f.operand()
	case t.is("~"):
		return f.operate(f.operand(), spoils)
	case t.is("("):
		names = f.group()
	case t.is("case"):
		names = f.list("end")
	case t.kind == numberToken, t.kind == parameterToken:
		names = []string{t.text}
	case t.kind == stringToken && !f.peek(0).is("."):
	case f.accept("("):
		names = f.call(t.text)
	default:
		for f.accept(".") {
			t = f.next()
		}
		names = []string{fold(t.text), anyColumn}
		if givenName.MatchString(t.text) {
			names = append(names, anySource)
		}
	}
	for f.accept("collate") {
		f.next()
	}
	return names
}

var (
	// passing has the functions that give one of their arguments as it is, and the keywords that look like a call.
	passing  = strings.Fields(`coalesce first_value if ifnull iif lag last_value lead likely max min nth_value nullif unlikely materialized offset`)
	rounding = strings.Fields(`abs avg ceil ceiling cosh degrees exp floor ln log log10 log2 pow power radians round sign sinh sqrt sum total trunc`)
)

// call reads on from the parenthesis after a name.
func (f *flow) call(function string) []string {
	start := f.rest
	names := f.group()
	if f.peek(0).is("as") && (f.peek(1).is("(", "not") || f.peek(1).is("materialized") && f.peek(2).is("(")) {
		for _, column := range start[:len(start)-len(f.rest)] { // these are the columns of a WITH
			if column.mayName() {
				f.alias(fold(column.text), anySource)
			}
		}
		return nil
	}
	var target token // of a CAST
	if n := len(start) - len(f.rest); function == "cast" && n > 1 {
		target = start[n-2]
	}
	for f.peek(0).is("filter", "over") && (f.peek(1).is("(") || f.peek(1).mayName()) {
		f.next()
		if f.next().is("(") {
			f.group()
		}
	}
	switch {
	case function == "count", function == "typeof":
		return nil
	case function == "min", function == "max":
		f.ranked = append(f.ranked, names...)
		return names
	case slices.Contains(passing, function):
		return names
	case slices.Contains(rounding, function), target.is("real", "float", "double"):
		return f.operate(names, rounds)
	case slices.Contains([]string{"json_each", "json_tree", "jsonb_each", "jsonb_tree"}, function):
		names = f.operate(names, spoils|parses)
		f.alias("value", names...)
		f.alias("atom", names...)
		return names
	case function == "cast" && !target.is("text"), strings.HasSuffix(function, "_extract"):
		return f.operate(names, spoils|parses)
	}
	return f.operate(names, spoils)
}
