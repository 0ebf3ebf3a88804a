package outbox

import (
	"math"

	"github.com/claimcache/claimcache/internal/storage/store"
)

// A Proof is what will show that an accepted mutation has come back from the source.
type Proof string

// The proofs.
const (
	ByNumber      Proof = "number"      // a pull says how far the server has got
	ByTransaction Proof = "transaction" // its server transaction is visible
	ByMatch       Proof = "match"       // the app's function knows its change
	ByFetch       Proof = "fetch"       // a fetch that began after its acceptance commits
)

// Findings is what one commit of the source shows about mutations.
type Findings struct {
	Fetched int64 // the outbox's Accepted when a fetch that did not wait began
	Matched int64 // the ID of a mutation whose change is in the commit

	Client  string // that the next two are about
	Applied int64
	Refused map[int64]string // reasons by number
}

// Confirm records which mutations a generation's visible rows now reflect, and stops
// showing their effects there. It belongs in the transaction that commits those rows.
func (b Box) Confirm(physicalID string, e Findings) error {
	if e.Client != b.Client {
		e.Applied, e.Refused = 0, nil
	}
	if behind, err := b.isBehind(e.Applied); err != nil {
		return err
	} else if behind {
		return b.forgetUpTo(e.Applied)
	}
	if err := b.refuseWaived(e.Applied); err != nil {
		return err
	}
	if err := b.releaseWaived(e); err != nil {
		return err
	}
	if err := b.RefuseNumbers(e.Refused); err != nil {
		return err
	}
	v, err := b.viewer(physicalID)
	if err != nil {
		return err
	}
	through, err := b.proven(v, e)
	if err != nil || through <= v.Seen {
		return err
	}
	var rows []row
	if err := b.tx.Select(&rows, `SELECT tbl, key FROM effects WHERE mutation > ? AND mutation <= ? AND +outbox = ?`, v.Seen, through, b.ID); err != nil {
		return err
	}
	if err := v.See(through); err != nil {
		return err
	}
	// Other generations may not get the same proof, such as a match, but a fetch will do.
	viewers, err := b.viewers()
	if err == nil && len(viewers) > 1 {
		_, err = b.byFetch(`proof = 'match' AND id <= ?`, through)
	}
	if err != nil {
		return err
	}
	if _, err := b.tx.Exec(`UPDATE mutations INDEXED BY mutations_by_state SET state = 'seen' WHERE outbox = ? AND `+unconfirmed+` AND id <= ?`, b.ID, through); err != nil {
		return err
	}
	if err := b.clearFailure(); err != nil {
		return err
	}
	v.Seen = through
	if err := b.showIn(v, rows); err != nil {
		return err
	}
	return b.Retire()
}

// isBehind reports whether the server has applied a number that the outbox has not sent.
// It would skip the next mutations as replays, and then call them applied.
func (b Box) isBehind(applied int64) (bool, error) {
	if applied == 0 || applied > b.Number {
		return applied != 0, nil
	}
	return b.tx.Get(new(int), `SELECT 1 FROM (SELECT number FROM mutations WHERE outbox = ? AND state = 'pending' AND NOT attempted
		ORDER BY id LIMIT 1) WHERE number <= ?`, b.ID, applied)
}

// forgetUpTo starts over in a file that is behind its server. Another copy of the file may
// have sent the mutations whose numbers are used up, so they are doubtful too.
func (b Box) forgetUpTo(applied int64) error {
	if _, err := b.tx.Exec(`UPDATE mutations SET attempted = 1 WHERE outbox = ? AND state = 'pending' AND number <= ?`, b.ID, applied); err != nil {
		return err
	}
	return b.Forget(b.Client, "the server has mutations from this client that the file does not know of, as after restoring or copying it")
}

// proven returns the last mutation that the generation is known to reflect. Proof of one
// is proof of all before it, except that a fetch does not vouch for a lagging stream.
func (b Box) proven(v store.Viewer, e Findings) (through int64, err error) {
	_, err = b.tx.Get(&through, `SELECT id FROM mutations INDEXED BY mutations_sent
		WHERE outbox = ? AND `+live+` AND attempted AND number BETWEEN 1 AND ? ORDER BY number DESC LIMIT 1`, b.ID, e.Applied)
	if err != nil {
		return 0, err
	}
	through = max(through, v.Seen, e.Matched)
	var accepted []Mutation
	err = b.tx.Select(&accepted, `SELECT id, proof, mark FROM mutations INDEXED BY mutations_by_state
		WHERE outbox = ? AND state IN ('accepted', 'seen') AND proof != 'number' AND id > ? ORDER BY id`, b.ID, through)
	unbroken := true
	for _, m := range accepted {
		unbroken = unbroken && m.Proof == ByFetch && m.Mark <= e.Fetched
		if m.Proof == ByTransaction && err == nil {
			unbroken, err = v.HasTransaction(uint64(m.Mark))
		}
		if unbroken {
			through = m.ID
		}
	}
	return through, err
}

// byFetch lets the next fetch confirm the accepted mutations that a condition selects,
// and asks every generation for one.
func (b Box) byFetch(where string, args ...any) (found bool, err error) {
	n, err := b.tx.Exec(`UPDATE mutations SET proof = 'fetch', mark = (SELECT accepted + 1 FROM outboxes WHERE id = outbox)
		WHERE outbox = ? AND state IN ('accepted', 'seen') AND `+where, append([]any{b.ID}, args...)...)
	if err != nil || n == 0 {
		return false, err
	}
	return true, b.askFetch()
}

// askFetch asks every generation for a fetch that can be told from those begun earlier.
func (b Box) askFetch() error {
	if _, err := b.tx.Exec(`UPDATE outboxes SET accepted = accepted + 1 WHERE id = ?`, b.ID); err != nil {
		return err
	}
	return b.ask(false)
}

func (b Box) ask(resync bool) error {
	viewers, err := b.viewers()
	for _, v := range viewers {
		if err == nil {
			err = v.Ask(resync)
		}
	}
	return err
}

// retirable returns the last mutation that every claimed generation has seen.
func (b Box) retirable() (through int64, found bool, err error) {
	viewers, err := b.viewers()
	if err != nil {
		return 0, false, err
	}
	through = math.MaxInt64
	for _, v := range viewers {
		if v.Claimed {
			through = min(through, v.Seen)
		}
	}
	found, err = b.tx.Get(new(int), `SELECT 1 FROM mutations WHERE outbox = ? AND state = 'seen' AND id <= ?`, b.ID, through)
	return through, found, err
}

// Retire deletes mutations that every claimed generation has seen. [Box.Due] tells of any that
// one step has left.
func (b Box) Retire() error {
	through, found, err := b.retirable()
	if !found {
		return err
	}
	_, err = b.tx.Scan([]any{&through}, `SELECT max(id) FROM (SELECT id FROM mutations WHERE outbox = ? AND state = 'seen' AND id <= ?
		ORDER BY id LIMIT CAST(? AS INTEGER))`, b.ID, through, mostAhead)
	if err != nil {
		return err
	}
	rows, err := b.removeEffects(`state = 'seen' AND id <= ?`, through)
	if err != nil {
		return err
	}
	if _, err := b.tx.Exec(`UPDATE mutations SET state = 'discarded' WHERE outbox = ? AND state = 'seen' AND id <= ? AND void`, b.ID, through); err != nil {
		return err
	}
	if _, err := b.tx.Exec(`DELETE FROM mutations WHERE outbox = ? AND state = 'seen' AND id <= ?`, b.ID, through); err != nil {
		return err
	}
	viewers, err := b.viewers()
	for _, v := range viewers {
		switch {
		case err != nil:
		case v.Seen < through: // it has no claim
			err = b.showIn(v, rows)
		default:
			err = b.showIn(v, nil)
		}
	}
	return err
}

// Seen returns the last mutation that a generation's visible rows reflect.
func (b Box) Seen(physicalID string) (int64, error) {
	v, err := b.viewer(physicalID)
	return v.Seen, err
}
