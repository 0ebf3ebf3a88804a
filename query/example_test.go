package query_test

import (
	"encoding/json"
	"fmt"

	"github.com/claimcache/claimcache/query"
)

func Example() {
	q := query.Eq("done", false).OrderBy("created_at").Limit(20)
	text, _ := json.Marshal(q)
	fmt.Println(string(text))
	// Output:
	// {"filter":{"op":"eq","field":["done"],"values":[false]},"order":[{"field":["created_at"]}],"take":20}
}

func ExampleQuery_Include() {
	newest := query.All().OrderByDesc("at").Limit(3)
	q := query.All().Include("comments", query.On("id", "comments", "post_id").Select(newest))
	r := q.Related[0]
	fmt.Println(r.Link, r.As, "where", r.Foreign, "=", r.Local)
	// Output: include comments where post_id = id
}

func ExampleQuery_Validate() {
	fmt.Println(query.Eq("tags", []string{"a"}).Validate())
	// Output: invalid query: a field cannot be compared with a []string; use a number, string, boolean or time
}

func ExampleField() {
	field := query.Field("hosts", "example.com")
	fmt.Printf("%s %q\n", field, []string(query.ParsePath(field)))
	// Output: hosts.example\.com ["hosts" "example.com"]
}

func ExampleKey() {
	fmt.Println(query.Key(7), query.Key("acme", 7, nil))
	// Output: 7 ["acme","7",null]
}
