package cache_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A trick is a mutation of bins, of one of several kinds that each read in another way.
type trick struct {
	Kind int
	A, B string
	N    int
}

const trickKinds = 8

var playTrick = mutate.Define("trick", func(ctx context.Context, tx mutate.Tx, t trick) error {
	var a bin
	var found []bin
	find := func(q query.Query) error {
		if err := tx.Find(ctx, q, &found); err != nil || len(found) > 0 {
			return err
		}
		return mutate.ErrNotFound
	}
	switch t.Kind {
	case 0:
		if err := tx.Get(ctx, "", t.A, &a); err != nil {
			return err
		}
		return tx.Put(ctx, "", t.B, bin{t.B, (a.N + t.N) % 5})
	case 1:
		return errors.Join(tx.Patch(ctx, "", t.A, map[string]int{"n": t.N}), tx.Delete(ctx, "", t.B))
	case 2:
		return tx.Insert(ctx, "", t.A, bin{t.A, t.N})
	case 3:
		if err := tx.Find(ctx, query.Eq("n", t.N), &found); err != nil {
			return err
		}
		return tx.Put(ctx, "", t.B, bin{t.B, len(found) % 5})
	case 4:
		if err := find(query.Gt("n", 0).OrderBy("n").Limit(1)); err != nil {
			return err
		}
		return tx.Patch(ctx, "", found[0].ID, map[string]int{"n": (found[0].N + 2) % 5})
	case 5:
		if err := cmp.Or(tx.Patch(ctx, "", t.A, map[string]int{"n": t.N}), find(query.In("n", t.N, 0).OrderByDesc("id").Limit(2))); err != nil {
			return err
		}
		return tx.Put(ctx, "", t.B, bin{t.B, int(found[len(found)-1].ID[0]) % 5})
	case 7:
		if err := find(query.ByKey(t.A)); err != nil {
			return err
		}
		return tx.Put(ctx, "", t.B, bin{t.B, (found[0].N + t.N) % 5})
	}
	return tx.Patch(ctx, "", t.A, map[string]int{"n": t.N})
})

// on is the model of playTrick. It reports whether the trick could be played.
func (t trick) on(bins map[string]int) bool {
	_, exists := bins[t.A]
	ids := slices.Sorted(maps.Keys(bins))
	switch {
	case t.Kind == 2 && !exists:
		bins[t.A] = t.N
	case t.Kind == 3:
		bins[t.B] = len(slices.DeleteFunc(ids, func(id string) bool { return bins[id] != t.N })) % 5
	case t.Kind == 4:
		ids = slices.DeleteFunc(ids, func(id string) bool { return bins[id] == 0 })
		if len(ids) == 0 {
			return false
		}
		least := slices.MinFunc(ids, func(a, b string) int { return bins[a] - bins[b] })
		bins[least] = (bins[least] + 2) % 5
	case t.Kind == 2 || !exists:
		return false
	case t.Kind == 0, t.Kind == 7:
		bins[t.B] = (bins[t.A] + t.N) % 5
	case t.Kind == 1:
		bins[t.A] = t.N
		delete(bins, t.B)
	case t.Kind == 5:
		bins[t.A] = t.N
		ids = slices.DeleteFunc(ids, func(id string) bool { return bins[id] != t.N && bins[id] != 0 })
		bins[t.B] = int(ids[max(0, len(ids)-2)][0]) % 5
	default:
		bins[t.A] = t.N
	}
	return true
}

// A trickery is one history of tricks, with its model.
type trickery struct {
	*outboxRig
	random  *rand.Rand
	apps    []*outboxApp
	pending []trick
	ids     []int64
}

func (h *trickery) key() string { return string(rune('a' + h.random.IntN(6))) }

func (h *trickery) shown() (bins map[string]int) {
	h.locked(func() { bins = maps.Clone(h.bins) })
	for _, t := range h.pending {
		t.on(bins)
	}
	return bins
}

func (h *trickery) step() {
	a := h.apps[h.random.IntN(len(h.apps))]
	switch roll := h.random.IntN(20); {
	case roll < 10:
		t := trick{h.random.IntN(trickKinds), h.key(), h.key(), h.random.IntN(5)}
		if roll < 3 { // so that one row has a long chain of patches
			t.Kind, t.A = trickKinds-1, "a"
		}
		id, err := a.run.Mutate(h.Ctx, playTrick.With(t))
		if h.Same(fmt.Sprintf("%+v can be played (%v)", t, err), err == nil, t.on(h.shown())); err == nil {
			h.pending, h.ids = append(h.pending, t), append(h.ids, id)
		}
		return
	case roll < 11 && len(h.ids) > 0:
		i := h.random.IntN(len(h.ids))
		h.OK(a.DB.Discard(h.Ctx, h.ids[i]))
		h.pending, h.ids = slices.Delete(h.pending, i, i+1), slices.Delete(h.ids, i, i+1)
		return
	case roll < 14 && len(h.ids) > 0:
		h.serveFirst()
	}
	h.locked(func() {
		for range h.random.IntN(3) {
			h.bins[h.key()] = h.random.IntN(5)
		}
		if h.random.IntN(4) == 0 {
			delete(h.bins, h.key())
		}
	})
	for _, a := range h.apps {
		if h.random.IntN(10) == 0 {
			h.OK(a.run.Resync(h.Ctx))
		}
		a.fresh()
	}
}

// serveFirst has the server play or refuse the first pending trick, as if its push had arrived.
func (h *trickery) serveFirst() {
	file := h.Raw(h.Path)
	defer file.Close()
	rows, err := file.QueryContext(h.Ctx, `SELECT client, number FROM mutations WHERE id <= ? AND state = 'pending' ORDER BY id`, h.ids[0])
	h.OK(err)
	defer rows.Close()
	var client string
	var number int64
	for rows.Next() {
		h.OK(rows.Scan(&client, &number))
		h.locked(func() { h.last[client] = number })
	}
	h.OK(rows.Err())
	h.locked(func() {
		if h.random.IntN(3) == 0 || !h.pending[0].on(h.bins) {
			h.refusals[client] = append(h.refusals[client], source.Refusal{Number: number, Reason: "no"})
		}
	})
	h.pending, h.ids = h.pending[1:], h.ids[1:]
}

func TestEveryReadShowsThePendingMutatorsRunOnTheConfirmedRows(t *testing.T) {
	t.Parallel()
	for seed := range uint64(racetest.Size(6, 2)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			r := newOutboxRig(t, bin{"a", 1}, bin{"b", 2})
			r.push.Shut()
			h := &trickery{outboxRig: r, random: rand.New(rand.NewPCG(seed, 7))}
			for _, identity := range [][]string{{"depot"}, {"depot", "depot"}, {"depot", "depot all"}}[seed%3] {
				h.apps = append(h.apps, r.synced(selecting(r.groupPusher(5), identity), cache.Mutators(playTrick)))
			}
			for step := range 150 {
				h.step()
				want := binsText((&depot{bins: h.shown()}).rows())
				for _, a := range h.apps {
					if got := a.find(a.view, query.All()); got != want {
						t.Fatalf("law AtomicRebase violated: step %d shows %s, not %s, with %+v pending", step, got, want, h.pending)
					}
				}
			}
		})
	}
}

// counted returns a mutator that counts its runs.
func counted[A any](m mutate.Definition[A], runs *atomic.Int64) mutate.Definition[json.RawMessage] {
	return mutate.Define(m.Name(), func(ctx context.Context, tx mutate.Tx, args json.RawMessage) error {
		runs.Add(1)
		return m.Run(ctx, tx, args)
	})
}

func TestACommitRunsAgainOnlyTheMutatorsThatItTouches(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1}, bin{"b", 2}, bin{"c", 3}, bin{"d", 4})
	var runs atomic.Int64
	r.push.Shut()
	a := r.synced(r.groupPusher(5), cache.Mutators(counted(playTrick, &runs), counted(addToBin, &runs)))
	for _, call := range []mutate.Call{
		playTrick.With(trick{Kind: 4}),                 // finds the least, which is a
		playTrick.With(trick{Kind: 0, A: "b", B: "x"}), // reads b
		playTrick.With(trick{Kind: 0, A: "x", B: "y"}), // reads what that wrote
		playTrick.With(trick{Kind: 3, B: "z", N: 77}),  // finds the rows with n = 77
		playTrick.With(trick{Kind: 6, A: "c"}),         // needs only that c exists
		addToBin.With(bin{"d", 1}), addToBin.With(bin{"d", 1}),
	} {
		a.mutate(call)
	}
	after := func(what string, want int64, change func()) {
		runs.Store(0)
		change()
		a.fresh()
		a.find(a.view, query.All())
		r.Same("runs after "+what, runs.Load(), want)
	}
	after("a row that nobody read", 0, func() { r.set(bin{"e", 9}) })
	after("a row that had only to exist", 0, func() { r.set(bin{"c", 8}) })
	after("a row that enters a query", 1, func() { r.set(bin{"e", 77}) })
	after("a row that leaves it", 1, func() { r.set(bin{"e", 9}) })
	after("a row that was read, with the same outcome", 1, func() { r.set(bin{"b", 7}) })
	after("the start of a chain", 2, func() { r.set(bin{"d", 40}) })
}

func TestAConfirmationThatWasForetoldRunsNothingAgain(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	var runs atomic.Int64
	r.push.Shut()
	a := r.synced(r.groupPusher(1), cache.Mutators(counted(addToBin, &runs)))
	for range 20 {
		a.mutate(addToBin.With(bin{"a", 1}))
	}
	r.push.Open(nil)
	r.OK(a.run.WaitAllConfirmed(r.Ctx))
	a.shows("a=20")
	r.Same("runs", runs.Load(), int64(0))
}

func TestEveryReaderThatHasTheMutatorWaitsForItsRebase(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	var pause enginetest.Gate
	add := r.pausing(&pause)
	r.enqueueOffline([]mutate.Call{add.With(bin{"a", 1})})
	r.push.Shut()
	leader, other := r.synced(r.pusher(5)), r.open() // the leader lacks the mutator
	follower, err := other.DB.Follow(r.Ctx, "bins", cache.Mutators(add))
	r.OK(err)
	w := other.watch(cache.View[bin](follower), query.All())

	pause.Shut()
	r.set(bin{"a", 10}, bin{"b", 5})
	leader.fresh()
	r.UntilHeld(&pause)
	leader.shows("a=1 b=5")
	r.Same("the confirmed rows", other.find(cache.View[bin](follower).Confirmed(), query.All()), "a=10 b=5")
	for _, from := range []cache.Readable{follower, other.DB.Peek("bins")} {
		ctx, cancel := context.WithTimeout(r.Ctx, 20*time.Millisecond)
		rows, err := cache.View[bin](from).Find(ctx, query.All())
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("law AtomicRebase violated: a %T shows %v (%v) amid a rebase", from, rows, err)
		}
	}
	pause.Open(nil)
	for row, err := range other.DB.SQL(r.Ctx, `SELECT sum(n) AS n FROM bins`, nil) {
		r.OK(err)
		r.Same("the sum", string(row), `{"n":16}`)
	}
	w.saw("a=1", "a=11 b=5")
}

func TestCommitsCannotStarveARebase(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	var a *outboxApp
	var hostile atomic.Bool
	var runs atomic.Int64
	file := r.Raw(r.Path)
	// Whenever the mutator has read, another commit comes, unless the leader is holding back.
	add := mutate.Define("add", func(ctx context.Context, tx mutate.Tx, args bin) error {
		err := addToBin.Run(ctx, tx, fmt.Appendf(nil, `{"id":%q,"n":%d}`, args.ID, args.N))
		var held bool
		if !hostile.Load() || file.QueryRowContext(ctx, `SELECT overtaken_at NOTNULL FROM positions`).Scan(&held) != nil || held {
			return err
		}
		r.set(bin{"a", int(100 * runs.Add(1))})
		return errors.Join(err, a.run.WaitFresh(ctx))
	})
	r.push.Shut()
	a = r.synced(r.pusher(5))
	a.mutate(add.With(bin{"a", 1}))
	hostile.Store(true)
	r.set(bin{"a", 10})
	a.fresh()
	a.shows("a=201")
	hostile.Store(false)
	r.set(bin{"a", 7})
	a.fresh() // on a clock that stands still, so the hold has been ended
	a.shows("a=8")
}

func TestARepeatedSendIsNotShownTwice(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.reply.Open(errDepotDown)
	// The repeat is answered from a transaction of its own, which changes nothing.
	a := r.synced(r.streamed(source.Info{}), r.api(func(_ source.Mutation, txid uint64) source.Receipt {
		return source.Receipt{Transaction: txid + 1000}
	}))
	a.mutate(addToBin.With(bin{"a", 1}))
	r.Until("the lost reply", func() bool { return a.status().SendErr != nil })
	r.reply.Open(nil)
	a.fresh()
	a.awaitStates("accepted")
	a.hasConfirmed("a=1")
	a.shows("a=1")
}

func TestAMutationThatFailsInARebaseStillNamesItsRows(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 5})
	take := mutate.Define("add", func(ctx context.Context, tx mutate.Tx, args bin) error {
		var row bin
		if err := tx.Get(ctx, "", args.ID, &row); err != nil || row.N+args.N < 0 {
			return errors.Join(err, errOutOfStock)
		}
		return tx.Put(ctx, "", args.ID, bin{args.ID, row.N + args.N})
	})
	r.push.Shut()
	a := r.synced(r.groupPusher(5))
	id := a.mutate(take.With(bin{"a", -4}))
	r.set(bin{"a", 1})
	a.fresh()
	a.shows("a=1")
	r.push.Open(nil)
	a.refusal(id)
	r.Same("its rows", len(a.mutations()[0].Rows), 1)
}
