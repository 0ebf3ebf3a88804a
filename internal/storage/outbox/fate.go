package outbox

import (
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

// Discard takes a mutation out of the outbox at the app's wish. A pending one stays behind as
// void. The later ones must keep their numbers, which another copy of the file may have sent.
// An accepted one can go only if it is stranded, since nothing is then going to confirm it.
func (b Box) Discard(m Mutation) error {
	switch inUse, err := b.InUse(); {
	case err != nil:
		return err
	case m.Void || m.State == Discarded:
		return ErrNoMutation
	case m.State == Accepted && inUse, m.State == Seen:
		return fmt.Errorf("%w: the server has accepted it; undo it with another", ErrState)
	}
	if err := b.unchain(m.ID); err != nil {
		return err
	}
	if err := b.removeEffects(`id = ?`, m.ID); err != nil {
		return err
	}
	_, err := b.tx.Exec(`UPDATE mutations SET void = `+unconfirmed+`, state = iif(`+unconfirmed+`, 'pending', 'discarded'),
		name = '', args = x'', reason = '', waiver = '', touched = NULL WHERE id = ?`, m.ID)
	if err != nil {
		return err
	}
	if err := b.clearFailure(); err != nil {
		return err
	}
	if err := b.refresh(); err != nil {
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

// Resend puts a refused or doubtful mutation at the end of the outbox, as a new one. It has
// no effects until its mutator has run again.
func (b Box) Resend(by *Author, m Mutation) (id int64, err error) {
	if m.State != Refused && m.State != Doubtful {
		return 0, fmt.Errorf("%w: only one that is refused or doubtful can be sent again", ErrState)
	}
	if err := b.Discard(m); err != nil {
		return 0, err
	}
	m.Reads, m.Key = true, ""
	return b.Enqueue(by, m, Trial{})
}
