// Package querymodel is the plain in-memory model that tests judge queries by, with
// generators of rows and queries. It shares no logic with what it judges: it uses
// package query only to build queries and to read their fields.
package querymodel

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/claimcache/claimcache/query"
)

// A Row is a JSON object under (Table, Key).
type Row struct {
	Table, Key string
	Value      json.RawMessage
}

// String shows the row in a test's log.
func (r Row) String() string { return r.Table + "/" + r.Key + "=" + string(r.Value) }

// Collections holds the rows of each collection, in any order.
type Collections map[string][]Row

// Find returns the results of q over rows, which are the only collection.
func Find(rows []Row, q query.Query) []Row { return Collections{"": rows}.Find("", q) }

// Find returns the results of q on the named collection. A result has the key of its
// row, and its related rows in its value.
func (c Collections) Find(name string, q query.Query) []Row { return c.find(name, c[name], q) }

// A subject is a row as a filter and an order see it.
type subject struct {
	Row
	joined  map[string][]byte // the rows that joins have put beside it, by name
	linking map[string]bool   // the names among those that are also their joins' local fields
	related func(query.Relation, subject) []Row
	result  Row
	place   []value // one for each term of the order
}

func (c Collections) find(name string, rows []Row, q query.Query) (results []Row) {
	var selected []subject
	for _, row := range rows {
		s := subject{Row: row, result: row, related: func(r query.Relation, of subject) []Row { return c.related(name, of, r) }}
		// The last test only spares the work of joining rows that cannot pass.
		if row.Table == q.Table && (mentionsJoin(q) || evaluate(q.Filter, s) == yes) {
			selected = append(selected, expand(s, q.Related)...)
		}
	}
	selected = slices.DeleteFunc(selected, func(s subject) bool { return evaluate(q.Filter, s) != yes })
	if q.Group != nil {
		selected = group(selected, q.Group)
	}
	for i := range selected {
		for _, term := range q.Order {
			selected[i].place = append(slices.Clip(selected[i].place), selected[i].field(term.Field))
		}
	}
	selected = slices.DeleteFunc(selected, func(s subject) bool { return !isAfter(s, q) })
	slices.SortStableFunc(selected, func(a, b subject) int {
		return comparePlace(a, q.Order, b.Key, func(i int) value { return b.place[i] })
	})
	selected = selected[min(q.Skip, len(selected)):]
	if q.Take != nil {
		selected = selected[:min(*q.Take, len(selected))]
	}
	for _, s := range selected {
		results = append(results, s.result)
	}
	return results
}

func mentionsJoin(q query.Query) bool {
	return slices.ContainsFunc(q.Related, func(r query.Relation) bool {
		text := string(must(json.Marshal(q.Filter)))
		return strings.Contains(text, `"`+r.As+`"`) || strings.Contains(text, r.As+".") || strings.Contains(text, r.As+`\`)
	})
}

func isAfter(s subject, q query.Query) bool {
	if q.Start == nil {
		return true
	}
	c := comparePlace(s, q.Order, q.Start.Key, func(i int) value { return argument(q.Start.Values[i]) })
	return c > 0 || c == 0 && q.Start.Before
}

// comparePlace orders s and the place that has this key and these values.
func comparePlace(s subject, order []query.Sort, key string, values func(term int) value) int {
	for i, term := range order {
		a, b := s.place[i], values(i)
		c := compare(a, b)
		switch {
		case term.NullsHigh && a == nil && b != nil:
			c = 1
		case term.NullsHigh && a != nil && b == nil:
			c = -1
		}
		if term.Desc {
			c = -c
		}
		if c != 0 {
			return c
		}
	}
	return strings.Compare(s.Key, key)
}

// expand returns the results of one row. Each relation sees the row's own fields,
// and with several joins the last varies fastest.
func expand(own subject, relations []query.Relation) []subject {
	own.linking = map[string]bool{}
	for _, r := range relations {
		own.linking[r.As] = len(r.Local) == 1 && r.Local[0] == r.As
	}
	results := []subject{own}
	for _, r := range relations {
		attachments := attachments(own.related(r, own), r.Link)
		var next []subject
		for _, before := range results {
			for _, attachment := range attachments {
				s := before
				s.result, s.joined = with(s.result, r.As, attachment), map[string][]byte{}
				maps.Copy(s.joined, before.joined)
				if r.Link != query.LinkInclude {
					s.joined[r.As] = attachment
				}
				next = append(next, s)
			}
		}
		results = next
	}
	return results
}

// related returns the results of a relation for a row of the named collection.
func (c Collections) related(name string, s subject, r query.Relation) []Row {
	locals := []value{s.field(r.Local)}
	if j := r.Junction; j != nil {
		locals = nil
		for _, row := range c.related(name, s, query.Relation{Collection: j.Collection, Local: r.Local, Foreign: j.Local, Query: j.Query}) {
			locals = append(locals, subject{Row: row}.field(j.Foreign))
		}
	}
	var rows []Row
	name = cmp.Or(r.Collection, name)
	for _, other := range c[name] {
		foreign := subject{Row: other}.field(r.Foreign)
		if slices.ContainsFunc(locals, func(local value) bool { return links(local) && compare(foreign, local) == 0 }) {
			rows = append(rows, other)
		}
	}
	return c.find(name, rows, r.Query)
}

func links(v value) bool { return v != nil && v != (composite{}) }

// attachments returns what goes in a relation's field, once for each result.
func attachments(related []Row, link query.Link) (values [][]byte) {
	for _, result := range related {
		values = append(values, result.Value)
	}
	switch {
	case link == query.LinkInclude:
		return [][]byte{[]byte("[" + string(bytes.Join(values, []byte(","))) + "]")}
	case link == query.LinkLeftJoin && values == nil:
		return [][]byte{[]byte("null")}
	default:
		return values
	}
}

// with sets a field: in the place of the first of that name, or else last.
func with(row Row, name string, text []byte) Row {
	var parts []string
	placed := false
	for _, m := range append(members(row.Value), member{name: name, quoted: string(must(json.Marshal(name)))}) {
		switch {
		case m.name != name:
			parts = append(parts, m.quoted+":"+string(m.value))
		case !placed:
			parts, placed = append(parts, m.quoted+":"+string(text)), true
		}
	}
	row.Value = []byte("{" + strings.Join(parts, ",") + "}")
	return row
}

// A truth is ordered so that and is min, and or is max.
type truth int

const (
	no truth = iota
	unknown
	yes
)

func known(holds bool) truth {
	if holds {
		return yes
	}
	return no
}

// Selects reports whether f is true of row.
func Selects(f query.Filter, row Row) bool { return evaluate(f, subject{Row: row}) == yes }

func evaluate(f query.Filter, row subject) truth {
	result := no
	switch f.Op {
	case query.OpAll, query.OpAnd:
		result = yes
		for _, operand := range f.Of {
			result = min(result, evaluate(operand, row))
		}
	case query.OpOr:
		for _, operand := range f.Of {
			result = max(result, evaluate(operand, row))
		}
	case query.OpNot:
		result = yes - evaluate(f.Of[0], row)
	case query.OpNull:
		result = known(row.field(f.Field) == nil)
	case query.OpKey:
		result = known(slices.ContainsFunc(f.Values, func(v query.Value) bool { return v.Any() == row.Key }))
	case query.OpExists:
		result = known(row.related(*f.Relation, row) != nil)
	case query.OpSearch:
		result = known(row.fits(f.Field, f.Values[0].String()))
	case query.OpContains:
		for _, element := range row.elements(f.Field) {
			for _, v := range f.Values {
				result = max(result, known(test(query.OpEq, element, operandFor(f.Field, v)) == yes))
			}
		}
	default:
		held := row.field(f.Field)
		for _, v := range f.Values {
			result = max(result, test(f.Op, held, operandFor(f.Field, v)))
		}
	}
	return result
}

func test(op query.Op, a, b value) truth {
	switch {
	case a == nil || b == nil:
		return unknown
	case rank(a) != rank(b):
		return no
	}
	switch c := compare(a, b); op {
	case query.OpLike:
		return known(like(a.(string), b.(string)))
	case query.OpLt:
		return known(c < 0)
	case query.OpLte:
		return known(c <= 0)
	case query.OpGt:
		return known(c > 0)
	case query.OpGte:
		return known(c >= 0)
	default:
		return known(c == 0)
	}
}

func like(s, pattern string) bool {
	switch {
	case pattern == "":
		return s == ""
	case pattern[0] == '%':
		return like(s, pattern[1:]) || s != "" && like(dropChar(s), pattern)
	case s == "":
		return false
	case pattern[0] == '_':
		return like(dropChar(s), pattern[1:])
	case pattern[0] == '\\' && len(pattern) > 1:
		pattern = pattern[1:]
	}
	return s[0] == pattern[0] && like(s[1:], pattern[1:])
}

func dropChar(s string) string {
	if s[0] == 0xed { // which also starts a lone surrogate
		return s[3:]
	}
	_, size := utf8.DecodeRuneInString(s)
	return s[size:]
}
