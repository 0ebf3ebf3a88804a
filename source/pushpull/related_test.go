package pushpull_test

import (
	"strings"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/pushpull"
)

func TestAClientRunsARelatedQueryOnWhatTheAuthoritySendsForIt(t *testing.T) {
	s := newSite(t)
	type row struct{ ID, Issue, Label string }
	store := func(table, key string, value row) {
		s.must(s.authority.Load().Write(s.ctx, func(tx *authority.Tx) error { return tx.Put(s.ctx, table, key, value) }))
	}
	has := func(label string) query.Query {
		return query.Exists(query.OnTable("ID", "labels", "ID").Through(query.OnTable("Issue", "tags", "Label")).Select(query.ByKey(label)))
	}
	q := query.And(has("bug"), query.Not(has("fixed"))).From("issues")
	for _, id := range []string{"1", "2"} {
		store("issues", id, row{ID: id})
	}
	for _, id := range []string{"bug", "fixed"} {
		store("labels", id, row{ID: id})
	}
	// The second query brings the issues that the first leaves out.
	s.server.Queries = []pushpull.Query{{Name: wire.Subset, Args: q}, {Name: wire.Subset, Args: query.All().From("issues")}}
	steps := []struct {
		sees string
		then row
	}{{"", row{Issue: "1", Label: "bug"}}, {"1", row{Issue: "2", Label: "bug"}}, {"1 2", row{Issue: "1", Label: "fixed"}}, {"2", row{}}}
	for issues, err := range cache.View[row](s.start(s.server)).Watch(s.ctx, q) {
		s.must(err)
		var ids []string
		for _, issue := range issues {
			ids = append(ids, issue.ID)
		}
		step := steps[0]
		if got := strings.Join(ids, " "); got != step.sees {
			t.Fatalf("got %q, want %q", got, step.sees)
		}
		if steps = steps[1:]; len(steps) == 0 {
			return
		}
		store("tags", step.then.Issue+step.then.Label, step.then)
	}
	t.Fatal("the live query ended early")
}
