package cache

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/write"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// Mutators names the mutators that the run can run again when the rows under a pending
// mutation change. Without its mutator a mutation keeps its last effects, and is still sent.
func Mutators(mutators ...mutate.Mutator) Option {
	return func(s *settings) {
		s.mutators = append(s.mutators, mutators...)
		for _, m := range mutators {
			s.err = cmp.Or(s.err, write.CheckMutator(m))
		}
	}
}

// Send sets how mutations reach the app's own API, for a source that only reads, such as
// Electric or a poll. send gets them one at a time, in order. An error is retried with
// backoff, unless it is [source.Permanent], which refuses the mutation. A call that takes over 45
// seconds is cancelled and made again, with twice the time.
//
// Delivery is at least once. It is exactly once only if the API honours the mutation's Key.
func Send(send func(context.Context, source.Mutation) (source.Receipt, error)) Option {
	return func(s *settings) { s.send = send }
}

// OutboxLimit bounds the mutations in the outbox, refused ones included. The default is 100,000.
func OutboxLimit(n int) Option { return func(s *settings) { s.outboxLimit = n } }

// Force lets [DB.Drop] and [DB.Purge] delete mutations that have not been sent.
func Force() Option { return func(s *settings) { s.force = true } }

// Mutate runs a mutator and returns its mutation's ID. By then the mutation is on disk,
// and its effects show in every read of the collection, in every process. It is sent when
// it can be. If the mutator returns an error or panics, nothing changes.
func (r *Run) Mutate(ctx context.Context, call mutate.Call) (id int64, err error) {
	return r.run.Writer().Mutate(ctx, call)
}

// WaitConfirmed returns once the source's rows that reflect a mutation are visible to the
// run. It returns a [RefusedError] if the mutation has been rolled back. A wait that ends
// in any other way leaves the mutation in the outbox.
//
// Sending is retried whatever its failure, so the wait goes on through a 401 too, and wraps
// that failure when ctx ends. [Status] has it meanwhile.
func (r *Run) WaitConfirmed(ctx context.Context, id int64) error {
	return r.run.Writer().WaitConfirmed(ctx, id)
}

// WaitAllConfirmed returns once every mutation that was in the run's outbox at the call, from
// whichever process, is confirmed or rolled back. Call it before an exit or a [DB.Purge].
// A rollback is no error here: [DB.Mutations] lists those that are [Refused] or [Doubtful].
// If mutations for another server are waiting as well, it then returns [ErrStranded].
func (r *Run) WaitAllConfirmed(ctx context.Context) error {
	return r.run.Writer().WaitAllConfirmed(ctx)
}

// Move puts a mutation that was made for another server at the end of the run's outbox, under a
// new ID. See [Mutation.Stranded]. If it has been attempted, that server may have applied it too.
func (r *Run) Move(ctx context.Context, id int64) (newID int64, err error) {
	return r.run.Writer().Move(ctx, id)
}

// A MutationState is how far a mutation has got. A confirmed one has left the outbox.
type MutationState string

const (
	// Pending is waiting to be sent, or to be answered.
	Pending MutationState = "pending"
	// Accepted has reached the server, and is waiting to come back in the source's rows.
	Accepted MutationState = "accepted"
	// Refused has been rolled back. It stays until the app discards or resends it.
	Refused MutationState = "refused"
	// Doubtful was sent to a server that has since forgotten this client, so it may or may
	// not have been applied. It has been rolled back, and stays as a refused one does.
	Doubtful MutationState = "doubtful"
)

// A Mutation is an entry of the outbox.
type Mutation struct {
	ID        int64           `json:"id"`
	Name      string          `json:"name"`
	Args      json.RawMessage `json:"args"`
	State     MutationState   `json:"state"`
	Reason    string          `json:"reason,omitempty"` // why it is refused or doubtful
	CreatedAt time.Time       `json:"created_at"`
	// Code is that of its refusal, if the server's mutator or the Send function gave one.
	Code mutate.Code `json:"code,omitempty"`
	// Rows lists the rows that it writes, or wrote before it was rolled back.
	Rows []RowID `json:"rows,omitempty"`
	// Identity names its server. Only a run on the same one sends it, whatever that run selects.
	Identity string `json:"identity"`
	// Stranded says that the collection has since been synced from another server. The mutation
	// waits until a run on its own server sends it, or the app calls [Run.Move] or [DB.Discard].
	Stranded bool `json:"stranded,omitempty"`
}

// A RowID names a row. Its fields are:
//
//	Table, Key string
type RowID = outbox.Row

// Mutations lists the outbox of a collection in a [Scope], oldest first for each server.
// It needs no run.
func (db *DB) Mutations(ctx context.Context, collection string, options ...Option) ([]Mutation, error) {
	s, err := resolve(collection, options)
	if err != nil {
		return nil, err
	}
	all := []Mutation{}
	err = db.store.DB.Read(ctx, func(tx *sqlite.Tx) error {
		boxes, err := outbox.OfCollection(tx, s.Fingerprint.Collection, s.Fingerprint.Scope, wall.Now(db.store.Clock))
		for _, box := range boxes {
			if err == nil {
				all, err = appendMutations(all, box)
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

func appendMutations(all []Mutation, box outbox.Box) ([]Mutation, error) {
	stored, err := box.List()
	if err != nil {
		return nil, err
	}
	touched, err := box.Touched(stored)
	if err != nil {
		return nil, err
	}
	inUse, err := box.InUse()
	for _, m := range stored {
		state := MutationState(m.State)
		if m.State == outbox.Seen { // by one generation, and another has yet to
			state = Accepted
		}
		all = append(all, Mutation{
			ID: m.ID, Name: m.Name, Args: m.Args, State: state, Reason: m.Reason, CreatedAt: m.CreatedAt.Time,
			Code: m.Code, Rows: touched[m.ID], Identity: box.Server, Stranded: !inUse,
		})
	}
	return all, err
}

// Discard takes a mutation that is not accepted out of the outbox, and rolls it back. If
// an attempt to send it has been made, the server may have applied it all the same.
func (db *DB) Discard(ctx context.Context, id int64) error {
	return db.store.Decide(ctx, id, outbox.Box.Discard)
}

// Resend puts a refused or doubtful mutation at the end of the outbox, under a new ID and
// key. Its effects show once a run that has its mutator has run that again.
func (db *DB) Resend(ctx context.Context, id int64) (newID int64, err error) {
	err = db.store.Decide(ctx, id, func(box outbox.Box, m outbox.Mutation) (err error) {
		newID, err = box.Resend(&db.store.Author, m)
		return err
	})
	if err != nil {
		return 0, err
	}
	return newID, nil
}
