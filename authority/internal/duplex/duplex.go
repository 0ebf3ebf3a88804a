// Package duplex is what an authority offers to a protocol that keeps a connection open to each client,
// and sends it patches unasked.
package duplex

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// The errors that are the client's to know. Any other is for [Server.Explain].
var (
	ErrCredentials  = errors.New("the server does not accept these credentials")
	ErrOtherUser    = errors.New("the client group belongs to another user")
	ErrUnknownGroup = errors.New("the server does not know this client group")
	ErrCookie       = errors.New("the cookie was not given to this client group, or the server has gone backwards since")
	ErrNoSchema     = errors.New("a new client group must send its schema")
	ErrOtherSchema  = errors.New("the client group has another schema; a new schema needs a new group")
	ErrSchemaLost   = errors.New("the server has dropped this client group's schema, which was long unused; connect a new client with the same schema to bring it back")
	ErrGap          = errors.New("a mutation is not its client's next")
	// ErrUnfit is for a [Patch] to wrap. It refuses the queries that have the row, and no others.
	ErrUnfit = errors.New("a row does not fit the client's schema")
)

// A Door is embedded in the public server, so that its packages can reach a [Server] and its users cannot.
type Door struct{ server Server }

// NewDoor returns the door to s.
func NewDoor(s Server) Door { return Door{s} }

func (d Door) open() Server { return d.server }

// Open returns the server behind a door.
func Open(door interface{ open() Server }) Server { return door.open() }

// A Server is one replica of an authority.
type Server interface {
	// Connect returns a client of a group, whose caller r names. It is for one goroutine, and must be closed.
	Connect(r *http.Request, group string) (c Client, user string, err error)
	// Signals reports whether the store carries notes by itself. If not, each is a write, and waits for Collect.
	Signals() bool
	// Tell sends a note to the other replicas.
	Tell(ctx context.Context, note []byte) error
	// Collect hears the notes that wait in the store, unless it has done so within some time.
	Collect(ctx context.Context, within time.Duration) error
	// Hear adds a hearer. News of commits waits for its methods.
	Hear(h Hearer)
	// Look finds the commits of other processes, if the store does not tell of them. It never waits.
	Look()
	// Explain logs a fault, and returns what a client may be told of it.
	Explain(ctx context.Context, fault error) string
	Clock() source.Clock
	// Stopped is closed when the server is.
	Stopped() <-chan struct{}
}

// A Hearer takes the notes of other replicas.
type Hearer interface {
	Heard(note []byte)
	// Missed says that some may have been lost.
	Missed()
}

// A Client is one connection. Its credentials are checked again in each pull and push.
type Client interface {
	// SignIn replaces the request that names the caller, who must stay the same user.
	SignIn(r *http.Request) error
	// Resume checks a client's cookie, which may be empty, and stores a new group's schema. It comes before any pull.
	Resume(ctx context.Context, client, cookie string, schema []byte) (Held, error)
	// Pull writes the patch from a cookie to the answers of some calls. It may fail with [Refusals].
	Pull(ctx context.Context, p Pull, patch Patch) (Pulled, error)
	// Push applies at most [wire.Mutations] mutations, and skips replays.
	Push(ctx context.Context, mutations []wire.Mutation) error
	// Woken has a value once a commit has concerned the last pull's calls, or the group's mutations.
	Woken() <-chan struct{}
	Close()
}

// Held is what a client has from earlier connections.
type Held struct {
	Schema   []byte
	Notes    []string       // of the calls that its cookie was given for, unless the next patch will clear
	Refusals []wire.Refusal // all that are kept for its group
	// Unexplained is the client's last mutation that may have been refused though Refusals lacks it.
	Unexplained int64
}

// A Pull asks for a patch.
type Pull struct {
	Cookie string
	Calls  []Call
	// Adapt returns the query that has the same answer here as q has in the client. It is the same in every pull.
	Adapt func(q query.Query) query.Query
	// Renew asks for a higher cookie, even if nothing has changed.
	Renew bool
}

// A Call is a named query.
type Call struct {
	Name string
	Args json.RawMessage
	// Note is one line of text, which the cookie keeps.
	Note string
}

// A Patch takes rows in their stored form.
type Patch interface {
	// Clear comes first, if at all.
	Clear()
	Put(table, key string, row []byte) error
	// Delete gets the row as the client has it.
	Delete(table, key string, row []byte) error
	// Check returns the [ErrUnfit] that Put would, and changes nothing.
	Check(table, key string, row []byte) error
}

// Pulled is where a patch ends.
type Pulled struct {
	Cookie string
	wire.Progress
}

// Refusals says why some of a pull's calls cannot be answered, by their indexes.
type Refusals map[int]Refusal

// A Refusal is of one call.
type Refusal struct {
	Cause  Cause
	Reason string // which the client may be told
}

// A Cause says what a [Refusal] tells of the call's rows.
type Cause int

// The causes.
const (
	Denied  Cause = iota // the app's function gives this user no such query
	Broken               // it has rows, but they cannot be sent
	Unfit                // likewise, for [ErrUnfit]
	Passing              // it may be answered later
)

// Error counts them.
func (r Refusals) Error() string { return fmt.Sprintf("%d queries are refused", len(r)) }
