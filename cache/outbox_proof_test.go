package cache_test

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
	"github.com/claimcache/claimcache/source/poll"
)

// electricBins starts a run on an Electric server that has the bin a=0. The app's API sets a bin.
func (r *outboxRig) electricBins(mode source.Mode, receipt func(source.Mutation, uint64) source.Receipt) (*electrictest.Server, *outboxApp) {
	srv, err := electrictest.Start(electrictest.Options{})
	r.OK(err)
	r.Cleanup(srv.Close)
	r.OK(srv.CreateTable("bins", "id text primary key, n int"))
	_, err = srv.Insert("bins", electrictest.Row{"id": "a", "n": 0})
	r.OK(err)
	send := cache.Send(func(ctx context.Context, m source.Mutation) (source.Receipt, error) {
		var txid uint64
		err := r.request(ctx, []source.Mutation{m}, func() (err error) {
			var args struct {
				Key   string
				Value bin
			}
			if err = json.Unmarshal(m.Args, &args); err == nil {
				txid, err = srv.Update("bins", electrictest.Row{"n": args.Value.N}, args.Key)
			}
			return err
		})
		return receipt(m, txid), err
	})
	return srv, r.synced(electric.Shape{URL: srv.URL, Table: "bins", Mode: mode}, send)
}

func TestOutboxMissesNoConfirmationFromElectric(t *testing.T) {
	t.Parallel()
	// Each order begins with the write made, its answer held and the log lagging.
	type scene struct {
		*outboxApp
		srv   *electrictest.Server
		catch func()
	}
	answer := func(s scene) {
		s.reply.Open(nil)
		s.Until("the answer", func() bool { return s.states() != "pending" })
	}
	echo := func(s scene) {
		s.catch()
		s.Until("the change", func() bool { return s.find(s.view.Confirmed(), query.All()) == "a=1" })
	}
	reset := func(s scene) {
		s.srv.MustRefetch()
		s.Until("the snapshot", func() bool { return s.find(s.view.Confirmed(), query.All()) == "a=1" })
	}
	orders := map[string][]func(scene){
		"in time": {answer, echo}, "early": {echo, answer}, "folded into a reset": {answer, reset}, "early in a reset": {reset, answer},
	}
	for proof, receipt := range map[string]func(source.Mutation, uint64) source.Receipt{"transaction": txidReceipt, "match": matchReceipt} {
		for name, order := range orders {
			t.Run(proof+" "+name, func(t *testing.T) {
				t.Parallel()
				r := newOutboxRig(t)
				srv, a := r.electricBins(source.Eager, receipt)
				w := a.watch(a.view, query.All())
				s := scene{a, srv, srv.Lag()}
				r.reply.Shut()
				id := a.mutate(setBin("a", 1))
				w.reaches("a=1")
				r.UntilHeld(&r.reply)
				order[0](s)
				a.unconfirmed(id)
				order[1](s)
				if name == "in time" {
					a.lists("") // it left with the commit that has just been seen
				}
				a.confirmed(id) // on a clock that stands still, so by no timeout
				a.hasConfirmed("a=1")
				a.lists("")
				w.saw("a=0", "a=1")
			})
		}
	}
}

// A subset is read from Postgres, so its rows can be ahead of those that the lagging log keeps.
func TestOutboxTakesNoLoadedRowForAMatch(t *testing.T) {
	t.Parallel()
	for _, receiptIsLate := range []bool{false, true} {
		r := newOutboxRig(t)
		srv, a := r.electricBins(source.OnDemand, matchReceipt)
		_, err := srv.Insert("bins", electrictest.Row{"id": "b", "n": 0})
		r.OK(err)
		a.has("a", 0)
		catchUp := srv.Lag()
		a.mutate(setBin("a", 1))
		a.awaitStates("accepted")
		r.reply.Shut()
		last := a.mutate(setBin("b", 2))
		r.UntilHeld(&r.reply)
		if !receiptIsLate {
			r.reply.Open(nil)
			a.awaitStates("accepted accepted")
		}
		r.Same("the loaded row", a.find(a.view.Confirmed(), query.ByKey("b")), "b=2")
		r.reply.Open(nil)
		a.mutate(setBin("b", 3)) // the sender tests the matches before it sends this
		r.Until("the third write is sent", func() bool { return len(r.tried()) == 3 })
		a.has("a", 1)

		catchUp()
		a.confirmed(last)
		r.Same("the first write's row", a.find(a.view.Confirmed(), query.ByKey("a")), "a=1")
	}
}

func TestOutboxMatchIsNotShownARowThatOnlyAMutationTouched(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	a := r.synced(r.streamed(source.Info{}), r.api(matchReceipt))
	r.answer.Shut()
	a.mutate(setBin("a", 1))
	a.awaitStates("accepted")
	r.reply.Shut()
	back := a.mutate(setBin("a", 0)) // which the confirmed row happens to match
	r.UntilHeld(&r.reply)
	r.push.Shut()
	a.mutate(setBin("a", 2))
	r.reply.Open(nil)
	r.UntilHeld(&r.push)
	a.lists("accepted accepted pending")
	a.unconfirmed(back)
}

func TestOutboxWriteThatChangesNothingNeedsItsProof(t *testing.T) {
	t.Parallel()
	for name, receipt := range map[string]source.Receipt{
		"transaction": {Transaction: 1000},
		"match":       {Match: func(source.Change) bool { return false }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newOutboxRig(t, bin{"a", 0})
			var horizon, asked atomic.Uint64
			src := r.pusher(0)
			src.Answer = func(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
				result, err := r.list(ctx, req, w)
				if req.Confirm {
					result.Horizon = &source.Horizon{Min: horizon.Load(), Max: horizon.Load()}
					asked.Add(1)
				}
				return result, err
			}
			a := r.synced(src, cache.Send(func(context.Context, source.Mutation) (source.Receipt, error) { return receipt, nil }))
			id := a.mutate(setBin("a", 1))
			a.awaitStates("accepted")
			a.fresh()
			a.unconfirmed(id)
			if receipt.Transaction != 0 {
				horizon.Store(1000)
				r.Elapse("three pulls that ask for the proof", 10*time.Second, func() bool { return asked.Load() >= 3 })
				if a.fresh(); a.states() != "accepted" {
					t.Fatal("law NoFalseConfirm violated: the passing of time confirmed a transaction")
				}
				horizon.Store(1001)
			}
			r.Elapse("the proof", 10*time.Second, func() bool { return a.states() == "" })
			a.confirmed(id)
			a.shows("a=0")
			r.Same("undecided", a.status().Undecided, 0)
		})
	}
}

func TestOutboxMatchThatDiedWithItsProcessIsReplacedByAFetch(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	a := r.synced(r.streamed(source.Info{}), r.api(matchReceipt))
	r.answer.Shut()
	id := a.mutate(setBin("a", 1))
	a.awaitStates("accepted")
	a.kill()
	r.answer.Open(nil)
	a = r.synced(r.streamed(source.Info{}), r.api(matchReceipt))
	r.Clock.Add(30 * time.Second)
	a.confirmed(id)
	r.Same("attempts", len(r.tried()), 1)
}

func (r *outboxRig) fetch(ctx context.Context) (bins []bin, err error) {
	if err := r.pull.Pass(ctx); err != nil {
		return nil, err
	}
	r.locked(func() { bins = r.rows() })
	return bins, r.answer.Pass(ctx)
}

func TestOutboxIsConfirmedOnlyByAPollBegunAfterTheWrite(t *testing.T) {
	t.Parallel()
	for name, polled := range map[string]func(r *outboxRig) source.Source{
		"eager": func(r *outboxRig) source.Source {
			return poll.Func[bin]{Name: "bins", Key: []string{"id"}, Every: time.Hour, Rows: r.fetch}
		},
		"subsets": func(r *outboxRig) source.Source {
			return r.streamed(source.Info{Mode: source.OnDemand, Refetch: true, Every: time.Hour})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newOutboxRig(t, bin{"a", 0})
			a := r.synced(polled(r), r.api(noReceipt), cache.MaxAge(time.Hour))
			w := a.watch(a.view, query.All())
			r.answer.Shut()
			r.OK(a.run.Invalidate(r.Ctx, query.All()))
			r.UntilHeld(&r.answer)

			id := a.mutate(addToBin.With(bin{"a", 1}))
			w.reaches("a=1")
			a.awaitStates("accepted")
			r.pull.Shut()
			r.answer.Open(nil)
			r.UntilHeld(&r.pull)
			a.lists("accepted")
			a.unconfirmed(id)

			r.pull.Open(nil)
			a.confirmed(id)
			a.hasConfirmed("a=1")
			w.saw("a=0", "a=1")
		})
	}
}

// Two commits, of which the second has the write, meet the end of its upload in each order.
func TestOutboxEndsOnTheNewestCommitWheneverTheUploadEnds(t *testing.T) {
	eachOutboxRoute(t, func(t *testing.T, route outboxRoute) {
		for answerAt := range 3 {
			r := newOutboxRig(t, bin{"a", 0})
			a := r.synced(route(r))
			r.reply.Shut()
			id := a.mutate(setBin("a", 1))
			r.UntilHeld(&r.reply)
			for i := range 3 {
				if i == answerAt {
					r.reply.Open(nil)
					r.Until("the answer", func() bool { return a.states() != "pending" })
				}
				if i < 2 {
					r.set(bin{"a", 10 + i})
					a.fresh()
				}
			}
			a.confirmed(id)
			a.shows("a=11")
		}
	})
}

func TestOutboxMatchIsShownADeletionAsOne(t *testing.T) {
	t.Parallel()
	for _, first := range []string{"the receipt", "the deletion"} {
		t.Run(first+" comes first", func(t *testing.T) {
			r := newOutboxRig(t, bin{"a", 0})
			a := r.synced(r.streamed(source.Info{}), r.api(func(source.Mutation, uint64) source.Receipt {
				return source.Receipt{Match: func(c source.Change) bool { return c.Op == source.Delete && c.Key == "a" }}
			}))
			late, early := &r.answer, func() bool { return a.states() == "accepted" }
			if first == "the deletion" {
				late, early = &r.reply, func() bool { return a.find(a.view.Confirmed(), query.All()) == "" }
			}
			late.Shut()
			id := a.mutate(mutate.Delete("", "a"))
			r.Until(first, early)
			late.Open(nil)
			a.confirmed(id) // on a clock that stands still, so by no timeout
			a.hasConfirmed("")
		})
	}
}
