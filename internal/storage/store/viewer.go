package store

import (
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// A Viewer is a generation that shows an outbox's mutations. An outbox belongs to no claim, and
// changes all its viewers at once. So a Viewer needs no admission, and in return it can write
// only what is derived from the outbox, and requests to the leader: never a confirmed row, a token
// or a term.
type Viewer struct {
	Number     int64
	PhysicalID string
	Server     string
	Claimed    bool
	Seen       int64 // the last mutation that its confirmed rows reflect
	Pending    bool  // it shows a mutation after that one
	// Basis rises whenever what lies under a pending mutation may have changed: the confirmed
	// rows, or the effects of an earlier mutation.
	Basis int64

	confirmed Rows
}

type viewing struct {
	sqlite.Querier
	physicalID string
}

func (v viewing) PhysicalID() string { return v.physicalID }

func viewers(tx sqlite.Querier, where string, args ...any) (all []Viewer, err error) {
	err = tx.Each(`SELECT number, physical_id, server, seen, rebase, table_set, pending,
		EXISTS (SELECT 1 FROM claims WHERE claims.physical_id = positions.physical_id)
		FROM positions JOIN generations USING (physical_id) WHERE `+where, args, func(row sqlite.Row) error {
		var v Viewer
		var pending, claimed int
		err := row.Scan(&v.Number, &v.PhysicalID, &v.Server, &v.Seen, &v.Basis, (*int64)(&v.confirmed.set.ID), &pending, &claimed)
		v.Pending, v.Claimed, v.confirmed.a = pending != 0, claimed != 0, viewing{tx, v.PhysicalID}
		v.confirmed.set.Tx = tx
		all = append(all, v)
		return err
	})
	return all, err
}

// Viewers returns the generations that show one outbox.
func Viewers(tx sqlite.Querier, collection, scope, server string) ([]Viewer, error) {
	return viewers(tx, `collection = ? AND scope = ? AND server = ?`, collection, scope, server)
}

// ViewerOf returns one generation as a viewer.
func ViewerOf(tx sqlite.Querier, physicalID string) (Viewer, error) {
	all, err := viewers(tx, `physical_id = ?`, physicalID)
	if len(all) == 0 {
		return Viewer{}, positionError(viewing{tx, physicalID}, false, err)
	}
	return all[0], err
}

// ServerOf returns the server whose outbox a generation shows, or "" if the generation is gone.
func ServerOf(tx sqlite.Querier, g generation.Generation) (server string, err error) {
	_, err = tx.Scan([]any{&server}, `SELECT server FROM generations WHERE number = ?`, g.Number)
	return server, err
}

// RenameServer follows the renaming of an outbox.
func RenameServer(tx sqlite.Querier, collection, scope, from, to string) error {
	_, err := tx.Exec(`UPDATE generations SET server = ? WHERE collection = ? AND scope = ? AND server = ?`, to, collection, scope, from)
	return err
}

// Attach makes the generation a viewer of a server's outbox, of which it shows nothing yet.
func (v Viewer) Attach(server string) error {
	a := v.confirmed.a
	if _, err := a.Exec(`UPDATE generations SET server = ? WHERE number = ?`, server, v.Number); err != nil {
		return err
	}
	view, err := readView(a, "")
	if err == nil && v.Pending && view.Version > 0 {
		view.Version++
		err = view.logChange(view.Version, false, nil)
	}
	if err != nil {
		return err
	}
	return v.update(`version = ?, seen = 0, pending = 0, overlay = 0, rebase = rebase + 1`, view.Version)
}

// Confirmed returns the value of a confirmed row, or nil. After a swap it still reads the rows
// that were visible when v was found.
func (v Viewer) Confirmed(table, key string) ([]byte, error) { return v.confirmed.Get(table, key) }

// ConfirmedSQL is [Viewer.Confirmed] as an expression, for a key that is an expression too.
func (v Viewer) ConfirmedSQL(table, key string) string { return v.confirmed.set.ValueSQL(table, key) }

// Ask asks the generation's leader to get fresh, as the function [Ask] does.
func (v Viewer) Ask(resync bool) error {
	_, err := ask(v.confirmed.a, resync)
	return err
}

// HasTransaction reports whether the confirmed rows hold the server transaction that made a
// mutation. What arrived before the mutation was attempted proves nothing, since a server that
// has been restored uses its IDs again.
func (v Viewer) HasTransaction(id uint64, mutation int64) (bool, error) {
	return hasTransaction(v.confirmed.a, id, mutation)
}

func (v Viewer) update(set string, args ...any) error {
	_, err := v.confirmed.a.Exec(`UPDATE positions SET `+set+` WHERE physical_id = ?`, append(args, v.PhysicalID)...)
	return err
}

// Attempt records that the mutations up to an ID may have reached the server.
func (v Viewer) Attempt(through int64) error {
	return v.update(`attempted = max(attempted, ?)`, through)
}

// See records that the confirmed rows reflect the mutations up to an ID.
func (v Viewer) See(through int64) error { return v.update(`seen = ?, rebase = rebase + 1`, through) }

// Disturb raises the basis.
func (v Viewer) Disturb() error { return v.update(`rebase = rebase + 1`) }

// HoldFor is how long a hold on the pulls lasts, unless it is ended or asked for again.
const HoldFor = 5 * time.Second

// HoldPulls asks the leader to leave the rows alone from now, so that a rebase can finish. The
// zero time lets it go on.
func (v Viewer) HoldPulls(now time.Time) error {
	return v.update(`overtaken_at = ?, signal = signal + 1`, wall.At(now))
}
