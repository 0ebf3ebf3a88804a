package outbox

import (
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

const (
	// resendAfter is how long a pushed mutation may go unconfirmed before it is pushed again.
	resendAfter = 5 * time.Second
	// graceFor is how long any other proof is waited for before the source is asked for it. A write
	// that changed nothing in the collection brings neither a transaction nor a change to match.
	graceFor = 30 * time.Second

	// retireEvery is how often a seen mutation is looked at again. The end of a claim on
	// another generation lets it go, and wakes nobody here.
	retireEvery = 5 * time.Second

	batchBytes = 1 << 20

	// mostAhead is how far sending may run ahead of confirming. A server keeps only so many
	// reasons, and a refusal without one would pass for a confirmation. It also bounds what
	// one commit of the source has to confirm.
	mostAhead = wire.Refusals

	anyPending = `EXISTS (SELECT 1 FROM mutations WHERE outbox = outboxes.id AND state = 'pending' AND NOT void)`
)

// Next returns the mutations to send next: at most n, of one schema version, and no more
// bytes than one request should have.
func (b Box) Next(n int) (batch []Mutation, err error) {
	var ahead int
	if _, err := b.tx.Scan([]any{&ahead}, `SELECT coalesce(sum(n), 0) FROM tallies WHERE outbox = ? AND state = 'accepted'`, b.ID); err != nil {
		return nil, err
	}
	var sizes []struct {
		ID            int64
		Bytes         int
		SchemaVersion int `db:"schema_version"`
	}
	err = b.tx.Select(&sizes, `SELECT id, octet_length(args) AS bytes, schema_version FROM mutations
		WHERE outbox = ? AND state = 'pending' ORDER BY id LIMIT CAST(? AS INTEGER)`, b.ID, min(n, max(0, mostAhead-ahead)))
	if err != nil || len(sizes) == 0 {
		return nil, err
	}
	last, bytes := sizes[0].ID, 0
	for _, s := range sizes {
		if bytes += s.Bytes; bytes > batchBytes || s.SchemaVersion != sizes[0].SchemaVersion {
			break
		}
		last = s.ID
	}
	err = b.tx.Select(&batch, `SELECT * FROM mutations WHERE outbox = ? AND state = 'pending' AND id <= ? ORDER BY id`, b.ID, last)
	if i := slices.IndexFunc(batch, func(m Mutation) bool { return m.Waiver == Held }); i >= 0 {
		batch = batch[:i]
	}
	return batch, err
}

// NextVersion returns the schema version of the next mutation to send that is not void, or 0.
func (b Box) NextVersion() (version int, err error) {
	_, err = b.tx.Scan([]any{&version}, `SELECT schema_version FROM mutations WHERE outbox = ? AND state = 'pending' AND NOT void ORDER BY id LIMIT 1`, b.ID)
	return version, err
}

// A Rival is another claim that holds the sender's lease.
type Rival struct {
	PhysicalID string    `db:"physical_id"` // of its generation, or "" if there is no rival
	ClaimedAt  wall.Time `db:"claimed_at"`  // when a claim on that was last taken or renewed
}

// Rival returns who holds the sender's lease, unless that is the claim given.
func (b Box) Rival(claimID string) (r Rival, err error) {
	if b.Sender != claimID && b.now.Before(b.Lease.Time) {
		_, err = b.tx.Get(&r, `SELECT physical_id, claimed_at FROM claims JOIN generations USING (physical_id) WHERE id = ?`, b.Sender)
	}
	return r, err
}

// RewindLease makes the sender's lease end no later than one that begins now. Otherwise a
// clock that steps back would keep a dead sender for that much longer.
func (b Box) RewindLease(lease time.Duration) error {
	_, err := b.tx.Exec(`UPDATE outboxes SET lease = min(lease, ?) WHERE id = ?`, wall.At(b.now.Add(lease)), b.ID)
	return err
}

// Hold makes a claim the sender for the length of a lease.
func (b Box) Hold(claimID string, lease time.Duration) error {
	_, err := b.tx.Exec(`UPDATE outboxes SET sender = ?, lease = ? WHERE id = ?`, claimID, wall.At(b.now.Add(lease)), b.ID)
	return err
}

// Attempt records that the mutations up to an ID may reach the server. A pusher names its proof
// now, since a pull can bring that before the push has been answered.
//
// Any other repeat fixes the mutation's effects for good. The first attempt may have been applied,
// and the receipt for this one may name another transaction.
func (b Box) Attempt(through int64, proof Proof) error {
	_, err := b.tx.Exec(`UPDATE mutations SET attempted = 1, proof = ?1, reads = reads AND (?1 = 'number' OR NOT attempted)
		WHERE outbox = ?2 AND state = 'pending' AND id <= ?3`, proof, b.ID, through)
	if err != nil || proof == ByNumber {
		return err
	}
	return b.eachViewer(func(v viewer) error { return v.Attempt(through) })
}

// Fail records why sending fails. The empty reason says that it works.
func (b Box) Fail(reason string) error {
	n, err := b.tx.Exec(`UPDATE outboxes SET failure = ?1 WHERE id = ?2 AND failure != ?1 AND (?1 = '' OR `+anyPending+`)`, reason, b.ID)
	if err != nil || n == 0 {
		return err
	}
	return b.refresh()
}

// clearFailure forgets why sending failed once there is nothing left to send.
func (b Box) clearFailure() error {
	if b.Failure == "" {
		return nil
	}
	_, err := b.tx.Exec(`UPDATE outboxes SET failure = '' WHERE id = ? AND NOT `+anyPending, b.ID)
	return err
}

// Accept records that the server has taken the mutations between two IDs. If the proof
// has come already, they are confirmed in the same transaction.
func (b Box) Accept(first, last int64, proof Proof, transaction uint64) error {
	_, err := b.tx.Exec(`UPDATE mutations SET state = 'accepted', proof = ?, awaited_transaction = ?, awaited_fetch = 0, accepted_at = ?
		WHERE outbox = ? AND state = 'pending' AND id BETWEEN ? AND ?`, proof, int64(transaction), wall.At(b.now), b.ID, first, last)
	if err != nil {
		return err
	}
	switch proof {
	case ByNumber:
		return b.ask(false)
	case ByFetch:
		_, err := b.byFetch(`id BETWEEN ? AND ?`, first, last)
		return err
	case ByMatch:
		return nil
	}
	return b.eachViewer(func(v viewer) error {
		if arrived, err := v.HasTransaction(transaction, last); !arrived {
			return err
		}
		return b.Confirm(v.PhysicalID, Findings{})
	})
}

// voidReceipts has the accepted mutations sent again. It ends the sender's lease, so that a receipt
// which is still on its way is not recorded either.
func (b Box) voidReceipts() error {
	_, err := b.tx.Exec(`UPDATE mutations SET state = 'pending', proof = '' WHERE outbox = ? AND state = 'accepted' AND proof != 'number'`, b.ID)
	if err != nil {
		return err
	}
	if _, err := b.tx.Exec(`UPDATE outboxes SET sender = '', lease = NULL WHERE id = ?`, b.ID); err != nil {
		return err
	}
	return b.refresh()
}

// Unmatched returns the mutations that a match is awaited for.
func (b Box) Unmatched() (ids []int64, err error) {
	err = b.tx.Select(&ids, `SELECT id FROM mutations WHERE outbox = ? AND state IN ('accepted', 'seen') AND proof = 'match'`, b.ID)
	return ids, err
}

// Fetch gives up on a match for the mutations up to an ID, and lets a fetch confirm them.
func (b Box) Fetch(through int64) error {
	_, err := b.byFetch(`proof = 'match' AND id <= ?`, through)
	return err
}

// Due returns when [Box.Chase] next has something to do, which may be [wall.Never].
func (b Box) Due() (due time.Time, err error) {
	if _, found, err := b.retirable(); found || err != nil {
		return b.now, err
	}
	var at wall.Time
	const awaited = ` FROM mutations INDEXED BY mutations_awaited WHERE outbox = ?4 AND state IN ('accepted', 'seen') AND state = column1 AND proof = column2`
	// A time ahead of now means that the clock has stepped back.
	_, err = b.tx.Get(&at, `SELECT min(iif((SELECT max(accepted_at)`+awaited+`) > ?1, ?1, (SELECT min(accepted_at)`+awaited+`) + column3))
		FROM (VALUES ('accepted', 'number', ?2), ('accepted', 'transaction', ?3), ('accepted', 'match', ?3), ('accepted', 'fetch', ?3),
			('seen', 'transaction', ?3), ('seen', 'match', ?3), ('seen', 'fetch', ?3))`,
		wall.At(b.now), resendAfter, graceFor, b.ID)
	if err != nil {
		return due, err
	}
	due = wall.Never()
	if !at.IsZero() {
		due = at.Time
	}
	seen, err := b.tx.Get(new(int), `SELECT 1 FROM mutations WHERE outbox = ? AND state = 'seen'`, b.ID)
	if seen {
		due = wall.Earlier(due, b.now.Add(retireEvery))
	}
	return due, err
}

// Chase restarts each wait for a proof that has gone on too long, and retires what it can.
func (b Box) Chase() error {
	const overdue = `(accepted_at <= ? OR accepted_at > ?)`
	now, longAgo := wall.At(b.now), wall.At(b.now.Add(-graceFor))
	if _, err := b.byFetch(`proof = 'match' AND `+overdue, longAgo, now); err != nil {
		return err
	}
	// These keep their proofs. The fetch that is asked for may bring a horizon that covers a transaction.
	n, err := b.tx.Exec(`UPDATE mutations SET accepted_at = ?3 WHERE outbox = ?1 AND state IN ('accepted', 'seen') AND proof IN ('transaction', 'fetch')
		AND EXISTS (SELECT 1 FROM mutations WHERE outbox = ?1 AND state IN ('accepted', 'seen') AND proof IN ('transaction', 'fetch')
		AND (accepted_at <= ?2 OR accepted_at > ?3))`, b.ID, longAgo, now)
	if err == nil && n > 0 {
		err = b.askFetch()
	}
	if err != nil {
		return err
	}
	_, err = b.tx.Exec(`UPDATE mutations SET state = 'pending' WHERE outbox = ?1 AND state = 'accepted' AND proof = 'number'
		AND EXISTS (SELECT 1 FROM mutations WHERE outbox = ?1 AND state = 'accepted' AND proof = 'number' AND `+overdue+`)`,
		b.ID, wall.At(b.now.Add(-resendAfter)), now)
	if err != nil {
		return err
	}
	return b.Retire()
}

// Disown clears a backup of the senders' leases, which belong to processes that have the original open.
func Disown(tx sqlite.Querier) error {
	_, err := tx.Exec(`UPDATE outboxes SET sender = '', lease = NULL`)
	return err
}
