package zero

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// These come with [source.ErrPermanent], and the outbox is kept.
var (
	// ErrVersion says that the server does not speak this version of the protocol.
	ErrVersion = errors.New("the server does not support this version of Zero's protocol")
	// ErrQuery says that the API server has refused a named query.
	ErrQuery = errors.New("the server refuses the named query")
)

// errTooLarge says that the server has closed the socket at a frame of this client's.
var errTooLarge = errors.New("a message is larger than zero-cache takes")

// A queryError is the refusal of one query. The socket and the other queries go on.
type queryError struct {
	hash, name, reason string
	crowded            bool // the group has too many queries
}

func newQueryError(put zerowire.QueryOp, e zerowire.QueryError, client *fetch.Client) *queryError {
	return &queryError{put.Hash, put.Name, client.Summary(e.Message), codeOf(e.Details, client.Printable) == zerowire.TooManyQueries}
}

func (e *queryError) Error() string   { return fmt.Sprintf("%v %q: %s", ErrQuery, e.name, e.reason) }
func (e *queryError) Unwrap() []error { return []error{ErrQuery, source.ErrPermanent} }

// codeOf returns the code in the details of a refusal, or "".
func codeOf(details json.RawMessage, printable func(string) string) mutate.Code {
	return mutate.Code(printable(gjson.GetBytes(details, zerowire.CodeDetail).Str))
}

// A serverError is the reason for which the server has closed the socket.
type serverError struct {
	said zerowire.Error
	text string // safe to print
}

func newServerError(e zerowire.Error, client *fetch.Client) *serverError {
	return &serverError{e, client.Summary(fmt.Sprintf("%s: %s", e.Kind, e.Message))}
}

func (e *serverError) Error() string { return "zero-cache says " + e.text }

// said returns what the server said, if err is of one of the kinds.
func said(err error, kinds ...zerowire.Kind) (zerowire.Error, bool) {
	if e, ok := errors.AsType[*serverError](err); ok && slices.Contains(kinds, e.said.Kind) {
		return e.said, true
	}
	return zerowire.Error{}, false
}

func hasKind(err error, kinds ...zerowire.Kind) bool {
	_, ok := said(err, kinds...)
	return ok
}

// rejectsToken reports whether other credentials may mend err.
func rejectsToken(err error) bool {
	e, _ := said(err, zerowire.TransformFailed, zerowire.PushFailed)
	return e.Status == http.StatusUnauthorized || e.Status == http.StatusForbidden ||
		hasKind(err, zerowire.Unauthorized, zerowire.AuthInvalidated) || retry.HasStatus(err, http.StatusUnauthorized)
}

// moved returns what the server said, if it has asked for a reconnect.
func moved(err error) (zerowire.Error, bool) {
	return said(err, zerowire.Rehome, zerowire.Rebalance, zerowire.ServerOverloaded)
}

// passing reports whether err ends only one socket, so that another may well work at once.
func passing(err error) bool {
	e, asked := moved(err)
	return asked && e.MinBackoff <= 0 && e.Kind != zerowire.ServerOverloaded ||
		errors.Is(err, errClosed) || errors.Is(err, fetch.ErrIdle) || errors.Is(err, errUnread)
}

// A statusError is a server's error that means what an HTTP status does.
type statusError struct {
	error
	status *source.HTTPError
}

func (e statusError) Unwrap() []error { return []error{e.error, e.status} }

// explain returns err as the engine must see it to take the right step. It retries any other
// error, such as Internal or a failure of the API server, after a pause.
func (c *conn) explain(err error) error {
	e, ok := errors.AsType[*serverError](err)
	if !ok {
		return err
	}
	like := func(err error, status int, wait time.Duration) error {
		return statusError{err, &source.HTTPError{Status: status, URL: fetch.Identity(c.base), Message: e.text, RetryAfter: wait}}
	}
	if rejectsToken(err) {
		return like(fmt.Errorf("the token is not accepted for the user ID %q: %w", c.user, err), http.StatusUnauthorized, 0)
	}
	switch e.said.Kind {
	case zerowire.ClientNotFound, zerowire.InvalidBaseCookie:
		return fmt.Errorf("%w: %w", source.ErrForgotten, err)
	case zerowire.VersionNotSupported:
		return source.Permanent(fmt.Errorf("%w, %d; it takes zero-cache 1.6 or later: %w", ErrVersion, zerowire.TextVersion, err))
	case zerowire.SchemaVersionNotSupported:
		return source.Permanent(fmt.Errorf("%w: %w", ErrKeys, err))
	case zerowire.InvalidConnectionRequest, zerowire.InvalidMessage, zerowire.InvalidPush:
		return source.Permanent(err)
	case zerowire.Rehome, zerowire.Rebalance, zerowire.ServerOverloaded:
		wait := min(e.said.MinBackoff, float64(retry.LongestAsked.Milliseconds()))
		return like(err, http.StatusServiceUnavailable, time.Duration(wait)*time.Millisecond)
	case zerowire.PushFailed:
		if e.said.Status == http.StatusRequestEntityTooLarge {
			return like(err, e.said.Status, 0)
		}
	default:
	}
	return err
}
