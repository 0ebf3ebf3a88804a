package cache_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// An editDepot is the depot as a source that takes rows. It refuses an edit that assumes
// another row than it has.
type editDepot struct{ depotSource }

func (d *depot) sender() source.Source { return editDepot{depotSource{depot: d}} }

func (s editDepot) OpenSender(source.Env) (func(context.Context, source.Mutation) (source.Receipt, error), error) {
	return func(ctx context.Context, m source.Mutation) (source.Receipt, error) {
		return source.Receipt{}, s.request(ctx, []source.Mutation{m}, func() error {
			for _, e := range m.Edits {
				before, after := binOf(e.Before), binOf(e.After)
				if before.N != s.bins[e.Key] || after.N < 0 {
					return source.Permanent(errors.New("no"))
				}
				if s.bins[e.Key] = after.N; e.After == nil {
					delete(s.bins, e.Key)
				}
			}
			return nil
		})
	}, nil
}

func binOf(row json.RawMessage) (b bin) {
	_ = json.Unmarshal(row, &b) // no row is the zero bin
	return b
}

// got checks the edits that have reached the depot, with "-" for no row.
func (r *outboxRig) got(want string) {
	r.Helper()
	text := func(row json.RawMessage) string {
		if row == nil {
			return "-"
		}
		return fmt.Sprint(binOf(row).N)
	}
	var edits []string
	r.locked(func() {
		for _, batch := range r.batches {
			for _, e := range batch[0].Edits {
				edits = append(edits, e.Key+":"+text(e.Before)+">"+text(e.After))
			}
		}
	})
	r.equal("the edits", strings.Join(edits, " "), want)
}

func TestOutboxEditsChainAndAreTheSameAfterARestart(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1})
	r.push.shut()
	a := r.synced(r.sender())
	var last int64
	for _, call := range []mutate.Call{setBin("a", 2), addToBin.With(bin{"a", 10}), mutate.Delete("", "a"), insertBin("a", 5), mutate.Delete("", "z")} {
		last = a.mutate(call)
	}
	r.awaitHeld(&r.push)
	a.kill()
	b := r.start(r.sender()) // without the mutator
	r.await("a second attempt", func() bool { return len(r.tried()) == 2 })
	if attempts := r.tried(); !reflect.DeepEqual(attempts[0], attempts[1]) {
		t.Errorf("the attempts differ: %+v", attempts)
	}
	r.push.open(nil)
	b.confirmed(last)
	r.got("a:1>2 a:2>12 a:12>- a:->5 z:->-")
	b.hasConfirmed("a=5")
}

func TestOutboxEditsKeepTheRowsThatTheyWereMadeOn(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1}, bin{"b", 1}, bin{"c", 1})
	r.push.shut()
	a := r.synced(r.sender())
	a.mutate(setBin("c", 2))
	set, added := a.mutate(setBin("a", 2)), a.mutate(addToBin.With(bin{"b", 10}))
	r.set(bin{"a", 7}, bin{"b", 7})
	a.fresh()
	r.push.open(nil)
	a.refusal(set)
	a.refusal(added)
	r.got("c:1>2 a:1>2 b:1>11")

	again, err := a.db.Resend(r.ctx, added)
	r.ok(err)
	a.confirmed(again)
	r.got("c:1>2 a:1>2 b:1>11 b:7>17")
}

func TestOutboxEditsDoNotAssumeOneThatWasRolledBack(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1})
	r.push.shut()
	a := r.synced(r.sender())
	a.mutate(setBin("a", -1))
	a.mutate(mutate.Update("", "a", map[string]string{"note": "x"}))
	a.mutate(setBin("a", 3))
	discarded := a.mutate(setBin("a", 4))
	last := a.mutate(setBin("a", 5))
	r.ok(a.db.Discard(r.ctx, discarded))
	r.push.open(nil)
	a.confirmed(last)
	r.got("a:1>-1 a:1>1 a:1>3 a:3>5")
}

func TestOutboxRefusesAResentMutationThatHasNoEdits(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1})
	a := r.synced(r.sender())
	r.set(bin{"a", 7}, bin{"b", 7})
	added, inserted := a.mutate(addToBin.With(bin{"a", 10})), a.mutate(insertBin("b", 1))
	a.refusal(inserted)
	a.quit()
	b := r.synced(r.sender())
	for id, want := range map[int64]string{added: "could not run again", inserted: mutate.ErrExists.Error()} {
		again, err := b.db.Resend(r.ctx, id)
		r.ok(err)
		r.elapse("a refusal", time.Second, func() bool { return b.states() == "refused refused" })
		if reason := b.refusal(again).Reason; !strings.Contains(reason, want) {
			t.Errorf("the reason is %q, want %q in it", reason, want)
		}
	}
	r.serverHas("a=7 b=7")
}

func TestOutboxPrefersTheAppsSendToTheSources(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1})
	a := r.synced(r.sender(), cache.Mutators(addToBin), r.api(noReceipt))
	a.confirmed(a.mutate(addToBin.With(bin{"a", 10})))
	r.got("")
	a.hasConfirmed("a=11")
}

func TestOutboxEditsAreBasedOnWhatTheirMutatorRead(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	a := r.synced(r.sender())
	// The row moves under each of the runs that Mutate allows, and then rests.
	restless := mutate.Define("restless", func(ctx context.Context, tx mutate.Tx, _ int) error {
		var row bin
		if err := tx.Get(ctx, "", "a", &row); err != nil {
			return err
		}
		if row.N < 8 {
			r.set(bin{"a", row.N + 1})
			a.fresh()
		}
		return tx.Put(ctx, "", "a", bin{"a", row.N + 100})
	})
	a.confirmed(a.mutate(restless.With(0)))
	r.got("a:8>108")
}
