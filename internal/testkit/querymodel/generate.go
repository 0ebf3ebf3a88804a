package querymodel

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/query"
)

// Everything is drawn from small pools, so that rows tie, filters select some rows and
// not others, and joins find partners. Rapid favours the front of each pool.
var (
	tables = []string{"", "", "", "", "t'\x00"}
	keys   = append(strings.Fields(`1 2 3 4 5 6 7 8 9 10 11 12 1.0 a A b é 😀 k'" a/b 2024-02-29 2024-02-29T00:00:00Z 2024-02-28T23:00:00-05:00`), "", "a\x00b")

	// Names as a row spells them, besides a, b, c and o.
	oddNames = strings.Fields(`"\u0061" "a\u0000" "a\u0000b" "a\u0001\u0001" "" "a.b" "q'\"\\" "[0]" "😀" "\ud800" "�"`)
	oddPaths = []query.Path{{"o"}, {"a", "a"}, {"o", "a\x00"}, {"a\x00"}, {"a\x00b"}, {"a\x01\x01"}, {""}, {"a.b"}, {`q'"\`}, {"[0]"}, {"😀"}, {"\ufffd"}}

	plain   = strings.Fields(`1 2 0 3 "a" "b" true false null "ab" 1.0 "1"`)
	numbers = strings.Fields(`-1 1.000000000000000001 1.000000000000000002 0.99999999999999999999 10.000000000000000010e-1 18446744073709551615 18446744073709551614 18446744073709552000 1.8446744073709552e19 0.1 1.5 -0 -0.0 1e0 10E-1 9007199254740992 9007199254740993 9007199254740993.0
		9007199254740993.00000000001 9223372036854775807 9223372036854775808 -9223372036854775808 -9223372036854775809
		123456789012345678901234567890 123456789012345678901234567891 -9223372036854775810 -1e19 -9999999999999999999
		0.10000000000000000555 0.100000000000000001 -1.000000000000000001 -0.99999999999999999999 18446744073709551615.0 18446744073709551614.5
		9223372036854775807.5 -9223372036854775808.5 -9007199254740993.25 1.000000000000000001e-400 1.000000000000000001e-999
		0.30000000000000004 5e-324 1e-999 1e999 -1e999 ` + strings.Repeat("9", 310))
	texts = strings.Fields(`"" "A" "\u0061" "a\u0000" "a\u0000b" "\u0000" "a\\u0000\u0000" "a%" "a_" "a*" "[a]" "a?" "a\\" "a'\"" "a\nb" "é"
		"😀" "\ud83d\ude00" "\ud83d" "a\udc00b" "�" "\uffff" "\ufffe" "true" "[]" "{}"`)
	times = append(strings.Fields(`"2024-02-29T13:14:15.12+00:00" "2024-03-01T03:14:15.12+14:00" "2024-02-29T08:14:15-05:00" "2024-02-29T13:14:15.12"
		"10000-01-01T04:00:00+00:00" "+010000-01-01T04:00:00.000Z" "-002023-02-28T00:00:00.000Z"
		"2024-02-28T19:00:00-05:00" "2024-03" "2024-02-29T23:30:00-01:00" "2024-02-29T13:14:15.120Z" "2024-02-29T13:14:15Z"
		"2024-02-29T13:14:15+00:00" "2024-02-29T13:14:15.1Z" "2024-02-29T13:14:15.000Z" "2024-02-29T13:14:15.120000+00:00"
		"2024-02-29T13:14:15.120000001Z" "2024-02-29T13:14:15.123456+00:00" "2024-02-29T13:14:16" "2024-02-29" "2024-02-29T00:00:00"
		"2024-02-29T00:00:00+00:00" "2024-02-29T00:00:00Z" "2024-02-28T23:59:59.999999+00:00" "2024-03-01" "infinity" "-infinity"
		"2024-02-29t13:14:15.1200000009z" "2024-02-29T18:44:15+0530" "2024-02-29T00:00" "2024-02-28T23:59:60.5Z" "2024-02-29T13"
		"9999-12-31T23:00:00-05:00" "0000-01-01T00:00:00+01:00" "2024-02-30" "2024-02-29T13:14:15+24:00" "2024-02-29T13:14:15.Z"
		"20240-02-29" "20240-02-29T00:00" "10000-01-01T00:00:00+05:00" "2024-02-29T14:07:43.12+00:53:28" "+002024-02-29" "0000-12-31" "10000-01"`),
		`"2024-02-29 13:14:15.12+00"`, `"2024-02-28 BC"`, `"2024-02-29 BC"`, `"0001-12-31 BC"`, `"0002-12-31 23:00:00+00 BC"`)
	composites = strings.Fields(`[] {} [1] {"a":1} {"a":"a","a":2}`)

	instants = []time.Time{
		time.Date(2024, 2, 29, 13, 14, 15, 120e6, time.UTC),
		time.Date(2024, 2, 29, 14, 14, 15, 0, time.FixedZone("", 3600)),
		time.Date(2024, 2, 29, 0, 0, 0, 0, time.UTC),
		time.Date(2024, 2, 29, 13, 14, 15, 100e6, time.UTC),
		time.Date(2024, 2, 29, 13, 14, 15, 120e6+1, time.UTC),
		time.Date(2024, 2, 29, 0, 0, 0, 1, time.UTC),
		time.Date(10000, 1, 1, 4, 0, 0, 0, time.UTC),
		time.Date(-2023, 2, 28, 0, 0, 0, 0, time.UTC),
	}
	patternParts = []string{"%", "a", "_", "b", "%", "\x00", `\`, `\%`, `\_`, `\\`, "*", "?", "[", "]", "A", "é", "😀", "\ufffd", "\uffff", "'", "2024"}
	timePatterns = strings.Fields(`2024-02-29% 2024-03% 2024-02-28T% 2024-02-29 2024-02-29T13:14:15Z 2% 2024-02-29T13:14:15.1% 2024-02-2_T%0 %Z 9% 0000% 1% 10000-01-% +0% -% 0001-12% 2024-02-28%`)
)

func pick[T any](t *rapid.T, label string, pool ...T) T {
	return rapid.SampledFrom(pool).Draw(t, label)
}

func oneIn(t *rapid.T, n int, label string) bool { return rapid.IntRange(1, n).Draw(t, label) == n }

// scalar draws JSON text for a field. The field c mostly holds times.
func scalar(t *rapid.T, name string) string {
	if name == "c" && !oneIn(t, 4, "not a time") {
		return pick(t, "time", times...)
	}
	return pick(t, "scalar", pick(t, "pool", plain, plain, plain, texts, numbers)...)
}

// Object generates the value of a row: compact JSON, with the odd duplicate name.
func Object() *rapid.Generator[json.RawMessage] {
	return rapid.Custom(func(t *rapid.T) json.RawMessage { return json.RawMessage(object(t, true)) })
}

func object(t *rapid.T, top bool) string {
	var parts []string
	for _, name := range []string{"a", "b", "c"} {
		switch {
		case oneIn(t, 8, "missing"):
		case oneIn(t, 12, "composite"):
			parts = append(parts, `"`+name+`":`+pick(t, "composite", composites...))
		default:
			parts = append(parts, `"`+name+`":`+scalar(t, name))
		}
	}
	if top && oneIn(t, 2, "nested") {
		parts = append(parts, `"o":`+object(t, false))
	}
	for _, name := range rapid.SliceOfN(rapid.SampledFrom(oddNames), 0, 2).Draw(t, "odd names") {
		parts = slices.Insert(parts, rapid.IntRange(0, len(parts)).Draw(t, "at"), name+":"+scalar(t, ""))
	}
	return "{" + strings.Join(parts, ",") + "}"
}

// AnyRow generates one row. Its table and key come from small pools.
func AnyRow() *rapid.Generator[Row] {
	return rapid.Custom(func(t *rapid.T) Row {
		return Row{pick(t, "table", tables...), pick(t, "key", keys...), Object().Draw(t, "value")}
	})
}

// Rows generates the rows of a collection.
func Rows() *rapid.Generator[[]Row] {
	return rapid.Custom(func(t *rapid.T) (rows []Row) {
		order := rapid.Permutation(keys).Draw(t, "keys")
		for _, key := range order[:pick(t, "rows", len(keys), 12, 6, 2, 0)] {
			rows = append(rows, Row{pick(t, "table", tables...), key, Object().Draw(t, "value")})
			if oneIn(t, 12, "key in two tables") {
				rows = append(rows, Row{"u", key, Object().Draw(t, "value")})
			}
		}
		return rows
	})
}

// Path generates a field that rows may have.
func Path() *rapid.Generator[query.Path] {
	return rapid.Custom(func(t *rapid.T) query.Path {
		if oneIn(t, 6, "odd") {
			return pick(t, "path", oddPaths...)
		}
		return pick(t, "path", query.Path{"a"}, query.Path{"b"}, query.Path{"c"}, query.Path{"o", "a"})
	})
}

func operand(path query.Path) *rapid.Generator[query.Value] {
	return rapid.Custom(func(t *rapid.T) query.Value {
		if path[0] == "c" && !oneIn(t, 2, "not an instant") {
			return must(query.ValueOf(pick(t, "instant", instants...)))
		}
		return must(query.ParseValue([]byte(scalar(t, path[0]))))
	})
}

// Filter generates a valid filter.
func Filter() *rapid.Generator[query.Filter] {
	return rapid.Custom(func(t *rapid.T) query.Filter { return FilterOn(Fields().Draw(t, "fields")).Draw(t, "filter") })
}

// Fields generates a few paths. Conditions and orders that share them interact.
func Fields() *rapid.Generator[[]query.Path] { return rapid.SliceOfN(Path(), 1, 4) }

// FilterOn generates a valid filter that tests only these fields and the key.
func FilterOn(fields []query.Path) *rapid.Generator[query.Filter] { return filter(3, fields) }

func filter(depth int, fields []query.Path) *rapid.Generator[query.Filter] {
	return rapid.Custom(func(t *rapid.T) query.Filter {
		if depth == 0 || oneIn(t, 2, "leaf") {
			return leaf(t, pick(t, "field", fields...))
		}
		op, n := pick(t, "op", query.OpOr, query.OpNot, query.OpAnd), 1
		if op != query.OpNot {
			n = pick(t, "operands", 2, 2, 2, 3, 1, 0)
		}
		return query.Filter{Op: op, Of: rapid.SliceOfN(filter(depth-1, fields), n, n).Draw(t, "of")}
	})
}

func leaf(t *rapid.T, path query.Path) query.Filter {
	length := pick(t, "values", 2, 3, 1, 20, 0)
	switch op := pick(t, "op", query.OpEq, query.OpGte, query.OpLt, query.OpIn, query.OpLike, query.OpGt, query.OpLte, query.OpNull, query.OpKey, query.OpAll); op {
	case query.OpAll:
		return query.Filter{}
	case query.OpNull:
		return query.Filter{Op: op, Field: path}
	case query.OpKey:
		return query.ByKey(rapid.SliceOfN(rapid.SampledFrom(keys), length, length).Draw(t, "keys")...).Filter
	case query.OpLike:
		if path[0] == "c" && !oneIn(t, 4, "not for times") {
			return query.Like(path.String(), pick(t, "pattern", timePatterns...)).Filter
		}
		return query.Like(path.String(), strings.Join(rapid.SliceOfN(rapid.SampledFrom(patternParts), 0, 4).Draw(t, "pattern"), "")).Filter
	case query.OpIn:
		return query.Filter{Op: op, Field: path, Values: rapid.SliceOfN(operand(path), length, length).Draw(t, "values")}
	default:
		return query.Filter{Op: op, Field: path, Values: []query.Value{operand(path).Draw(t, "value")}}
	}
}

// Query generates a valid query that has no relations.
func Query() *rapid.Generator[query.Query] {
	return rapid.Custom(func(t *rapid.T) query.Query {
		q := query.Query{Table: pick(t, "table", tables...), Skip: pick(t, "skip", 0, 0, 0, 0, 1, 3)}
		fields := Fields().Draw(t, "fields")
		if !oneIn(t, 4, "unfiltered") {
			q.Filter = FilterOn(fields).Draw(t, "filter")
		}
		for range pick(t, "terms", 1, 0, 2, 3) {
			field := rapid.OneOf(rapid.SampledFrom(fields), Path()).Draw(t, "field")
			q.Order = append(q.Order, query.Sort{Field: field, Desc: rapid.Bool().Draw(t, "desc")})
		}
		if oneIn(t, 3, "limited") {
			q = q.Limit(pick(t, "limit", 3, 1, 5, 0))
		}
		if oneIn(t, 3, "cursor") {
			q.Start = new(Position(AnyRow().Draw(t, "after"), q.Order))
		}
		return q
	})
}

// Position returns the place of row in order, from which to continue a query.
func Position(row Row, order []query.Sort) query.Position {
	p := query.Position{Key: row.Key}
	for _, term := range order {
		p.Values = append(p.Values, must(query.ParseValue(fieldText(row.Value, term.Field))))
	}
	return p
}

// RelatedQuery generates a valid query with joins and includes, two levels deep, on
// its own collection and the named ones.
func RelatedQuery(collections ...string) *rapid.Generator[query.Query] {
	return related(append(slices.Clone(collections), ""), 2, 1)
}

func related(collections []string, depth, least int) *rapid.Generator[query.Query] {
	return rapid.Custom(func(t *rapid.T) query.Query {
		q := Query().Draw(t, "query")
		q.Start = nil
		names := []string{pick(t, "as", "r", "r", "b"), "s"}
		for _, as := range names[:rapid.IntRange(least, depth).Draw(t, "relations")] {
			q.Related = append(q.Related, query.Relation{
				Link:       pick(t, "link", query.LinkJoin, query.LinkInclude, query.LinkLeftJoin),
				As:         as,
				Collection: pick(t, "collection", collections...),
				Local:      Path().Draw(t, "local"),
				Foreign:    Path().Draw(t, "foreign"),
				Query:      related(collections, depth-1, 0).Draw(t, "related"),
			})
		}
		return q
	})
}
