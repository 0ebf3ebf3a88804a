package source

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/claimcache/claimcache/query"
)

var (
	// ErrPermanent marks a failure that retrying cannot mend. See [Permanent].
	ErrPermanent = errors.New("retrying cannot mend this")

	// ErrIncompatible says that the stored token or rows can no longer be trusted.
	// The run moves to a new, empty generation.
	ErrIncompatible = errors.New("the stored copy is incompatible with its source")

	// ErrTooManySubsets from a pull or a load says that the server will not follow so many
	// subsets at once. The engine evicts idle ones and asks again. When none is left, it fails
	// the subset that was being loaded, or else the newest. A subset that is too large even by
	// itself should get a [Permanent] error from Load instead, which costs the others nothing.
	ErrTooManySubsets = errors.New("the server will follow no more subsets; close some live queries, or use fewer and wider ones")

	// ErrUnprovable says that the copy follows its server, but the source has no way to show that it
	// has caught up. See [Result.Unprovable].
	ErrUnprovable = errors.New("the source cannot prove that the copy is up to date")

	// ErrMalformed says that a response or a file is not what the source should
	// send: cut off, not JSON, or with a row that has no key.
	ErrMalformed = errors.New("malformed data")
)

// Permanent returns err, marked so that it is [ErrPermanent] too. The leader reports
// it and resigns. Every other failure is retried with backoff.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{err}
}

type permanent struct{ error }

func (p permanent) Unwrap() []error { return []error{p.error, ErrPermanent} }

// A SubsetError from a pull or a load says that the server no longer serves some of the request's
// Subsets. The engine drops them with their rows, and asks again without them. One that is still
// demanded is then loaded anew, and its readers get the error of that load.
type SubsetError struct {
	Subsets []query.Query
	Err     error
}

// Error gives the reason.
func (e *SubsetError) Error() string { return fmt.Sprintf("a subset is no longer served: %v", e.Err) }

// Unwrap returns Err.
func (e *SubsetError) Unwrap() error { return e.Err }

// An HTTPError is a response whose status is a failure.
type HTTPError struct {
	Status  int
	URL     string // without credentials
	Message string // the start of what the server said, safe to print
	// RetryAfter is how long the server has asked to be left alone, as with [Result.Pause].
	RetryAfter time.Duration
}

// Error gives the URL, the status and the message.
func (e *HTTPError) Error() string {
	text := fmt.Sprintf("%s answered %d %s", e.URL, e.Status, http.StatusText(e.Status))
	if e.Message != "" {
		text += ": " + e.Message
	}
	return text
}

// Is makes a status [ErrPermanent] if it blames the request. No status does if the server has
// said when to try again.
func (e *HTTPError) Is(target error) bool {
	switch e.Status {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooEarly, http.StatusTooManyRequests:
		return false
	default:
		return target == ErrPermanent && e.Status/100 == 4 && e.RetryAfter <= 0
	}
}
