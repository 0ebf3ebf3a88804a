package zero_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestOnlyWaitFreshSendsABarrier(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	r := newRig(t, f.site())
	r.put(item{Num: 1})
	run := r.sync(items(r.url))
	r.Same("the rows", r.revs(run), "1:0")
	r.OK(errors.Join(run.WaitSynced(r.Ctx), run.WaitConfirmed(r.Ctx, r.bump(run, 1, 1)), run.Resync(r.Ctx), run.Invalidate(r.Ctx, query.All())))
	r.Same("the barriers", f.sent(zerowire.NamePush, zerowire.Barrier), 0)

	f.locked(func() { f.lagging = true })
	r.Same("the rows", r.revs(run), "1:1")
	r.put(item{Num: 2})
	r.OK(run.WaitFresh(r.Ctx))
	r.Same("the rows after WaitFresh", r.revs(run), "1:1 2:0")
	r.Same("the barriers", f.sent(zerowire.NamePush, zerowire.Barrier), 1)
}

func TestAServerThatTakesNoMutationProvesNothing(t *testing.T) {
	t.Parallel()
	d := newDirect(t, items(script(t, func(l *line) {
		l.say(poke("", "1", got, rows(putOp(`{"num":1}`)))...)
		if m := <-l.inbox; m.Name == zerowire.NamePush {
			l.say(`["error",{"kind":"InvalidPush","message":"A ZERO_MUTATE_URL must be set"}]`)
		}
	}), all("items")), nil)
	result, err := d.pull(source.Request{Fresh: true, Confirm: true})
	d.OK(err)
	if result.Unprovable == nil || !result.Unproven || d.written != 1 {
		t.Errorf("got %+v, with %d rows", result, d.written)
	}
}

func TestAResultIsAcknowledgedOnlyOnceItIsStored(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	src := items(f.url)
	d := newDirect(t, src, nil)
	first, err := d.pull(source.Request{})
	d.OK(errors.Join(err, newDirect(t, src, nil).push(1)))
	pull := func(token []byte, refusals int) []byte {
		t.Helper()
		result, err := d.pull(source.Request{Token: token, Fresh: true})
		d.OK(err)
		ofBarriers := func(r source.Refusal) bool { return r.Client != "writer" }
		d.Same("the refusals", len(slices.DeleteFunc(result.Refused, ofBarriers)), refusals)
		return result.Token
	}
	// The first commit fails. The second step goes on to another pull before it commits.
	d.file.token = first.Token
	pull(first.Token, 1)
	stored := pull(pull(first.Token, 1), 0)
	d.Same("the acknowledgements", f.sent(zerowire.NameAck, "writer"), 0)
	d.file.token = stored
	pull(stored, 0)
	d.Same("the acknowledgements", f.sent(zerowire.NameAck, "writer"), 1)
}

func TestAPushResumesFromTheStoredCookie(t *testing.T) {
	t.Parallel()
	r := newRig(t, newFake(t).site())
	r.put(item{Num: 1})
	run := r.fresh(items(r.url, all("items")))
	r.OK(run.WaitConfirmed(r.Ctx, r.bump(run, 1, 1)))
	_, dials := r.net.seen()
	if len(dials) != 2 || dials[1].URL.Query().Get("baseCookie") == "" {
		t.Errorf("of %d sockets, the last was opened with %v", len(dials), dials[len(dials)-1].URL)
	}
}

func TestADiscardedMutationUsesUpItsNumber(t *testing.T) {
	t.Parallel()
	r := newRig(t, newFake(t).site())
	r.put(item{Num: 1})
	src := items(r.url, all("items"))
	r.OK(r.fresh(src).Close())
	r.net.down.Store(true)
	run := r.sync(src)
	first, second := r.bump(run, 1, 1), r.bump(run, 1, 10)
	r.Until("the attempt", func() bool { return r.status(run).SendErr != nil })
	r.OK(r.DB.Discard(r.Ctx, first))
	r.OK(run.Close())
	r.net.down.Store(false)
	run = r.sync(src)
	r.OK(run.WaitConfirmed(r.Ctx, second))
	r.Same("the rows", r.revs(run), "1:10")
}
