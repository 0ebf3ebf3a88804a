package store

import (
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/source"
)

// An Update is what commits together with rows.
type Update struct {
	Token    []byte // nil keeps the stored one, except in a reset
	Metadata []byte // likewise

	Confirmed    bool  // the source has just called the rows up to date
	Ticket       int64 // the last ticket asked before the source's step began
	Settled      bool  // a subset has settled, which is news even with no row
	Transactions []uint64
	Horizon      *source.Horizon
}

// Commit writes b to the visible rows, with u. It returns how many rows changed. A
// commit that changes nothing a reader can see keeps the version and logs nothing.
func (w Writer) Commit(b *change.Batch, u Update) (int, error) {
	changed, err := w.apply(b)
	if err != nil {
		return 0, err
	}
	version := w.Version
	if len(changed) > 0 || u.Settled || u.Metadata != nil {
		version++
		if err := w.logChange(version, false, listKeys(changed)); err != nil {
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
	_, err := w.a.Exec(`UPDATE positions SET version = ?, token = coalesce(?, token), metadata = coalesce(?, metadata),
		confirmed_at = coalesce(?, confirmed_at), served = max(served, ?), horizon = coalesce(?, horizon),
		signal = signal + 1`+recovered+` WHERE physical_id = ?`,
		version, u.Token, u.Metadata, confirmed, u.Ticket, (*storedHorizon)(u.Horizon), w.a.PhysicalID())
	if err != nil {
		return err
	}
	return w.record(u.Transactions)
}
