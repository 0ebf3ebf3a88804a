package outbox_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A record is a row's members in order, each a letter and a number. Nil is no row.
type record []string

func (r record) String() string {
	if r == nil {
		return ""
	}
	return "{" + strings.Join(r, ",") + "}"
}

type edit struct {
	op     source.Op
	fields record
}

func (r record) after(e edit) record {
	switch {
	case e.op == source.Put:
		return e.fields
	case e.op == source.Delete, r == nil:
		return nil
	}
	r = slices.Clone(r)
	for _, member := range e.fields {
		if i := slices.IndexFunc(r, func(old string) bool { return old[1] == member[1] }); i >= 0 {
			r[i] = member
		} else {
			r = append(r, member)
		}
	}
	return r
}

func randomEdit(rng *rand.Rand, putOneIn int) (e edit) {
	e.op = source.Patch
	if rng.IntN(putOneIn) == 0 {
		e.op = []source.Op{source.Put, source.Put, source.Delete}[rng.IntN(3)]
	}
	for _, name := range rng.Perm(5)[:1+rng.IntN(2)] {
		e.fields = append(e.fields, fmt.Sprintf(`"%c":%d`, 'a'+name, rng.IntN(1000)))
	}
	return e
}

func TestLongChainShowsAsIfEveryEffectWereApplied(t *testing.T) {
	rounds := racetest.Size(400, 70)
	withRig(t, func(r *rig) {
		rng := rand.New(rand.NewPCG(1, 2))
		var confirmed record
		var pending []edit
		var applied int64
		for round := range rounds {
			if e := randomEdit(rng, 30); len(pending) < 40 || rng.IntN(2) == 0 {
				pending = append(pending, e)
				r.enqueue(checked(e.op, "k", e.fields.String()))
			} else {
				e, n := randomEdit(rng, 1), rng.IntN(3)
				confirmed, pending, applied = confirmed.after(e), pending[n:], applied+int64(n)
				r.ok(r.box.Attempt(applied, outbox.ByNumber))
				r.commit(applied, checked(e.op, "k", e.fields.String()))
			}
			want := confirmed
			for _, e := range pending {
				want = want.after(e)
			}
			got, err := r.view().Rows.Get("", "k")
			r.ok(err)
			count, err := r.view().Rows.Count(query.All())
			if err != nil || string(got) != want.String() || count != min(1, len(want)) {
				t.Fatalf("round %d shows %s and counts %d, %v; want %s", round, got, count, err, want)
			}
		}
	})
}
