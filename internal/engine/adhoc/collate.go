package adhoc

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// A column of times has the collation [instantCollation], but SQLite drops that wherever a value passes through
// a function, a CASE or a subquery, and of two columns it heeds only the left one. So COLLATE is written into the
// statement wherever a time would otherwise be compared as text. Other text has the same order under both, so a
// wrong guess that something is a time does little but take longer.

// The ranks put in order the insertions at one place.
const (
	closing = iota
	naming
	opening
)

// An insertion adds text to a statement. Those around an expression are made after those inside it.
type insertion struct {
	at, rank int
	text     string
	replaces int // so many bytes
}

// A collator finds where a statement needs COLLATE.
type collator struct {
	statement string
	tables    map[string][]*table // by each name that may stand for them
	names     map[string]traits   // of all the columns and aliases with each name
	hasTimes  bool                // some table has a column with times
	joins     bool                // it has USING or NATURAL, which compare columns by name
	// nests says that a subquery must pass on the values of json_each as they are, since a COLLATE would turn
	// an object into a string. They get one where they are compared.
	nests bool

	reader
	filters    bool // it is reading a WHERE or an ON, which has no aggregates
	refused    bool // see [errRowOfTimes]
	insertions []insertion
	compared   []string // the columns that are given another collation
}

// SQLite takes no collation from such a row, and the row as a whole takes no COLLATE.
var errRowOfTimes = errors.New("a subquery of several columns on the left of a comparison would have its times compared as text; " +
	"put a row such as (a, b) on the left, or compare the columns one at a time")

// collated returns a statement that compares its times by instant, and the columns whose collation that overrides.
func collated(statement string, tokens []token, tables []*table) (text string, compared []string, err error) {
	c := &collator{statement: statement, tables: map[string][]*table{}, names: map[string]traits{}}
	for _, t := range tables {
		for _, column := range t.columns {
			c.learn(column.source, column.traits())
			c.hasTimes = c.hasTimes || column.traits().time || column.traits().holds
		}
		c.findAliases(t, tokens)
	}
	c.joins = slices.ContainsFunc(tokens, func(t token) bool { return t.is("using", "natural") })
	c.nests = !c.joins && !comparesOutputs(tokens) && slices.ContainsFunc(tokens, func(t token) bool { return makesJSON.MatchString(t.text) })
	// A name can be used ahead of its definition, so the statement is read until that teaches nothing more.
	for {
		known := maps.Clone(c.names)
		c.reader, c.insertions, c.compared = reader{rest: tokens}, nil, nil
		for c.peek(0).is("explain", "query", "plan") {
			c.next()
		}
		c.query(nil)
		if c.refused {
			return "", nil, errRowOfTimes
		}
		if maps.Equal(known, c.names) {
			return c.rewritten(), c.compared, nil
		}
	}
}

var makesJSON = regexp.MustCompile(`^jsonb?_(?:group_)?(?:array|object|set|insert|replace|quote)$`)

// comparesOutputs reports whether a statement may compare the columns of a SELECT without naming them.
func comparesOutputs(tokens []token) bool {
	sorts := false
	for i, t := range tokens {
		sorts = sorts || t.is("by")
		if t.is("distinct", "union", "except", "intersect") || sorts && t.kind == numberToken && tokens[i-1].is("by", ",") {
			return true
		}
	}
	return false
}

func (c *collator) findAliases(t *table, tokens []token) {
	name := fold(t.name)
	c.tables[name] = append(c.tables[name], t)
	for r := (reader{rest: tokens}); len(r.rest) > 0; {
		if next := r.next(); !next.mayName() || fold(next.text) != name {
			continue
		}
		r.accept("as")
		if alias := fold(r.peek(0).text); r.peek(0).mayName() {
			c.tables[alias] = append(c.tables[alias], t)
		}
	}
}

func (c *collator) learn(name string, t traits) { c.names[name] = c.names[name].or(t) }

// lookUp returns the traits of a column. Its table may be unnamed, or a subquery.
func (c *collator) lookUp(table, name string) (t traits) {
	for _, from := range c.tables[table] {
		if i := slices.IndexFunc(from.columns, func(other column) bool { return other.source == name }); i >= 0 {
			t = t.or(from.columns[i].traits())
		}
	}
	return cmp.Or(t, c.names[name], traits{text: true})
}

func (c *collator) rewritten() string {
	var ordered []insertion // the outermost opens first and closes last
	for _, next := range slices.Backward(c.insertions) {
		if next.rank == opening {
			ordered = append(ordered, next)
		}
	}
	ordered = append(ordered, slices.DeleteFunc(c.insertions, func(i insertion) bool { return i.rank == opening })...)
	slices.SortStableFunc(ordered, func(a, b insertion) int { return cmp.Or(a.at-b.at, a.rank-b.rank) })
	var text strings.Builder
	done := 0
	for _, next := range ordered {
		text.WriteString(c.statement[done:next.at] + next.text)
		done = next.at + next.replaces
	}
	return text.String() + c.statement[done:]
}

// collate gives e the collation by which it is to meet another value. The statement's own comes first, and is
// repeated so that none that was added inside e takes its place.
func (c *collator) collate(e *expression, other traits) {
	both := e.or(other)
	collation := "binary"
	if both.time || both.dated {
		collation = instantCollation
	}
	collation = cmp.Or(both.collation, both.inherited, collation)
	c.wrap(*e, "(", ") COLLATE "+identifier(collation)+" ")
	e.marked = true
}

func (c *collator) wrap(e expression, before, after string) {
	c.insertions = append(c.insertions, insertion{at: e.start, rank: opening, text: before}, insertion{at: e.end, rank: closing, text: after})
}

// sort notes that the values of e are compared with each other.
func (c *collator) sort(e *expression) {
	if e.loose || e.marked && e.name == "" {
		c.collate(e, traits{})
	}
}

// SQLite uses no index for an OR that has a COLLATE anywhere but in a subquery. So none is added where it can be spared.

// equate notes that two expressions are tested for equality. If the right is a column of times, they change places.
func (c *collator) equate(left *expression, right expression) {
	both := left.or(right.traits)
	if left.name == "" || right.name == "" || !left.text || !right.byInstant() || both.marked || both.collation+both.inherited != "" {
		c.compare(left, right)
		return
	}
	for _, pair := range [][2]expression{{*left, right}, {right, *left}} {
		old, with := pair[0], pair[1]
		c.insertions = append(c.insertions, insertion{old.start, opening, " " + c.statement[with.start:with.end] + " ", old.end - old.start})
	}
	c.compared = append(c.compared, left.name, right.name)
}

// compare notes that two expressions are compared.
func (c *collator) compare(left *expression, right expression) {
	if left.isQuery && left.mayBeRow() && (len(left.parts) > 1 || right.mayBeRow()) {
		hasTime := func(e expression) bool { return e.time && (c.hasTimes || !e.isStar()) }
		c.refused = c.refused || slices.ContainsFunc(slices.Concat(left.parts, right.parts), hasTime)
		return
	}
	if len(left.parts) > 1 {
		for i := range min(len(left.parts), len(right.parts)) {
			c.compare(&left.parts[i], right.parts[i])
			left.marked = left.marked || left.parts[i].marked
		}
		return
	}
	both := left.or(right.traits)
	asText := both.loose || left.text && right.time || both.dated && !both.plain
	// SQLite takes the collation of the left if that is a column, and else of the right.
	decided := left.byInstant() || !left.text && right.byInstant() || both.inherited != ""
	// What JSON gives to compare with a column of text is far more often an ID than a time.
	isID := func(column, value traits) bool { return column.stored && !column.time && value.inner }
	if both.marked || asText && !decided && !isID(left.traits, right.traits) && !isID(right.traits, left.traits) {
		c.collate(left, right.traits)
		c.compared = append(c.compared, left.name, right.name)
	}
}

// An output is a column of a SELECT, or a value of VALUES.
type output struct {
	expression
	title  string // folded
	named  bool   // its title does not come from its text
	edited bool   // its text has insertions
}

// define gives collations to the columns of a query, which has several rows of outputs if it is compound. They
// then serve its DISTINCT, its UNION and whatever names them. titles are those that a WITH gives them.
func (c *collator) define(rows [][]output, titles []string) (columns []expression) {
	hasStar := func(row []output) bool { return slices.ContainsFunc(row, output.isStar) }
	if hasStar(rows[0]) {
		for _, title := range titles {
			c.learn(title, traits{time: true, holds: true, text: true})
		}
		titles = nil
	}
	for i, first := range rows[0] {
		if i < len(titles) {
			first.title = titles[i]
		}
		var below traits
		for _, row := range rows[1:] {
			if len(row) == len(rows[0]) && !hasStar(row) {
				below = below.or(oneOf(row[i].expression))
			}
		}
		if c.joins && c.names[first.title].time {
			below.time = true
		}
		column := c.output(first, below)
		c.learn(first.title, traits{
			time: column.time, loose: column.loose, holds: column.holds, dated: column.dated, text: column.text || !column.time, plain: column.plain,
			stored: column.stored, inner: column.inner && column.loose, marked: column.marked, inherited: cmp.Or(column.collation, column.inherited),
		})
		columns = append(columns, column)
	}
	for _, row := range rows[1:] {
		for _, o := range row {
			c.output(o, traits{})
		}
	}
	return columns
}

// output gives a collation to one output, given the values that a compound query puts below it.
func (c *collator) output(o output, below traits) expression {
	if o.isStar() {
		return o.expression
	}
	if o.name != "" {
		below.collation = "" // a column has its own, which comes first
	}
	asItIs := c.nests && o.inner && o.name != ""
	if o.loose && !asItIs || o.marked && o.name == "" || below.time && !o.byInstant() {
		c.collate(&o.expression, below)
		c.compared = append(c.compared, o.name)
		o.time, o.loose, o.text = o.time || below.time, false, false
	}
	if (o.marked || o.edited) && !o.named {
		c.insertions = append(c.insertions, insertion{at: o.end, rank: naming, text: " AS " + identifier(c.statement[o.start:o.end]) + " "})
	}
	o.holds, o.dated = o.holds || below.holds, o.dated || below.dated
	return o.expression
}
