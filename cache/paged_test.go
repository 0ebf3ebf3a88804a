package cache_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// Each row has its own history: what is stored, and then what each of three pages says of it.
func TestTheLastPageThatNamesARowDecidesIt(t *testing.T) {
	t.Parallel()
	const unnamed, deleted, choices = 0, 1, 4 // any other choice is the row's value
	var stored []source.Change
	var pages [3][]source.Change
	want := map[string]int{}
	for history := range choices * choices * choices * choices {
		key := fmt.Sprint(history)
		if choice := history % choices; choice > deleted {
			stored = append(stored, bin{key, choice}.put())
		}
		for i := range pages {
			history /= choices
			switch choice := history % choices; {
			case choice == unnamed, choice == deleted && i == 0: // a listing deletes only after a checkpoint
			case choice == deleted:
				pages[i] = append(pages[i], enginetest.Delete(key))
				delete(want, key)
			default:
				pages[i] = append(pages[i], bin{key, choice}.put())
				want[key] = choice
			}
		}
	}
	src := enginetest.Source{Info: source.Info{Paged: true, Every: time.Hour}}
	src.Answer = func(ctx context.Context, _ source.Request, w source.Writer) (source.Result, error) {
		err := w.Replace(ctx)
		for _, page := range pages {
			for _, c := range page {
				err = errors.Join(err, w.Write(ctx, c))
			}
			err = errors.Join(err, w.Checkpoint(ctx, []byte("page")))
		}
		return source.Result{Token: []byte("listed")}, err
	}

	r := newRig(t)
	r.store("bins", stored)
	run := sure(r.DB.Sync(r.Ctx, "bins", src))(t)
	r.OK(run.WaitSynced(r.Ctx))
	got := map[string]int{}
	for _, row := range sure(cache.View[bin](run).Find(r.Ctx, query.All()))(t) {
		got[row.ID] = row.N
	}
	r.Same("the rows", got, want)
}

// A load goes on from the file, and a later pull from memory.
func TestPagesFromBeforeAWriteDoNotConfirmIt(t *testing.T) {
	t.Parallel()
	for _, pull := range []string{"the first load", "a later pull"} {
		t.Run(pull, func(t *testing.T) {
			r := newOutboxRig(t, bin{"a", 1})
			var cutOff atomic.Bool
			var rest, next enginetest.Gate
			src := r.pusher(0)
			src.Info.Paged = true
			src.Answer = func(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
				if string(req.Token) == "page" { // the rest of the list is empty
					err := rest.Pass(ctx)
					if err == nil {
						next.Shut()
					}
					return source.Result{Token: []byte("token")}, err
				}
				if err := next.Pass(ctx); err != nil {
					return source.Result{}, err
				}
				result, err := r.list(ctx, req, w)
				if err == nil && cutOff.Swap(false) {
					err = errors.Join(w.Checkpoint(ctx, []byte("page")), errDepotDown)
				}
				return result, err
			}
			if pull == "a later pull" {
				r.synced(src).quit()
			}
			cutOff.Store(true)
			rest.Open(errDepotDown)
			a := r.start(src, r.api(noReceipt))
			r.Until("the failure", func() bool { return a.status().Err != nil })
			id := a.mutate(setBin("a", 2))
			a.awaitStates("accepted")

			rest.Open(nil)
			r.Elapse("the rest of the list", time.Second, func() bool { return a.status().Err == nil })
			a.hasConfirmed("a=1")
			if got := a.find(a.view, query.All()); got != "a=2" {
				t.Fatalf("law NoFalseConfirm violated: a page from before the write has left the rows %s", got)
			}
			next.Open(nil)
			a.confirmed(id)
			a.hasConfirmed("a=2")
		})
	}
}

func TestAPullGoesOnOnlyFromACheckpointThatEndedTheLast(t *testing.T) {
	t.Parallel()
	r, p := newRig(t), newPuppet()
	p.Info = source.Info{Paged: true, Every: time.Second}
	r.store("todos", keyed("a"))
	run := sure(r.DB.Sync(r.Ctx, "todos", p, steady()...))(t)
	r.Ticking()
	failAfterPage := func(from, key string) {
		t.Helper()
		pull := r.pull(p, from)
		pull.reply <- func(w source.Writer) (string, error) {
			return "", errors.Join(pull.write(w, keyed(key)...), w.Checkpoint(pull.ctx, []byte("after "+key)), errUnplugged)
		}
	}
	failAfterPage("loaded", "b")
	failAfterPage("after b", "c")
	r.pull(p, "after c").answer("1", keyed("d")...)

	failAfterPage("1", "undone")
	r.pull(p, "after undone").fail(errUnplugged, keyed("torn")...)
	r.pull(p, "1").answer("2", keyed("e")...)
	r.pull(p, "2")
	r.shows(run, "a b c d e")
}
