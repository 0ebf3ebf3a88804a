package soak

// A Kind says how writers use a key.
type Kind int

// The kinds of key.
const (
	Contended Kind = iota // writers append their IDs to it, and try again after a conflict
	Unique                // one writer creates it, and may delete it
	Lifecycle             // writers edit, delete and recreate it, and never try again
)

// A Result is what a writer learned of its write.
type Result int

// The results.
const (
	Unknown   Result = iota // the answer was lost, so the write may or may not have happened
	Committed               // it was acknowledged
	Conflict                // it was refused, and changed nothing
	Hung                    // no answer came in time, which is otherwise Unknown
)

// An Outcome is one attempt at a conditional write.
type Outcome struct {
	// ID names the operation, and is the last of the IDs that a put stores. A retry has the same.
	ID     int64
	Kind   Kind
	Key    string
	Delete bool
	// Base is the revision that it was to replace, and Revision the one that it made, if Committed.
	Base, Revision int64
	Result         Result
}

// A Record is what a read found. The zero value is "not found".
type Record struct {
	Revision int64
	Deleted  bool
	IDs      []int64
}

// A Read is one replica's last word on a key, once all are up and the writers are done.
type Read struct {
	Replica int
	Key     string
	// Raw shows a tombstone, and Normal does not.
	Normal, Raw Record
}
