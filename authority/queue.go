package authority

import (
	"errors"
	"slices"
	"sync"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

// Pushes that arrive during a commit share the next transaction, and so its statements and its
// sync. None waits for others to arrive.
//
//  1. A push joins the queue, and waits for its outcome or for the lead.
//  2. The leader takes the write lock, runs the first pushes of the queue in order, and commits.
//  3. It hands each its outcome. If the transaction has failed, each runs again by itself.

// sharers is the most pushes in one transaction.
const sharers = 50

var errBatchLost = errors.New("the transaction that the push shared has failed")

// A pushQueue has at most one entry for each request that is being served.
type pushQueue struct {
	lead chan struct{} // full while a request leads

	mu      sync.Mutex
	waiting []*queued
}

type queued struct {
	push
	done chan outcome // has room for it
}

// share runs p in a transaction that other pushes may share.
func (q *pushQueue) share(p push) outcome {
	own := &queued{p, make(chan outcome, 1)}
	q.mu.Lock()
	q.waiting = append(q.waiting, own)
	q.mu.Unlock()
	for {
		select {
		case o := <-own.done:
			return o
		case q.lead <- struct{}{}:
			q.serve(own)
		case <-p.ctx.Done():
			q.remove(own)
			return outcome{err: p.ctx.Err()}
		}
		if len(own.done) > 0 {
			return <-own.done
		}
	}
}

// serve leads one transaction, unless the last has served leader.
func (q *pushQueue) serve(leader *queued) {
	defer func() { <-q.lead }()
	if len(leader.done) > 0 {
		return
	}
	taken := []*queued{leader} // who hears of it if the transaction cannot begin
	var outcomes []outcome
	err := leader.commit(leader.ctx, func(b *batch) (err error) {
		var pushes []push
		taken, pushes = q.first()
		outcomes, err = b.runPushes(pushes)
		return err
	})
	outcomes = settle(outcomes, err)
	served := taken[:min(len(taken), len(outcomes))]
	q.remove(served...)
	for i, entry := range served {
		entry.done <- outcomes[i]
	}
}

// first returns the pushes for one transaction.
func (q *pushQueue) first() (entries []*queued, pushes []push) {
	q.mu.Lock()
	defer q.mu.Unlock()
	mutations := 0
	for _, entry := range q.waiting {
		if len(entries) == sharers || mutations >= wire.Mutations {
			break
		}
		entries, pushes = append(entries, entry), append(pushes, entry.push)
		mutations += len(entry.mutations)
	}
	return entries, pushes
}

func (q *pushQueue) remove(entries ...*queued) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = slices.DeleteFunc(q.waiting, func(entry *queued) bool { return slices.Contains(entries, entry) })
}

// runPushes runs some or all of pushes, in order, and returns an outcome for each that it began.
func (b *batch) runPushes(pushes []push) (outcomes []outcome, err error) {
	var clients []store.Client
	for _, p := range pushes {
		if len(p.mutations) > 0 {
			clients = append(clients, store.Client{Group: p.group, ID: p.mutations[0].ClientID})
		}
	}
	ledger, err := b.tx.Ledger(clients...)
	if err != nil {
		return nil, err
	}
	for _, p := range pushes {
		start := &mark{name: "claimcache_push"}
		o, fault := p.runIn(b, ledger, start)
		outcomes = append(outcomes, o)
		if fault != nil {
			return outcomes, fault
		}
		if start.saved && b.db.Locals {
			break // or a role or a setting that its SQL chose would hold for another user's push
		}
	}
	return outcomes, ledger.Save(b.age())
}

// settle returns the outcomes of pushes once their transaction has ended with err. If it failed before
// it began any, the first takes the error.
func settle(outcomes []outcome, err error) []outcome {
	switch {
	case err == nil:
	case len(outcomes) == 0:
		outcomes = []outcome{{err: err}}
	case len(outcomes) == 1:
		outcomes[0].err = err
	default:
		for i := range outcomes {
			outcomes[i].err = errBatchLost
		}
	}
	return outcomes
}
