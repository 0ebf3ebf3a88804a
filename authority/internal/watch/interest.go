package watch

import (
	"slices"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/internal/base/match"
)

// A Subject says what concerns a client.
type Subject struct {
	User  string
	Group string // or "" for all of the user's
	// AnyTable says that the client may hold rows of any table, so View must be told which there are.
	AnyTable bool
	// View works out the client's view, and reads only through rows. An error is the store's: queries
	// that the app's functions fail for are left out.
	View func(rows view.Rows, tables []string) (*view.View, error)
}

// A Place is how far a client has come: a commit, and the digest of its view there.
type Place struct {
	Commit store.Commit
	View   [16]byte
}

// An interest is a subject with what is known of it. Once a hub has it, only its rounds touch it.
type interest struct {
	Subject
	woken  chan<- struct{}
	pusher pusher

	at       Place                                   // the client has been woken for all up to here
	matches  func(table string, row *match.Row) bool // nil until the view has been worked out
	reads    *view.Reads                             // that went into the view
	tables   []string                                // likewise, in order
	reviewed store.Commit                            // the head when it was last worked out

	// What this round has found.
	due      bool // the client is to be woken
	touched  bool // a row in reads has been written
	newTable bool
}

// startAt takes the client to be at the head of a snapshot.
func (in *interest) startAt(tx *store.Tx) (err error) {
	if err := in.listTables(tx); err != nil {
		return err
	}
	in.reads = nil
	if _, err := in.review(tx); err != nil {
		return err
	}
	in.at.Commit, err = tx.Head()
	return err
}

func (in *interest) listTables(tx *store.Tx) (err error) {
	if in.AnyTable {
		in.tables, err = tx.Tables()
		slices.Sort(in.tables)
	}
	return err
}

// review works out the view at the head of a snapshot, and reports whether it has changed. Any
// reads must be true there.
func (in *interest) review(tx *store.Tx) (changed bool, err error) {
	reads := view.NewReads(in.reads)
	rows := view.Rows{Tx: tx, Reads: reads}
	v, err := in.View(rows, in.tables)
	if err != nil {
		return false, err
	}
	matches, err := v.Matcher(rows)
	if err != nil {
		return false, err
	}
	digest := v.Digest()
	changed = digest != in.at.View
	if changed || in.reads == nil { // or else the old one is the same, and has compiled its filters
		in.matches = matches
	}
	in.at.View, in.reads = digest, reads
	in.reviewed, err = tx.Head()
	return changed, err
}

// see takes one state of a row, as [store.Tx.States] gives it.
func (in *interest) see(row store.Row, table string, fields *match.Row) {
	in.due = in.due || row.Value != nil && in.matches(table, fields)
	if in.AnyTable && !in.newTable {
		_, known := slices.BinarySearch(in.tables, table)
		in.newTable = !known
	}
	in.touched = in.touched || in.reads.Touched(row, fields)
}

func (in *interest) wake() {
	if in.due {
		ring(in.woken)
	}
	in.due = false
}
