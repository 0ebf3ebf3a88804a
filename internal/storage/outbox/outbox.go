// Package outbox stores local mutations until they are confirmed, and keeps each
// generation's overlay in step with them.
//
// Mutations are sent and confirmed in order, so what a generation has seen is one number:
// it shows the effects of every live mutation after that.
package outbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// A State is how far a mutation has got. Package cache documents each.
type State string

// The states. The first three are live: some generation shows their effects.
const (
	Pending   State = "pending"
	Accepted  State = "accepted"
	Seen      State = "seen"
	Refused   State = "refused"
	Doubtful  State = "doubtful"
	Discarded State = "discarded"
)

const (
	live        = `state IN ('pending', 'accepted', 'seen')`
	unconfirmed = `state IN ('pending', 'accepted')`
	kept        = `state IN ('pending', 'accepted', 'seen', 'refused', 'doubtful')`
)

// The errors of an outbox. Package cache documents each.
var (
	ErrFull       = errors.New("the outbox is full; wait for mutations to be confirmed, and discard those that were refused")
	ErrUnsent     = errors.New("the server has not accepted every mutation; wait for it, or force this and lose them")
	ErrNoMutation = errors.New("there is no such mutation; it has been confirmed or discarded")
)

// A Mutation is one entry.
type Mutation struct {
	ID            int64     `db:"id"`
	Outbox        int64     `db:"outbox"`
	Number        int64     `db:"number"`
	State         State     `db:"state"`
	Attempted     bool      `db:"attempted"`
	Void          bool      `db:"void"`
	Reads         bool      `db:"reads"`
	Proof         Proof     `db:"proof"`
	Mark          int64     `db:"mark"`
	AcceptedAt    wall.Time `db:"accepted_at"`
	CreatedAt     wall.Time `db:"created_at"`
	SchemaVersion int       `db:"schema_version"`
	Key           string    `db:"key"`
	Reason        string    `db:"reason"`
	Name          string    `db:"name"`
	Args          []byte    `db:"args"`
}

// A Box is one outbox in one transaction.
type Box struct {
	ID         int64     `db:"id"`
	Collection string    `db:"collection"`
	Scope      string    `db:"scope"`
	Identity   string    `db:"identity"`
	Client     string    `db:"client"`
	Since      int64     `db:"since"`
	Number     int64     `db:"number"`
	Accepted   int64     `db:"accepted"`
	Sender     string    `db:"sender"`
	Lease      wall.Time `db:"lease"`
	Failure    string    `db:"failure"`

	tx  sqlite.Querier
	now time.Time
}

func find(tx sqlite.Querier, now time.Time, where string, args ...any) (b Box, found bool, err error) {
	found, err = tx.Get(&b, `SELECT * FROM outboxes WHERE `+where, args...)
	b.tx, b.now = tx, now
	return b, found, err
}

// Of returns the outbox whose mutations a generation shows, if it has been made.
func Of(tx sqlite.Querier, physicalID string, now time.Time) (Box, bool, error) {
	return find(tx, now, `(collection, scope, identity) = (SELECT collection, scope, identity FROM generations WHERE physical_id = ?)`, physicalID)
}

// Open is [Of], but makes an outbox that is missing.
func Open(tx sqlite.Querier, g generation.Generation, now time.Time) (Box, error) {
	if b, found, err := Of(tx, g.PhysicalID, now); found || err != nil {
		return b, err
	}
	_, err := tx.Exec(`INSERT INTO outboxes (collection, scope, identity, client, since)
		VALUES (?, ?, ?, ?, (SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'mutations'))`,
		g.Collection, g.Scope, g.Identity, rand.Text())
	if err != nil {
		return Box{}, err
	}
	b, _, err := Of(tx, g.PhysicalID, now)
	return b, err
}

// All returns every outbox in the file.
func All(tx sqlite.Querier) (all []Box, err error) {
	err = tx.Select(&all, `SELECT * FROM outboxes ORDER BY collection, scope, id`)
	for i := range all {
		all[i].tx = tx
	}
	return all, err
}

// Get returns a mutation with its outbox, or [ErrNoMutation].
func Get(tx sqlite.Querier, id int64, now time.Time) (m Mutation, b Box, err error) {
	found, err := tx.Get(&m, `SELECT * FROM mutations WHERE id = ?`, id)
	if err == nil && !found {
		err = ErrNoMutation
	}
	if err == nil {
		b, _, err = find(tx, now, `id = ?`, m.Outbox)
	}
	return m, b, err
}

// Issued reports whether a mutation has had an ID in the time that the outbox remembers. An
// older one may have been discarded, or gone with a dropped outbox.
func (b Box) Issued(id int64) (bool, error) {
	return b.tx.Get(new(int), `SELECT 1 FROM sqlite_sequence WHERE name = 'mutations' AND ?1 > ?2 AND ?1 <= seq`, id, b.Since)
}

// List returns the mutations that the app should know of, oldest first.
func (b Box) List() (all []Mutation, err error) {
	err = b.tx.Select(&all, `SELECT * FROM mutations WHERE outbox = ? AND `+kept+` AND NOT void ORDER BY id`, b.ID)
	return all, err
}

// Counts sums up an outbox.
type Counts struct {
	Pending, Accepted, Refused, Doubtful int
	Oldest                               wall.Time // of those that are not confirmed
}

// Counts counts the mutations that [Box.List] returns, but for those that have been seen.
func (b Box) Counts() (c Counts, err error) {
	const oldest = `SELECT created_at FROM mutations WHERE outbox = ?1 AND NOT void AND state = `
	_, err = b.tx.Get(&c, `SELECT coalesce(sum(n * (state = 'pending')), 0) AS pending, coalesce(sum(n * (state = 'accepted')), 0) AS accepted,
		coalesce(sum(n * (state = 'refused')), 0) AS refused, coalesce(sum(n * (state = 'doubtful')), 0) AS doubtful,
		coalesce((`+oldest+`'accepted' ORDER BY id LIMIT 1), (`+oldest+`'pending' ORDER BY id LIMIT 1)) AS oldest
		FROM tallies WHERE outbox = ?1 AND NOT void`, b.ID)
	return c, err
}

// Enqueue stores a mutation under the outbox's next number, and shows its effects in
// every generation. Of m it takes the name, arguments, schema version and Reads.
func (b Box) Enqueue(m Mutation, effects []change.Checked, limit int) (id int64, err error) {
	var size int
	if _, err := b.tx.Scan([]any{&size}, `SELECT coalesce(sum(n), 0) FROM tallies WHERE outbox = ? AND +`+kept, b.ID); err != nil {
		return 0, err
	}
	if size >= limit {
		return 0, fmt.Errorf("%w (its limit is %d mutations)", ErrFull, limit)
	}
	if _, err := b.tx.Scan([]any{&m.Number}, `UPDATE outboxes SET number = number + 1 WHERE id = ? RETURNING number`, b.ID); err != nil {
		return 0, err
	}
	_, err = b.tx.Scan([]any{&id}, `INSERT INTO mutations (outbox, number, reads, created_at, schema_version, key, name, args)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING id`, b.ID, m.Number, m.Reads, wall.At(b.now), m.SchemaVersion, rand.Text(), m.Name, m.Args)
	if err != nil {
		return 0, err
	}
	if _, err := b.addEffects(id, effects); err != nil {
		return 0, err
	}
	return id, b.showLast(effects)
}

// Drop deletes the outboxes of a scope, or of one collection in it. Unless forced, it
// refuses if a mutation may not have reached the server.
func Drop(tx sqlite.Querier, scope string, collection *string, force bool) error {
	const which = `scope = ?1 AND (?2 ISNULL OR collection = ?2)`
	var unsent int
	_, err := tx.Get(&unsent, `SELECT count(*) FROM mutations WHERE outbox IN (SELECT id FROM outboxes WHERE `+which+`)
		AND NOT void AND (state IN ('pending', 'doubtful') OR state = 'accepted' AND proof = 'number')`, scope, collection)
	if err != nil {
		return err
	}
	if unsent > 0 && !force {
		return fmt.Errorf("%w (%d of them)", ErrUnsent, unsent)
	}
	_, err = tx.Exec(`DELETE FROM outboxes WHERE `+which, scope, collection)
	return err
}
