package zero

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

// heldResults bounds the results that a socket keeps track of. Any more stay in the client's store.
const heldResults = 2 * wire.Refusals

// results are the refusals that a client's store may hold. Each is deleted once the tab that made its
// mutation has acknowledged it, or is gone.
type results struct {
	mu   sync.Mutex
	held map[zerowire.MutationID]bool // whether it is to be deleted
}

func (r *results) hold(refusals []wire.Refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, refusal := range refusals {
		if len(r.held) < heldResults {
			r.held[zerowire.MutationID{Client: refusal.ClientID, ID: refusal.ID}] = false
		}
	}
}

// settle marks some results for deletion, and reports whether there were any.
func (r *results) settle(done func(zerowire.MutationID) bool) (some bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id := range r.held {
		if done(id) {
			r.held[id], some = true, true
		}
	}
	return some
}

func (r *results) settled() (ids []zerowire.MutationID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, done := range r.held {
		if done {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b zerowire.MutationID) int {
		return cmp.Or(cmp.Compare(a.Client, b.Client), cmp.Compare(a.ID, b.ID))
	})
	return ids
}

// patch deletes some settled results, and then puts new ones.
func (r *results) patch(settled []zerowire.MutationID, refusals []wire.Refusal) (ops []zerowire.ResultOp) {
	r.mu.Lock()
	for _, id := range settled {
		delete(r.held, id)
		ops = append(ops, zerowire.ResultOp{Op: zerowire.OpDel, ID: &id})
	}
	r.mu.Unlock()
	r.hold(refusals)
	for _, refusal := range refusals {
		ops = append(ops, zerowire.ResultOp{Op: zerowire.OpPut, Mutation: new(outcomeOf(refusal))})
	}
	return ops
}

func outcomeOf(r wire.Refusal) zerowire.Outcome {
	result := zerowire.Result{Error: zerowire.AppError, Message: r.Reason}
	if r.Code != "" {
		result.Details = detailsOf(r.Code)
	}
	return zerowire.Outcome{ID: zerowire.MutationID{Client: r.ClientID, ID: r.ID}, Result: result}
}

func detailsOf(code string) json.RawMessage {
	details, _ := json.Marshal(map[string]string{zerowire.CodeDetail: code}) // strings always marshal
	return details
}

// unexplainedAtOnce bounds the mutations that a client is told so of. One with more unconfirmed has long given up on them.
const unexplainedAtOnce = 10_000

// forewarn tells a stock client of its own refusals that it may not have heard of, and of its mutations up to
// unexplained, of which the server no longer knows. That client reports success for a mutation whose ID it
// hears of before it has read a result: as when a poke arrives while it is still connecting, or is cut off
// before it is applied, or went to a tab whose store it has taken over.
func (c *conversation) forewarn(ctx context.Context, refusals []wire.Refusal, unexplained int64) error {
	if !c.schema.stock {
		return nil
	}
	var own zerowire.PushResponse
	for id := max(c.store.applied, unexplained-unexplainedAtOnce) + 1; id <= unexplained; id++ {
		reason := "the server has processed this, and no longer knows whether it refused it"
		own.Mutations = append(own.Mutations, outcomeOf(wire.Refusal{ClientID: c.tab.client, ID: id, Reason: reason, Code: zerowire.Unexplained}))
	}
	for _, r := range refusals {
		if r.ClientID == c.tab.client && r.ID > c.store.applied {
			own.Mutations = append(own.Mutations, outcomeOf(r))
		}
	}
	if len(own.Mutations) == 0 {
		return nil
	}
	c.store.applied = own.Mutations[len(own.Mutations)-1].ID.ID
	return send(ctx, c.socket, zerowire.NamePushResponse, own)
}
