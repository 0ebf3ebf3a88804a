package cachetest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/cache/cachetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func bank(mutators ...mutate.Mutator) *cachetest.Server {
	return must(cachetest.NewServer(cachetest.Tables{"": {"ann": Account{10}}, "closed": {"bo": Account{}}}, mutators...))
}

func is(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func prints(t *testing.T, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Fatalf("got %v, want %s", got, want)
	}
}

func TestTwoClientsCompeteAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, server := t.Context(), bank(withdraw)
		runs := []*cache.Run{cachetest.Sync(t, server), cachetest.Sync(t, server)}
		server.SetOffline(true)
		ids := []int64{must(runs[0].Mutate(ctx, withdraw.With(7))), must(runs[1].Mutate(ctx, withdraw.With(7)))}
		minute, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		is(t, runs[0].WaitConfirmed(minute, ids[0]), cachetest.ErrOffline)
		prints(t, must(cachetest.Rows[Account](server, "")), "map[ann:{10}]")

		server.SetOffline(false)
		first, second := runs[0].WaitConfirmed(ctx, ids[0]), runs[1].WaitConfirmed(ctx, ids[1])
		if first != nil {
			first, second = second, first
		}
		is(t, first, nil)
		is(t, second, ErrOverdrawn)
		for _, run := range runs {
			prints(t, must(cache.View[Account](run).Get(ctx, "ann")), "{3}")
		}
	})
}

func TestAChangeOnTheServerArrivesWithNoTimePassing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, server := t.Context(), bank()
		closed := cache.View[Account](cachetest.Sync(t, server)).From("closed")
		prints(t, must(closed.Count(ctx, query.All())), "1")
		is(t, server.Apply(ctx, mutate.Delete("closed", "bo")), nil)
		synctest.Wait()
		prints(t, must(closed.Count(ctx, query.All())), "0")
	})
}

func TestRefusalsKeepTheirCodesAndEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const frozen = mutate.Code("frozen")
		ctx, server := t.Context(), bank()
		run := cachetest.Sync(t, server)
		send := func(call mutate.Call) error { return run.WaitConfirmed(ctx, must(run.Mutate(ctx, call))) }
		prints(t, send(withdraw.With(1)), `mutation 1 was refused: cachetest: the server has no mutator "withdraw"; give it to NewServer`)
		server.Refuse(fmt.Errorf("call us: %w", frozen))
		is(t, send(mutate.Update("", "ann", Account{1})), frozen)
		server.Refuse(nil)
		is(t, send(mutate.Update("", "ann", Account{2})), nil)
		prints(t, must(cachetest.Rows[Account](server, "")), "map[ann:{2}]")
	})
}

func TestARunMayBeginOffline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := bank()
		server.SetOffline(true)
		run := cachetest.Sync(t, server)
		is(t, run.TrySync(t.Context()), cachetest.ErrOffline)
		server.SetOffline(false)
		is(t, run.WaitReady(t.Context()), nil)
	})
}

func TestAMutationThatIsPushedTwiceIsAppliedOnce(t *testing.T) {
	server := bank(withdraw)
	pusher := must(server.Open(t.Context(), source.Env{})).(source.Pusher)
	push := func(number int64) error {
		_, err := pusher.Push(t.Context(), []source.Mutation{{Client: "c", Number: number, Name: "withdraw", Args: []byte("1")}})
		return err
	}
	is(t, errors.Join(push(1), push(1)), nil)
	is(t, push(3), source.ErrForgotten)
	prints(t, must(cachetest.Rows[Account](server, "")), "map[ann:{9}]")
}

// The client's own transaction is the judge of the server's.
func TestAMutatorSeesOnTheServerWhatItSeesOnAClient(t *testing.T) {
	undo := errors.New("undo")
	var seen []any
	probe := mutate.Define("probe", func(ctx context.Context, tx mutate.Tx, _ int) error {
		note := func(err error) { seen = append(seen, err, mutate.CodeOf(err)) }
		note(tx.Insert(ctx, "", "ann", Account{1}))
		note(tx.Insert(ctx, "", "cy", Account{30}))
		note(tx.Put(ctx, "", "di", Account{20}))
		note(tx.Put(ctx, "", "ed", 7))
		note(tx.Patch(ctx, "", "ann", map[string]int{"age": 3}))
		note(tx.Patch(ctx, "", "bo", Account{}))
		note(tx.Delete(ctx, "closed", "bo"))
		note(tx.Get(ctx, "closed", "bo", new(Account)))
		closed := query.All()
		closed.Table = "closed"
		for _, q := range []query.Query{
			query.All(), closed, query.Eq("age", 3), query.All().OrderByDesc("balance").Offset(1).Limit(1), query.All().Limit(-1),
			query.Exists(query.OnTable("balance", "closed", "balance")), query.All().GroupBy("balance").Count("n"),
		} {
			var rows []map[string]int
			note(tx.Find(ctx, q, &rows))
			seen = append(seen, rows)
		}
		return undo
	})
	server := bank()
	_, err := cachetest.Sync(t, server).Mutate(t.Context(), probe.With(0))
	is(t, err, undo)
	onClient := fmt.Sprint(seen)
	seen = nil
	is(t, server.Apply(t.Context(), probe.With(0)), undo)
	prints(t, seen, onClient)
	prints(t, must(cachetest.Rows[map[string]int](server, "")), "map[ann:map[balance:10]]")
}

func TestBadFixturesAndMutatorsAreRefused(t *testing.T) {
	_, err := cachetest.NewServer(cachetest.Tables{"": {"ann": "no object"}})
	is(t, err, source.ErrInvalidRow)
	_, unnamed := cachetest.NewServer(nil, nil)
	_, mistyped := cachetest.Rows[string](bank(), "")
	for i, err := range []error{unnamed, mistyped, bank().Apply(t.Context(), mutate.Call{})} {
		if err == nil {
			t.Errorf("call %d passed", i)
		}
	}
}
