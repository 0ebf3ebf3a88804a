package pushpull_test

import (
	"testing"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
)

func TestTheNamedQueriesAreNoPartOfTheServer(t *testing.T) {
	var selector source.Selector = pushpull.Server{}
	for identity, want := range map[string]string{
		`https://h/sync/pull?org=1`:                          `https://h/sync/pull?org=1`,
		`https://h/sync/pull?org=1 "all" "list"{"id":"a b"}`: `https://h/sync/pull?org=1`,
		`https://h/rows key=["id"]`:                          `https://h/rows key=["id"]`,
		`a source "of the app's"`:                            `a source "of the app's"`,
	} {
		if got := selector.ServerOf(identity); got != want {
			t.Errorf("the server of %s is %s, want %s", identity, got, want)
		}
	}
}
