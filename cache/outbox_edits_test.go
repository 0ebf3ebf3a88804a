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
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// An editDepot is the depot as a source that takes rows. It refuses an edit that assumes
// another row than it has.
type editDepot struct {
	enginetest.Source
	*depot
}

func (d *depot) sender() source.Source { return editDepot{d.pusher(0), d} }

func (s editDepot) OpenSender(source.Env) (func(context.Context, source.Mutation) (source.Receipt, error), error) {
	return func(ctx context.Context, m source.Mutation) (source.Receipt, error) {
		return source.Receipt{}, s.request(ctx, []source.Mutation{m}, func() error {
			for _, e := range m.Edits {
				before, after := binOf(e.Before), binOf(e.After)
				if before.N != s.bins[e.Key] || after.N < 0 {
					return source.Permanent(errors.New("no"))
				}
				s.bins[e.Key] = after.N
				if e.After == nil {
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
	r.Same("the edits", strings.Join(edits, " "), want)
}

func TestOutboxEditsChainAndAreTheSameAfterARestart(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1})
	r.push.Shut()
	a := r.synced(r.sender())
	var last int64
	for _, call := range []mutate.Call{setBin("a", 2), addToBin.With(bin{"a", 10}), mutate.Delete("", "a"), insertBin("a", 5), mutate.Delete("", "z")} {
		last = a.mutate(call)
	}
	r.UntilHeld(&r.push)
	a.kill()
	b := r.start(r.sender()) // without the mutator
	r.Until("a second attempt", func() bool { return len(r.tried()) == 2 })
	attempts := r.tried()
	r.Same("the second attempt alone is a repeat", !attempts[0].Attempted && attempts[1].Attempted, true)
	repeated := attempts[0]
	repeated.Attempted = true
	if !reflect.DeepEqual(repeated, attempts[1]) {
		t.Errorf("the attempts differ: %+v", attempts)
	}
	r.push.Open(nil)
	b.confirmed(last)
	r.got("a:1>2 a:2>12 a:12>- a:->5 z:->-")
	b.hasConfirmed("a=5")
}

func TestOutboxEditsKeepTheRowsThatTheyWereMadeOn(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1}, bin{"b", 1}, bin{"c", 1})
	r.push.Shut()
	a := r.synced(r.sender())
	a.mutate(setBin("c", 2))
	set, added := a.mutate(setBin("a", 2)), a.mutate(addToBin.With(bin{"b", 10}))
	r.set(bin{"a", 7}, bin{"b", 7})
	a.fresh()
	r.push.Open(nil)
	a.refusal(set)
	a.refusal(added)
	r.got("c:1>2 a:1>2 b:1>11")

	again, err := a.DB.Resend(r.Ctx, added)
	r.OK(err)
	a.confirmed(again)
	r.got("c:1>2 a:1>2 b:1>11 b:7>17")
}

func TestOutboxEditsDoNotAssumeOneThatWasRolledBack(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1})
	r.push.Shut()
	a := r.synced(r.sender())
	a.mutate(setBin("a", -1))
	a.mutate(mutate.Update("", "a", map[string]string{"note": "x"}))
	a.mutate(setBin("a", 3))
	discarded := a.mutate(setBin("a", 4))
	last := a.mutate(setBin("a", 5))
	r.OK(a.DB.Discard(r.Ctx, discarded))
	r.push.Open(nil)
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
		again, err := b.DB.Resend(r.Ctx, id)
		r.OK(err)
		r.Elapse("a refusal", time.Second, func() bool { return b.states() == "refused refused" })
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
