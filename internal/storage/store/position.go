package store

import (
	"fmt"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/bell"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/tableset"
)

// A View is a generation's visible rows in one transaction.
type View struct {
	Rows       Rows
	Version    int64
	Evidence   generation.Evidence
	SubsetsRev int64 // rises when a stored subset changes, or rows come ahead of the stream
	LogsOld    bool  // the change log has the old values of rows

	admission admit.Admission
}

// Admission returns the admission that v reads under.
func (v View) Admission() admit.Admission { return v.admission }

// An access runs SQL on one generation. Callers of this package get one only by an
// [admit.Admission] or, for pending mutations alone, by a [Viewer].
type access interface {
	sqlite.Querier
	PhysicalID() string
}

// readView scans the columns of a view, and then those that rest adds to the query.
func readView(a access, rest string, more ...any) (View, error) {
	v := View{Rows: Rows{a: a, set: tableset.Set{Tx: a}}}
	var logsOld int
	columns := append([]any{&logsOld, (*int64)(&v.Rows.set.ID), &v.Version, (*string)(&v.Evidence), &v.SubsetsRev, (*indexList)(&v.Rows.set.Indexes), (*int64)(&v.Rows.overlay)}, more...)
	found, err := a.Scan(columns, `SELECT logs_old, table_set, version, evidence, subsets_rev, indexes, iif(pending, overlay, 0)`+rest+
		` FROM positions WHERE physical_id = ?`, a.PhysicalID())
	v.LogsOld = logsOld != 0
	return v, positionError(a, found, err)
}

// ReadView finds the visible rows, without reading any.
func ReadView(a admit.Admission) (View, error) {
	v, err := readView(a, "")
	v.admission = a
	return v, err
}

func getPosition(a access, dest any, query string) error {
	found, err := a.Get(dest, query, a.PhysicalID())
	return positionError(a, found, err)
}

func positionError(a access, found bool, err error) error {
	if err == nil && !found {
		return fmt.Errorf("%w: generation %s has no position", sqlite.ErrDamaged, a.PhysicalID())
	}
	return err
}

// State is how a generation stands with its source, as every peer sees it.
type State struct {
	Role        generation.Role     `db:"role"`
	Version     int64               `db:"version"`
	Evidence    generation.Evidence `db:"evidence"`
	ConfirmedAt wall.Time           `db:"confirmed_at"`

	Term       int64     `db:"term"`
	Leader     string    `db:"leader"` // empty unless that claim's row exists
	LeaderTerm int64     `db:"leader_term"`
	Lease      wall.Time `db:"lease"`
	Heartbeat  wall.Time `db:"heartbeat"` // when the lease began
	Received   int64     `db:"received"`  // by the leader, as of its last heartbeat

	// A ticket numbers a request to get fresh. A step of the source answers the
	// tickets that were asked before it began.
	Asked  int64 `db:"asked"`
	Served int64 `db:"served"`
	Resync int64 `db:"resync"` // an unanswered ticket that wants a reset, or 0
	// Fresh is the last ticket that wants proof that the rows have all that the server had.
	// Unprovable is why the last step that answered such a ticket had none, or "" if it had.
	Fresh      int64  `db:"fresh"`
	Unprovable string `db:"unprovable"`

	Staging       bool  `db:"staging"` // a first load or a reset has begun
	StagingTicket int64 `db:"staging_ticket"`
	Staged        int64 `db:"staged"`

	// OvertakenAt is when a rebase that commits keep overtaking last asked the leader not to pull.
	OvertakenAt wall.Time `db:"overtaken_at"`

	Failure      string    `db:"failure"`
	Permanent    bool      `db:"permanent"`
	FailingSince wall.Time `db:"failing_since"`

	// At PausedAt the source's server asked not to be called until NotBefore. See [State.RetryAt].
	PausedAt  wall.Time `db:"paused_at"`
	NotBefore wall.Time `db:"not_before"`
}

// ReadState returns the generation's state.
func ReadState(a admit.Admission) (s State, err error) {
	err = getPosition(a, &s, `SELECT role, version, evidence, confirmed_at, term, leader_term, lease, heartbeat, received,
		coalesce((SELECT id FROM claims WHERE id = leader), '') AS leader, asked, served, resync, fresh, unprovable,
		staging != 0 AS staging, staging_ticket, staged, overtaken_at, failure, permanent, failing_since, paused_at, not_before
		FROM positions JOIN generations USING (physical_id) WHERE physical_id = ?`)
	return s, err
}

// Tokens is what the source has stored beside the rows.
type Tokens struct {
	Token      []byte `db:"token"`
	Checkpoint []byte `db:"checkpoint"` // where the staged rows end
	Metadata   []byte `db:"metadata"`
}

// ReadTokens returns the generation's tokens.
func ReadTokens(a admit.Admission) (t Tokens, err error) {
	err = getPosition(a, &t, `SELECT token, checkpoint, metadata FROM positions WHERE physical_id = ?`)
	return t, err
}

// Touch changes the generation's position in a way that no reader sees, and returns its token.
// SQLite syncs only a transaction that has changed something.
func Touch(a admit.Admission) (token []byte, err error) {
	var t Tokens
	err = getPosition(a, &t, `UPDATE positions SET signal = signal + 1 WHERE physical_id = ? RETURNING token`)
	return t.Token, err
}

// Ask takes a ticket: it asks the leader to get fresh, by a reset if resync is set.
func Ask(a admit.Admission, resync bool) (ticket int64, err error) { return ask(a, resync) }

// AskFresh takes a ticket that wants proof. See [State.Fresh].
func AskFresh(a admit.Admission) (ticket int64, err error) {
	if ticket, err = ask(a, false); err == nil {
		_, err = a.Exec(`UPDATE positions SET fresh = asked WHERE physical_id = ?`, a.PhysicalID())
	}
	return ticket, err
}

// SetUnprovable records how a ticket that wants proof has been answered. See [State.Unprovable].
func (w Writer) SetUnprovable(reason string) error {
	_, err := w.admission.Exec(`UPDATE positions SET unprovable = ? WHERE physical_id = ?`, reason, w.admission.PhysicalID())
	return err
}

func ask(a access, resync bool) (ticket int64, err error) {
	_, err = a.Get(&ticket, `UPDATE positions
		SET asked = asked + 1, resync = iif(?, asked + 1, resync), signal = signal + 1
		WHERE physical_id = ? RETURNING asked`, resync, a.PhysicalID())
	return ticket, err
}

// Signals returns each generation's, by physical ID.
func Signals(tx *sqlite.Tx) (map[string]bell.Signal, error) {
	signals := map[string]bell.Signal{}
	var physicalID, collection, scope string
	var count int64
	err := tx.Each(`SELECT physical_id, collection, scope, signal FROM positions JOIN generations USING (physical_id)`, nil,
		func(row sqlite.Row) error {
			err := row.Scan(&physicalID, &collection, &scope, &count)
			signals[physicalID] = bell.Signal{Topic: bell.TopicOf(collection, scope), Count: count}
			return err
		})
	return signals, err
}

// Exists reports whether the file has a generation.
func Exists(tx *sqlite.Tx, physicalID string) (bool, error) {
	return tx.Scan(nil, `SELECT 1 FROM generations WHERE physical_id = ?`, physicalID)
}

// ReviseSubsets begins a new revision of the generation's subsets and demands. forgets says that
// it may delete subsets.
func ReviseSubsets(a admit.Admission, forgets bool) error {
	_, err := a.Exec(`UPDATE positions SET signal = signal + 1, subsets_rev = subsets_rev + 1,
		subsets_forgot = iif(?, subsets_rev + 1, subsets_forgot) WHERE physical_id = ?`, forgets, a.PhysicalID())
	return err
}

// Disown clears a backup of what belongs to the processes that have the original open. With no
// confirmation left, the first run on it asks its source whatever its MaxAge.
func Disown(tx *sqlite.Tx) error {
	if _, err := tx.Exec(`DELETE FROM claims`); err != nil {
		return err
	}
	_, err := tx.Exec(`UPDATE positions SET leader = '', lease = NULL, spill = 0, confirmed_at = NULL`)
	return err
}
