package store

import (
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/source"
)

// An Update is what commits together with rows.
type Update struct {
	Token    []byte // nil keeps the stored one, except in a reset
	Metadata []byte // nil keeps the stored one, except in a reset

	Confirmed    bool  // the source has just called the rows up to date
	Ticket       int64 // the last ticket asked before the source's step began
	Evicts       bool  // rows leave because no subset holds them, which is no news of the server
	Settled      bool  // a subset has settled, which is news even with no row
	Unsettled    bool  // a subset that is in use no longer is, so every live query must read again
	Transactions []uint64
	Horizon      *source.Horizon
}

// A Watcher is told of a writer's changes to the visible rows, before they are made.
type Watcher interface {
	Changing([]change.Checked, Update) error
	// Swapping says that other rows are about to replace them all.
	Swapping()
}

// Watched returns the writer with a watcher.
func (w Writer) Watched(by Watcher) Writer {
	w.watcher = by
	return w
}

// Commit writes b to the visible rows, with u. It returns how many rows changed. A
// commit that changes nothing a reader can see keeps the version and logs nothing.
func (w Writer) Commit(b *change.Batch, u Update) (int, error) {
	if w.watcher != nil {
		if err := w.watcher.Changing(b.Changes(), u); err != nil {
			return 0, err
		}
	}
	old, err := w.oldText(b)
	if err != nil {
		return 0, err
	}
	changed, err := apply(w.Rows.set, b)
	if err != nil {
		return 0, err
	}
	version := w.Version
	if len(changed) > 0 || u.Settled || u.Unsettled || u.Metadata != nil {
		version++
		keys := listKeys(changed)
		if u.Unsettled {
			keys = nil
		}
		if err := w.logChange(version, false, keys); err != nil {
			return 0, err
		}
		if err := w.logOld(version, old); err != nil {
			return 0, err
		}
	}
	return len(changed), w.advance(version, u)
}

func (w Writer) advance(version int64, u Update) error {
	var confirmed wall.Time
	var recovered string
	if u.Confirmed {
		confirmed, recovered = wall.At(w.admission.Now()), `, failure = '', permanent = 0, failing_since = NULL`
	}
	_, err := w.Rows.a.Exec(`UPDATE positions SET version = ?1, rebase = rebase + (version != ?1), token = coalesce(?2, token),
		metadata = coalesce(?3, metadata), confirmed_at = coalesce(?4, confirmed_at), served = max(served, ?5),
		horizon = coalesce(?6, horizon), horizon_attempted = iif(?6 ISNULL, horizon_attempted, attempted),
		signal = signal + 1`+recovered+` WHERE physical_id = ?7`,
		version, u.Token, u.Metadata, confirmed, u.Ticket, (*storedHorizon)(u.Horizon), w.Rows.a.PhysicalID())
	if err != nil {
		return err
	}
	return w.record(u.Transactions)
}
