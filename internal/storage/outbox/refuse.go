package outbox

import (
	"cmp"
	"errors"
	"slices"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// A Refusal says why a mutation has been rolled back.
type Refusal struct {
	Reason string
	Code   mutate.Code
}

// RefusalOf returns the refusal that an error stands for.
func RefusalOf(err error) Refusal { return Refusal{retry.Reason(err), mutate.CodeOf(err)} }

// A Waiver says that a mutation cannot be pushed, and how far giving it up has got.
type Waiver string

// The steps of a waiver.
const (
	NoWaiver Waiver = ""
	// Held waits for a fetch, which may show that an earlier attempt was applied.
	Held Waiver = "held"
	// Granted is sent as void, and is refused once the server has used up its number.
	Granted Waiver = "granted"
)

// SentVoid reports whether a mutation is sent as void.
func (m Mutation) SentVoid() bool { return m.Void || m.Waiver != NoWaiver }

// withdraw rolls back the mutations that a condition selects, into a state. Those that are void
// are discarded instead.
func (b Box) withdraw(state State, why Refusal, where string, args ...any) error {
	set, err := b.completeSet("")
	if err != nil {
		return err
	}
	n, err := b.noteTouched(set, where, args...)
	if err != nil || n == 0 {
		return err
	}
	if err := b.removeEffects(where, args...); err != nil {
		return err
	}
	_, err = b.tx.Exec(`UPDATE mutations SET state = iif(void, 'discarded', ?), reason = ?, code = ? WHERE outbox = ? AND `+where,
		append([]any{state, why.Reason, why.Code, b.ID}, args...)...)
	if err != nil {
		return err
	}
	if err := b.clearFailure(); err != nil {
		return err
	}
	return b.refresh()
}

// Refuse rolls back a mutation and keeps the reason for the app.
func (b Box) Refuse(id int64, why Refusal) error { return b.rollBack(id, Refused, why) }

func (b Box) rollBack(id int64, state State, why Refusal) error {
	if found, err := b.tx.Scan(nil, `SELECT 1 FROM mutations WHERE id = ? AND `+unconfirmed, id); !found {
		return err
	}
	if err := b.unchain(id); err != nil {
		return err
	}
	return b.withdraw(state, why, `id = ?`, id)
}

// numbered returns a client's unconfirmed mutations between two numbers.
func (b Box) numbered(client string, first, last int64) (all []Mutation, err error) {
	err = b.tx.Select(&all, `SELECT id, reason, waiver, attempted, proof FROM mutations INDEXED BY mutations_by_number
		WHERE outbox = ? AND `+unconfirmed+` AND client = ? AND number BETWEEN ? AND ? ORDER BY number`, b.ID, client, first, last)
	return all, err
}

// OfClient returns refusals with a client in each that names none.
func OfClient(client string, refusals []source.Refusal) []source.Refusal {
	named := slices.Clone(refusals)
	for i := range named {
		named[i].Client = cmp.Or(named[i].Client, client)
	}
	return named
}

// RefuseNumbers is [Box.Refuse] for what a server has said.
func (b Box) RefuseNumbers(refusals []source.Refusal) error {
	for _, r := range refusals {
		found, err := b.numbered(r.Client, r.Number, r.Number)
		for _, m := range found {
			why := Refusal{retry.Reason(errors.New(r.Reason)), r.Code}
			if m.Waiver == Granted { // the server knows only that it came void
				why = Refusal{Reason: m.Reason}
			}
			err = b.Refuse(m.ID, why)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// refusals rolls back the mutations that a pull shows not to have been applied, or not for sure.
// It comes before the pull's rows are written, and may change the outbox's name.
func (b Box) refusals(f Findings) error {
	switch behind, err := b.isBehind(f.Applied[b.Name]); {
	case err != nil:
		return err
	case behind:
		return b.forgetInherited()
	}
	if b.Unheard != 0 && b.Unheard <= f.Fetched {
		if _, err := b.tx.Exec(`UPDATE outboxes SET unheard = 0 WHERE id = ?`, b.ID); err != nil {
			return err
		}
	}
	if err := b.RefuseNumbers(f.Refused); err != nil {
		return err
	}
	if err := b.advanceWaivers(f); err != nil {
		return err
	}
	for client, last := range f.Unexplained {
		if err := b.doubt(client, last, "the server has had it, and no longer knows whether it refused it"); err != nil {
			return err
		}
	}
	return nil
}

// doubt makes a client's unconfirmed mutations up to a number doubtful.
func (b Box) doubt(client string, last int64, reason string) error {
	all, err := b.numbered(client, 1, last)
	for _, m := range all {
		if err == nil {
			err = b.rollBack(m.ID, Doubtful, Refusal{Reason: reason})
		}
	}
	return err
}

// isBehind reports whether the server has used an inherited number that this file has not sent.
func (b Box) isBehind(applied int64) (bool, error) {
	if applied == 0 {
		return false, nil
	}
	used, err := b.numbered(b.Name, 1, applied)
	return slices.ContainsFunc(used, func(m Mutation) bool { return !m.Attempted }), err
}

// forgetInherited starts over in such a file. Another copy of it has used those numbers, for the
// same mutations or for others, and may go on to use the rest. So they are all doubtful.
func (b Box) forgetInherited() error {
	_, err := b.tx.Exec(`UPDATE mutations SET attempted = 1 WHERE outbox = ? AND state = 'pending' AND client = ?`, b.ID, b.Name)
	if err != nil {
		return err
	}
	return b.Forget(b.Name, "the server has mutations from this client that the file does not know of, as after restoring or copying it")
}

// Waive begins to give up a pending mutation that cannot be pushed.
func (b Box) Waive(id int64, reason string) error {
	n, err := b.tx.Exec(`UPDATE mutations SET waiver = 'held', reason = ?, awaited_fetch = ? WHERE id = ? AND state = 'pending'`, reason, b.Accepted+1, id)
	if err != nil || n == 0 {
		return err
	}
	return b.askFetch()
}

func (b Box) advanceWaivers(f Findings) error {
	var waived []Mutation
	err := b.tx.Select(&waived, `SELECT id, client, number, waiver, awaited_fetch, reason FROM mutations INDEXED BY mutations_waived
		WHERE outbox = ? AND waiver != '' AND `+unconfirmed, b.ID)
	for _, m := range waived {
		switch usedUp := m.Number <= f.Applied[m.Client]; {
		case err != nil:
		case m.Waiver == Granted && usedUp:
			err = b.Refuse(m.ID, Refusal{Reason: m.Reason})
		case m.Waiver == Held && !usedUp && m.AwaitedFetch <= f.Fetched:
			_, err = b.tx.Exec(`UPDATE mutations SET waiver = 'granted', awaited_fetch = 0 WHERE id = ?`, m.ID)
		}
	}
	return err
}
