// Package history judges what was recorded of an authority and its clients. Its checkers
// are pure functions, and it imports nothing that they judge.
//
// The workload is list-append: a row is a list, and a transaction adds its own ID to some
// lists. So a result says which transactions it reflects. A cache may lag, so a result is
// right if it is any state that the authority has had, and no older than what came before it.
//
// The order of commits comes from the authority's journal, and never from a clock.
package history

// A Stamp numbers an event in the one process that records a run. That one stamp is below
// another says only that the recorder heard of the first before it caused the second.
// Zero means never.
type Stamp int64

// Rows holds lists of transaction IDs by key. A key's first byte is its shelf, which is what
// a permission shows or hides.
type Rows map[string][]int

// A History is the evidence of one run. What the authority did, what clients saw, and how
// queries were answered are kept apart, so that lag is not taken for an anomaly.
type History struct {
	Txns      map[int]Txn // by ID
	Authority Authority
	Sessions  []Session
	Traces    []Trace

	Markers []Marker
	Faults  []Fault
	// Evicted lists the copies that were deleted, outbox and all.
	Evicted []string
}

// A Txn is one transaction of the workload.
type Txn struct {
	Copy           string // the cache file that it was made in, or "" for the authority
	Append, Delete []string
	Refuse         bool // the authority's mutator fails after it has written

	Earliest Stamp // it cannot have committed before this
	Stored   Stamp // the call that made it returned without error
	Failed   bool  // that call returned an error, and is known to have done nothing
}

// Authority is what the authority was asked, and did.
type Authority struct {
	Pushes   []Push
	Pulls    []Pull // those that it answered, in that order
	Reads    []Read // in order; the last comes after all other evidence
	Policies []Policy
	// Pruned says that history from before this may have been forgotten.
	Pruned Stamp
}

// A Push is one client's part of a request that was passed to the authority.
type Push struct {
	Group, Client string
	Txns          map[int64]int // by mutation ID
	Accepted      Stamp
	Forgotten     bool // the answer was ClientStateNotFound
}

// A Pull is one request and its answer.
type Pull struct {
	Group, User  string
	Asked, Got   Stamp
	From, Cookie string // null is ""
	Forgotten    bool

	Clear   bool
	Puts    Rows
	Deletes []string
	Last    map[string]int64 // the last mutation IDs that the answer names, by client
}

// A Read is one snapshot of the authority's own database.
type Read struct {
	Asked, Got Stamp
	Rows       Rows
	Journal    []int            // each mutator writes its transaction here
	Last       map[string]int64 // mutation IDs by client
}

// A Policy is one permission function.
type Policy struct {
	Set, InForce Stamp             // it took effect between these
	Hidden       map[string]string // shelves by user
}

// A Session is the results that one reader got, in order.
type Session struct {
	Name, User, Copy string
	Views            []View
}

// A View is one whole result. It has confirmed rows only, never the overlay.
type View struct {
	Asked, Got Stamp // it was read between these
	Rows       Rows
	// Cookie comes from the same snapshot as the rows. A live query's results have none.
	Cookie string
	// Outbox, unless it is nil, was listed after Asked and before the rows were read. It
	// has each mutation's state by transaction.
	Outbox map[int]string
	// Confirmed is a transaction whose confirmation the reader had waited for, or 0.
	Confirmed int
}

// A Trace is how several witnesses answered one query over the same rows.
type Trace struct {
	Query   string
	Answers map[string]string // by witness
}

// A Marker is a transaction that was committed once writes and faults had ended.
type Marker struct {
	Txn     int
	Read    Read
	Results []Result
	// Stalled says what was waited for in vain, if anything. The other fields are then unset.
	Stalled string
}

// A Result is the first of a session's results that held a marker.
type Result struct {
	Session, User string
	New           bool // its cache file was made after the marker
	Rows          Rows
}

// A Fault is the log of one fault. Ended is for one that caused an outage.
type Fault struct {
	Name                          string
	Set, Struck, Withdrawn, Ended Stamp
}
