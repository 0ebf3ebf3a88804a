// Package limit states how large input may be.
package limit

import "fmt"

// The limits on one row.
const (
	RowBytes = 16 << 20
	KeyBytes = 4 << 10
	Nesting  = 500
)

// An Error reports input past a limit.
type Error struct {
	Limit string // what is limited, such as "row size"
	Max   int
	Unit  string
}

func (e *Error) Error() string {
	return fmt.Sprintf("past the %s limit of %d %s", e.Limit, e.Max, e.Unit)
}

// Row returns the error for a row that is too long.
func Row() error { return &Error{"row size", RowBytes, "bytes"} }

// Key returns the error for a key or a name that is too long.
func Key() error { return &Error{"key size", KeyBytes, "bytes"} }

// Depth returns the error for JSON that is nested too deeply.
func Depth() error { return &Error{"JSON nesting", Nesting, "levels"} }
