package outbox_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func numbered(op source.Op, key, n int) change.Checked {
	return checked(op, strconv.Itoa(key), fmt.Sprintf(`{"n":%d}`, n))
}

// fill stores some rows, and patches them in turn.
func (r *rig) fill(rows, pending int) {
	var puts []change.Checked
	for i := range rows {
		puts = append(puts, numbered(source.Put, i, i))
	}
	r.commit(0, puts...)
	for i := range pending {
		r.enqueue(numbered(source.Patch, i%rows, -i))
	}
}

func (r *rig) send(proof outbox.Proof) {
	batch, err := r.box.Next(1)
	r.ok(err)
	id := batch[0].ID
	r.ok(r.box.Attempt(id, proof))
	r.ok(r.box.Accept(id, id, proof, uint64(id)))
}

func (r *rig) look() {
	r.sure(r.box.Counts())
	r.sure(r.box.Next(1))
	r.sure(r.box.Tally())
	r.sure(r.box.Due())
}

// wantFlat fails for each step that takes more work in a large outbox than in a small one.
func wantFlat(t *testing.T, steps func(r *rig, size int, step func(string, func()))) {
	small := map[string]int{}
	for _, size := range []int{60, 240} {
		withRig(t, func(r *rig) {
			steps(r, size, func(name string, fn func()) {
				work := r.work(fn)
				if size == 60 {
					small[name] = work
				} else if work == 0 || work > small[name]+20 {
					t.Errorf("%s takes %d instructions with %d mutations, and %d with 60", name, work, size, small[name])
				}
			})
		})
	}
}

func TestWorkDoesNotGrowWithPendingMutations(t *testing.T) {
	for name, rows := range map[string]int{"distinct rows": 240, "few rows": 2} {
		t.Run(name, func(t *testing.T) {
			wantFlat(t, func(r *rig, size int, step func(string, func())) {
				r.fill(rows, size)
				var last int64
				step("enqueueing", func() { last = r.enqueue(numbered(source.Patch, 1, 7)) })
				step("fixing a base", func() { r.ok(r.box.Base(r.PhysicalID(), last)) })
				step("status, and the sender's look", r.look)
				step("a restart", func() { r.ok(outbox.Attach(r.Admission, r.generation, outbox.Server{}, r.Now())) })
				step("a commit", func() { r.commit(0, numbered(source.Put, 0, 9)) })
				step("sending", func() { r.send(outbox.ByNumber) })
				step("confirming", func() { r.commit(1, numbered(source.Put, 0, 0)) })
				r.send(outbox.ByNumber)
				step("refusing", func() { r.ok(r.box.RefuseNumbers([]source.Refusal{{Client: r.client, Number: 2, Reason: "no"}})) })
				step("finding nothing to replay", func() {
					r.sure(outbox.NextStale(r.Admission, r.generation.Number, func() outbox.Runnable { return outbox.Runnable{Names: []string{"other"}} }))
				})
				step("a read in a rebase", func() {
					earlier, _, err := outbox.Under(r.Admission, last)
					r.ok(err)
					r.sure(earlier.Effects("", "0"))
				})
				if c, err := r.box.Counts(); err != nil || c.Pending != size-1 || c.Accepted != 0 || c.Refused != 1 {
					t.Errorf("of %d mutations there remain %+v, %v", size+1, c, err)
				}
			})
		})
	}
}

func TestWorkDoesNotGrowWithAcceptedMutations(t *testing.T) {
	wantFlat(t, func(r *rig, size int, step func(string, func())) {
		r.fill(2, size+2)
		r.ok(r.box.Attempt(int64(size), ""))
		r.ok(r.box.Accept(1, int64(size), outbox.ByTransaction, 1))
		step("status, and the sender's look", r.look)
		step("sending", func() { r.send(outbox.ByTransaction) })
	})
}

func TestSendingStopsAThousandAheadWhateverTheProof(t *testing.T) {
	if racetest.Short() {
		t.Skip("it stores a thousand mutations")
	}
	withRig(t, func(r *rig) {
		r.fill(1, 1001)
		r.ok(r.box.Attempt(999, ""))
		r.ok(r.box.Accept(1, 999, outbox.ByTransaction, 1))
		r.send(outbox.ByTransaction)
		if batch, err := r.box.Next(1); err != nil || len(batch) != 0 {
			t.Fatalf("the next batch is %v, %v", batch, err)
		}
	})
}

func TestCommitTooLargeToListRedoesOnlyWhatItChanged(t *testing.T) {
	withRig(t, func(r *rig) {
		const pending = 200
		r.fill(pending, pending)
		large := func(n int) func() {
			changes := []change.Checked{checked(source.Put, "0", fmt.Sprintf(`{"n":1,"m":%d}`, n))}
			for i := range 20 {
				changes = append(changes, checked(source.Put, fmt.Sprint(strings.Repeat("k", 4000), i), string(changes[0].Value)))
			}
			return func() { r.commit(0, changes...) }
		}
		if work := r.work(large(5)); work > 70*pending {
			t.Errorf("it took %d instructions for %d rows with effects", work, pending)
		}
		if row, err := r.view().Rows.Get("", "0"); err != nil || string(row) != `{"n":0,"m":5}` {
			t.Errorf("the row is %s, %v", row, err)
		}
	})
}

func TestReadsDoLittleMoreWorkWithPendingMutations(t *testing.T) {
	withRig(t, func(r *rig) {
		r.fill(1000, 50)
		count := func(v store.View) func() { return func() { r.sure(v.Rows.Count(query.All())) } }
		if with, without := r.work(count(r.view())), r.work(count(r.view().Confirmed())); with > without*3/2 {
			t.Errorf("a count takes %d instructions, and %d without the overlay", with, without)
		}
		// The pending rows all sort last, so one of them is enough to know that.
		page := func(take int) func() {
			view, q := r.view(), query.All().OrderByDesc("n").Limit(take)
			return func() { r.ok(view.Rows.Select(q, func(string, []byte) error { return nil })) }
		}
		before := r.work(page(100))
		for i := range 50 {
			r.enqueue(numbered(source.Patch, 50+i, -100-i))
		}
		if after := r.work(page(100)); after > before+100 {
			t.Errorf("a page takes %d instructions with 100 pending rows that are not on it, and %d with 50", after, before)
		}
	})
}
