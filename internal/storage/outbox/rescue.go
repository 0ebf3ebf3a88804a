package outbox

import (
	"time"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

const rescuedReason = "it was rescued from a damaged file, in which other mutations may have been lost"

// Salvage fills the outboxes of a new file from a damaged one, and reports whether nothing of
// them is missing. Both files have the format wreck.Format(), so its SQL must suit each format.
func Salvage(tx *sqlite.Tx, wreck *sqlite.Wreck) (whole bool, err error) {
	r := rescue{tx: tx, wreck: wreck}
	r.copy("sqlite_sequence") // so that no ID is used twice
	r.exec(`DELETE FROM sqlite_sequence WHERE name != 'mutations'`)
	if wreck.Format() > 1 {
		r.copy("salt") // without it, the mutations of each user wait for the app to move them
	}
	boxes, mutations := r.copy("outboxes"), r.copy("mutations")
	garbled := r.exec(`DELETE FROM mutations WHERE name != '' AND NOT json_valid(CAST(args AS TEXT))`)
	whole = boxes && mutations && garbled == 0

	const badEffect = `op != 2 AND json_valid(CAST(value AS TEXT)) IS NOT TRUE OR NOT json_valid(CAST(base AS TEXT))`
	if !r.copy("effects") || r.exec(`DELETE FROM effects WHERE `+badEffect) > 0 {
		// Half of a mutation must not show, nor go to a source that sends rows.
		r.exec(`DELETE FROM effects`)
		whole = false
	}
	return whole, r.err
}

// Revive readies salvaged outboxes for use, once their file has the current format. It returns
// how many mutations there now are.
func Revive(tx *sqlite.Tx, whole bool, now time.Time) (rescued int, err error) {
	r := rescue{tx: tx}
	r.exec(`UPDATE outboxes SET sender = '', lease = NULL`)
	r.exec(`DELETE FROM mutations WHERE state = 'seen'`) // the first load brings their changes
	r.eachBox(now, Box.keepOneSet)
	if !whole {
		r.handBack(now)
	}
	if r.err == nil {
		_, r.err = tx.Get(&rescued, `SELECT count(*) FROM mutations WHERE `+kept+` AND NOT void`)
	}
	return rescued, r.err
}

// A rescue runs steps until the first that fails.
type rescue struct {
	tx    *sqlite.Tx
	wreck *sqlite.Wreck
	err   error
}

func (r *rescue) copy(table string) (whole bool) {
	if r.err == nil {
		whole, r.err = r.wreck.Copy(r.tx, table)
	}
	return whole
}

func (r *rescue) exec(statement string) (changed int64) {
	if r.err == nil {
		changed, r.err = r.tx.Exec(statement)
	}
	return changed
}

// handBack leaves it to the app to resend what remains of outboxes that have gaps. A server
// that counts mutations would wait for ever for those that are lost.
func (r *rescue) handBack(now time.Time) {
	r.exec(`DELETE FROM mutations WHERE state = 'accepted' AND proof != 'number'`) // the server has applied them
	r.exec(`UPDATE mutations SET attempted = 1 WHERE state = 'pending'`)
	// A wait must not take the absence of a lost mutation for its confirmation.
	r.exec(`UPDATE outboxes SET since = (SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'mutations')`)
	r.eachBox(now, func(b Box) error { return b.Forget(b.Name, rescuedReason) })
}

func (r *rescue) eachBox(now time.Time, fn func(Box) error) {
	var all []Box
	if r.err == nil {
		all, r.err = All(r.tx, now)
	}
	for _, b := range all {
		if r.err == nil {
			r.err = fn(b)
		}
	}
}

// keepOneSet leaves one set of effects, under a number that no generation of the new file will have.
func (b Box) keepOneSet() error {
	set, err := b.newestSet()
	if err != nil {
		return err
	}
	if _, err := b.tx.Exec(`DELETE FROM effects WHERE outbox = ? AND generation != ?`, b.ID, set); err != nil {
		return err
	}
	_, err = b.tx.Exec(`UPDATE effects SET generation = 0 WHERE outbox = ?`, b.ID)
	return err
}
