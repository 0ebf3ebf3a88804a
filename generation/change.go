package generation

import "encoding/json"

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
