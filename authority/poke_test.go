package authority_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
)

func TestACommitPokesOnlyWhomItConcerns(t *testing.T) {
	var tap tap
	inBubble(t, authority.Config{Permission: byMembership, WrapConnector: tap.wrap}, func(t *testing.T, s *authority.Server) {
		members := rows{}
		clients := make([]*client, racetest.Size(1000, 60))
		for i := range clients {
			members[fmt.Sprint("members/u", i)] = fmt.Sprintf(`{"Lists":[%d]}`, i)
		}
		write(t, s, members)
		streams := make([]*stream, len(clients))
		for i := range clients {
			c := newClient(t, s, fmt.Sprint("u", i), fmt.Sprint("g", i))
			switch clients[i] = c; i % 3 {
			case 0:
				streams[i] = c.subscribe("")
			case 1:
				streams[i] = c.subscribe("?clientGroupID=" + c.group)
			default:
				streams[i] = c.named().want(query.All().From("t")).subscribe("")
			}
		}
		pokes := func(what string, want ...int) {
			t.Helper()
			var got []int
			for i, stream := range streams {
				if stream.poked() {
					got = append(got, i)
				}
			}
			equal(t, "poked by "+what, fmt.Sprint(got), fmt.Sprint(want))
		}
		for i := range 3 {
			write(t, s, rows{"t/a": fmt.Sprintf(`{"list":%d}`, i)})
			pokes("a new row", i)
			write(t, s, rows{"t/a": fmt.Sprintf(`{"list":%d}`, i+10)})
			pokes("a row that moves", i, i+10)
			write(t, s, rows{"t/a": ""})
			pokes("a delete", i+10)
			write(t, s, rows{fmt.Sprint("members/u", i): fmt.Sprintf(`{"Lists":[%d,-1]}`, i)})
			pokes("a new permission", i)
			write(t, s, rows{fmt.Sprint("members/u", i): fmt.Sprintf(`{"Lists":[%d,-1],"secret":1}`, i)})
			pokes("a hidden row that leaves the permission as it is")
			clients[i].push(call(1, "refuse", "no")).ok(t)
			pokes("a refusal", i)
		}
		statements := tap.work(func() {
			write(t, s, rows{"t/b": `{"list":7}`})
			pokes("one more row", 7)
		})[0]
		equal(t, fmt.Sprint(statements, " statements for a commit and its pokes are few"), statements <= 15, true)
	})
}

func TestAStreamFollowsTheQueriesOfItsLastPull(t *testing.T) {
	inBubble(t, authority.Config{}, func(t *testing.T, s *authority.Server) {
		list := func(n int) query.Query { return query.Eq("list", n).From("t") }
		c := newClient(t, s, "ann", "g").named().want(list(1))
		stream := c.subscribe("")
		pokes := func(n int, want bool) {
			t.Helper()
			write(t, s, rows{fmt.Sprint("t/", n): fmt.Sprintf(`{"list":%d}`, n)})
			equal(t, fmt.Sprint("a poke for list ", n), stream.poked(), want)
		}
		pokes(1, true)
		pokes(2, false)
		late := c.fork()
		c.want(list(2)).pull()
		late.pull()
		pokes(1, false)
		pokes(2, true)
		newClient(t, s, "ann", "another").push(call(1, "increment", "a")).ok(t)
		equal(t, "a poke for another group's push", stream.poked(), false)
		equal(t, "a second stream of that ID", request(s, "bob", http.MethodGet, wire.PokePath, nil, wire.ListenerHeader, c.listener).Code, http.StatusConflict)
		c.listener = "a b"
		equal(t, "a malformed header", c.ask().status, http.StatusBadRequest)
	})
}

func TestAPokeComesWhenTheAppChangesItsMind(t *testing.T) {
	var allowed, asked atomic.Int64
	var tap tap
	config := authority.Config{
		WrapConnector: tap.wrap,
		Queries: []authority.Query{authority.DefineQuery("mine", func(authority.Identity, any) (query.Query, error) {
			return query.Gte("n", asked.Load()).From("t"), nil
		})},
		Permission: func(_ context.Context, _ authority.Identity, table string, _ authority.Reader) (query.Query, error) {
			switch {
			case table == "unheard of":
				panic("oh no")
			case allowed.Load() < 0:
				return query.All(), errors.New("the directory is down")
			}
			return query.Eq("list", allowed.Load()), nil
		},
	}
	inBubble(t, config, func(t *testing.T, s *authority.Server) {
		write(t, s, rows{"t/a": `{}`})
		c := newClient(t, s, "ann", "g").named()
		c.queries = []wire.Query{{Name: "mine"}}
		named, unnamed := c.subscribe(""), newClient(t, s, "ann", "h").subscribe("")
		pokes := func(what string, wantNamed, wantUnnamed bool) {
			t.Helper()
			equal(t, "pokes after "+what, [2]bool{named.poked(), unnamed.poked()}, [2]bool{wantNamed, wantUnnamed})
		}
		commit := func() { write(t, s, rows{"unheard of/a": `{"list":0}`}) }
		commit()
		pokes("nothing", false, false)
		for _, list := range []int64{1, -1, 2} {
			allowed.Store(list)
			commit()
			pokes("another permission", true, true)
		}
		asked.Store(1)
		commit()
		pokes("another query", true, false)

		s.SetPermission(byMembership)
		pokes("another function", true, true)
		write(t, s, rows{"t/a": `{"list":2,"n":5}`})
		pokes("a row that only the old one allowed", false, false)

		steps := tap.work(func() { commit(); synctest.Wait() })[0]
		tap.failAt.Store(tap.statements.Load() + steps)
		commit()
		pokes("a fault in reading the history", true, true)
	})
}

// Whatever happens, a client that has not been poked has nothing to pull. One that follows filters is
// poked for nothing else.
func TestPokesAgreeWithPulls(t *testing.T) {
	byGrants := func(ctx context.Context, who authority.Identity, _ string, rows authority.Reader) (query.Query, error) {
		var grants []struct{ List int }
		err := rows.Find(ctx, query.Eq("user", who.User).From("grants"), &grants)
		lists := []int{0}
		for _, grant := range grants {
			lists = append(lists, grant.List)
		}
		return query.In("list", lists...), err
	}
	inBubble(t, authority.Config{Permission: byGrants}, func(t *testing.T, s *authority.Server) {
		random := rand.New(rand.NewPCG(3, 4))
		filter := func() query.Query { return query.Gte("n", random.IntN(5)).From("t") }
		streams := map[*client]*stream{}
		var clients []*client
		for i, q := range []query.Query{filter(), filter(), filter().OrderBy("n").Limit(2), filter().Include("r", query.On("n", "", "n").Select(query.All().From("u")))} {
			c := newClient(t, s, fmt.Sprint("u", i%2), fmt.Sprint("g", i)).named().want(q)
			clients, streams[c] = append(clients, c), c.subscribe("")
		}
		wide := newClient(t, s, "u0", "wide").want(query.All().From("t"), query.All().From("u"))
		clients, streams[wide] = append(clients, wide), wide.subscribe("")
		for step := range racetest.Size(300, 80) {
			table := []string{"t", "t", "u", "grants"}[random.IntN(4)]
			value := fmt.Sprintf(`{"list":%d,"n":%d,"step":%d}`, random.IntN(4), random.IntN(5), step)
			if table == "grants" {
				value = fmt.Sprintf(`{"user":"u%d","List":%d}`, random.IntN(2), random.IntN(4))
			}
			write(t, s, rows{fmt.Sprint(table, "/", random.IntN(5)): []string{"", value}[min(1, random.IntN(4))]})
			for i, c := range clients {
				poked, before := streams[c].poked(), maps.Clone(c.rows)
				c.pull()
				if changed := !maps.Equal(before, c.rows); changed || i < 2 && table != "grants" {
					equal(t, fmt.Sprint("step ", step, ": a poke for ", c.group), poked, changed)
				}
			}
			if step%7 == 0 {
				clients[0].want(filter()).pull()
			}
		}
	})
}
