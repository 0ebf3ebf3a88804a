package authority

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/mutate"
)

// A mutation is checked as it is decoded, so that a body of junk fills no memory.
type mutation wire.Mutation

func (m *mutation) UnmarshalJSON(text []byte) error {
	if err := json.Unmarshal(text, (*wire.Mutation)(m)); err != nil {
		return err
	}
	if m.ID < 1 {
		return errors.New("a mutation's id must be 1 or more")
	}
	if m.Args == nil {
		m.Args = json.RawMessage("null")
	}
	return checkID("clientID", m.ClientID)
}

// A push is one request's mutations. It is applied whole or not at all, but see [push.runSingly].
type push struct {
	*Server
	ctx       context.Context // of the request, though another's goroutine may run the push
	who       Identity
	group     string
	mutations []mutation
	refuse    error // if it is set, the mutations are refused for it and not run
}

// An outcome is what became of a push.
type outcome struct {
	fresh []mutation // those that were not replays
	more  bool       // it has others past the limit
	err   error
}

func (s *Server) servePush(w http.ResponseWriter, r *http.Request, who Identity) error {
	var req struct {
		wire.PushRequest
		Mutations json.RawMessage `json:"mutations"` // their form depends on the version
	}
	if err := readJSON(w, r, wire.PushBytes, &req); err != nil {
		return err
	}
	if err := s.checkRequest("push", req.PushVersion, req.SchemaVersion, req.ClientGroupID); err != nil {
		return err
	}
	var mutations []mutation
	if err := json.Unmarshal(req.Mutations, &mutations); err != nil {
		return fail(http.StatusBadRequest, "the push needs a list of mutations: %v", err)
	}
	if err := (push{Server: s, ctx: r.Context(), who: who, group: req.ClientGroupID, mutations: mutations}).run(); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, struct{}{})
	return nil
}

func (p push) run() error {
	o := p.pushes.share(p)
	if errors.Is(o.err, errBatchLost) {
		o = p.runAlone()
	}
	if errors.Is(o.err, store.ErrRejected) {
		o.err = p.runSingly(o.fresh)
	}
	if o.err == nil && o.more {
		return fail(http.StatusRequestEntityTooLarge, "the push is past the limit of %d new mutations; that many were applied, so push again", wire.Mutations)
	}
	return o.err
}

// runAlone runs p in a transaction of its own.
func (p push) runAlone() outcome {
	var outcomes []outcome
	err := p.commit(p.ctx, func(b *batch) (err error) {
		outcomes, err = b.runPushes([]push{p})
		return err
	})
	return settle(outcomes, err)[0]
}

// runSingly finds out which mutations break a deferred constraint of the app's tables, and
// refuses those. They would otherwise block their client for good.
func (p push) runSingly(mutations []mutation) error {
	for i := range mutations {
		p.mutations, p.refuse = mutations[i:i+1], nil
		err := p.runAlone().err
		if errors.Is(err, store.ErrRejected) {
			p.refuse = err
			err = p.runAlone().err
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// runIn runs p in a batch. An error in the outcome is p's alone, and a fault loses the batch.
func (p push) runIn(b *batch, ledger *store.Ledger, start *mark) (o outcome, fault error) {
	defer func() {
		if cause := recover(); cause != nil { // as in a method of the app's error; the goroutine may be another request's
			fault = fmt.Errorf("a push panicked: %v\n%s", cause, debug.Stack())
		}
	}()
	if err := p.ctx.Err(); err != nil {
		return outcome{err: err}, nil
	}
	fresh, more, err := p.admit(ledger)
	if _, refused := errors.AsType[*failure](err); refused || errors.Is(err, store.ErrForeignGroup) {
		return outcome{err: err}, nil
	}
	if err == nil {
		err = p.apply(b, ledger, start, fresh)
	}
	if own, ok := errors.AsType[postponed](err); ok {
		if fault := start.rollBack(b); fault != nil {
			return o, errors.Join(own.error, fault)
		}
		return outcome{err: own.error}, nil
	}
	if err != nil {
		return o, err
	}
	return outcome{fresh: fresh, more: more}, start.release(b.tx)
}

// admit returns the mutations that are not replays, as many as one push may apply.
func (p push) admit(ledger *store.Ledger) (fresh []mutation, more bool, err error) {
	group, err := ledger.Own(p.who.User, p.group)
	if err != nil {
		return nil, false, err
	}
	last := map[string]int64{}
	for _, m := range p.mutations {
		if _, known := last[m.ClientID]; !known {
			last[m.ClientID], err = ledger.Last(store.Client{Group: p.group, ID: m.ClientID})
			if err != nil {
				return nil, false, err
			}
		}
		switch next := last[m.ClientID] + 1; {
		case m.ID < next:
			continue
		case next == 1 && group.MayHaveForgotten(m.ClientID):
			return nil, false, forgotten("the client %q is as old as others that the server has forgotten", m.ClientID)
		case m.ID > next:
			return nil, false, forgotten("the client %q sent mutation %d, and the server expects %d", m.ClientID, m.ID, next)
		case len(fresh) == wire.Mutations:
			return fresh, true, nil
		}
		fresh, last[m.ClientID] = append(fresh, m), m.ID
	}
	return fresh, false, nil
}

// apply runs mutations and advances their clients.
func (p push) apply(b *batch, ledger *store.Ledger, start *mark, mutations []mutation) error {
	last := map[string]int64{}
	var refusals []wire.Refusal
	for _, m := range mutations {
		refusal, fault := b.attempt(p.ctx, p.who, start, func(tx *Tx) error {
			if p.refuse != nil {
				return p.refuse
			}
			return p.runMutator(p.ctx, tx, m)
		})
		if fault != nil {
			return fault
		}
		if refusal != nil {
			refusals = append(refusals, wire.Refusal{ClientID: m.ClientID, ID: m.ID, Reason: p.reason(p.ctx, m.Name, refusal), Code: codeOf(refusal)})
		}
		last[m.ClientID] = m.ID
	}
	ledger.Advance(p.group, last, refusals)
	if len(last) > 0 {
		b.advanced = b.advanced.With(p.who.User, p.group)
	}
	return nil
}

func (p push) runMutator(ctx context.Context, tx *Tx, m mutation) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // in a Mutator that is not a mutate.Definition
			err = &mutate.PanicError{Mutator: m.Name, Value: cause, Stack: debug.Stack()}
		}
	}()
	switch mutator := p.mutators[m.Name]; {
	case m.Name == wire.Void:
		// Another copy of the client's file may still hold the mutation, and wait to hear of it.
		return errors.New(wire.Discarded)
	case m.Name == zerowire.Barrier:
		return nil // to refuse it would push a real reason out of those that are kept
	case mutator == nil:
		return fmt.Errorf("the server has no mutator named %.80q", m.Name)
	default:
		return mutator.Run(ctx, tx, m.Args)
	}
}
