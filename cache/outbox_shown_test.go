package cache_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

func TestMarkedRowsAreThoseWithUnconfirmedChanges(t *testing.T) {
	t.Parallel()
	type marked struct {
		ID      string `json:"id"`
		Unsaved bool   `json:"unsaved"`
	}
	r := newOutboxRig(t, bin{"a", 0}, bin{"b", 0})
	r.push.Shut()
	a := r.synced(r.pusher(5))
	a.mutate(setBin("a", 0)) // which leaves the row as it is
	id := a.mutate(insertBin("c", 1))
	view := cache.View[marked](a.run).Marked("unsaved")
	for _, q := range []query.Query{query.All(), query.All().OrderBy("n").Limit(5)} {
		rows, err := view.Find(r.Ctx, q)
		r.OK(err)
		r.Same("the rows", rows, "[{a true} {b false} {c true}]")
	}
	row, err := cache.View[marked](a.DB.Peek("bins")).Marked("unsaved").Get(r.Ctx, "c")
	r.OK(err)
	r.Same("a peek", row.Unsaved, true)
	row, err = cache.View[marked](a.run).Get(r.Ctx, "c")
	r.OK(err)
	r.Same("a plain view", row.Unsaved, false)
	_, err = view.Find(r.Ctx, query.Not(query.Eq("unsaved", true)))
	r.Is(err, query.ErrInvalid)

	for rows, err := range view.Watch(r.Ctx, query.All()) {
		r.OK(err)
		if fmt.Sprint(rows) == "[{a false} {b false} {c false}]" {
			break
		}
		r.push.Open(nil)
	}
	a.confirmed(id)
}

func TestAMutationListsItsRowsAndARefusalKeepsItsCode(t *testing.T) {
	eachOutboxRoute(t, func(t *testing.T, route outboxRoute) {
		r := newOutboxRig(t, bin{"a", 0})
		r.push.Shut()
		a := r.synced(route(r))
		id := a.mutate(addToBin.With(bin{"a", -1}))
		r.Same("its rows", a.mutations()[0].Rows, []cache.RowID{{Key: "a"}})
		r.push.Open(nil)
		r.Is(a.run.WaitConfirmed(r.Ctx, id), errOutOfStock)
		a.quit()

		a = r.start(route(r))
		err := a.run.WaitConfirmed(r.Ctx, id)
		r.Is(err, errOutOfStock)
		r.Same("it is another code", errors.Is(err, mutate.Code("other")), false)
		r.Same("its rows once refused", a.mutations()[0].Rows, []cache.RowID{{Key: "a"}})
		r.Same("its code", a.mutations()[0].Code, errOutOfStock)
	})
}

func TestMutateRefusesWhatItCouldNotStoreAsGiven(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.push.Shut()
	a := r.synced(r.pusher(5), cache.Mutators(mutate.Builtins()...))
	own := mutate.Define("update", func(context.Context, mutate.Tx, mutate.RowArgs) error { return nil })
	for name, call := range map[string]mutate.Call{
		"a built-in's name": own.With(mutate.RowArgs{}),
		"an insert's key":   insertBin("caf\xe9", 1),
		"a delete's table":  mutate.Delete("caf\xe9", "a"),
		"a mutator's key":   countBins.With(bin{ID: "caf\xe9"}),
	} {
		if _, err := a.run.Mutate(r.Ctx, call); err == nil {
			t.Errorf("%s was taken", name)
		}
	}
	_, err := a.DB.Sync(r.Ctx, "other", r.pusher(5), cache.Mutators(own))
	r.Is(err, cache.ErrInvalidOption)
	a.lists("")

	a.mutate(insertBin("caf\ufffd", 1))
	html := strings.Repeat("<", racetest.Size(3<<20, 10)) // over the limit if it were escaped
	a.mutate(mutate.Update("", "a", map[string]string{"html": html}))
	r.Same("it is stored as given", strings.Contains(string(a.mutations()[1].Args), html), true)
}
