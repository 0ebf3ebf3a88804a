package authority_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/clocktest"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
)

// inBubble runs a test in which synctest.Wait returns once every poke has been sent.
func inBubble(t *testing.T, config authority.Config, test func(*testing.T, *authority.Server)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, newPlace(t, "sqlite").open(t, config)) })
}

// A stream counts its pokes.
type stream struct {
	httptest.ResponseRecorder
	pokes atomic.Int64
}

func (s *stream) WriteString(event string) (int, error) {
	s.pokes.Add(int64(strings.Count(event, poke)))
	return len(event), nil
}

// poked reports whether a poke has come since the last call.
func (s *stream) poked() bool {
	synctest.Wait()
	return s.pokes.Swap(0) > 0
}

// subscribe opens a stream in a bubble, with the client's ID for it if it has one, and then pulls.
func (c *client) subscribe(params string) *stream {
	c.t.Helper()
	r := httptest.NewRequestWithContext(c.t.Context(), http.MethodGet, wire.PokePath+params, nil)
	r.Header.Set("Authorization", c.user)
	r.Header.Set(wire.ListenerHeader, c.listener)
	s := new(stream)
	go c.server.ServeHTTP(s, r)
	equal(c.t, "a poke on subscribing", s.poked(), true)
	c.pull()
	return s
}

func (c *client) named() *client { c.listener = "stream-" + c.group; return c }

// byMembership shows a user the lists that are in their row of the table members.
func byMembership(ctx context.Context, who authority.Identity, _ string, rows authority.Reader) (query.Query, error) {
	var member struct{ Lists []int }
	_ = rows.Get(ctx, "members", who.User, &member)
	return query.In("list", member.Lists...), nil
}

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

// The client pulls between two commits that undo each other, and the hub sees them only together.
func TestAPokeComesForWhatCameAndWent(t *testing.T) {
	var gate atomic.Pointer[chan struct{}]
	slow := func(ctx context.Context, who authority.Identity, table string, rows authority.Reader) (query.Query, error) {
		if held := gate.Load(); held != nil && who.User == "slow" {
			<-*held
		}
		var deputy struct{ For string }
		if rows.Get(ctx, "members", who.User, &deputy) == nil && deputy.For != "" {
			who.User = deputy.For
		}
		return byMembership(ctx, who, table, rows)
	}
	inBubble(t, authority.Config{Permission: slow}, func(t *testing.T, s *authority.Server) {
		write(t, s, rows{"members/ann": `{"Lists":[1]}`, "members/boss": `{"Lists":[1,2]}`, "t/other": `{"list":2}`})
		newClient(t, s, "slow", "s").subscribe("")
		c := newClient(t, s, "ann", "g")
		stream := c.subscribe("")
		for name, commits := range map[string][]rows{
			"a row":        {{"t/a": `{"list":1}`}, {"t/a": ""}},
			"a permission": {{"members/ann": `{"Lists":[1,2]}`}, {"members/ann": `{"Lists":[1]}`}},
			"a new read":   {{"members/ann": `{"For":"boss"}`}, {"members/boss": `{"Lists":[1]}`}},
			"pruned":       {{"t/a": `{"list":1}`}, {"t/a": ""}},
		} {
			held := make(chan struct{})
			gate.Store(&held)
			write(t, s, rows{"t/hidden": `{}`})
			equal(t, "a poke for a hidden row", stream.poked(), false)
			write(t, s, commits[0])
			c.pull()
			equal(t, "rows in between", len(c.rows), 1)
			write(t, s, commits[1])
			if name == "pruned" {
				check(t, s.Prune(t.Context(), 0))
			}
			close(held)
			equal(t, "a poke for "+name, stream.poked(), true)
			c.sees(0, rows{})
		}
	})
}

// The hub sees several commits together, and some write hidden rows that the permission has read.
func TestABurstOfCommitsTellsOfNoHiddenRow(t *testing.T) {
	var gate atomic.Pointer[chan struct{}]
	slow := func(ctx context.Context, who authority.Identity, table string, rows authority.Reader) (query.Query, error) {
		if held := gate.Load(); held != nil && who.User == "slow" {
			<-*held
		}
		own, err := byMembership(ctx, who, table, rows)
		return query.Or(own, query.Exists(query.OnTable("list", "grants", "to").Select(query.Eq("user", who.User)))), err
	}
	member := func(lists string, secret int) rows {
		return rows{"members/ann": fmt.Sprintf(`{"Lists":[%s],"secret":%d}`, lists, secret)}
	}
	grant := func(to, secret int) rows {
		return rows{"grants/a": fmt.Sprintf(`{"user":"ann","to":%d,"secret":%d}`, to, secret)}
	}
	inBubble(t, authority.Config{Permission: slow}, func(t *testing.T, s *authority.Server) {
		write(t, s, member("1", 0))
		write(t, s, grant(5, 0))
		other := rows{"t/hidden": `{}`}
		write(t, s, other)
		newClient(t, s, "slow", "s").subscribe("")
		nested := query.Exists(query.OnTable("u", "u", "id").Select(query.Exists(query.OnTable("v", "v", "id"))))
		stream := newClient(t, s, "ann", "g").named().want(nested.From("t")).subscribe("")
		long := func(letter string) rows { return rows{"t/long": `{"text":"` + strings.Repeat(letter, 11<<20) + `"}`} }
		for _, test := range []struct {
			name    string
			commits []rows
			poked   bool
		}{
			{"a row that was got, first", []rows{member("1", 1), other}, false},
			{"a row that was got, last", []rows{other, member("1", 2)}, false},
			{"a related row", []rows{other, grant(5, 1), other}, false},
			{"both, again and again", []rows{member("1", 3), grant(5, 2), other, member("1", 4), grant(5, 3)}, false},
			{"rows that only its query tests for", slices.Repeat([]rows{{"v/a": `{"id":1}`}, {"v/a": `{"id":2}`}}, 20), false},
			{"a list that came and went", []rows{member("1", 5), member("1,2", 5), member("1", 6), member("1", 7), other}, true},
			{"a grant that came and went", []rows{grant(5, 4), grant(6, 4), grant(5, 5), member("1", 8), grant(5, 6)}, true},
			{"the same, too far back to look", append([]rows{grant(6, 0)}, slices.Repeat([]rows{grant(5, 0), grant(5, 1)}, 20)...), true},
			{"the same, among too many bytes", []rows{grant(6, 0), long("a"), long("b"), grant(5, 0)}, true},
		} {
			held := make(chan struct{})
			gate.Store(&held)
			write(t, s, other)
			equal(t, "a poke for a hidden row", stream.poked(), false)
			for _, commit := range test.commits {
				write(t, s, commit)
			}
			close(held)
			equal(t, "a poke for "+test.name, stream.poked(), test.poked)
		}
	})
}

// One burst writes a table's first row, lets the user see it, and hides it again. The client may have pulled in between.
func TestAPokeComesForWhatCameAndWentInANewTable(t *testing.T) {
	var gate atomic.Pointer[chan struct{}]
	onlyNew := func(ctx context.Context, who authority.Identity, table string, rows authority.Reader) (query.Query, error) {
		if held := gate.Load(); held != nil && who.User == "slow" {
			<-*held
		}
		own, err := byMembership(ctx, who, table, rows)
		if table != "new" {
			return query.Or(), err
		}
		return own, err
	}
	inBubble(t, authority.Config{Permission: onlyNew}, func(t *testing.T, s *authority.Server) {
		write(t, s, rows{"members/ann": `{"Lists":[1]}`, "t/hidden": `{}`})
		newClient(t, s, "slow", "s").subscribe("")
		stream := newClient(t, s, "ann", "g").subscribe("")
		held := make(chan struct{})
		gate.Store(&held)
		write(t, s, rows{"t/hidden": `{}`})
		equal(t, "a poke for a hidden row", stream.poked(), false)
		write(t, s, rows{"new/a": `{"list":2}`})
		write(t, s, rows{"members/ann": `{"Lists":[1,2]}`})
		write(t, s, rows{"members/ann": `{"Lists":[1]}`})
		close(held)
		equal(t, "a poke", stream.poked(), true)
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

// A relay passes on a number for each poke of a stream.
type relay struct {
	httptest.ResponseRecorder
	number int
	pokes  chan<- int
}

func (r *relay) WriteString(event string) (int, error) {
	if strings.Contains(event, poke) {
		r.pokes <- r.number
	}
	return len(event), nil
}

func TestACommitPokesOneOfManyAcrossReplicas(t *testing.T) {
	t.Parallel()
	p, clock := newPlace(t, "postgres"), new(clocktest.Clock)
	p.store = postgres.Store(p.source + "&synchronous_commit=off")
	replicas := []*authority.Server{p.open(t, authority.Config{Clock: clock}), p.open(t, authority.Config{Clock: clock})}
	p.awaitListeners(t, clock, 2)
	clients := racetest.Size(200, 60)
	ctx, pokes := enginetest.Context(t), make(chan int, 4*clients)
	await := func(want int) (others int) {
		for ; ; others++ {
			select {
			case number := <-pokes:
				if number == want {
					return others
				}
			case <-ctx.Done():
				check(t, ctx.Err())
			}
		}
	}
	// Every pull and commit goes to the first replica, and half of the streams to the other.
	for i := range clients {
		c := newClient(t, replicas[0], "ann", fmt.Sprint("g", i)).named().want(inList(i))
		r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, wire.PokePath, nil)
		r.Header = http.Header{"Authorization": {c.user}, wire.ListenerHeader: {c.listener}}
		go replicas[i%2].ServeHTTP(&relay{number: i, pokes: pokes}, r)
		await(i)
		c.pull()
	}
	others := 0
	for i := range 20 {
		write(t, replicas[0], rows{fmt.Sprint("t/", i): fmt.Sprintf(`{"list":%d}`, i)})
		others += await(i)
	}
	// A replica that begins to listen pokes the streams that have opened by then.
	equal(t, fmt.Sprint(others, " pokes of other clients are few"), others < 20, true)
}

func TestAPullOnAnotherReplicaTellsTheStream(t *testing.T) {
	t.Parallel()
	p, clock := newPlace(t, "postgres"), new(clocktest.Clock)
	config := authority.Config{Clock: clock, Permission: func(_ context.Context, who authority.Identity, _ string, _ authority.Reader) (query.Query, error) {
		return map[string]query.Query{"ann": query.All(), "bob": query.Or()}[who.User], nil
	}}
	a, b := p.open(t, config), p.open(t, config)
	p.awaitListeners(t, clock, 2)
	// settle returns once b has heard all that a has done. Only then does it know that a push was bob's.
	bobs, bob := listen(t, b, "Authorization", "bob"), newClient(t, a, "bob", "h")
	settle := func() {
		bob.last++
		bob.push(call(bob.last, "refuse", "no")).ok(t)
		for event := bobs(); event != poke; event = bobs() {
			equal(t, "between pokes", event, ":")
		}
	}
	equal(t, "on subscribing", bobs(), poke)
	settle()
	settle() // since b's beginning to listen may have poked too
	commit := func(list int) { write(t, a, rows{fmt.Sprint("t/", list): fmt.Sprintf(`{"list":%d}`, list)}) }
	c := newClient(t, a, "ann", "g").named()
	next := listen(t, b, wire.ListenerHeader, c.listener)
	equal(t, "on subscribing", next(), poke)
	for list := 1; list <= 2; list++ {
		c.want(query.Eq("list", list).From("t")).pull()
		settle()
		commit(list - 1)
		commit(9)
		settle()
		clock.Add(wire.KeepAlive)
		equal(t, "after commits that do not concern it", next(), ":")
		commit(list)
		equal(t, "after one that does", next(), poke)
	}
	c.push(call(1, "refuse", "no")).ok(t)
	equal(t, "after its push", next(), poke)

	noise := make([]byte, 20_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	c.want(query.Eq("list", 3).From("t"), query.Eq("x", fmt.Sprintf("%x", noise)).From("t")).pull()
	commit(3)
	equal(t, "with queries too long to pass on", next(), poke)

	p.exec(t, "SELECT pg_terminate_backend(pid, 60000) FROM "+p.listeners(t))
	p.awaitListeners(t, clock, 2)
	for event := next(); event != "event: "+wire.Lost; event = next() {
		equal(t, "the stream is open", event != "", true)
	}
}
