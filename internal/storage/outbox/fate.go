package outbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
)

// keptDiscards is how many discarded mutations are remembered. A wait for a mutation that
// is missing, and older than they are, cannot tell whether it was confirmed.
const keptDiscards = 1024

// ErrState refuses what a mutation has got too far, or not far enough, for.
var ErrState = errors.New("the mutation is in the wrong state")

// withdraw rolls back the mutations that a condition selects, and sets their columns.
func (b Box) withdraw(set string, reason string, where string, args ...any) error {
	rows, err := b.removeEffects(where, args...)
	if err != nil {
		return err
	}
	n, err := b.tx.Exec(`UPDATE mutations SET reason = ?, `+set+` WHERE outbox = ? AND `+where, append([]any{reason, b.ID}, args...)...)
	if err != nil || n == 0 {
		return err
	}
	if err := errors.Join(b.Unsettle(), b.clearFailure()); err != nil {
		return err
	}
	return b.show(rows)
}

// Refuse rolls back a mutation and keeps the reason for the app.
func (b Box) Refuse(id int64, reason string) error {
	if found, err := b.tx.Get(new(int), `SELECT 1 FROM mutations WHERE id = ? AND `+unconfirmed, id); !found {
		return err
	}
	if err := b.unchain(id); err != nil {
		return err
	}
	return b.withdraw(`state = iif(void, 'discarded', 'refused')`, reason, `id = ?`, id)
}

// RefuseNumbers is [Box.Refuse] for the current client's mutations, by number.
func (b Box) RefuseNumbers(reasons map[int64]string) error {
	for number, reason := range reasons {
		var id int64
		found, err := b.tx.Get(&id, `SELECT id FROM mutations INDEXED BY mutations_sent
			WHERE outbox = ? AND `+live+` AND attempted AND state != 'seen' AND number = ?`, b.ID, number)
		if found {
			err = b.Refuse(id, reason)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Waive has a pending mutation that cannot be pushed sent as void. It is refused for the
// reason given once the server has used up its number. An earlier attempt may have done
// that by applying it, so it is held back until a fetch has had the chance to say so.
func (b Box) Waive(id int64, reason string) error {
	n, err := b.tx.Exec(`UPDATE mutations SET reason = ?, mark = ? WHERE id = ? AND state = 'pending'`, reason, b.Accepted+1, id)
	if err != nil || n == 0 {
		return err
	}
	return b.askFetch()
}

// held reports whether a mutation has been waived, and still waits for that fetch.
func (m Mutation) held() bool { return m.Reason != "" && m.Mark != 0 }

// releaseWaived lets go of the waived mutation that a fetch has found not to be applied.
func (b Box) releaseWaived(e Findings) error {
	if e.Fetched == 0 || e.Client == "" {
		return nil
	}
	_, err := b.tx.Exec(`UPDATE mutations INDEXED BY mutations_waived SET mark = 0 WHERE outbox = ? AND `+unconfirmed+` AND state = 'pending'
		AND reason != '' AND number > ? AND mark BETWEEN 1 AND ?`, b.ID, e.Applied, e.Fetched)
	return err
}

// SentVoid reports whether a mutation is sent as void.
func (m Mutation) SentVoid() bool { return m.Void || m.Reason != "" }

func (b Box) refuseWaived(applied int64) error {
	if applied == 0 {
		return nil
	}
	var waived []Mutation
	err := b.tx.Select(&waived, `SELECT id, reason FROM mutations INDEXED BY mutations_waived WHERE outbox = ? AND `+unconfirmed+`
		AND number <= ? AND reason != '' AND mark = 0`, b.ID, applied)
	for _, m := range waived {
		if err == nil {
			err = b.Refuse(m.ID, m.Reason)
		}
	}
	return err
}

// Discard takes a mutation out of the outbox at the app's wish.
func (b Box) Discard(m Mutation) error {
	set := `state = 'discarded'`
	switch {
	case m.Void || m.State == Discarded:
		return ErrNoMutation
	case m.State == Accepted || m.State == Seen:
		return fmt.Errorf("%w: the server has accepted it; undo it with another", ErrState)
	case m.State == Pending && m.Attempted:
		set = `void = 1` // the server may or may not have used its number
	case m.State == Pending:
		if err := b.renumber(m.Number, m.ID); err != nil {
			return err
		}
	}
	if err := b.unchain(m.ID); err != nil {
		return err
	}
	if err := b.withdraw(set+`, name = '', args = x''`, "", `id = ?`, m.ID); err != nil {
		return err
	}
	return b.pruneDiscards()
}

// pruneDiscards forgets the oldest discards, and records how far that goes. It stops short
// of a live mutation, whose confirmation would otherwise be in doubt.
func (b Box) pruneDiscards() error {
	var pruned []int64
	err := b.tx.Select(&pruned, `DELETE FROM mutations WHERE outbox = ?1 AND state = 'discarded'
		AND id <= (SELECT id FROM mutations WHERE outbox = ?1 AND state = 'discarded' ORDER BY id DESC LIMIT 1 OFFSET ?2)
		AND id < (SELECT coalesce(min(id), ?3) FROM mutations INDEXED BY mutations_by_state WHERE outbox = ?1 AND `+live+`) RETURNING id`, b.ID, keptDiscards, int64(math.MaxInt64))
	if err == nil && len(pruned) > 0 {
		_, err = b.tx.Exec(`UPDATE outboxes SET since = max(since, ?) WHERE id = ?`, slices.Max(pruned), b.ID)
	}
	return err
}

// renumber counts the pending mutations after an ID from first. None has been attempted.
func (b Box) renumber(first, after int64) error {
	n, err := b.tx.Exec(`UPDATE mutations SET number = ? + later.place - 1
		FROM (SELECT id, row_number() OVER (ORDER BY id) AS place FROM mutations WHERE outbox = ? AND state = 'pending' AND id > ?) AS later
		WHERE mutations.id = later.id`, first, b.ID, after)
	if err != nil {
		return err
	}
	_, err = b.tx.Exec(`UPDATE outboxes SET number = ? WHERE id = ?`, first+n-1, b.ID)
	return err
}

// Resend puts a refused or doubtful mutation at the end of the outbox, as a new one. It has
// no effects until its mutator has run again.
func (b Box) Resend(m Mutation) (id int64, err error) {
	if m.State != Refused && m.State != Doubtful {
		return 0, fmt.Errorf("%w: only one that is refused or doubtful can be sent again", ErrState)
	}
	if err := b.Discard(m); err != nil {
		return 0, err
	}
	m.Reads = true
	return b.Enqueue(m, nil, math.MaxInt)
}

// Forget gives the outbox a new client name, unless it is no longer called client. The
// mutations that the old server may have applied become doubtful, and every generation
// starts over, since its token is of that server too.
func (b Box) Forget(client, reason string) error {
	if client != b.Client {
		return nil
	}
	if _, err := b.tx.Exec(`UPDATE outboxes SET client = ? WHERE id = ?`, rand.Text(), b.ID); err != nil {
		return err
	}
	if err := b.withdraw(`state = iif(void, 'discarded', 'doubtful')`, reason, unconfirmed+` AND attempted`); err != nil {
		return err
	}
	// Numbers of the old client prove nothing now, but each generation is about to reload.
	if _, err := b.tx.Exec(`UPDATE mutations SET number = 0 WHERE outbox = ? AND state = 'seen'`, b.ID); err != nil {
		return err
	}
	if _, err := b.byFetch(`1`); err != nil {
		return err
	}
	if err := b.renumber(1, 0); err != nil {
		return err
	}
	return b.ask(true)
}
