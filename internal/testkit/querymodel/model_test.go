package querymodel_test

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/query"
)

// rows keys its values a, b, c and so on.
func rows(values ...string) (list []querymodel.Row) {
	for i, value := range values {
		list = append(list, querymodel.Row{Key: string(rune('a' + i)), Value: []byte(value)})
	}
	return list
}

func TestComparisonRules(t *testing.T) {
	data := rows(`{"x":true}`, `{"x":"1"}`, `{"x":1.0}`, `{}`, `{"x":[]}`, `{"x":false}`, `{"x":null}`,
		`{"x":9007199254740993,"x":1}`, `{"x":"2024-02-29"}`)
	byX := query.All().OrderBy("x")
	for _, c := range []struct {
		q    query.Query
		want string
	}{
		{byX, "dgchbifae"},
		{query.All().OrderByDesc("x"), "eafibhcdg"},
		{byX.After(querymodel.Position(data[3], byX.Order).Cursor()).Offset(1).Limit(2), "ch"},
		{query.Eq("x", 1), "c"},
		{query.Not(query.Eq("x", 1)), "abefhi"},
		{query.Gt("x", 9007199254740992), "h"},
		{query.Not(query.In[any]("x", 1, nil)), ""},
		{query.Not(query.In[int]("x")), "abcdefghi"},
		{query.Or(query.IsNull("x"), query.ByKey("a")), "adg"},
		{query.Like("x", "_"), "b"},
		{query.Eq("x", time.Date(2024, 2, 29, 0, 0, 0, 0, time.UTC)), "i"},
		{query.All().From("t"), ""},
	} {
		got := ""
		for _, row := range querymodel.Find(data, c.q) {
			got += row.Key
		}
		if got != c.want {
			t.Errorf("%+v finds %q, want %q", c.q, got, c.want)
		}
	}
}

func TestTimes(t *testing.T) {
	data := rows(`{"x":"2024-03-01T00:00:00.5Z"}`, `{"x":"2024-03-01T00:00:00Z"}`, `{"x":"2024-02-29T19:00:00-05:00"}`,
		`{"x":"2024-03-01T01:00:00+02:00"}`, `{"x":"2024-03"}`, `{"x":"2024-02-29T23:59:60Z"}`)
	for want, q := range map[string]query.Query{
		"dfebca": query.All().OrderBy("x"),
		"bc":     query.Eq("x", "2024-03-01"),
		"abc":    query.Gt("x", "2024-03"),
		"abde":   query.Like("x", "2024-03%"),
	} {
		got := ""
		for _, row := range querymodel.Find(data, q) {
			got += row.Key
		}
		if got != want {
			t.Errorf("%+v finds %q, want %q", q, got, want)
		}
	}
}

func TestRelations(t *testing.T) {
	data := querymodel.Collections{
		"left":  rows(`{"l":1}`, `{"l":null}`, `{"l":[]}`),
		"right": rows(`{"f":1,"n":1}`, `{"f":1.0,"n":2}`, `{"f":null}`, `{"f":[]}`, `{"f":"1"}`),
	}
	on, newest := query.On("l", "right", "f"), query.All().OrderByDesc("n")
	for _, c := range []struct {
		q    query.Query
		want string
	}{
		{query.All().Join("r", on.Select(newest)), `{"l":1,"r":{"f":1.0,"n":2}} {"l":1,"r":{"f":1,"n":1}}`},
		{query.All().LeftJoin("r", on).Offset(1).Limit(2), `{"l":1,"r":{"f":1.0,"n":2}} {"l":null,"r":null}`},
		{query.All().Include("l", on.Select(newest.Limit(1))), `{"l":[{"f":1.0,"n":2}]} {"l":[]} {"l":[]}`},
		{query.All().Join("r", on.Select(query.Eq("n", 2).Join("s", query.On("n", "", "n")))), `{"l":1,"r":{"f":1.0,"n":2,"s":{"f":1.0,"n":2}}}`},
	} {
		var values []string
		for _, row := range data.Find("left", c.q) {
			values = append(values, string(row.Value))
		}
		if got := strings.Join(values, " "); got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}

func TestGeneratedQueriesAreValidAndFindRows(t *testing.T) {
	related := 0
	seeded.Check(t, func(t *rapid.T) {
		data := querymodel.Collections{"x": querymodel.Rows().Draw(t, "x"), "y": querymodel.Rows().Draw(t, "y")}
		q := querymodel.RelatedQuery("y").Draw(t, "query")
		if err := q.Validate(); err != nil {
			t.Fatal(err)
		}
		related += len(data.Find("x", q))
	})
	if related == 0 {
		t.Error("no generated query had a result")
	}
}
