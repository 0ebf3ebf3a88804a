package query_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/query"
)

var leaf = query.Eq("a", 1)

func repeat(n int, step func(query.Query) query.Query) query.Query {
	q := leaf
	for range n {
		q = step(q)
	}
	return q
}

func where(q query.Query) query.Query   { return q.Where(leaf) }
func orderBy(q query.Query) query.Query { return q.OrderBy("a") }
func include(q query.Query) query.Query { return leaf.Include("r", query.On("a", "", "a").Select(q)) }

func TestValidateAcceptsQueriesAtTheLimits(t *testing.T) {
	long := strings.Repeat("x", 4096)
	for i, q := range []query.Query{
		{}, repeat(63, query.Not), repeat(63, include), repeat(32, orderBy), repeat(1998, where),
		query.Like(long, long), query.In("a", make([]int, 100_000)...), leaf.After("").Limit(0),
		query.Eq("a", parse(t, `"\ud800"`)),
	} {
		if err := q.Validate(); err != nil {
			t.Errorf("query %d: %v", i, err)
		}
	}
}

func TestValidateNamesTheMistake(t *testing.T) {
	long, on, start := strings.Repeat("x", 4097), query.On("a", "", "a"), query.Position{Key: "k"}.Cursor()
	for _, c := range []struct {
		q    query.Query
		want string
	}{
		{repeat(64, query.Not), "64 levels"},
		{repeat(64, include), "64 levels"},
		{repeat(33, orderBy), "32 terms"},
		{repeat(1999, where), "2000 conditions"},
		{repeat(60, func(q query.Query) query.Query { return query.Or(q, q) }), "2000 conditions"},
		{query.In("a", make([]time.Time, 2000)...), "2000 conditions"},
		{query.Eq(long, 1), "4096 bytes"},
		{query.Like("a", long), "4096 bytes"},
		{leaf.Limit(-1), "negative"},
		{leaf.Offset(-1), "negative"},
		{leaf.From("\xff"), "UTF-8"},
		{leaf.OrderBy("\xff"), "UTF-8"},
		{query.Eq("a", "\xff"), "UTF-8"},
		{query.Eq("a", "\xed\xa0\xbd\xed\xb8\x80"), "UTF-8"},
		{query.Like("a", "\xed\xa0\x80"), "UTF-8"},
		{query.Not(query.Eq("a", []int{})), "[]int"},
		{query.All().Where(leaf.Limit(1)), "conditions only"},
		{leaf.After("?"), "malformed"},
		{leaf.After("e30"), "malformed"},
		{leaf.OrderBy("a").After(start), "another order"},
		{leaf.Join("r", on).Include("r", on), "both named"},
		{leaf.Join("r", on.Select(leaf.After(start))), "cannot have a cursor"},
		{leaf.Join("r", query.Relation{}), "no name"},
		{query.Query{Related: []query.Relation{on}}, "unknown link"},
		{query.Query{Filter: query.Filter{Op: "near"}}, "unknown operator"},
		{query.Query{Filter: query.Filter{Op: query.OpNot}}, "0 conditions"},
		{query.Query{Filter: query.Filter{Op: query.OpKey, Field: query.Path{"a"}}}, "cannot take a field"},
		{query.Query{Filter: query.Filter{Op: query.OpKey, Values: leaf.Filter.Values}}, "the value 1"},
	} {
		if err := c.q.Validate(); !errors.Is(err, query.ErrInvalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error about %q", err, c.want)
		}
	}
}

func marshal(t interface{ Fatal(...any) }, q query.Query) []byte {
	text, err := json.Marshal(q)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestBuildingLeavesASharedQueryAlone(t *testing.T) {
	on := query.On("a", "", "a")
	extend := func(q query.Query, name string) query.Query {
		return q.Where(query.IsNull(name)).OrderBy(name).LeftJoin(name, on).Limit(len(name))
	}
	base := extend(extend(extend(leaf, "a"), "b"), "c")
	first := extend(base, "first")
	before := slices.Concat(marshal(t, base), marshal(t, first))
	extend(base, "second")
	if after := slices.Concat(marshal(t, base), marshal(t, first)); !bytes.Equal(before, after) {
		t.Errorf("%s became %s", before, after)
	}
}

func TestQueriesSurviveJSON(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		q, data := rapid.OneOf(querymodel.Query(), querymodel.RelatedQuery()).Draw(t, "query"), querymodel.Rows().Draw(t, "rows")
		var back query.Query
		if err := errors.Join(json.Unmarshal(marshal(t, q), &back), back.Validate()); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(marshal(t, back), marshal(t, q)) || !reflect.DeepEqual(querymodel.Find(data, back), querymodel.Find(data, q)) {
			t.Fatalf("%s came back as %s", marshal(t, q), marshal(t, back))
		}
	})
}

func TestFieldsSurviveParsing(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfN(rapid.StringOf(rapid.RuneFrom([]rune("a.\\é\x00"))), 1, 4).Draw(t, "names")
		if got := query.ParsePath(query.Field(names...)); !slices.Equal(got, names) {
			t.Fatalf("%q came back as %q", names, []string(got))
		}
	})
}

func FuzzSerialisedQuery(f *testing.F) {
	f.Add(marshal(f, include(query.Or(query.Gt("t", time.Unix(1e9, 5)), query.Not(query.Like("s", "a%")), query.ByKey("k")))))
	f.Add([]byte(`{"order":[{"field":["a"],"desc":true}],"start":{"values":[[1]],"key":"k"},"skip":1,"take":0}`))
	f.Add([]byte(`{"filter":{"op":"in","field":[""],"values":[null,1e999,"\ud800",{"time":1}]}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var q, back query.Query
		if json.Unmarshal(text, &q) != nil || q.Validate() != nil {
			return
		}
		if err := errors.Join(json.Unmarshal(marshal(t, q), &back), back.Validate()); err != nil {
			t.Fatal(err)
		}
		// An empty list is written as no list, so the text settles after one trip.
		var again query.Query
		if err := json.Unmarshal(marshal(t, back), &again); err != nil || !reflect.DeepEqual(again, back) {
			t.Fatalf("%s came back as %s: %v", marshal(t, back), marshal(t, again), err)
		}
	})
}

func FuzzCursor(f *testing.F) {
	f.Add("k\n\xff", []byte(`"\ud800"`))
	f.Add(string(query.Position{Key: "k"}.Cursor()), []byte("[1]"))
	f.Fuzz(func(t *testing.T, text string, value []byte) {
		if err := query.All().After(query.Cursor(text)).Validate(); err != nil && !errors.Is(err, query.ErrInvalid) {
			t.Fatalf("as a cursor: %v", err)
		}
		v, _ := query.ParseValue(value)
		want := query.Position{Values: []query.Value{v}, Key: text}
		q := query.All().OrderBy("a").After(want.Cursor())
		if err := q.Validate(); err != nil || !reflect.DeepEqual(*q.Start, want) {
			t.Fatalf("%v came back as %v: %v", want, q.Start, err)
		}
	})
}
