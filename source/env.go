package source

import (
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"time"
)

// Env is what the app lends to a source. Only Credentials may be nil.
type Env struct {
	Client      *http.Client
	Credentials func(ctx context.Context) (Credentials, error)
	Clock       Clock
	Logger      *slog.Logger
	// SchemaVersion is the run's, for a protocol that tells its server.
	SchemaVersion int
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
