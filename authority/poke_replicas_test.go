package authority_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/clocktest"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
)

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

	noise := make([]byte, 200_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	c.want(query.Eq("list", 3).From("t"), query.Eq("x", fmt.Sprintf("%x", noise[:20_000])).From("t")).pull()
	settle()
	commit(9)
	settle()
	clock.Add(wire.KeepAlive)
	equal(t, "with long queries, after a commit that does not concern it", next(), ":")
	commit(3)
	equal(t, "after one that does", next(), poke)
	c.want(query.Eq("list", 4).From("t"), query.Eq("x", fmt.Sprintf("%x", noise)).From("t")).pull()
	commit(4)
	equal(t, "with queries too long to pass on", next(), poke)

	p.exec(t, "SELECT pg_terminate_backend(pid, 60000) FROM "+p.listeners(t))
	p.awaitListeners(t, clock, 2)
	for event := next(); event != "event: "+wire.Lost; event = next() {
		equal(t, "the stream is open", event != "", true)
	}
}
