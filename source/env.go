package source

import (
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"time"
)

// Env is what the app lends to a source. Credentials may be nil, and so is Copy in a [Conn]
// that only pushes and for a [Sender].
type Env struct {
	Client      *http.Client
	Credentials func(ctx context.Context) (Credentials, error)
	Clock       Clock
	Logger      *slog.Logger
	// SchemaVersion is the run's, for a protocol that tells its server.
	SchemaVersion int
	// Copy is the generation that the [Conn] feeds.
	Copy Copy
}

// A Copy is one generation of one file. It serves a source whose server keeps something for each
// copy, such as the part of a log that the copy has yet to read. It works until [Conn.Close] returns.
type Copy interface {
	// Generation returns the generation's physical ID, which a copy of the file has too.
	Generation() string
	// Inventory tells the file from its copies, and says which generations still need their servers.
	Inventory(ctx context.Context) (Inventory, error)
	// Secure makes every commit so far survive a power cut, and returns the token of the last.
	// Only that may be acknowledged to a server: the token of a request may never be committed.
	Secure(ctx context.Context) (token []byte, err error)
}

// An Inventory names the copies in one file.
type Inventory struct {
	// File is the same in every process that opens the file, and differs for a copy of the file.
	File string
	// Needed has the physical ID of each generation that is claimed, and of the head that a source
	// claimed last in each collection and scope.
	Needed []string
}

// Credentials are added to each request to the source's own host. They are never
// stored, logged or put in an error.
type Credentials struct {
	Header http.Header
	Query  url.Values
}

// A Clock tells wall time. The clocks of github.com/benbjohnson/clock fit.
type Clock interface {
	Now() time.Time
	After(d time.Duration) <-chan time.Time
}
