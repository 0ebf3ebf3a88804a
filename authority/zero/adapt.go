package zero

import (
	"encoding/json"
	"slices"

	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

// The stock client runs each query again over the rows that it holds, and three of its rules are not ours:
// it compares strings by their bytes even if they are times, it breaks ties by the values of the primary key,
// where 9 is before 10, and it fits patterns as JavaScript does. So it is sent the answer by its own rules.

// adapt returns the query that has the same answer here as a valid q has in the client.
func (s schema) adapt(q query.Query) query.Query {
	q.Filter = s.adaptFilter(q.Table, q.Filter)
	q.Related = slices.Clone(q.Related)
	for i, r := range q.Related {
		q.Related[i] = s.adaptRelation(q.Table, r)
	}
	if q.Take == nil && q.Skip == 0 && q.Start == nil {
		return q // its order changes nothing about which rows it has
	}
	q.Order = slices.Clone(q.Order)
	if q.Start != nil {
		start := *q.Start
		start.Values = slices.Clone(start.Values)
		q.Start = &start
	}
	s.orderByKey(&q)
	for i, term := range q.Order {
		if term.NullsHigh || !s.isString(q.Table, term.Field) {
			continue
		}
		q.Order[i].Field = spelt(term.Field)
		if q.Start != nil {
			q.Start.Values[i] = predicate.Spelt(q.Start.Values[i])
		}
	}
	return q
}

// orderByKey ends an order with the columns of the primary key, unless our keys sort as those do.
func (s schema) orderByKey(q *query.Query) {
	table := s.Tables[q.Table]
	key := table.PrimaryKey
	if len(table.Columns) == 0 || len(key) == 1 && table.Columns[key[0]].Type == typeString {
		return
	}
	var texts []string
	switch {
	case q.Start == nil:
	case len(key) == 1:
		texts = []string{q.Start.Key}
	default:
		_ = json.Unmarshal([]byte(q.Start.Key), &texts) // a cursor may have no key
	}
	for i, column := range key {
		field := query.Path{column}
		if slices.ContainsFunc(q.Order, func(term query.Sort) bool { return slices.Equal(term.Field, field) }) {
			continue
		}
		q.Order = append(q.Order, query.Sort{Field: field})
		if q.Start == nil {
			continue
		}
		var value query.Value // as in the client, a column that the cursor lacks is null
		switch {
		case i >= len(texts):
		case table.Columns[column].Type == typeString:
			value = query.KeyValue(texts[i])
		default:
			value, _ = query.ParseValue([]byte(texts[i]))
		}
		q.Start.Values = append(q.Start.Values, value)
	}
}

func (s schema) adaptFilter(table string, f query.Filter) query.Filter {
	if f.Op == query.OpLike {
		return s.adaptLike(table, f)
	}
	f.Of = slices.Clone(f.Of)
	for i, operand := range f.Of {
		f.Of[i] = s.adaptFilter(table, operand)
	}
	if f.Relation != nil {
		f.Relation = new(s.adaptRelation(table, *f.Relation))
	}
	ranges := slices.Contains([]query.Op{query.OpLt, query.OpLte, query.OpGt, query.OpGte}, f.Op)
	equalsTime := (f.Op == query.OpEq || f.Op == query.OpIn) && slices.ContainsFunc(f.Values, query.Value.IsTime)
	// A time.Time has no one spelling, so the app must mean the instant.
	instant := slices.ContainsFunc(f.Values, func(v query.Value) bool { return v.Kind() == query.Time })
	if (ranges || equalsTime) && !instant && s.isString(table, f.Field) {
		f.Field, f.Values = spelt(f.Field), slices.Clone(f.Values)
		for i, v := range f.Values {
			f.Values[i] = predicate.Spelt(v)
		}
	}
	return f
}

func (s schema) adaptRelation(table string, r query.Relation) query.Relation {
	r.Query = s.adapt(r.Query)
	if r.Junction == nil {
		r.Local, r.Foreign = s.adaptLink(table, r.Local, r.Query.Table, r.Foreign)
		return r
	}
	j := *r.Junction
	j.Query = s.adapt(j.Query)
	r.Local, j.Local = s.adaptLink(table, r.Local, j.Query.Table, j.Local)
	j.Foreign, r.Foreign = s.adaptLink(j.Query.Table, j.Foreign, r.Query.Table, r.Foreign)
	r.Junction = &j
	return r
}

// adaptLink spells two fields that must be equal, or their parts, wherever both are strings.
func (s schema) adaptLink(tableA string, a query.Path, tableB string, b query.Path) (query.Path, query.Path) {
	if s.isString(tableA, a) && s.isString(tableB, b) {
		return spelt(a), spelt(b)
	}
	if derived.KindOf(a) != derived.Tuple {
		return a, b
	}
	a, b = slices.Clone(a), slices.Clone(b)
	for i := 1; i < len(a); i++ {
		partA, partB := s.adaptLink(tableA, query.ParsePath(a[i]), tableB, query.ParsePath(b[i]))
		a[i], b[i] = partA.String(), partB.String()
	}
	return a, b
}

func (s schema) isString(table string, field query.Path) bool {
	return len(field) == 1 && s.Tables[table].Columns[field[0]].Type == typeString
}

func spelt(field query.Path) query.Path { return derived.Spelt.Of(field.String()) }
