package cache

import (
	"errors"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/engine/adhoc"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/write"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/mutate"
)

// Conditions of the file.
var (
	// ErrBusy says that other writers have held the write lock for the whole [BusyTimeout].
	ErrBusy = sqlite.ErrBusy
	// ErrFull says that the disk is full. What is stored can still be read.
	ErrFull = sqlite.ErrFull
	// ErrReadOnly says that the file cannot be written, or was opened with [ReadOnly].
	ErrReadOnly = sqlite.ErrReadOnly
	// ErrDamaged says that the file is corrupt, or is not a database. It is left untouched.
	// See [Rebuild].
	ErrDamaged = sqlite.ErrDamaged
	// ErrForeign says that the file is another program's database. It is left untouched.
	ErrForeign = sqlite.ErrForeign
	// ErrFileGone fails a mutation, or another write to the outbox, once the file or its WAL has been
	// deleted or replaced. Close the [DB] and open it again.
	ErrFileGone = sqlite.ErrFileGone
	// ErrNewer says that a later release has written the file. It is left untouched.
	ErrNewer = sqlite.ErrNewer
)

// Conditions of a run or a claim.
var (
	// ErrClosed is returned after Close or Release.
	ErrClosed = sqlite.ErrClosed
	// ErrRevoked ends the runs and claims that [DB.Drop] or [DB.Purge] concerns.
	ErrRevoked = generation.ErrRevoked
	// ErrExpired says that a [Claim] is dead; see [ExpiredError]. A [Run] recovers
	// by itself and never returns it.
	ErrExpired = claim.ErrExpired
	// ErrFollower says that another run leads, so [Claim.Lead] cannot.
	ErrFollower = generation.ErrFollower
	// ErrFenced refuses a write whose [Term] is over.
	ErrFenced = generation.ErrFenced
	// ErrNotLoaded refuses a [Term.Commit] before the generation's first [Reset].
	ErrNotLoaded = generation.ErrNotLoaded
)

// Conditions of a read.
var (
	// ErrNotReady says that the stored rows are not known to be the whole answer. See
	// [NotReadyError].
	ErrNotReady = read.ErrNotReady
	// ErrNotFound says that there is no such row. That is known, not merely unloaded. It
	// is the value that a mutator's [mutate.Tx] returns too.
	ErrNotFound = mutate.ErrNotFound
	// ErrNoTable refuses a read that names no table, of a collection that has all its rows in named
	// ones. See [Collection.From].
	ErrNoTable = read.ErrNoTable
	// ErrNotSelect refuses a statement that [DB.SQL] does not run.
	ErrNotSelect = adhoc.ErrNotSelect
	// ErrInvalidOption says that a name or an option is out of range.
	ErrInvalidOption = errors.New("invalid option")
)

// Conditions of the outbox.
var (
	// ErrOutboxFull says that the outbox has reached its [OutboxLimit].
	ErrOutboxFull = outbox.ErrFull
	// ErrUnsent refuses a drop or a purge that would lose mutations. See [Force].
	ErrUnsent = outbox.ErrUnsent
	// ErrNoMutation says that a mutation has been discarded or is not in the outbox.
	ErrNoMutation = outbox.ErrNoMutation
	// ErrMutationState refuses to discard an accepted mutation, or to resend one that is
	// neither refused nor doubtful.
	ErrMutationState = outbox.ErrState
	// ErrStranded says that mutations wait for a server that the run does not talk to. See [Run.Move].
	ErrStranded = write.ErrStranded
	// ErrNoSender refuses a mutation on a run whose source cannot push and that has no [Send].
	ErrNoSender = write.ErrNoSender
)

// A RefusedError says that a mutation has been rolled back. Like the other error types it
// comes as a pointer. Under [errors.Is] it matches its Code. Its fields are:
//
//	ID       int64
//	Reason   string      // as the server or the app's API gave it
//	Code     mutate.Code // that the mutator or the Send function failed with, if any
//	Doubtful bool        // the server may or may not have applied it
type RefusedError = write.RefusedError

// A NotReadyError says why a read could not be answered in full. Under [errors.Is] it matches
// [ErrNotReady], Cause and Ended. Its fields are:
//
//	Collection string
//	Cause      error // the source's failure, or what else is in the way
//	Ended      error // the context's error, if that ended the wait
type NotReadyError = read.NotReadyError

// An ExpiredError says that a [Claim] is dead. It matches [ErrExpired].
type ExpiredError = claim.ExpiredError

// A LimitError says that input is past a limit. Sources and the authority return it too.
// Its fields are:
//
//	Limit string // what is limited, such as "row size"
//	Max   int
//	Unit  string // such as "bytes"
type LimitError = limit.Error
