package postgres

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/source"
)

// PostgreSQL's error codes. Those of two characters are whole classes.
const (
	unsupported           = "0A"
	badData               = "22"
	brokenConstraint      = "23"
	badLogin              = "28"
	noDatabase            = "3D"
	badStatement          = "42"
	insufficientPrivilege = "42501"
	undefinedTable        = "42P01"
	undefinedObject       = "42704"
	tooManyConnections    = "53300"
	noFreeSlot            = "53400"
	tooComplex            = "54"
	wrongState            = "55"
	notAccepting          = "57P03" // the server is starting or shutting down
	raised                = "P0"
)

func hasCode(err error, codes ...string) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(failure.Code, code) })
}

func permanentIf(err error, codes ...string) error {
	if hasCode(err, codes...) {
		return source.Permanent(err)
	}
	return err
}

// A connectError has on one line what pgx says of each attempt to connect.
type connectError struct{ error }

func (c connectError) Error() string { return strings.ReplaceAll(c.error.Error(), "\n\t", " ") }

func (c connectError) Unwrap() error { return c.error }

// A SetupError says that something is missing on the server.
type SetupError struct {
	Problem string
	// Statement is the SQL that mends it. An administrator or the table's owner may have to run it.
	Statement string
}

// Error gives the problem and the statement.
func (e *SetupError) Error() string { return e.Problem + "; to mend that, run: " + e.Statement }

// setupError is for what may also mend itself, or must not refuse a write.
func setupError(problem, statement string, args ...any) error {
	return &SetupError{problem, fmt.Sprintf(statement, args...) + ";"}
}

func missing(problem, statement string, args ...any) error {
	return source.Permanent(setupError(problem, statement, args...))
}

func unfit(format string, args ...any) error { return source.Permanent(fmt.Errorf(format, args...)) }

// An unfitTable is the error for a table that cannot be copied as it is.
type unfitTable struct{ error }

func (u unfitTable) Unwrap() error { return u.error }

// A restart says that the copy cannot go on from its token, and needs a new slot.
type restart struct {
	reason string
	// diverged says that the server's history is not the one that the copy has followed.
	diverged bool
}

func (r *restart) Error() string { return "the copy keeps having to start over: " + r.reason }

func diverged() error {
	return &restart{reason: "the server has been restored, promoted or replaced", diverged: true}
}

func quote(name string) string { return pg.Quote(name) }
