package demand_test

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// twoClaims returns two claims on one on-demand generation.
func twoClaims(t *testing.T) (claims [2]*session.Binding) {
	file, err := session.Open(t.Context(), filepath.Join(t.TempDir(), "cache.db"), sqlite.Config{}, clock.NewMock(), slog.New(slog.DiscardHandler))
	check(t, err)
	t.Cleanup(func() { check(t, file.Close()) })
	for i := range claims {
		fingerprint := generation.Fingerprint{Collection: "cards", Identity: "test", Mode: source.OnDemand}
		s, err := session.New(file, session.Config{Fingerprint: fingerprint, Lifetime: time.Hour, Lease: time.Hour})
		check(t, err)
		check(t, s.Open(t.Context()))
		claims[i] = s.Binding()
	}
	return claims
}

func catalogOf(t *testing.T, a admit.Admission, cache *demand.Cache) *demand.Catalog {
	t.Helper()
	view, err := store.ReadView(a)
	check(t, err)
	catalog, err := cache.Read(view)
	check(t, err)
	return catalog
}

func describe(c *demand.Catalog) (lines []string) {
	for _, s := range c.Subsets {
		lines = append(lines, fmt.Sprint(s.Key, s.Usage, s.Settled, s.Asked, s.Served, s.Failed))
	}
	return lines
}

func deck(n int) demand.Key { return demand.KeyOf(query.Eq("deck", n)) }

func TestCatalogAdvancesByWhatChanged(t *testing.T) {
	ctx, claims := t.Context(), twoClaims(t)
	own, peer := claims[0], claims[1]
	add := func(b *session.Binding, n int) error {
		return b.Write(ctx, func(a admit.Admission) error { _, err := demand.Add(a, deck(n), false); return err })
	}
	for n := range 20 {
		check(t, add(own, n))
	}
	term, err := own.Lead(ctx)
	check(t, err)
	lead := func(write func(store.Writer) error) func() error {
		return func() error { return term.Write(ctx, write) }
	}
	var last *demand.Catalog
	second := func() demand.Subset { s, _ := last.Find(deck(2)); return s }

	for _, step := range []struct {
		name    string
		do      func() error
		changed int
	}{
		{"a new demand", func() error { return add(peer, 20) }, 1},
		{"a shared demand", func() error { return add(peer, 1) }, 1},
		{"a failure", lead(func(g store.Writer) error { return demand.Fail(g, second(), "down", false) }), 1},
		{"a load", lead(func(g store.Writer) error { return demand.Settle(g, demand.Load{Subset: second()}) }), 1},
		{"an invalidation", lead(func(g store.Writer) error { return demand.Invalidate(g.Admission(), []int64{1, 2}) }), 2},
		{"a demand's end", lead(func(g store.Writer) error { return demand.Remove(g.Admission(), deck(2)) }), 1},
		{"an eviction", lead(func(g store.Writer) error { return demand.Forget(g, []int64{second().ID}) }), 0},
		{"a claim's end", func() error { return peer.Release(ctx) }, 2},
		{"a reset", lead(demand.Unsettle), 19},
		{"every demand's end", lead(func(g store.Writer) error { return demand.RemoveAll(g.Admission()) }), 19},
		{"the whole set", lead(demand.Clear), 0},
	} {
		check(t, own.Read(ctx, func(old admit.Admission) error {
			last = catalogOf(t, old, &own.Subsets)
			before := describe(last)
			check(t, step.do())
			check(t, own.Read(ctx, func(a admit.Admission) error {
				next := catalogOf(t, a, &own.Subsets)
				if got, want := describe(next), describe(catalogOf(t, a, new(demand.Cache))); !slices.Equal(got, want) || slices.Equal(got, before) {
					t.Errorf("after %s the catalog is %q, want %q", step.name, got, want)
				}
				if changed := slices.Collect(next.Since(last.Rev)); len(changed) != step.changed {
					t.Errorf("%s changed %d subsets, want %d", step.name, len(changed), step.changed)
				}
				return nil
			}))
			if got := describe(catalogOf(t, old, &own.Subsets)); !slices.Equal(got, before) {
				t.Errorf("%s shows in an older snapshot: %q", step.name, got)
			}
			return nil
		}))
	}
}

// A reader can get its ticket after it has taken its snapshot.
func TestAForgottenSubsetsFailureIsNotThatOfANewDemand(t *testing.T) {
	ctx, own := t.Context(), twoClaims(t)[0]
	term, err := own.Lead(ctx)
	check(t, err)
	add := func() (ticket demand.Ticket) {
		check(t, own.Write(ctx, func(a admit.Admission) (err error) {
			ticket, err = demand.Add(a, deck(1), false)
			return err
		}))
		return ticket
	}
	find := func() (s demand.Subset) {
		check(t, own.Read(ctx, func(a admit.Admission) error {
			s, _ = catalogOf(t, a, &own.Subsets).Find(deck(1))
			return nil
		}))
		return s
	}

	first := add()
	asked := find()
	check(t, term.Write(ctx, func(g store.Writer) error { return demand.Fail(g, asked, "not a member", true) }))
	failed := find()
	if asked.Fails(first) || !failed.Fails(first) {
		t.Fatalf("the load has failed: before %v, after %v", asked.Fails(first), failed.Fails(first))
	}

	check(t, own.Write(ctx, demand.RemoveAll))
	check(t, term.Write(ctx, func(g store.Writer) error { return demand.Forget(g, []int64{failed.ID}) }))
	if failed.Fails(add()) {
		t.Error("a new demand has failed before any load")
	}
}
