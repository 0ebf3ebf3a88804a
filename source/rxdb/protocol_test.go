package rxdb_test

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/rxdb"
)

func TestProtocol(t *testing.T) {
	t.Parallel()
	playScenarios(t, startFake)
}

// playScenarios runs the engine against a server, which may be the real one.
func playScenarios(t *testing.T, start func(testing.TB) string) {
	scenarios := map[string]func(*rig){
		"pages that share one time":          pagesShareOneTime,
		"a restart resumes":                  restartResumes,
		"changes come unasked":               changesComeUnasked,
		"only a resync removes some":         onlyResyncRemoves,
		"another schema version":             otherSchemaVersion,
		"expired credentials":                expiredCredentials,
		"offline edits chain":                offlineEditsChain,
		"an offline edit loses a race":       offlineEditLoses,
		"conflicts are resolved":             conflictsAreResolved,
		"a lost reply is no conflict":        lostReplyIsNoConflict,
		"equal increments are a conflict":    equalIncrementsConflict,
		"a conflict with no cause":           conflictWithNoCause,
		"a push is not atomic":               pushIsNotAtomic,
		"refusals do not block what follows": refusalsDoNotBlock,
	}
	for _, name := range slices.Sorted(maps.Keys(scenarios)) {
		t.Run(name, func(t *testing.T) { scenarios[name](newRig(t, start(t))) })
	}
}

func pagesShareOneTime(r *rig) {
	r.src.PageSize = 2
	r.sync(todo("a", 1), todo("b&limit=1 #+é", 2), todo("c", 3), todo("d", 4), with(todo("e", 5), "_deleted", true))
	r.has("a=1 b&limit=1 #+é=2 c=3 d=4")
	equal(r, "a row", encode(r.row("a")), `{"id":"a","n":1,"owner":"u1"}`)
}

func restartResumes(r *rig) {
	r.sync(todo("a", 1), todo("b", 1), todo("c", 1))
	r.stop()
	r.take()
	r.sync(todo("a", 2), with(todo("b", 1), "_deleted", true))
	r.has("a=2 c=1")
	if first := r.take()[0]; !strings.HasPrefix(first, "pull?id=c&limit=1000&lwt=1") {
		r.Errorf("the first request is %s", first)
	}
}

func changesComeUnasked(r *rig) {
	r.sync(todo("a", 1))
	r.put(todo("b", 1))
	r.reaches("a=1 b=1")
	r.put(with(todo("a", 1), "_deleted", true), todo("b", 2), with(todo("c", 1), "owner", "u2"))
	r.reaches("b=2")
}

func onlyResyncRemoves(r *rig) {
	r.sync(todo("a", 1), todo("moved", 1), todo("cleaned", 1))
	r.stop()
	r.put(with(todo("moved", 2), "owner", "u2"), with(todo("cleaned", 1), "_deleted", true))
	check(r, r.other.cleanup())
	r.start()
	r.has("a=1 cleaned=1 moved=1")
	check(r, r.run.Resync(r.ctx))
	r.has("a=1")
}

func otherSchemaVersion(r *rig) {
	for version, want := range map[string]string{"0": "(newest is 1)", "2": `an HTML page titled "Error"; the URL must end`} {
		r.src.URL = r.other.url + "/todos/" + version
		r.start()
		err := r.run.WaitSynced(r.ctx)
		mentions(r, err, want)
		equal(r, "the pull's failure is permanent", errors.Is(err, source.ErrPermanent), true)

		err = deliver(r.T, r.src, newEnv(&r.line), source.Edit{Key: "a", After: []byte(`{"owner":"u1"}`)})
		mentions(r, err, want)
		equal(r, "the mutation is refused", errors.Is(err, source.ErrPermanent), false)
	}
}

func expiredCredentials(r *rig) {
	var asked atomic.Int64
	r.put(todo("a", 1), with(todo("b", 1), "owner", "u2"))
	r.start(cache.Credentials(func(context.Context) (source.Credentials, error) {
		owner := []string{"u2", "expired"}[asked.Add(1)%2]
		return source.Credentials{Header: http.Header{"Authorization": {owner}}}, nil
	}))
	r.has("b=1")
	r.confirmed(r.mutate(set("b", 2)))
	r.has("b=2")
	equal(r, "requests for credentials", asked.Load(), 4)
}

func offlineEditsChain(r *rig) {
	r.sync(todo("a", 1), todo("b", 1), with(todo("c", 1), "_deleted", true))
	release := r.holdPushes()
	var ids []int64
	for _, call := range []mutate.Call{
		set("a", 2), set("a", json.Number("3.0")), set("a", 4),
		mutate.Delete("", "b"), mutate.Insert("", "b", doc{"owner": "u1", "n": 5}), set("b", 6),
		mutate.Insert("", "c", doc{"id": "c", "owner": "u1", "n": 7}), // over a tombstone that was never stored
	} {
		ids = append(ids, r.mutate(call))
	}
	r.start()
	release()
	r.confirmed(ids...)
	r.has("a=4 b=6 c=7")
}

func offlineEditLoses(r *rig) {
	r.sync(todo("a", 1), todo("b", 1), todo("c", 1), todo("d", 1))
	release := r.holdPushes()
	first := r.mutate(set("d", 2)) // so that the others have not been read for sending
	losers := []int64{
		r.mutate(set("a", 2)), r.mutate(set("a", 3)), r.mutate(mutate.Delete("", "b")), r.mutate(set("c", 2)),
		r.mutate(mutate.Insert("", "e", doc{"owner": "u1", "n": 2})),
	}
	r.put(todo("a", 9), todo("b", 9), with(todo("c", 1), "_deleted", true), todo("e", 9))
	r.has("a=9 b=9 d=1 e=9") // their edits are stored before ours are pushed
	release()
	r.confirmed(first)
	for _, id := range losers {
		r.refused(id, "conflict")
	}
	r.has("a=9 b=9 d=2 e=9")

	again, err := r.db.Resend(r.ctx, losers[0])
	check(r, err)
	r.confirmed(again)
	r.has("a=2 b=9 d=2 e=9")
}

// addUp merges counters, so resolving one conflict twice would show.
func addUp(_ context.Context, base, ours, theirs json.RawMessage) (json.RawMessage, error) {
	if ours == nil || theirs == nil {
		return ours, nil
	}
	var from, to, now struct{ N int }
	err := errors.Join(json.Unmarshal(base, &from), json.Unmarshal(ours, &to), json.Unmarshal(theirs, &now))
	if now.N < 0 {
		err = source.Permanent(errors.New("it is closed"))
	}
	return []byte(encode(doc{"owner": "u1", "n": now.N + to.N - from.N})), err
}

func conflictsAreResolved(r *rig) {
	r.src.Resolve = addUp
	r.sync(todo("a", 1), todo("b", 1), todo("c", 1), todo("d", 1))
	release := r.holdPushes()
	ids := []int64{r.mutate(set("a", 2)), r.mutate(set("a", 12)), r.mutate(mutate.Delete("", "b")), r.mutate(set("c", 2))}
	closed := r.mutate(set("d", 2))
	r.put(todo("a", 100), todo("b", 9), with(todo("c", 1), "_deleted", true), todo("d", -1))
	release()
	r.confirmed(ids...)
	r.refused(closed, "it is closed")
	r.has("a=111 c=2 d=-1")
}

func lostReplyIsNoConflict(r *rig) {
	r.src.URL = r.other.url + "/public/1"
	r.sync(with(todo("a", 1), "secret", "x"), with(todo("b", 1), "secret", "y"))
	for _, call := range []mutate.Call{set("a", json.Number("2.0")), mutate.Delete("", "b"), mutate.Insert("", "c", doc{"n": 3, "deep": doc{"z": 1, "7": nil}})} {
		applied := r.loseReply()
		id := r.mutate(call)
		select {
		case <-applied:
		case <-r.ctx.Done():
			r.Fatal("nothing was pushed")
		}
		r.start()
		r.confirmed(id)
	}
	r.has("a=2 c=3")
	equal(r, "the hidden field", r.row("a")["secret"], nil)
}

func equalIncrementsConflict(r *rig) {
	r.sync(todo("a", 1), todo("b", 1))
	release := r.holdPushes()
	added, stated := r.mutate(addOne.With("a")), r.mutate(set("b", 2))
	r.put(todo("a", 2), todo("b", 2))
	release()
	r.refused(added, "conflict")
	r.confirmed(stated)

	applied := r.loseReply()
	id := r.mutate(addOne.With("b"))
	select {
	case <-applied:
	case <-r.ctx.Done():
		r.Fatal("nothing was pushed")
	}
	r.start()
	r.confirmed(id)
	r.has("a=2 b=3")
}

var addOne = mutate.Define("addOne", func(ctx context.Context, tx mutate.Tx, key string) error {
	var row struct{ N int }
	if err := tx.Get(ctx, "", key, &row); err != nil {
		return err
	}
	return tx.Patch(ctx, "", key, doc{"n": row.N + 1})
})

// The server takes no change to a document that lacks one of its server-only fields.
func conflictWithNoCause(r *rig) {
	r.src.URL, r.src.Resolve = r.other.url+"/public/1", addUp
	r.sync(todo("a", 1), with(todo("b", 1), "secret", "x"))
	stuck, next := r.mutate(set("a", 2)), r.mutate(set("b", 2))
	r.refused(stuck, "server-only")
	r.confirmed(next)
	r.has("a=1 b=2")
}

func pushIsNotAtomic(r *rig) {
	both := mutate.Define("both", func(ctx context.Context, tx mutate.Tx, n int) error {
		return errors.Join(tx.Patch(ctx, "", "a", doc{"n": n - 1}), tx.Patch(ctx, "", "a", doc{"n": n}), tx.Patch(ctx, "", "b", doc{"n": n}))
	})
	r.sync(todo("a", 1), todo("b", 1))
	r.confirmed(r.mutate(both.With(3)))
	r.has("a=3 b=3")
	release := r.holdPushes()
	id := r.mutate(both.With(5))
	r.put(todo("a", 9))
	release()
	r.refused(id, "other rows may have been written")
	r.has("a=9 b=5")
}

func refusalsDoNotBlock(r *rig) {
	r.sync(todo("a", 1))
	release := r.holdPushes()
	reasons := map[int64]string{}
	for reason, call := range map[string]mutate.Call{
		"403":                mutate.Update("", "a", doc{"owner": "u2"}),
		"413":                mutate.Update("", "a", doc{"pad": strings.Repeat("x", 110_000)}),
		"_meta":              mutate.Update("", "a", doc{"_meta": doc{}}),
		"must have that":     mutate.Update("", "a", doc{"id": "z"}),
		"only the table":     mutate.Insert("notes", "a", doc{}),
		`"z" was not stored`: mutate.Delete("", "z"),
	} {
		reasons[r.mutate(call)] = reason
	}
	last := r.mutate(set("a", 2))
	release()
	r.confirmed(last)
	for id, reason := range reasons {
		r.refused(id, reason)
	}
	equal(r, "the row", encode(r.row("a")), `{"id":"a","n":2,"owner":"u1"}`)
}

func TestADocumentThatLeftUnreportedGoesAtTheNextReconciling(t *testing.T) {
	r, mock := newRig(t, startFake(t)), clock.NewMock()
	r.db = enginetest.Open(t, enginetest.Blank(t), cache.Clock(mock))
	r.src.Reconcile = 10 * time.Second
	r.sync(todo("a", 1), todo("b", 1), todo("c", 1))
	sees := func(want int) {
		for rows, err := range cache.View[doc](r.run).Watch(r.ctx, query.All()) {
			if check(t, err); len(rows) == want {
				return
			}
		}
		t.Fatalf("it never had %d rows", want)
	}
	r.put(with(todo("a", 1), "owner", "u2"))
	check(t, r.run.WaitFresh(r.ctx))
	sees(3)
	mock.Add(r.src.Reconcile)
	sees(2)

	r.stop() // the schedule outlasts a run
	r.put(with(todo("b", 1), "_deleted", true))
	check(t, r.other.cleanup())
	mock.Add(r.src.Reconcile)
	r.start()
	sees(1)
}

func TestAServerThatCapsItsPagesIsCopiedWhole(t *testing.T) {
	fake := newFake()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		req.URL.RawQuery = strings.Replace(req.URL.RawQuery, "limit=1000", "limit=2", 1)
		fake.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	other := newPeer(t, server.URL)
	check(t, other.overwrite(todo("a", 1), todo("b", 1), todo("c", 1), todo("d", 1), todo("e", 1)))
	conn := open(t, rxdb.Server{URL: server.URL + "/todos/1"}, newEnv(other.client.Transport))
	token := step(t, conn, source.Request{}, "reset a b checkpoint c d checkpoint e")
	check(t, other.overwrite(todo("f", 1), todo("g", 1), todo("h", 1)))
	step(t, conn, source.Request{Token: token}, "f g checkpoint h")
}
