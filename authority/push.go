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

type push struct {
	*Server
	who   Identity
	group string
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
	if err := (push{s, who, req.ClientGroupID}).run(r.Context(), mutations); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, struct{}{})
	return nil
}

func (p push) run(ctx context.Context, mutations []mutation) error {
	var fresh []mutation
	var more bool
	err := p.commit(ctx, func(b *batch) (err error) {
		if fresh, more, err = p.admit(b.tx, mutations); err != nil {
			return err
		}
		return p.apply(ctx, b, fresh, nil)
	})
	if errors.Is(err, store.ErrRejected) {
		err = p.runSingly(ctx, fresh)
	}
	if err == nil && more {
		return fail(http.StatusRequestEntityTooLarge, "the push is past the limit of %d new mutations; that many were applied, so push again", wire.Mutations)
	}
	return err
}

// runSingly finds out which mutations break a deferred constraint of the app's tables, and
// refuses those. They would otherwise block their client for good.
func (p push) runSingly(ctx context.Context, mutations []mutation) error {
	for i := range mutations {
		try := func(refusal error) error {
			return p.commit(ctx, func(b *batch) error {
				fresh, _, err := p.admit(b.tx, mutations[i:i+1])
				if err != nil {
					return err
				}
				return p.apply(ctx, b, fresh, refusal)
			})
		}
		err := try(nil)
		if errors.Is(err, store.ErrRejected) {
			err = try(err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// admit returns the mutations that are not replays, as many as one push may apply.
func (p push) admit(tx *store.Tx, mutations []mutation) (fresh []mutation, more bool, err error) {
	group, err := tx.Own(p.who.User, p.group)
	if err != nil {
		return nil, false, err
	}
	last := map[string]int64{}
	for _, m := range mutations {
		if _, known := last[m.ClientID]; !known {
			last[m.ClientID], err = tx.LastMutation(p.group, m.ClientID)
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

// apply runs mutations and advances their clients. If refuse is set, it refuses them instead.
func (p push) apply(ctx context.Context, b *batch, mutations []mutation, refuse error) error {
	last := map[string]int64{}
	var refusals []wire.Refusal
	for _, m := range mutations {
		refusal, fault := b.attempt(ctx, p.who, func(tx *Tx) error {
			if refuse != nil {
				return refuse
			}
			return p.runMutator(ctx, tx, m)
		})
		if fault != nil {
			return fault
		}
		if refusal != nil {
			refusals = append(refusals, wire.Refusal{ClientID: m.ClientID, ID: m.ID, Reason: p.reason(ctx, m.Name, refusal), Code: codeOf(refusal)})
		}
		last[m.ClientID], b.advanced = m.ID, true
	}
	return b.tx.Advance(p.group, last, refusals, p.age())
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
	case mutator == nil:
		return fmt.Errorf("the server has no mutator named %.80q", m.Name)
	default:
		return mutator.Run(ctx, tx, m.Args)
	}
}
