package view_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/claimcache/claimcache/authority/internal/store"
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
		v := view.New()
		for i, q := range queries {
			if q.Validate() != nil {
				return
			}
			selection, err := view.Select(q, nil, []*query.Position{nil, q.Start}[i%2])
			if err != nil || v.Restrict(q.Table, q.Filter) != nil {
				return
			}
			v.Add(selection, false)
		}
		want, _ := v.Text()
		for _, form := range []func() ([]byte, store.Parts){v.Text, v.Split} {
			text, parts := form()
			back, _, err := view.Parse(text, view.New(), func(ids []string) (store.Parts, error) {
				some := store.Parts{}
				for _, id := range ids {
					some[id] = parts[id]
				}
				return some, nil
			})
			if err != nil {
				t.Fatalf("%s: %v", text, err)
			}
			if got, _ := back.Text(); !bytes.Equal(got, want) {
				t.Fatalf("%s came back as %s", want, got)
			}
		}
	})
}
