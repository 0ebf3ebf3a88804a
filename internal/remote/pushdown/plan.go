// Package pushdown turns a subset into SQL that both Postgres and Electric take, and whose rows
// include the subset's answer under the cache's rules of comparison.
//
// Postgres orders ties and irregular values (see scale) in another way than the cache
// does. So a limit takes two requests: a window of regular rows, with one row to
// spare that shows whether a tie was cut, and then whatever that may have left out.
package pushdown

import (
	"math"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/query"
)

// A Request is the body of a subset request.
type Request struct {
	Where   string            `json:"where"`
	Params  map[string]string `json:"params,omitempty"`
	OrderBy string            `json:"order_by,omitempty"`
	Limit   int               `json:"limit,omitempty"`
}

// Everything asks for every row of the shape.
func Everything() *Request { return &Request{Where: sqlTrue} }

// Nothing asks for no row, which still brings a snapshot.
func Nothing() *Request { return &Request{Where: sqlFalse} }

// A Plan loads one subset. Send First, show each of its rows to Saw, then send Second.
type Plan struct {
	translator
	matcher match.Matcher
	filter  cond

	order   []query.Sort // as much of the order as Postgres can follow
	orderBy []string
	unique  bool // no two rows tie in it
	loose   bool // Postgres tells apart values of its last term that the cache does not

	start       *query.Position // cut to order
	after, tied cond            // how rows relate to start

	size  int // of the window, or 0 if there is none
	seen  int
	edge  query.Position // of the window's last row
	cut   bool           // rows that tie with edge may be missing
	stray bool           // the window has a row that it should not
}

// New plans a valid query. With guess it takes the types that it does not know for enums, and
// sends LIKE whatever the collation. [Plan.Guessed] and [Plan.UsesLike] tell whether it did.
func New(schema *pg.Schema, q query.Query, guess bool) *Plan {
	p := &Plan{translator: translator{schema: schema, guess: guess}, matcher: match.Compile(q.Filter)}
	p.filter = p.node(predicate.Of(q.Filter))
	if q.Take != nil && *q.Take == 0 {
		p.filter = constant(false)
	}
	p.planOrder(q)
	p.after, p.tied = constant(true), constant(false)
	if p.start != nil {
		p.after, p.tied = p.beyond(*p.start), p.at(*p.start)
	}
	const largest = math.MaxInt32 / 4 // leaves room for the sums
	if q.Take != nil && max(*q.Take, q.Skip) < largest && len(p.orderBy) > 0 && !p.filter.wide && !p.after.wide {
		p.size = q.Skip + *q.Take
	}
	if p.size > 0 && p.unique && p.start != nil {
		// The one row at the cursor is cheaper to take along than to ask for.
		p.after, p.tied, p.size = or(p.after, p.tied), constant(false), p.size+1
	}
	return p
}

// Guessed reports whether Electric may refuse the plan for a type that is no enum.
func (p *Plan) Guessed() bool { return p.guessed }

// UsesLike reports whether Postgres may fail on the plan for a column's collation.
func (p *Plan) UsesLike() bool { return p.usesLike }

func (p *Plan) planOrder(q query.Query) {
	terms := q.Order
	var values []query.Value
	if q.Start != nil {
		values = append(slices.Clip(q.Start.Values), text(q.Start.Key))
	}
	if key := p.schema.Key; len(key) == 1 && isUUID(key[0]) && key[0].NotNull {
		terms = append(slices.Clip(terms), query.Sort{Field: query.Path{key[0].Name}}) // the cache's tie-break
	}
	missing := slices.Clone(p.schema.Key)
	for _, term := range terms {
		c, opaque := p.column(term.Field)
		if opaque || c != nil && !p.orderOn(c, term.Desc) {
			break
		}
		p.order = append(p.order, term)
		missing = slices.DeleteFunc(missing, func(key *pg.Column) bool { return key == c && c.PKIndex != nil })
		p.unique = len(missing) == 0 && !p.loose
		if p.unique || p.loose {
			break
		}
	}
	if q.Start != nil {
		p.start = &query.Position{Values: values[:len(p.order)]}
	}
}

// orderOn adds a term to ORDER BY, if Postgres sorts c as the cache does.
func (p *Plan) orderOn(c *pg.Column, desc bool) bool {
	s := scaleOf(c)
	if s == nil && !isUUID(c) {
		return false
	}
	if s != nil {
		p.use(c, s)
		p.loose = s.loose
	}
	direction, nulls := " ASC", " NULLS FIRST"
	if desc {
		direction, nulls = " DESC", " NULLS LAST"
	}
	if c.NotNull {
		nulls = "" // so that an ordinary index serves
	}
	p.orderBy = append(p.orderBy, pg.Quote(c.Name)+direction+nulls)
	return true
}

// at selects the rows that tie with a position in its terms.
func (p *Plan) at(position query.Position) cond {
	terms := make([]cond, len(position.Values))
	for i, v := range position.Values {
		terms[i] = p.member(p.order[i].Field, predicate.Set{predicate.Point(v)})
	}
	return and(terms...)
}

// beyond selects the rows that come after a position by one of its terms.
func (p *Plan) beyond(position query.Position) cond {
	ways := make([]cond, len(position.Values))
	for i, v := range position.Values {
		later := predicate.Between(predicate.After(v), predicate.End())
		if p.order[i].Desc {
			later = predicate.Between(predicate.Start(), predicate.Before(v))
		}
		ways[i] = and(p.at(query.Position{Values: position.Values[:i]}), p.member(p.order[i].Field, later))
	}
	return or(ways...)
}

func (p *Plan) whole() *Request { return and(p.filter, or(p.after, p.tied)).request() }

// First returns the first request, or nil if none is needed.
func (p *Plan) First() *Request {
	if p.size == 0 {
		return p.whole()
	}
	window := []cond{p.filter, p.after}
	for _, c := range p.uneven {
		window = append(window, or(isNull(c), not(scaleOf(c).irregular(c))))
	}
	r := and(window...).request()
	if r != nil {
		r.OrderBy, r.Limit = strings.Join(p.orderBy, ", "), p.size
		if !p.unique {
			r.Limit++
		}
	}
	return r
}

// Saw takes the next row of the answer to First.
func (p *Plan) Saw(key string, value []byte) {
	if p.size == 0 {
		return
	}
	row := &match.Row{Key: key, Value: value}
	position := query.Position{Values: row.Position(p.order).Values}
	// Rows that do not match use up the limit. They come from a collation that ignores case, or
	// from an OR in a proxy's own where, which Electric puts no parentheses around.
	p.stray = p.stray || !p.matcher.Matches(row) || p.isIrregular(row)
	if p.start != nil {
		order := match.Compare(p.order, position, *p.start)
		p.stray = p.stray || order < 0 || order == 0 && !p.unique
	}
	p.seen++
	switch p.seen {
	case p.size:
		p.edge = position
		if p.loose {
			// The cache rounds only some of the values near a float, so it may have them all in another order.
			last := len(position.Values) - 1
			p.edge.Values[last] = rowjson.Rounded(position.Values[last])
		}
	case p.size + 1:
		p.cut = p.loose || match.Compare(p.order, position, p.edge) == 0
	}
}

// isIrregular reports whether row has one of the values that the window leaves out.
func (p *Plan) isIrregular(row *match.Row) bool {
	return slices.ContainsFunc(p.uneven, func(c *pg.Column) bool {
		value := row.Position([]query.Sort{{Field: query.Path{c.Name}}}).Values[0]
		return scaleOf(c).mayBeIrregular(predicate.Set{predicate.Point(value)})
	})
}

// Second returns the request for what First may have left out, or nil.
func (p *Plan) Second() *Request {
	switch {
	case p.size == 0:
		return nil
	case p.stray:
		return p.whole()
	}
	left := []cond{p.tied}
	if p.cut {
		left = append(left, p.at(p.edge))
	}
	for _, c := range p.uneven {
		left = append(left, scaleOf(c).irregular(c))
	}
	return and(p.filter, or(left...)).request()
}
