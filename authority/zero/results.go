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
		ops = append(ops, putResult(refusal))
	}
	return ops
}

func putResult(r wire.Refusal) zerowire.ResultOp {
	result := zerowire.Result{Error: zerowire.AppError, Message: r.Reason}
	if r.Code != "" {
		result.Details, _ = json.Marshal(map[string]string{"code": r.Code}) // strings always marshal
	}
	return zerowire.ResultOp{Op: zerowire.OpPut, Mutation: &zerowire.Outcome{ID: zerowire.MutationID{Client: r.ClientID, ID: r.ID}, Result: result}}
}

// unexplainedAtOnce bounds the results that say so. A client with more mutations unconfirmed has long given up on them.
const unexplainedAtOnce = 10_000

// unexplained returns results for a client's mutations after one ID and through another, of which the
// server no longer knows which it refused. With no result the stock client would report success.
func unexplained(client string, after, through int64) (ops []zerowire.ResultOp) {
	for id := max(after, through-unexplainedAtOnce) + 1; id <= through; id++ {
		reason := "the server has processed this, and no longer knows whether it refused it"
		ops = append(ops, putResult(wire.Refusal{ClientID: client, ID: id, Reason: reason, Code: zerowire.Unexplained}))
	}
	return ops
}

// forewarn tells a client of its own refusals ahead of the poke that has them. The stock client notes a
// last mutation ID as it arrives, and reads the results only when it applies the poke. If it finishes
// connecting in between, or the socket is cut, it would report success.
func (c *conversation) forewarn(ctx context.Context, ops []zerowire.ResultOp) error {
	var own zerowire.PushResponse
	for _, op := range ops {
		if op.Mutation != nil && op.Mutation.ID.Client == c.tab.client {
			own.Mutations = append(own.Mutations, *op.Mutation)
		}
	}
	if len(own.Mutations) == 0 {
		return nil
	}
	return send(ctx, c.socket, zerowire.NamePushResponse, own)
}
