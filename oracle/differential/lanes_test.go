package differential_test

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
)

func skipIfShort(t *testing.T) {
	if racetest.Short() {
		t.Skip("a short run has only TestOneHistory")
	}
}

func oneSetup(t *rapid.T) []setup { return []setup{anySetup(t)} }

func sqliteStore(t testing.TB) authority.Store {
	return authority.SQLite(filepath.Join(t.TempDir(), "authority.db"))
}

func againstReference(store func(testing.TB) authority.Store) func(*campaign.T, history) error {
	return func(t *campaign.T, h history) error {
		r := referenceOf(h)
		r.visit(t)
		_, err := play(t, h, h.Setups[0], store(t), r.judge)
		return err
	}
}

func TestSQLite(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	var g grammar
	campaign.Run(t, campaign.Property[history]{
		Name: "differential.sqlite", Seed: 5, Runs: 6,
		Fixed: g.fixed(setup{}), Generate: g.histories(oneSetup), Reach: g.reach(2),
		Check: againstReference(sqliteStore),
	})
}

func TestPostgreSQL(t *testing.T) {
	skipIfShort(t)
	pgtest.URL(t) // a history cannot skip
	t.Parallel()
	var g grammar
	campaign.Run(t, campaign.Property[history]{
		Name: "differential.postgres", Seed: 2, Runs: 2,
		Fixed: g.fixed(setup{Batch: 2, Indexes: true}), Generate: g.histories(oneSetup), Reach: g.reach(1),
		Check: againstReference(func(t testing.TB) authority.Store {
			return postgres.Store(pgtest.URL(t) + "&synchronous_commit=off")
		}),
	})
}

// TestMetamorphic compares the product with itself: no answer depends on the setup.
func TestMetamorphic(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	reach := campaign.Reach{Fixed: 1}
	for _, name := range slices.Sorted(maps.Keys(setup{}.choices())) {
		reach.States = append(reach.States, campaign.State{Name: name, Min: 1})
	}
	shapes := sharedShapes()
	campaign.Run(t, campaign.Property[history]{
		Name: "differential.metamorphic", Seed: 3, Runs: 1, Reach: reach,
		Fixed: []history{history{
			script([]query.Query{shapes[1][1], shapes[2][1]}, true),
			[]setup{{Batch: 4}, {Split: true, Narrow: true}, {Indexes: true}, {Batch: 2, Indexes: true, Reopen: true}},
		}.plain()},
		Generate: grammar{}.histories(func(t *rapid.T) []setup {
			return []setup{rapid.Custom(anySetup).Filter(func(s setup) bool { return s != setup{} }).Draw(t, "setup")}
		}),
		Check: func(t *campaign.T, h history) error {
			first, err := play(t, h, setup{}, sqliteStore(t), referenceOf(h).judge)
			for _, s := range h.Setups {
				for name, made := range s.choices() {
					if made {
						t.Visit(name)
					}
				}
				if err == nil {
					_, err = play(t, h, s, sqliteStore(t), first.same)
				}
			}
			return err
		},
	})
}

func (s setup) choices() map[string]bool {
	return map[string]bool{"batch": s.Batch > 1, "split": s.Split, "narrow": s.Narrow, "indexes": s.Indexes, "reopen": s.Reopen}
}

func (t *trace) same(q question, got []string) error {
	if want, asked := t.answers[q]; !asked || !slices.Equal(got, want) {
		return campaign.Violated("SameAnswer", "%v: %s", q, difference(got, want, "the plain setup"))
	}
	return nil
}

// TestOneHistory is small enough for the race detector. It also shows that every reader is
// asked, and that both judges refuse an answer that lacks a result.
func TestOneHistory(t *testing.T) {
	t.Parallel()
	r := referenceOf(history{Operations: script(sharedShapes()[2], true)})
	played, err := play(t, r.history, setup{Batch: 3, Narrow: true}, sqliteStore(t), r.judge)
	if err != nil {
		t.Fatal(err)
	}
	readers := map[string]bool{}
	for q, got := range played.answers {
		if len(got) == 0 {
			continue
		}
		if readers[q.reader] = true; r.judge(q, got[1:]) == nil || played.same(q, got[1:]) == nil {
			t.Errorf("%v: an answer without its first result was accepted", q)
		}
	}
	if len(readers) != 9 {
		t.Errorf("the readers that gave results are %v, want 9", readers)
	}
}
