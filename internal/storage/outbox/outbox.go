// Package outbox stores local mutations until they are confirmed, and keeps each generation's
// overlay in step with them.
//
// Mutations are sent and confirmed in order, so what a generation has seen is one number: it
// shows the effects of every live mutation after that. With those effects it keeps what their
// mutators read, so that a commit can tell which of them must run again.
package outbox

import (
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/mutate"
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
	ID     int64  `db:"id"`
	Outbox int64  `db:"outbox"`
	Key    string `db:"key"`
	Client string `db:"client"`
	Number int64  `db:"number"`

	Name          string    `db:"name"`
	Args          []byte    `db:"args"`
	SchemaVersion int       `db:"schema_version"`
	CreatedAt     wall.Time `db:"created_at"`
	Reads         bool      `db:"reads"` // its effects depend on the rows, so its mutator may have to run again

	State      State     `db:"state"`
	Attempted  bool      `db:"attempted"`
	Void       bool      `db:"void"` // it is discarded, but its number must be used up
	Waiver     Waiver    `db:"waiver"`
	Proof      Proof     `db:"proof"`
	AcceptedAt wall.Time `db:"accepted_at"`

	AwaitedTransaction int64 `db:"awaited_transaction"` // the ID that proves it, under [ByTransaction]
	AwaitedFetch       int64 `db:"awaited_fetch"`       // the [Box.Accepted] of the fetch that [ByFetch] or [Held] waits for

	Reason  string      `db:"reason"`
	Code    mutate.Code `db:"code"`
	Touched []byte      `db:"touched"` // the rows that it had effects on when it was rolled back
}

// A Box is one outbox in one transaction.
type Box struct {
	ID         int64
	Collection string
	Scope      string
	Server     string
	Name       string // of its group of clients, at the server
	Since      int64  // the fate of a missing mutation up to this ID is unknown
	Accepted   int64  // numbers the requests for a fetch
	Sender     string // the claim that holds the lease to send
	Lease      wall.Time
	Failure    string

	Sending     string // the client that pulls ask about, for a source that knows no groups
	Unheard     int64  // the fetch that must tell about that client before its first push, or 0
	ForgottenAt wall.Time

	tx  sqlite.Querier
	now time.Time
}

func boxes(tx sqlite.Querier, now time.Time, where string, args ...any) (all []Box, err error) {
	err = tx.Each(`SELECT id, collection, scope, server, name, since, accepted, sender, lease, failure, sending, unheard, forgotten_at
		FROM outboxes WHERE `+where, args, func(row sqlite.Row) error {
		b := Box{tx: tx, now: now}
		err := row.Scan(&b.ID, &b.Collection, &b.Scope, &b.Server, &b.Name, &b.Since, &b.Accepted, &b.Sender, &b.Lease, &b.Failure,
			&b.Sending, &b.Unheard, &b.ForgottenAt)
		all = append(all, b)
		return err
	})
	return all, err
}

func find(tx sqlite.Querier, now time.Time, where string, args ...any) (b Box, found bool, err error) {
	all, err := boxes(tx, now, where, args...)
	if err != nil || len(all) == 0 {
		return Box{tx: tx, now: now}, false, err
	}
	return all[0], true, nil
}

// Of returns the outbox whose mutations a generation shows, if it has been made.
func Of(tx sqlite.Querier, physicalID string, now time.Time) (Box, bool, error) {
	return find(tx, now, `(collection, scope, server) = (SELECT collection, scope, server FROM generations WHERE physical_id = ?)`, physicalID)
}

// Open is [Of], but makes an outbox that is missing.
func Open(tx sqlite.Querier, physicalID string, now time.Time) (Box, error) {
	if b, found, err := Of(tx, physicalID, now); found || err != nil {
		return b, err
	}
	_, err := tx.Exec(`INSERT INTO outboxes (collection, scope, server, name, since)
		SELECT collection, scope, server, ?, (SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'mutations')
		FROM generations WHERE physical_id = ?`, rand.Text(), physicalID)
	if err != nil {
		return Box{}, err
	}
	b, _, err := Of(tx, physicalID, now)
	return b, err
}

// All returns every outbox in the file.
func All(tx sqlite.Querier, now time.Time) ([]Box, error) {
	return boxes(tx, now, `true ORDER BY collection, scope, id`)
}

// OfCollection returns the outboxes of a collection in a scope, one for each server.
func OfCollection(tx sqlite.Querier, collection, scope string, now time.Time) ([]Box, error) {
	return boxes(tx, now, `collection = ? AND scope = ? ORDER BY id`, collection, scope)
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

// LastLive returns the newest mutation up to limit whose effects some generation shows, or 0.
func (b Box) LastLive(limit int64) (id int64, err error) {
	_, err = b.tx.Get(&id, `SELECT id FROM mutations INDEXED BY mutations_live WHERE outbox = ? AND `+live+` AND NOT void AND id <= ?
		ORDER BY id DESC LIMIT 1`, b.ID, limit)
	return id, err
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

// Tally counts the mutations in each state, with those that are void.
func (b Box) Tally() (map[State]int, error) {
	counts := map[State]int{}
	return counts, b.tx.Each(`SELECT state, n FROM tallies WHERE outbox = ?`, []any{b.ID}, func(row sqlite.Row) error {
		var state string
		var n int
		err := row.Scan(&state, &n)
		counts[State(state)] += n
		return err
	})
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
