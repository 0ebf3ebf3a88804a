package authority

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/mutate"
)

// A quotingError is an app's error whose text has the driver's in it, wrapped or not.
type quotingError struct{ error }

func (e quotingError) Unwrap() error { return e.error }

// markQuoting marks refusal if it repeats one of the errors that the driver gave.
func markQuoting(refusal error, driverErrors []error) error {
	if slices.ContainsFunc(driverErrors, func(err error) bool { return strings.Contains(refusal.Error(), err.Error()) }) {
		return quotingError{refusal}
	}
	return refusal
}

// fromDatabase reports whether err has a driver's message. That may tell of the app's tables, of
// other users' rows, or of where the database is.
func (s *Server) fromDatabase(err error) bool {
	var otherDriver interface{ SQLState() string }
	text := err.Error()
	return s.db.Classify(err) != store.None || errors.As(err, new(quotingError)) || errors.As(err, &otherDriver) ||
		strings.HasPrefix(text, "sql: ") || strings.Contains(text, ": sql: ") // as all of database/sql's errors begin
}

// passing reports whether the app's function may succeed if it is called again.
func (s *Server) passing(err error) bool {
	return errors.Is(err, ErrTemporary) || s.db.Classify(err) == store.Passing
}

// reason returns what a client may be told of the error of the mutator or the query with a name.
func (s *Server) reason(ctx context.Context, name string, err error) string {
	if crash, ok := errors.AsType[*mutate.PanicError](err); ok {
		reference := s.report(ctx, "a mutator panicked", slog.String("name", name), slog.Any("error", err), slog.String("stack", string(crash.Stack)))
		return "the server failed while it ran this " + reference
	}
	if s.fromDatabase(err) {
		reference := s.report(ctx, "the database turned down a statement of the app's", slog.String("name", name), slog.Any("error", err))
		return cmp.Or(codeOf(err), "the server's database did not accept this") + " " + reference
	}
	return clip(err.Error())
}

// report logs what a client must not see, and returns the words by which to find it in the log.
func (s *Server) report(ctx context.Context, message string, attrs ...slog.Attr) string {
	reference := rand.Text()[:10]
	s.config.Logger.LogAttrs(ctx, slog.LevelError, message, append(attrs, slog.String("reference", reference))...)
	return "(reference " + reference + ")"
}

// codeOf returns a refusal's code, unless it could not reach the client unchanged.
func codeOf(err error) string {
	if code := string(mutate.CodeOf(err)); clip(code) == code {
		return code
	}
	return ""
}

// clip makes text fit to be a reason.
func clip(text string) string {
	return cmp.Or(strings.ToValidUTF8(text[:min(len(text), wire.ReasonBytes)], ""), "no reason was given")
}
