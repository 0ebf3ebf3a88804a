package authority_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
)

// queueUp has pushes join the queue in order while the write lock is held, and then lets them all go.
func queueUp(t *testing.T, s *authority.Server, pushes ...func()) {
	ctx := enginetest.Context(t)
	var pushing sync.WaitGroup
	defer pushing.Wait()
	check(t, s.Write(ctx, func(*authority.Tx) error {
		for i, push := range pushes {
			pushing.Go(push)
			for s.QueuedPushes() <= i && ctx.Err() == nil {
				runtime.Gosched()
			}
		}
		return ctx.Err()
	}))
}

// answered returns a push that must get a status and an error name.
func answered(t *testing.T, c *client, status int, name string, mutations ...wire.Mutation) func() {
	return func() {
		if r := c.push(mutations...); r.status != status || r.Error != name {
			t.Errorf("the push of %s got %d %+v, want %d %q", c.group, r.status, r.Failure, status, name)
		}
	}
}

func TestPushesShareATransaction(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		var tap tap
		s := p.open(t, authority.Config{WrapConnector: tap.wrap})
		var clients []*client
		var pushes []func()
		for i := range 30 {
			c := newClient(t, s, fmt.Sprint("user", i), fmt.Sprint("g", i))
			c.pull()
			clients, pushes = append(clients, c), append(pushes, answered(t, c, http.StatusOK, "", call(1, "increment", "a")))
		}
		statements := tap.work(func() { queueUp(t, s, pushes...) })[0]
		equal(t, "commits", p.count(t, "claimcache_commits WHERE version > 0"), 1)
		equal(t, fmt.Sprint(statements, " statements are few"), statements <= 16, true)
		for _, c := range clients {
			c.sees(1, rows{"t/a": `{"n":30}`})
		}
	})
}

func TestEachPushOfATransactionStandsAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		hungUp, hangUp := context.WithCancel(t.Context())
		s, audited := appTables(t, p, authority.Config{Mutators: []mutate.Mutator{
			mutate.Define("later", func(ctx context.Context, tx mutate.Tx, key string) error {
				return errors.Join(increment(ctx, tx, key), authority.ErrTemporary)
			}),
			mutate.Define("hang up", func(ctx context.Context, _ mutate.Tx, _ any) error { hangUp(); return ctx.Err() }),
		}})
		ann := func(group string) *client { return newClient(t, s, "ann", group) }
		add := func(id int64) wire.Mutation { return call(id, "increment", "a") }
		impatient := func() {
			body := marshal(wire.PushRequest{PushVersion: 1, ClientGroupID: "gone", Mutations: []wire.Mutation{
				{ClientID: "gone", ID: 1, Name: "increment", Args: marshal("a")}, {ClientID: "gone", ID: 2, Name: "hang up"},
			}})
			r := httptest.NewRequestWithContext(hungUp, http.MethodPost, wire.PushPath, bytes.NewReader(body))
			r.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"ann"}}
			s.ServeHTTP(httptest.NewRecorder(), r)
		}
		queueUp(t, s,
			answered(t, ann("first"), http.StatusOK, "", add(1)),
			answered(t, ann("first"), http.StatusOK, "", add(1), add(2)),
			answered(t, newClient(t, s, "bob", "first"), http.StatusForbidden, "Forbidden", add(3)),
			answered(t, ann("gap"), http.StatusOK, wire.ClientStateNotFound, add(1), add(3)),
			impatient,
			answered(t, ann("refused"), http.StatusOK, "", call(1, "refuse", "no")),
			answered(t, ann("later"), http.StatusServiceUnavailable, unavailable, add(1), call(2, "sql", audit), call(3, "later", "b")),
			answered(t, ann("last"), http.StatusOK, "", call(1, "sql", audit)),
		)
		for group, last := range map[string]int64{"first": 2, "gap": 0, "gone": 0, "refused": 1, "later": 0, "last": 1} {
			ann(group).sees(last, rows{"t/a": `{"n":3}`})
		}
		equal(t, "rows in the app's table", audited(), 1)

		// Only the commit finds that this one breaks a constraint.
		dangling := ann("dangling")
		queueUp(t, s,
			answered(t, ann("first"), http.StatusOK, "", add(3)),
			answered(t, dangling, http.StatusOK, "", add(1), call(2, "sql", `INSERT INTO audit VALUES ($1 || '?')`)),
			answered(t, ann("last"), http.StatusOK, "", call(2, "sql", audit)),
		)
		dangling.sees(2, rows{"t/a": `{"n":6}`})
		equal(t, "its second mutation alone is refused", len(dangling.refusals) == 1 && dangling.refusals[2] != "", true)
		equal(t, "rows in the app's table", audited(), 2)
	})
}

func TestFaultAtEachStatementOfASharedTransaction(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		var tap tap
		s := p.open(t, authority.Config{WrapConnector: tap.wrap})
		clients := []*client{newClient(t, s, "ann", "a"), newClient(t, s, "bob", "b"), newClient(t, s, "cy", "c")}
		id := int64(0)
		round := func() (statements int64) {
			id++
			statuses := make([]int, len(clients))
			var pushes []func()
			for i, c := range clients {
				pushes = append(pushes, func() { statuses[i] = c.push(call(id, "increment", c.group)).status })
			}
			statements = tap.work(func() { queueUp(t, s, pushes...) })[0]
			tap.failAt.Store(0)
			equal(t, fmt.Sprint(statuses, " has at most one failure"), strings.Count(fmt.Sprint(statuses), "200") >= 2, true)
			for i, c := range clients {
				if statuses[i] != http.StatusOK {
					c.push(call(id, "increment", c.group)).ok(t)
				}
			}
			n := fmt.Sprintf(`{"n":%d}`, id)
			for _, c := range clients {
				c.sees(id, rows{"t/a": n, "t/b": n, "t/c": n})
			}
			return statements
		}
		round()
		const holding = 3 // the statements of the transaction that holds the lock
		for step := range round() - holding {
			tap.loseCommit.Store(step%2 == 0)
			tap.failAt.Store(tap.statements.Load() + holding + step + 1)
			round()
		}
	})
}

func TestASettingOfOnePushDoesNotHoldForAnother(t *testing.T) {
	t.Parallel()
	s, audited := appTables(t, newPlace(t, "postgres"), authority.Config{})
	queueUp(t, s,
		answered(t, newClient(t, s, "bob", "b"), http.StatusOK, "", call(1, "sql", `SELECT set_config('app.who', $1, true)`)),
		answered(t, newClient(t, s, "ann", "a"), http.StatusOK, "", call(1, "sql", `INSERT INTO audit VALUES (coalesce(nullif(current_setting('app.who', true), ''), $1))`)),
	)
	equal(t, "rows in ann's name", audited(), 1)
}
