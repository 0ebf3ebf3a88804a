package zero_test

import (
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/oracle/campaign"
)

func TestAMutationIsAppliedOnceAndConfirmedWithItsRows(t *testing.T) {
	onBoth(t, func(t *testing.T, store authority.Store) {
		r := start(t, store, authority.Config{})
		ann := r.tab("ann", "g", "c").connect(put("n", notes()))
		ann.push(call(1, "add", "a"))
		ann.poked().has("n", "notes/a")
		r.same("applied", ann.Applied, "map[c:1]")

		ann.push(call(1, "add", "a"), call(2, "add", "b")) // a second run of the first would be refused
		ann.poked().has("n", "notes/a notes/b")
		r.same("applied, and results", []any{ann.Applied, ann.Results}, "[map[c:2] map[]]")

		// Another tab pushes what a closed one has left, and needs no initConnection for that.
		other := r.tab("ann", "g", "other")
		r.ok(other.Dial(r.ctx, nil))
		left := call(1, "add", "c")
		left.Client = "closed"
		other.push(left)
		r.same("applied", ann.poked().Applied, "map[c:2 closed:1]")

		ann.push(call(4, "add", "d"))
		r.contains(ann.fails(zerowire.PushFailed), "expects 3")
	})
}

func TestARefusalComesWithItsIDAndStaysUntilItIsAcknowledged(t *testing.T) {
	onBoth(t, func(t *testing.T, store authority.Store) {
		r := start(t, store, authority.Config{})
		ann, other := r.tab("ann", "g", "c").connect(), r.tab("ann", "g", "other").connect()
		before := ann.Clone()
		ann.push(call(1, "refuse", ""), call(2, "unknown", ""))
		for round := range 2 { // the second time from the old cookie, as if the poke had been lost
			ann.until(func() bool { return ann.Applied["c"] == 2 })
			if ann.Heard[zerowire.NamePushResponse] != round+1 {
				t.Fatal(campaign.Violated("NoFalseConfirm", "no response came ahead of the poke, so the stock client may report success"))
			}
			result := ann.Results[zerowire.MutationID{Client: "c", ID: 1}]
			if got := result.Error + ", " + result.Message + ", " + string(result.Details); got != `app, no: not-yours, {"code":"not-yours"}` {
				t.Fatal(campaign.Violated("NoFalseConfirm", "the refused mutation is confirmed with the result %q", got))
			}
			ann.Store = before.Clone()
			ann.connect()
		}
		ann.connect().send(zerowire.NameAck, zerowire.MutationID{Client: "c", ID: 1})
		ann.until(func() bool { return len(ann.Results) == 1 })
		other.until(func() bool { return other.Applied["c"] == 2 })
		ann.Close()
		other.send(zerowire.NameDeleteClients, zerowire.Deleted{Clients: []string{"c"}})
		other.until(func() bool { return len(other.Results) == 0 })
	})
}

func TestARefusalThatIsNoLongerKeptIsNoSuccess(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	ann := r.tab("ann", "g", "c").connect()
	ann.Close()
	many := []zerowire.Mutation{call(1, "refuse", "")}
	many[0].Client = "c"
	for id := range int64(1100) {
		many = append(many, call(id+1, "refuse", ""))
	}
	other := r.tab("ann", "g", "other").connect()
	other.push(many...)
	other.until(func() bool { return other.Applied["other"] == 1100 })
	r.same("the reason that a connected tab gets", other.Results[zerowire.MutationID{Client: "other", ID: 1}].Message, "no: not-yours")
	r.contains(ann.connect().Told[0].Result.Message, "no longer knows")
}

func TestATabThatTakesOverAnothersStoreStillHearsOfItsRefusal(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	ann, other := r.tab("ann", "g", "c").connect(), r.tab("ann", "g", "other").connect()
	ann.push(call(1, "refuse", ""))
	other.until(func() bool { return other.Applied["c"] == 1 })
	ann.Cookie = other.Cookie // the client itself has heard of no mutation
	r.same("told", len(ann.connect().Told), 1)
}
