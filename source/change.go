package source

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/claimcache/claimcache/internal/base/rowjson"
)

// An Op is what a [Change] does to its row.
type Op uint8

const (
	// Put stores the row, in place of any row under its key.
	Put Op = iota
	// Patch replaces the top-level fields that it names. Null is a value, and a
	// nested object is replaced whole. The row must exist.
	Patch
	// Delete removes the row, if there is one.
	Delete
)

// A Change is one write to the row under (Table, Key).
type Change struct {
	Op    Op
	Table string // empty in a collection with one table
	Key   string
	Value json.RawMessage // a JSON object; unused by Delete, optional for Patch

	// Meta is the source's own note on the row, which queries do not see. Holders
	// names the tags or buckets that keep it. A Patch leaves each as it is if nil.
	Meta    []byte
	Holders []string
}

// A Row is a stored row with everything that its changes gave it.
type Row struct {
	Table   string
	Key     string
	Value   json.RawMessage
	Meta    []byte
	Holders []string
}

// The faults of a change. Each comes inside a [RowError].
var (
	// ErrInvalidRow says that a value is not a JSON object, or a key is not text.
	ErrInvalidRow = rowjson.ErrInvalid
	// ErrAbsentRow says that a patch names a row that is not stored.
	ErrAbsentRow = errors.New("a patch names a row that is not there")
	// ErrDuplicateKey says that a whole data set lists a key twice.
	ErrDuplicateKey = errors.New("another row has the same key; choose key fields that are unique")
)

// A RowError says which row a change was refused for.
type RowError struct {
	Table, Key string
	Err        error
}

// Error names the row and its fault.
func (e *RowError) Error() string {
	if e.Table == "" {
		return fmt.Sprintf("the row with key %.80q: %v", e.Key, e.Err)
	}
	return fmt.Sprintf("the row with key %.80q in table %.80q: %v", e.Key, e.Table, e.Err)
}

// Unwrap returns Err.
func (e *RowError) Unwrap() error { return e.Err }
