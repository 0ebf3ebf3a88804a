package cache_test

import (
	"context"
	"database/sql"
	"net/http"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestOutboxDoesNotRefuseWhatAnEarlierPushApplied(t *testing.T) {
	t.Parallel()
	for name, rejection := range map[string]error{"400": source.ErrBadMutation, "413": &source.HTTPError{Status: http.StatusRequestEntityTooLarge}} {
		t.Run(name, func(t *testing.T) {
			r := newOutboxRig(t, bin{"a", 1})
			a := r.synced(r.pusher(1))
			r.reply.shut()
			id := a.mutate(addToBin.With(bin{"a", 10}))
			r.awaitHeld(&r.reply)
			r.push.open(rejection)
			r.pull.shut()
			r.reply.open(errDepotDown)
			r.elapse("a pull or a void push", 100*time.Millisecond, func() bool { return r.pull.held.Load() > 0 || len(r.tried()) > 2 })
			r.push.open(nil)
			r.reply.open(nil)
			r.pull.open(nil)
			a.fresh()
			a.confirmed(id)
			a.shows("a=11")
			a.lists("")
		})
	}
}

func TestOutboxNeverTakesAnOldDiscardForAConfirmation(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	r.push.shut()
	a := r.synced(r.pusher(1))
	oldest := a.mutate(insertBin("a", 1))
	r.awaitHeld(&r.push)
	discard := func() int64 {
		id := a.mutate(insertBin("b", 1))
		r.ok(a.db.Discard(r.ctx, id))
		return id
	}
	first := discard()
	file, err := sql.Open("sqlite", r.path+"?_pragma=busy_timeout(60000)")
	r.ok(err)
	defer file.Close()
	_, err = file.ExecContext(r.ctx, `WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < 1024)
		INSERT INTO mutations (outbox, number, state, reads, created_at, schema_version, key, name, args)
		SELECT outbox, number, state, reads, created_at, schema_version, n, name, args FROM mutations, copies WHERE id = ?`, first)
	r.ok(err)
	discard()
	r.push.open(nil)
	a.awaitStates("")
	a.confirmed(oldest) // the discards behind it have not put it in doubt
	discard()
	next := a.mutate(insertBin("c", 1))
	a.confirmed(next)
	r.fails(a.run.WaitConfirmed(r.ctx, first), cache.ErrNoMutation)
}

// A progressiveDepot serves subsets while its whole set is on the way.
type progressiveDepot struct{ depotSource }

func (s progressiveDepot) Describe() (source.Info, error) {
	info, err := s.depotSource.Describe()
	info.Mode, info.Subsets = source.Progressive, source.Buffering
	return info, err
}

func (s progressiveDepot) Open(context.Context, source.Env) (source.Conn, error) { return s, nil }

func (s progressiveDepot) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	return enginetest.Source{Server: &s.stream}.Load(ctx, req, w)
}

func TestOutboxOfAProgressivePusherWaitsForTheWholeSet(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1}, bin{"b", 2})
	r.answer.shut()
	a := r.start(progressiveDepot{depotSource{r.depot, 10}})
	r.awaitHeld(&r.answer)
	w := a.watch(a.view, query.Eq("id", "a"))
	r.equal("the subset", a.find(a.view, query.All()), "a=1 b=2")
	added, refused := a.mutate(addToBin.With(bin{"a", 10})), a.mutate(setBin("b", -1))
	w.reaches("a=11")
	r.equal("pushes ahead of the first pull", len(r.tried()), 0)
	r.answer.open(nil)
	r.elapse("the push", time.Second, func() bool { return len(r.tried()) > 0 })
	a.confirmed(added)
	r.equal("the reason", a.refusal(refused).Reason, "out of stock")
	a.hasConfirmed("a=11 b=2")
	w.saw("a=1", "a=11")
}
