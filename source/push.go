package source

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/claimcache/claimcache/mutate"
)

// A Pusher is a [Conn] of a protocol that numbers each client's mutations, and whose
// pulls say how far the server has got. Its source sets [Info.PushBatch]. The engine
// opens a Conn of its own for pushing. A source that refetches is never pulled, so it
// cannot push.
type Pusher interface {
	// Push sends mutations in order. They are of one client, unless the source has
	// [Info.Groups], and each client's numbers follow one another. It confirms nothing: the
	// engine pulls next, and sends again what stays unconfirmed. After a timeout or an
	// [HTTPError] with status 413 it sends fewer, and it refuses one that is too large alone.
	Push(ctx context.Context, batch []Mutation) (PushResult, error)
}

// A Sender is a [Source] of a protocol that takes rows, not named mutations. The engine
// stores the rows that each mutation was made on, and never runs its mutator again.
type Sender interface {
	// OpenSender returns the function that delivers mutations, one at a time, in order and
	// at least once. An error from that is retried, unless it is [Permanent], which refuses
	// the mutation. OpenSender does no network I/O.
	OpenSender(env Env) (send func(context.Context, Mutation) (Receipt, error), err error)
}

// An Edit is what a mutation did to one row. Nil stands for no row, so both states are nil
// if it patched or deleted a row that was not stored.
type Edit struct {
	Table, Key string
	// Before is the row that reads showed when the mutation was made, with the effects of
	// earlier mutations. Only the rolling back of one of those changes it.
	Before json.RawMessage
	After  json.RawMessage
}

// A Mutation is one entry of the outbox, exactly as it is stored.
type Mutation struct {
	// Key is unique to the mutation and the same in every attempt to send it.
	Key  string
	Name string
	Args json.RawMessage
	// Edits has an entry for each row that it wrote. Only a [Sender] gets them.
	Edits []Edit
	// Attempted tells a [Sender] that this file has tried to send it before, so the server may have it.
	Attempted bool
	// Client names who made it to the server, and Number counts that client's mutations from 1.
	// Each opening of the file is a new client, so two copies of a file never share a number.
	// A process that has been paused for over 5 s, and so may be a clone, is a new one too.
	Client string
	Number int64
	// Group names the outbox, and is the same for all its clients.
	Group string
	// Token is the one that is stored with the sending run's rows, or nil. Only a [Pusher] gets
	// it, for a protocol in which a push must resume the stream.
	Token []byte
	// SchemaVersion is that of the run that made it.
	SchemaVersion int
	CreatedAt     time.Time
	// Void says that the app has discarded it after an attempt to send it, or that it
	// cannot be pushed. It has no name or arguments, and only a [Pusher] gets one: the
	// server must still use up its number.
	Void bool
}

// A PushResult is what a server said to a push.
type PushResult struct {
	// Refused lists mutations that the server will never apply, and whose numbers it has
	// used up.
	Refused []Refusal
}

// A Refusal is a server's reason for not applying one of a client's mutations.
type Refusal struct {
	Number int64
	Reason string
	// Code is the [mutate.Code] that the server's mutator failed with, if any.
	Code mutate.Code
	// Client is set by a source with [Info.Groups].
	Client string
}

// A Receipt says how to tell that a write which the app's own API or a [Sender] has
// delivered has come back through the source. With the zero value, a fetch begun
// afterwards has it.
type Receipt struct {
	// Transaction is the ID of the Postgres transaction that made the write.
	Transaction uint64
	// Match reports whether a change is the write's. It gets whole rows as puts, and deletes.
	// A match confirms every earlier mutation too, so it suits only a stream that keeps their order.
	Match func(Change) bool
}

// ErrBadMutation from a push says that the server turns the batch down for what is in it.
// As after a 413, the engine sends fewer, and refuses one that is turned down alone.
var ErrBadMutation = errors.New("the server will not take a mutation")

// ErrForgotten from a pull or a push says that the server no longer knows the client or
// has gone backwards. The outbox takes a new client name. Mutations that may already have
// been applied are handed to the app, and the rest are sent under that name.
var ErrForgotten = errors.New("the server has forgotten this client")
