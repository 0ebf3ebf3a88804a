package demand

import (
	"encoding/json"
	"testing"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// FuzzSubsetKey checks that the stored form of any valid query can be read, and selects what the query does.
func FuzzSubsetKey(f *testing.F) {
	f.Add(`{"filter":{"op":"not","of":[{"op":"or","of":[{"op":"in","field":["a"],"values":[2,"\ud800",1e999]},{"op":"null","field":["b"]}]}]}}`, `{"a":1,"b":0}`)
	f.Add(`{"table":"t","filter":{"op":"gt","field":["a"],"values":[{"time":"2024-02-29T00:00:00Z"}]},"skip":1,"take":2}`, `{"a":"2024-02-29"}`)
	f.Add(`{"filter":{"op":"and","of":[{"op":"like","field":["a"],"values":["a%"]},{"op":"key","values":["k"]}]}}`, `{"a":"ab"}`)
	f.Fuzz(func(t *testing.T, queryText, rowText string) {
		var q query.Query
		value, err := rowjson.Append(nil, []byte(rowText))
		if err != nil || json.Unmarshal([]byte(queryText), &q) != nil || q.Validate() != nil {
			return
		}
		shape, err := parse(KeyOf(q))
		if err != nil {
			t.Fatalf("%s is stored as %s: %v", queryText, KeyOf(q), err)
		}
		row := &match.Row{Key: "k", Value: value}
		if want := match.Compile(q.Filter).Matches(row); q.Start == nil && shape.Selects(q.Table, row) != want {
			t.Fatalf("%s is stored as %s, which differs on %s", queryText, shape.Key, rowText)
		}
	})
}
