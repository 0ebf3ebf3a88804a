package cache_test

import (
	"database/sql"
	"net/http"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestOutboxDoesNotRefuseWhatAnEarlierPushApplied(t *testing.T) {
	t.Parallel()
	for name, rejection := range map[string]error{"400": source.ErrBadMutation, "413": &source.HTTPError{Status: http.StatusRequestEntityTooLarge}} {
		t.Run(name, func(t *testing.T) {
			r := newOutboxRig(t, bin{"a", 1})
			a := r.synced(r.pusher(1))
			r.reply.Shut()
			id := a.mutate(addToBin.With(bin{"a", 10}))
			r.UntilHeld(&r.reply)
			r.push.Open(rejection)
			r.pull.Shut()
			r.reply.Open(errDepotDown)
			r.Elapse("a pull or a void push", 100*time.Millisecond, func() bool { return r.pull.Held.Load() > 0 || len(r.tried()) > 2 })
			r.push.Open(nil)
			r.reply.Open(nil)
			r.pull.Open(nil)
			a.fresh()
			a.confirmed(id)
			a.shows("a=11")
			a.lists("")
		})
	}
}

func TestOutboxGivesTheReasonOfAnEarlierPushThatWasRefused(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1})
	a := r.synced(r.groupPusher(1))
	r.pull.Shut()
	r.reply.Shut()
	id := a.mutate(setBin("a", -1))
	r.UntilHeld(&r.reply)
	r.push.Open(source.ErrBadMutation)
	r.reply.Open(errDepotDown)
	a.awaitWaiver(id)
	r.pull.Open(nil)
	r.Same("the reason", a.refusal(id).Reason, "out of stock")
}

// awaitWaiver moves the clock on until a mutation's next attempt has been turned away.
func (a *outboxApp) awaitWaiver(id int64) {
	a.Helper()
	file := a.Raw(a.Path)
	a.Elapse("the second attempt's failure", 100*time.Millisecond, func() (waived bool) {
		a.OK(file.QueryRowContext(a.Ctx, `SELECT waiver != '' FROM mutations WHERE id = ?`, id).Scan(&waived))
		return waived
	})
}

func TestOutboxGivesUpNoMutationOnAPullFromBeforeItsPush(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	a := r.synced(r.groupPusher(1))
	a.confirmed(a.mutate(addToBin.With(bin{"a", 1})))
	a.fresh()
	r.answer.Shut()
	r.OK(a.run.Invalidate(r.Ctx, query.All()))
	r.UntilHeld(&r.answer)

	r.reply.Shut()
	id := a.mutate(addToBin.With(bin{"a", 10}))
	r.UntilHeld(&r.reply)
	r.push.Open(source.ErrBadMutation)
	r.reply.Open(errDepotDown)
	a.awaitWaiver(id)
	r.push.Open(nil)
	r.reply.Open(nil)
	r.answer.Open(nil)
	if err := a.run.WaitConfirmed(r.Ctx, id); err != nil {
		t.Fatalf("law OutboxSurvives violated: the server has applied the mutation, and its wait ended with %v", err)
	}
	a.shows("a=11")
}

func TestOutboxNeverTakesAnOldDiscardForAConfirmation(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	r.push.Shut()
	a := r.synced(r.pusher(1))
	oldest := a.mutate(insertBin("a", 1))
	r.UntilHeld(&r.push)
	discard := func() int64 {
		id := a.mutate(insertBin("b", 1))
		r.OK(a.DB.Discard(r.Ctx, id))
		return id
	}
	first := discard()
	file, err := sql.Open("sqlite", r.Path+"?_pragma=busy_timeout(60000)")
	r.OK(err)
	defer file.Close()
	_, err = file.ExecContext(r.Ctx, `WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < 1024)
		INSERT INTO mutations (outbox, number, state, reads, created_at, schema_version, key, name, args)
		SELECT outbox, number, 'discarded', reads, created_at, schema_version, n, name, args FROM mutations, copies WHERE id = ?`, first)
	r.OK(err)
	discard()
	r.push.Open(nil)
	a.awaitStates("")
	a.confirmed(oldest) // the discards behind it have not put it in doubt
	discard()
	next := a.mutate(insertBin("c", 1))
	a.confirmed(next)
	r.Is(a.run.WaitConfirmed(r.Ctx, first), cache.ErrNoMutation)
}

func TestOutboxOfAProgressivePusherWaitsForTheWholeSet(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1}, bin{"b", 2})
	r.answer.Shut()
	src := r.pusher(10) // which also serves subsets, while its whole set is on the way
	src.Server, src.Info.Mode, src.Info.Subsets = &r.stream, source.Progressive, source.Buffering
	a := r.start(src)
	r.UntilHeld(&r.answer)
	w := a.watch(a.view, query.Eq("id", "a"))
	r.Same("the subset", a.find(a.view, query.All()), "a=1 b=2")
	added, refused := a.mutate(addToBin.With(bin{"a", 10})), a.mutate(setBin("b", -1))
	w.reaches("a=11")
	r.Same("pushes ahead of the first pull", len(r.tried()), 0)
	r.answer.Open(nil)
	r.Elapse("the push", time.Second, func() bool { return len(r.tried()) > 0 })
	a.confirmed(added)
	r.Same("the reason", a.refusal(refused).Reason, "out of stock")
	a.hasConfirmed("a=11 b=2")
	w.saw("a=1", "a=11")
}
