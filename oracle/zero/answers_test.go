package zero_test

import (
	"encoding/json"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/source"
)

// An exam is some queries over the filled tables, once those have had some more writes.
type exam struct {
	Writes  []write
	Queries []spec
}

func featureStates(least int) []campaign.State {
	return []campaign.State{{Name: "limit", Min: least}, {Name: "cursor", Min: least}, {Name: "related", Min: least}, {Name: "exists", Min: least}}
}

// visit counts the features of a query that has results.
func visit(t *campaign.T, s spec, answer string) {
	for _, feature := range s.features() {
		if answer != "[]" {
			t.Visit(feature)
		}
	}
}

func TestTheCacheAnswersAsZQLDoes(t *testing.T) {
	t.Parallel()
	engine, p := startScript(t, "engine.mjs"), pools{}
	campaign.Run(t, campaign.Property[exam]{
		Name: "zero.answers", Seed: 1, Runs: racetest.Size(40, 3),
		Fixed: []exam{{Queries: shapes(p)}},
		Generate: rapid.Custom(func(t *rapid.T) exam {
			return exam{p.writes(0, 20, true).Draw(t, "writes"), rapid.SliceOfN(p.queries(), 1, 40).Draw(t, "queries")}
		}),
		Reach: campaign.Reach{Fixed: 1, States: featureStates(racetest.Size(10, 1))},
		Check: func(t *campaign.T, h exam) error {
			all, server := data{}, new(enginetest.Server)
			all.apply(append(p.filled(), h.Writes...))
			for name, rows := range all {
				for key, r := range rows {
					value, _ := json.Marshal(r)
					server.Commit(source.Change{Table: name, Key: key, Value: value})
				}
			}
			run, err := enginetest.Open(t, enginetest.Blank(t)).Sync(t.Context(), "app", enginetest.Source{Server: server})
			if err != nil {
				return err
			}
			for i, want := range zql(t, engine, all.whole(), h.Queries) {
				results, err := cache.View[json.RawMessage](run).Find(t.Context(), h.Queries[i].ours())
				if err != nil {
					return err
				}
				if got := canonical(append([]json.RawMessage{}, results...)); got != want {
					return campaign.Violated("PeerAnswer", "%s\n  the cache: %s\n  ZQL:       %s", canonical(h.Queries[i]), got, want)
				}
				visit(t, h.Queries[i], want)
			}
			return nil
		},
	})
}
