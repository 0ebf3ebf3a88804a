package cache_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// An outboxRoute is one way for mutations to reach the depot and come back.
type outboxRoute func(r *outboxRig) (source.Source, cache.Option)

func eachOutboxRoute(t *testing.T, test func(t *testing.T, route outboxRoute)) {
	t.Parallel()
	for name, route := range map[string]outboxRoute{
		"push":        func(r *outboxRig) (source.Source, cache.Option) { return r.pusher(5), nil },
		"group":       func(r *outboxRig) (source.Source, cache.Option) { return r.groupPusher(5), nil },
		"fetch":       func(r *outboxRig) (source.Source, cache.Option) { return r.pusher(0), r.api(noReceipt) },
		"transaction": func(r *outboxRig) (source.Source, cache.Option) { return r.streamed(source.Info{}), r.api(txidReceipt) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, route)
		})
	}
}

func TestOutboxRefusalRollsBackAndOutlivesARestart(t *testing.T) {
	eachOutboxRoute(t, func(t *testing.T, route outboxRoute) {
		r := newOutboxRig(t, bin{"a", 1})
		a := r.synced(route(r))
		r.push.Shut()
		bad := a.mutate(addToBin.With(bin{"a", -5}))
		good := a.mutate(addToBin.With(bin{"a", 2}))
		a.shows("a=-2")
		r.push.Open(nil)
		a.confirmed(good)
		a.shows("a=3")
		a.quit()

		a = r.synced(route(r))
		r.Same("the refusal", a.refusal(bad), cache.RefusedError{ID: bad, Reason: "out of stock", Code: errOutOfStock})
		a.lists("refused")
		m := a.mutations()[0]
		r.Same("the entry", m.Name+string(m.Args)+m.Reason, `add{"id":"a","n":-5}out of stock`)
		r.Same("undecided", a.status().Undecided, 1)
		r.OK(a.DB.Discard(r.Ctx, bad))
		a.lists("")
		r.Is(a.run.WaitConfirmed(r.Ctx, bad), cache.ErrNoMutation)
		r.Is(a.DB.Discard(r.Ctx, bad), cache.ErrNoMutation)
	})
}

func TestOutboxRefusalArrivesByPullWhenItsReplyIsLost(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1})
	r.reply.Shut()
	a := r.synced(r.pusher(5))
	id := a.mutate(setBin("a", -1))
	r.UntilHeld(&r.reply)
	a.fresh()
	r.Same("the reason", a.refusal(id).Reason, "out of stock")
	a.shows("a=1")
}

func TestOutboxMutatorThatFailsChangesNothing(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1})
	a := r.synced(r.pusher(5))
	version := a.status().Version
	halfway := func(end func() error) mutate.Call {
		return mutate.Define("halfway", func(ctx context.Context, tx mutate.Tx, _ int) error {
			return errors.Join(tx.Delete(ctx, "", "a"), tx.Put(ctx, "", "b", bin{"b", 1}), end())
		}).With(0)
	}
	anything := mutate.Define("anything", func(context.Context, mutate.Tx, any) error { return nil })
	for want, call := range map[string]mutate.Call{
		errDepotDown.Error():       halfway(func() error { return errDepotDown }),
		`"halfway" panicked: oops`: halfway(func() error { panic("oops") }),
		mutate.ErrExists.Error():   insertBin("a", 2),
		mutate.ErrNotFound.Error(): setBin("b", 2),
		"invalid row":              mutate.Insert("", "b", 7),
		"needs a mutator":          {},
		"unsupported type":         anything.With(func() {}),
		"key":                      insertBin(strings.Repeat("k", 5000), 1),
		"row":                      anything.With(strings.Repeat("x", 16<<20)),
		"nesting":                  anything.With(json.RawMessage(strings.Repeat("[", 600) + strings.Repeat("]", 600))),
		"UTF-8":                    anything.With(json.RawMessage("\"\xff\"")),
	} {
		if _, err := a.run.Mutate(r.Ctx, call); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, want an error with %q", err, want)
		}
	}
	a.shows("a=1")
	a.lists("")
	r.Same("the version", a.status().Version, version)
	a.confirmed(a.mutate(setBin("a", 2)))
	r.Same("the batches", r.batchNumbers(), "[[1]]")
}

func TestOutboxIsBounded(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.push.Shut()
	a := r.synced(r.pusher(5), cache.OutboxLimit(2))
	bad, good := a.mutate(setBin("a", -1)), a.mutate(setBin("a", 1))
	_, err := a.run.Mutate(r.Ctx, setBin("a", 2))
	r.Is(err, cache.ErrOutboxFull)
	a.shows("a=1")

	r.push.Open(nil)
	a.confirmed(good)
	r.push.Shut()
	a.mutate(setBin("a", 3))
	_, err = a.run.Mutate(r.Ctx, setBin("a", 4))
	r.Is(err, cache.ErrOutboxFull)
	r.OK(a.DB.Discard(r.Ctx, bad))
	a.mutate(setBin("a", 4))
}

func TestOutboxDiscardBeforeAndAfterAnAttempt(t *testing.T) {
	eachOutboxRoute(t, func(t *testing.T, route outboxRoute) {
		r := newOutboxRig(t, bin{"a", 0})
		r.push.Shut()
		a := r.synced(route(r))
		attempted := a.mutate(addToBin.With(bin{"a", 1}))
		r.UntilHeld(&r.push)
		unsent, kept := a.mutate(addToBin.With(bin{"a", 10})), a.mutate(addToBin.With(bin{"a", 100}))

		r.OK(a.DB.Discard(r.Ctx, unsent))
		a.awaitRows("a=101")
		r.OK(a.DB.Discard(r.Ctx, attempted))
		a.awaitRows("a=100")
		a.lists("pending")
		a.quit()

		r.push.Open(nil)
		a = r.start(route(r))
		a.confirmed(kept)
		r.serverHas("a=100")
		a.lists("")
		for _, id := range []int64{attempted, unsent, kept + 1, 0} {
			r.Is(a.run.WaitConfirmed(r.Ctx, id), cache.ErrNoMutation)
		}
		for _, m := range r.tried()[1:] {
			if m.Void && (m.Name != "" || m.Args != nil) {
				t.Errorf("a discarded mutation was sent with its contents: %+v", m)
			}
		}
	})
}

func TestOutboxDiscardCannotUndoWhatTheServerHas(t *testing.T) {
	eachOutboxRoute(t, func(t *testing.T, route outboxRoute) {
		r := newOutboxRig(t, bin{"a", 0})
		a := r.synced(route(r))
		r.answer.Shut()
		r.reply.Shut()
		inFlight := a.mutate(addToBin.With(bin{"a", 1}))
		r.UntilHeld(&r.reply)
		r.OK(a.DB.Discard(r.Ctx, inFlight))
		a.shows("a=0")
		r.reply.Open(nil)

		accepted := a.mutate(addToBin.With(bin{"a", 10}))
		a.awaitStates("accepted")
		r.Is(a.DB.Discard(r.Ctx, accepted), cache.ErrMutationState)
		_, err := a.DB.Resend(r.Ctx, accepted)
		r.Is(err, cache.ErrMutationState)
		r.answer.Open(nil)
		a.confirmed(accepted)
		a.shows("a=11")
		r.Is(a.run.WaitConfirmed(r.Ctx, inFlight), cache.ErrNoMutation)
	})
}

func TestOutboxResendMakesANewMutation(t *testing.T) {
	eachOutboxRoute(t, func(t *testing.T, route outboxRoute) {
		r := newOutboxRig(t, bin{"a", 1})
		a := r.synced(route(r))
		refused := a.mutate(addToBin.With(bin{"a", -5}))
		a.refusal(refused)
		r.set(bin{"a", 9})
		a.fresh()

		r.push.Shut()
		again, err := a.DB.Resend(r.Ctx, refused)
		r.OK(err)
		a.awaitRows("a=4")
		r.push.Open(nil)
		a.confirmed(again)
		a.shows("a=4")
		a.lists("")
		if attempts := r.tried(); attempts[0].Key == attempts[1].Key || again == refused {
			t.Errorf("it was sent again as the same mutation: %+v", attempts)
		}
	})
}

func TestOutboxHandsOverWhatAServerThatForgotMayHaveApplied(t *testing.T) {
	t.Parallel()
	for _, noticedBy := range []string{"push", "pull"} {
		t.Run(noticedBy, func(t *testing.T) {
			r := newOutboxRig(t, bin{"a", 0})
			a := r.synced(r.pusher(1))
			a.confirmed(a.mutate(addToBin.With(bin{"a", 1})))
			r.push.Shut()
			doubtful := a.mutate(addToBin.With(bin{"a", 10}))
			r.UntilHeld(&r.push)
			unsent := a.mutate(addToBin.With(bin{"a", 100}))
			old := r.tried()[0].Client
			r.locked(func() { r.lost[old] = true })
			if noticedBy == "pull" {
				a.fresh()
				a.lists("doubtful pending")
			}
			r.push.Open(nil)

			r.Elapse("the rest to be sent", 100*time.Millisecond, func() bool { return a.states() == "doubtful" })
			a.confirmed(unsent)
			a.shows("a=101")
			r.Same("doubtful", a.refusal(doubtful).Doubtful, true)
			if last := r.tried()[2]; last.Client == old || last.Number != 1 {
				t.Errorf("the rest went as number %d of %q", last.Number, last.Client)
			}
			var reloads int
			r.locked(func() { reloads = r.reloads })
			r.Same("pulls without a token", reloads, 2)

			again, err := a.DB.Resend(r.Ctx, doubtful)
			r.OK(err)
			a.confirmed(again)
			r.serverHas("a=111")
		})
	}
}

func TestOutboxStopsADropOrAPurgeUnlessForced(t *testing.T) {
	t.Parallel()
	const secret = "a-secret-that-was-never-sent"
	ann := cache.Scope("ann")
	for _, purge := range []bool{false, true} {
		r := newOutboxRig(t)
		r.enqueueOffline([]mutate.Call{insertBin("kept", 1)})
		r.push.Shut()
		a := r.synced(r.pusher(5), ann)
		a.scope = ann
		lost := a.mutate(insertBin(secret, 1))
		remove := func(force cache.Option) error {
			if purge {
				return a.DB.Purge(r.Ctx, "ann", force)
			}
			return a.DB.Drop(r.Ctx, "bins", ann, force)
		}
		r.Is(remove(nil), cache.ErrUnsent)
		a.shows(secret + "=1")
		r.OK(a.DB.Drop(r.Ctx, "others", ann))

		r.OK(remove(cache.Force()))
		a.lists("")
		r.Is(a.run.WaitConfirmed(r.Ctx, lost), cache.ErrRevoked)
		_, err := a.run.Mutate(r.Ctx, insertBin("late", 1))
		r.Is(err, cache.ErrRevoked)
		for _, file := range []string{r.Path, r.Path + "-wal"} {
			if stored, _ := os.ReadFile(file); purge && bytes.Contains(stored, []byte(secret)) {
				t.Errorf("%s still has the mutation", file)
			}
		}
		a.scope = nil
		a.lists("pending")

		next := r.synced(r.pusher(5), ann)
		next.shows("")
		r.Is(next.run.WaitConfirmed(r.Ctx, lost), cache.ErrNoMutation)
	}
}

func TestOutboxLetsAPurgeTakeWhatTheServerHasAnswered(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	a := r.synced(r.pusher(0), r.api(noReceipt))
	r.pull.Shut()
	a.mutate(insertBin("a", -1))
	a.mutate(insertBin("b", 1))
	a.awaitStates("refused accepted")
	r.OK(a.DB.Purge(r.Ctx, ""))
	a.lists("")
}
