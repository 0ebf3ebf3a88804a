package demand

import (
	"testing"

	"github.com/claimcache/claimcache/query"
)

func TestCoverPrefersASubsetThatIsNotOverdue(t *testing.T) {
	var subsets []Subset
	for i, q := range []query.Query{query.In("deck", 1, 2), query.In("deck", 1, 3)} {
		shape, err := parse(KeyOf(q))
		if err != nil {
			t.Fatal(err)
		}
		subsets = append(subsets, Subset{Shape: shape, Usage: Usage{ID: int64(i + 1)}, Rev: 1, Settled: true, Served: 1, Asked: 2, Invalidated: 2})
	}
	for _, late := range subsets {
		overdue := Overdue(nil).With(NewCatalog(late))
		if got, found := NewCatalog(subsets...).CoverAvoiding(query.Eq("deck", 1), overdue); !found || got.ID == late.ID {
			t.Errorf("with subset %d overdue, the cover is subset %d", late.ID, got.ID)
		}
	}
}
