package source

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

var (
	// ErrPermanent marks a failure that retrying cannot mend. See [Permanent].
	ErrPermanent = errors.New("retrying cannot mend this")

	// ErrIncompatible says that the stored token or rows can no longer be trusted.
	// The run moves to a new, empty generation.
	ErrIncompatible = errors.New("the stored copy is incompatible with its source")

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
