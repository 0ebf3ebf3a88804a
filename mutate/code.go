package mutate

import "errors"

// A Code is an error that keeps its identity on the way from a server's mutator to the
// client. Define each once, beside the mutators:
//
//	const ErrOverdrawn = mutate.Code("overdrawn")
//
// A mutator returns it, wrapped or not. [errors.Is] then finds it both in the error of a
// mutation that fails at once, and in that of one which the server refuses later.
type Code string

// Error returns the code.
func (c Code) Error() string { return string(c) }

// Err returns the error that has the code, or nil for the empty one.
func (c Code) Err() error {
	switch c {
	case "":
		return nil
	case notFound:
		return ErrNotFound
	case exists:
		return ErrExists
	}
	return c
}

const (
	notFound Code = "claimcache.not_found"
	exists   Code = "claimcache.exists"
)

// CodeOf returns the code in err's chain, or "" if it has none. [ErrNotFound] and
// [ErrExists] have codes of their own.
func CodeOf(err error) Code {
	code, found := errors.AsType[Code](err)
	switch {
	case found:
		return code
	case errors.Is(err, ErrNotFound):
		return notFound
	case errors.Is(err, ErrExists):
		return exists
	}
	return ""
}
