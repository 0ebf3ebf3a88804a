package authority_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

const day = 24 * time.Hour

// by returns an increment of the row a by one of a group's clients.
func by(client string, id int64) wire.Mutation {
	m := call(id, "increment", "a")
	m.ClientID = client
	return m
}

// A calendar is a clock whose timers never fire, so that a test prunes only when it chooses.
type calendar struct {
	*clock.Mock
	now time.Time
}

func (c *calendar) Now() time.Time { return c.now }

func TestOnlyClientsThatAreOldByIDAndByUseAreForgotten(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
		at := &calendar{clock.NewMock(), start}
		s := p.open(t, authority.Config{Clock: at})
		c, seldom := newClient(t, s, "ann", "g"), newClient(t, s, "ann", "seldom")
		var dead []wire.Mutation
		for i := range 250 {
			dead = append(dead, by(wire.NewClient(start.Add(-time.Duration(i)*time.Minute)), 1))
		}
		c.push(dead...).ok(t)
		busy, daemon := wire.NewClient(start), wire.NewClient(start)
		kept := []string{busy, "ageless", wire.NewClient(start.AddDate(-20, 0, 0)), wire.NewClient(start.AddDate(0, 0, 5))}
		for _, client := range kept {
			c.push(by(client, 1)).ok(t)
		}
		seldom.push(by(daemon, 1)).ok(t)

		at.now = start.Add(179 * day)
		check(t, s.Prune(t.Context(), day))
		equal(t, "clients after 179 days", p.count(t, "claimcache_clients"), 255)
		c.push(by(busy, 2)).ok(t)
		at.now = start.Add(190 * day)
		c.push(by(wire.NewClient(at.now), 1)).ok(t)
		check(t, s.Prune(t.Context(), day))
		equal(t, "clients after 190 days", p.count(t, "claimcache_clients"), 6)

		for _, replay := range []wire.Mutation{dead[0], dead[100], dead[249], by(dead[0].ClientID, 2)} {
			c.push(by(busy, 3), replay).is(t, http.StatusOK, wire.ClientStateNotFound)
		}
		c.sees(0, rows{"t/a": `{"n":257}`})
		for _, client := range kept {
			c.push(by(client, 1)).ok(t)
		}
		c.sees(0, rows{"t/a": `{"n":257}`})

		// None of these can be one that was forgotten.
		seldom.push(by(daemon, 2), by(wire.NewClient(start), 1)).ok(t)
		c.push(by(wire.NewClient(start.AddDate(-20, 0, 0)), 1), by(wire.NewClient(start.Add(day)), 1), by(wire.NewClient(time.Time{}), 1)).ok(t)
		c.sees(0, rows{"t/a": `{"n":262}`})
	})
}

func TestAPullReadsNoDeadClient(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		var tap tap
		c := newClient(t, p.open(t, authority.Config{WrapConnector: tap.wrap}), "ann", "g")
		work := func(client string) [2]int64 {
			c.pull()
			c.push(by(client, 1)).ok(t)
			return tap.work(func() { equal(t, "clients listed", len(c.pull().LastMutationIDChanges), 1) })
		}
		few := work("first")
		var dead []wire.Mutation
		for i := range 500 {
			dead = append(dead, by(fmt.Sprint(i), 1))
		}
		c.push(dead...).ok(t)
		equal(t, "statements and rows", work("last"), few)
	})
}

func TestDroppedRefusalsAreReportedAsUnexplained(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		c := newClient(t, p.open(t, authority.Config{}), "ann", "g")
		c.pull()
		away := c.fork()
		refused := func(client string, id int64) wire.Mutation {
			return wire.Mutation{ClientID: client, ID: id, Name: "unknown"}
		}
		c.push(by("old", 1), refused("old", 2), by("old", 3), by("lucky", 1)).ok(t)
		c.pull()
		var flood []wire.Mutation
		for id := range int64(wire.Refusals) {
			flood = append(flood, refused("new", id+1))
		}
		c.push(flood...).ok(t)
		c.push(by("old", 4)).ok(t)
		equal(t, "for a cookie that had the refusal", fmt.Sprint(c.pull().Unexplained), "map[]")
		equal(t, "for an older cookie", fmt.Sprint(away.fork().pull().Unexplained), "map[old:2]")
		c.push(refused("old", 5), refused("old", 6)).ok(t)
		equal(t, "for no cookie", fmt.Sprint(newClient(t, c.server, "ann", "g").pull().Unexplained), "map[new:2 old:2]")
	})
}
