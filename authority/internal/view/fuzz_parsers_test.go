package view_test

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/query"
)

// FuzzView checks that the queries in a cookie come back as those that were put in.
func FuzzView(f *testing.F) {
	f.Add(`[{"table":"a\nb","order":[{"field":["a"]}]},{"filter":{"op":"in","field":["\n"],"values":["\ud800\n",1e999]},"take":0}]`)
	f.Add(`[{"related":[{"link":"join","as":"r","local":["a"],"foreign":["a"],"query":{"skip":1}}]},{},{}]`)
	f.Fuzz(func(t *testing.T, list string) {
		var queries []query.Query
		if json.Unmarshal([]byte(list), &queries) != nil {
			return
		}
		v := view.View{}
		for _, q := range queries {
			if q.Validate() != nil || v.Add(q) != nil {
				return
			}
		}
		back, err := view.Parse(v.Text())
		if err != nil || !slices.Equal(slices.Sorted(maps.Keys(back)), slices.Sorted(maps.Keys(v))) {
			t.Fatalf("%s came back as %s, %v", v.Text(), back.Text(), err)
		}
		for text, q := range back {
			var want query.Query
			if err := json.Unmarshal([]byte(text), &want); err != nil || !reflect.DeepEqual(q, want) {
				t.Fatalf("%s came back as %+v", text, q)
			}
		}
	})
}
