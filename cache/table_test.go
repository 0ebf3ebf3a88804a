package cache_test

import (
	"fmt"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestFromMovesEveryReadToItsTable(t *testing.T) {
	r := newWaitRig(t)
	r.server.Commit(
		source.Change{Key: "k", Value: []byte(`{"In":"default"}`)},
		source.Change{Table: "tags", Key: "k", Value: []byte(`{"In":"tags"}`)},
		source.Change{Table: "notes", Key: "n", Value: []byte(`{"In":"notes"}`)})
	type row struct{ In string }
	notes, all := cache.View[row](r.start()).From("notes"), query.All()
	shows := func(read, want string) func(any, error) {
		return func(got any, err error) {
			t.Helper()
			if fmt.Sprint(got) != want || err != nil {
				t.Errorf("%s gave %v, %v, want %s", read, got, err, want)
			}
		}
	}
	shows("Get", "{notes}")(notes.Get(r.Ctx, "n"))
	shows("Confirmed", "{notes}")(notes.Confirmed().First(r.Ctx, all))
	shows("Find", "[{notes}]")(notes.Find(r.Ctx, all))
	shows("Find in another table", "[{tags}]")(notes.Find(r.Ctx, all.From("tags")))
	shows("Count", "1")(notes.Count(r.Ctx, query.Eq("In", "notes")))
	page, _, err := notes.Page(r.Ctx, all.Limit(5))
	shows("Page", "[{notes}]")(page, err)
	for got, err := range notes.All(r.Ctx, all) {
		shows("All", "{notes}")(got, err)
	}
	for got, err := range notes.Watch(r.Ctx, all) {
		shows("Watch", "[{notes}]")(got, err)
		break
	}
	_, err = notes.Get(r.Ctx, "k")
	r.gives("Get of another table's key", err, mutate.ErrNotFound)
}
