package soak

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/oracle/campaign"
)

type history struct {
	outcomes []Outcome
	reads    []Read
}

func goodHistory() *history {
	h := &history{outcomes: []Outcome{
		{ID: 1, Kind: Contended, Key: "list", Base: 0, Revision: 1, Result: Committed},
		{ID: 2, Kind: Contended, Key: "list", Base: 0, Result: Conflict},
		{ID: 2, Kind: Contended, Key: "list", Base: 1, Revision: 2, Result: Committed},
		{ID: 3, Kind: Unique, Key: "kept", Base: 0, Revision: 3, Result: Committed},
		{ID: 4, Kind: Unique, Key: "dropped", Base: 0, Revision: 4, Result: Committed},
		{ID: 5, Kind: Unique, Key: "dropped", Delete: true, Base: 4, Revision: 5, Result: Committed},
		{ID: 6, Kind: Lifecycle, Key: "life", Base: 0, Revision: 6, Result: Committed},
		{ID: 7, Kind: Lifecycle, Key: "life", Base: 6, Revision: 7, Result: Committed},
		{ID: 8, Kind: Lifecycle, Key: "life", Delete: true, Base: 6, Result: Conflict},
		{ID: 9, Kind: Lifecycle, Key: "life", Delete: true, Base: 7, Revision: 8, Result: Committed},
	}}
	return h.ends("list", live(2, 1, 2)).ends("kept", live(3, 3)).ends("dropped", tombstone(5)).ends("life", tombstone(8))
}

func live(revision int64, ids ...int64) Record { return Record{Revision: revision, IDs: ids} }

func tombstone(revision int64) Record { return Record{Revision: revision, Deleted: true} }

// ends has three replicas agree on a key.
func (h *history) ends(key string, final Record) *history {
	h.reads = slices.DeleteFunc(h.reads, func(r Read) bool { return r.Key == key })
	for replica := range 3 {
		r := Read{Replica: replica, Key: key, Raw: final}
		if !final.Deleted {
			r.Normal = final
		}
		h.reads = append(h.reads, r)
	}
	return h
}

// odd changes what replica 1 says of a key.
func (h *history) odd(key string, normal, raw Record) {
	h.reads[slices.IndexFunc(h.reads, func(r Read) bool { return r.Key == key && r.Replica == 1 })] = Read{1, key, normal, raw}
}

// also adds operation 20, on a key that has been used.
func (h *history) also(o Outcome) *history {
	o.ID, o.Kind = 20, h.outcomes[slices.IndexFunc(h.outcomes, func(old Outcome) bool { return old.Key == o.Key })].Kind
	h.outcomes = append(h.outcomes, o)
	return h
}

func (h *history) without(drop func(Outcome) bool) { h.outcomes = slices.DeleteFunc(h.outcomes, drop) }

var checkCases = []struct {
	name   string
	change func(*history)
	laws   string // all that are broken
	says   string
}{
	{"a good run", func(*history) {}, "", ""},
	{"an unanswered append that did not land", func(h *history) { h.also(Outcome{Key: "list", Base: 1}) }, "", ""},
	{"an unanswered append that landed", func(h *history) { h.also(Outcome{Key: "list", Base: 2}).ends("list", live(9, 1, 2, 20)) }, "", ""},
	{"an unanswered delete that landed", func(h *history) { h.also(Outcome{Key: "kept", Delete: true, Base: 3}).ends("kept", tombstone(9)) }, "", ""},
	{"an unanswered recreate that landed", func(h *history) { h.also(Outcome{Key: "life", Base: 8}).ends("life", live(9, 20)) }, "", ""},
	{"an unanswered delete beside an edit", func(h *history) { h.also(Outcome{Key: "life", Delete: true, Base: 6}) }, "", ""},
	{"an unanswered create that did not land", func(h *history) {
		h.outcomes = append(h.outcomes, Outcome{ID: 20, Kind: Unique, Key: "new"})
		h.ends("new", Record{})
	}, "", ""},
	{"a recreate", func(h *history) {
		h.also(Outcome{Key: "life", Base: 8, Revision: 9, Result: Committed}).ends("life", live(9, 20))
	}, "", ""},

	{"a lost update", func(h *history) { h.ends("list", live(2, 2)) }, "UpdateOnce", "list lacks operation 1"},
	{"a doubled update", func(h *history) { h.ends("list", live(2, 1, 1, 2)) }, "UpdateOnce", "operation 1 2 times"},
	{"a refused update that landed", func(h *history) {
		h.also(Outcome{Key: "list", Result: Conflict}).ends("list", live(2, 1, 20, 2))
	}, "UpdateOnce", "operation 20, which did not commit"},

	{"no conflict", func(h *history) { h.without(func(o Outcome) bool { return o.Result == Conflict }) }, "Contention", "no write met a conflict"},
	{"no delete lost", func(h *history) { h.without(func(o Outcome) bool { return o.ID == 8 }) }, "Contention", "no delete lost a race"},

	{"two edits on one base", func(h *history) {
		h.also(Outcome{Key: "life", Base: 6, Revision: 7, Result: Committed})
	}, "NoFork", "[7 20] all built on revision 6"},
	{"an edit and a delete on one base", func(h *history) {
		h.also(Outcome{Key: "life", Delete: true, Base: 6, Revision: 7, Result: Committed})
	}, "NoFork", "[7 20] all built on revision 6"},
	{"an unanswered edit that shows, on a used base", func(h *history) {
		h.also(Outcome{Key: "list", Base: 1}).ends("list", live(2, 1, 20, 2))
	}, "NoFork", "[2 20] all built on revision 1"},

	{"a unique key deleted by nobody", func(h *history) { h.ends("kept", tombstone(9)) }, "NoLostWrite", "operation 3 wrote kept"},
	{"a unique key gone", func(h *history) { h.ends("kept", Record{}) }, "NoLostWrite ReplicasAgree", "ends as no record"},
	{"a delete undone", func(h *history) { h.ends("dropped", live(4, 4)) }, "NoResurrection", "operation 5 deleted dropped"},
	{"a row back at a later revision", func(h *history) { h.ends("life", live(9, 7)) }, "NoResurrection", "operation 9 deleted life"},
	{"a delete overwritten by an older edit", func(h *history) {
		h.also(Outcome{Key: "life", Base: 7}).ends("life", live(9, 20))
	}, "NoFork NoResurrection", "operation 9 deleted life"},

	{"replicas differ in deletion", func(h *history) {
		h.also(Outcome{Key: "life", Base: 8}).odd("life", live(9, 20), live(9, 20))
	}, "ReplicasAgree", "life is a tombstone at revision 8 on replica 0, and [20] at revision 9 on replica 1"},
	{"replicas differ in revision", func(h *history) {
		h.also(Outcome{Key: "life", Delete: true, Base: 9}).odd("life", Record{}, tombstone(10))
	}, "ReplicasAgree", "a tombstone at revision 10 on replica 1"},
	{"a normal read shows a deleted row", func(h *history) { h.odd("life", live(7, 7), tombstone(8)) }, "ReplicasAgree", "but raw as a tombstone"},
	{"a normal read hides a row", func(h *history) { h.odd("kept", Record{}, live(3, 3)) }, "ReplicasAgree", "reads kept as no record"},
	{"a tombstone gone", func(h *history) { h.ends("life", Record{}) }, "NoResurrection ReplicasAgree", "no record of life, which was written"},
	{"a replica not asked", func(h *history) { h.reads = h.reads[1:] }, "ReplicasAgree", "list was not read on every replica"},
	{"no reads", func(h *history) { h.reads = nil }, "ReplicasAgree", "not read"},

	{"nothing committed", func(h *history) {
		h.without(func(o Outcome) bool { return o.ID != 8 })
		h.reads = nil
		h.ends("life", Record{})
	}, "Progress", "nothing committed"},
	{"a writer hung", func(h *history) { h.also(Outcome{Key: "list", Base: 2, Result: Hung}) }, "Progress", "operation 20 on list hung"},
}

func TestCheck(t *testing.T) {
	for _, c := range checkCases {
		h := goodHistory()
		c.change(h)
		got := Check(h.outcomes, h.reads)
		var laws []string
		for _, v := range got {
			laws = append(laws, v.Law)
		}
		said := c.says == "" || slices.ContainsFunc(got, func(v campaign.Violation) bool { return strings.Contains(v.Detail, c.says) })
		if strings.Join(slices.Compact(laws), " ") != c.laws || !said {
			t.Errorf("%s: got %q, want the laws %q and the words %q", c.name, got, c.laws, c.says)
		}
	}
}

func shuffled[T any](random *rand.Rand, list []T) []T {
	list = slices.Clone(list)
	random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}

func TestCheckIgnoresOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, c := range checkCases {
		h := goodHistory()
		c.change(h)
		want := Check(h.outcomes, h.reads)
		for range 50 {
			if got := Check(shuffled(random, h.outcomes), shuffled(random, h.reads)); !slices.Equal(got, want) {
				t.Fatalf("%s: shuffled it gives %q, and otherwise %q", c.name, got, want)
			}
		}
	}
}
