// Package wire reads the responses of Electric's shape protocol, in one pass and
// in bounded memory.
package wire

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
)

// A Kind says what a [Message] is.
type Kind uint8

// The kinds. Those that a later server may add are Unknown.
const (
	Unknown Kind = iota
	Insert
	Update
	Delete
	UpToDate
	MustRefetch
	SnapshotEnd
	MoveIn
	MoveOut
)

// A Message is one element of a response.
type Message struct {
	Kind Kind

	Key string // of the decoded key columns: Electric's own differs between snapshot and log
	Row []byte // valid until the next message
	// Partial says that the row lacks some column.
	Partial bool

	Transactions []uint64 // cut to 32 bits; empty in a snapshot
	Tags         []string
	RemovedTags  []string
	Active       []bool
	Patterns     []Pattern

	LSN      Number // how far the server has read, on UpToDate
	Snapshot Snapshot
}

// A Pattern picks the rows that have a tag with Value at position Pos.
type Pattern struct {
	Pos   int    `json:"pos"`
	Value string `json:"value"`
}

// A Snapshot says which transactions a query saw.
type Snapshot struct {
	Min        Number   `json:"xmin"`
	Max        Number   `json:"xmax"`
	InProgress []Number `json:"xip_list,omitempty"`
	LSN        Number   `json:"database_lsn,omitempty"`
}

// Holds reports whether the snapshot saw a transaction, given its 64-bit ID.
func (s Snapshot) Holds(id uint64) bool {
	return id < uint64(s.Max) && !slices.Contains(s.InProgress, Number(id))
}

// Covers reports whether s saw all that other did. While Max stands still,
// transactions can only leave InProgress.
func (s Snapshot) Covers(other Snapshot) bool {
	return s.Max > other.Max || s.Max == other.Max && len(s.InProgress) <= len(other.InProgress)
}

// Widen returns the 64-bit transaction ID nearest to near that has id's low 32 bits.
func Widen(id, near uint64) uint64 {
	wide := int64(near) + int64(int32(uint32(id)-uint32(near)))
	if id > math.MaxUint32 || wide < 0 {
		return id
	}
	return uint64(wide)
}

// A Number is an integer that may be sent in quotes.
type Number uint64

// UnmarshalJSON reads either spelling.
func (n *Number) UnmarshalJSON(text []byte) error {
	var digits json.Number
	if err := json.Unmarshal(text, &digits); err != nil || digits == "" {
		return err
	}
	value, err := strconv.ParseUint(string(digits), 10, 64)
	*n = Number(value)
	return err
}

// An Offset is a place in a shape's log. [slices.Compare] orders two.
type Offset []uint64

// ParseOffset reads the electric-offset header.
func ParseOffset(text string) (Offset, error) {
	lsn, op, _ := strings.Cut(text, "_")
	major, err := strconv.ParseUint(lsn, 10, 64)
	minor := uint64(math.MaxUint64)
	if err == nil && op != "inf" {
		minor, err = strconv.ParseUint(op, 10, 64)
	}
	if err != nil {
		return nil, jsonstream.Malformed("%.40q is not an offset in Electric's log", text)
	}
	return Offset{major, minor}, nil
}
