// Package querymodel is the plain in-memory model that tests judge queries by, with
// generators of rows and queries. It shares no logic with what it judges: it uses
// package query only to build queries and to read their fields.
package querymodel

import (
	"bytes"
	"cmp"
	"encoding/json"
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

func (c Collections) find(name string, rows []Row, q query.Query) []Row {
	var selected []Row
	for _, row := range rows {
		if row.Table == q.Table && Selects(q.Filter, row) && isAfter(row, q) {
			selected = append(selected, row)
		}
	}
	slices.SortFunc(selected, func(a, b Row) int {
		return comparePlace(a, q.Order, b.Key, func(i int) value { return field(b, q.Order[i].Field) })
	})
	var results []Row
	for _, row := range selected {
		results = append(results, c.expand(name, row, q.Related)...)
	}
	results = results[min(q.Skip, len(results)):]
	if q.Take != nil {
		results = results[:min(*q.Take, len(results))]
	}
	return results
}

func isAfter(row Row, q query.Query) bool {
	return q.Start == nil || comparePlace(row, q.Order, q.Start.Key, func(i int) value { return argument(q.Start.Values[i]) }) > 0
}

// comparePlace orders row and the place that has this key and these values.
func comparePlace(row Row, order []query.Sort, key string, values func(term int) value) int {
	for i, term := range order {
		c := compare(field(row, term.Field), values(i))
		if term.Desc {
			c = -c
		}
		if c != 0 {
			return c
		}
	}
	return strings.Compare(row.Key, key)
}

// expand returns the results of one row. Each relation sees the row's own fields,
// and with several joins the last varies fastest.
func (c Collections) expand(name string, row Row, relations []query.Relation) []Row {
	results := []Row{row}
	for _, r := range relations {
		attachments := c.attachments(cmp.Or(r.Collection, name), row, r)
		var next []Row
		for _, result := range results {
			for _, attachment := range attachments {
				next = append(next, with(result, r.As, attachment))
			}
		}
		results = next
	}
	return results
}

// attachments returns what goes in the field r.As, once for each result.
func (c Collections) attachments(name string, row Row, r query.Relation) (values [][]byte) {
	var related []Row
	local := field(row, r.Local)
	for _, other := range c[name] {
		if local != nil && local != (composite{}) && compare(field(other, r.Foreign), local) == 0 {
			related = append(related, other)
		}
	}
	for _, result := range c.find(name, related, r.Query) {
		values = append(values, result.Value)
	}
	switch {
	case r.Link == query.LinkInclude:
		return [][]byte{[]byte("[" + string(bytes.Join(values, []byte(","))) + "]")}
	case r.Link == query.LinkLeftJoin && values == nil:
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
func Selects(f query.Filter, row Row) bool { return evaluate(f, row) == yes }

func evaluate(f query.Filter, row Row) truth {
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
		result = known(field(row, f.Field) == nil)
	case query.OpKey:
		result = known(slices.ContainsFunc(f.Values, func(v query.Value) bool { return v.Any() == row.Key }))
	default:
		held := field(row, f.Field)
		for _, v := range f.Values {
			result = max(result, test(f.Op, held, argument(v)))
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
