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
	// graceFor is how long a transaction or a match is waited for. A write that changed
	// nothing in the collection never brings one, so after that a fetch confirms it.
	graceFor = 30 * time.Second

	// retireEvery is how often a seen mutation is looked at again. The end of a claim on
	// another generation lets it go, and wakes nobody here.
	retireEvery = 5 * time.Second

	batchBytes = 1 << 20

	// mostAhead is how far sending may run ahead of confirming. A server keeps only so many
	// reasons, and a refusal without one would pass for a confirmation. It also bounds what
	// one commit of the source has to confirm.
	mostAhead = wire.Refusals

	anyPending = `EXISTS (SELECT 1 FROM mutations WHERE outbox = outboxes.id AND state = 'pending')`
)

// Next returns the mutations to send next: at most n, of one schema version, and no more
// bytes than one request should have.
func (b Box) Next(n int) (batch []Mutation, err error) {
	room, err := b.room()
	if err != nil {
		return nil, err
	}
	var sizes []struct {
		ID            int64
		Bytes         int
		SchemaVersion int `db:"schema_version"`
	}
	err = b.tx.Select(&sizes, `SELECT id, octet_length(args) AS bytes, schema_version FROM mutations
		WHERE outbox = ? AND state = 'pending' ORDER BY id LIMIT CAST(? AS INTEGER)`, b.ID, min(n, room))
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
	if i := slices.IndexFunc(batch, Mutation.held); i >= 0 {
		batch = batch[:i]
	}
	return batch, err
}

// room returns how many more mutations may be sent before some are confirmed.
func (b Box) room() (int, error) {
	var ahead int
	_, err := b.tx.Get(&ahead, `SELECT max(0, next.number - oldest.number)
		FROM (SELECT number FROM mutations WHERE outbox = ?1 AND state = 'pending' ORDER BY id LIMIT 1) AS next,
			(SELECT number FROM mutations WHERE outbox = ?1 AND state = 'accepted' ORDER BY id LIMIT 1) AS oldest`, b.ID)
	return max(0, mostAhead-ahead), err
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

// Attempt records that the mutations up to an ID may reach the server.
func (b Box) Attempt(through int64) error {
	_, err := b.tx.Exec(`UPDATE mutations SET attempted = 1 WHERE outbox = ? AND state = 'pending' AND id <= ? AND NOT attempted`, b.ID, through)
	return err
}

// Fail records why sending fails. The empty reason says that it works.
func (b Box) Fail(reason string) error {
	n, err := b.tx.Exec(`UPDATE outboxes SET failure = ?1 WHERE id = ?2 AND failure != ?1 AND (?1 = '' OR `+anyPending+`)`, reason, b.ID)
	if err != nil || n == 0 {
		return err
	}
	return b.show(nil)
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
	_, err := b.tx.Exec(`UPDATE mutations SET state = 'accepted', proof = ?, mark = ?, accepted_at = ?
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
	viewers, err := b.viewers()
	for _, v := range viewers {
		arrived := false
		if err == nil {
			arrived, err = v.HasTransaction(transaction)
		}
		if arrived && err == nil {
			err = b.Confirm(v.PhysicalID, Findings{})
		}
	}
	return err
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

// Due returns when [Box.Chase] may next have something to do, if ever.
func (b Box) Due() (due time.Time, found bool, err error) {
	if _, found, err := b.retirable(); found || err != nil {
		return b.now, found, err
	}
	var at wall.Time
	const awaited = ` FROM mutations INDEXED BY mutations_awaited WHERE outbox = ?4 AND state IN ('accepted', 'seen') AND state = column1 AND proof = column2`
	// A time ahead of now means that the clock has stepped back.
	_, err = b.tx.Get(&at, `SELECT min(iif((SELECT max(accepted_at)`+awaited+`) > ?1, ?1, (SELECT min(accepted_at)`+awaited+`) + column3))
		FROM (VALUES ('accepted', 'number', ?2), ('accepted', 'transaction', ?3), ('accepted', 'match', ?3), ('seen', 'transaction', ?3), ('seen', 'match', ?3))`,
		wall.At(b.now), resendAfter, graceFor, b.ID)
	if err != nil {
		return due, false, err
	}
	seen, err := b.tx.Get(new(int), `SELECT 1 FROM mutations WHERE outbox = ? AND state = 'seen'`, b.ID)
	if next := b.now.Add(retireEvery); seen && (at.IsZero() || next.Before(at.Time)) {
		return next, true, err
	}
	return at.Time, !at.IsZero(), err
}

// Chase restarts each wait for a proof that has gone on too long, and retires what it can.
func (b Box) Chase() error {
	const overdue = `(accepted_at <= ? OR accepted_at > ?)`
	now := wall.At(b.now)
	if _, err := b.byFetch(`proof IN ('transaction', 'match') AND `+overdue, wall.At(b.now.Add(-graceFor)), now); err != nil {
		return err
	}
	_, err := b.tx.Exec(`UPDATE mutations SET state = 'pending' WHERE outbox = ?1 AND state = 'accepted' AND proof = 'number'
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
