package store

import "github.com/claimcache/claimcache/internal/storage/sqlite"

// A Viewer is a generation that shows an outbox's mutations. An outbox belongs to no claim, and
// changes all its viewers at once. So a Viewer needs no admission, and in return it can write
// only what is derived from the outbox: never a confirmed row, a token or a term.
type Viewer struct {
	PhysicalID string
	Seen       int64 // the last mutation that its confirmed rows reflect
	Claimed    bool
	Pending    bool // it shows a mutation after that one
	Rebase     int64
	Rebased    int64

	access access
}

type viewing struct {
	sqlite.Querier
	physicalID string
}

func (v viewing) PhysicalID() string { return v.physicalID }

func viewers(tx sqlite.Querier, where string, args ...any) (all []Viewer, err error) {
	err = tx.Select(&all, `SELECT physical_id AS physicalid, seen, pending, rebase, rebased,
		EXISTS (SELECT 1 FROM claims WHERE claims.physical_id = positions.physical_id) AS claimed
		FROM positions JOIN generations USING (physical_id) WHERE `+where, args...)
	for i := range all {
		all[i].access = viewing{tx, all[i].PhysicalID}
	}
	return all, err
}

// Viewers returns the generations that show one outbox.
func Viewers(tx sqlite.Querier, collection, scope, identity string) ([]Viewer, error) {
	return viewers(tx, `collection = ? AND scope = ? AND identity = ?`, collection, scope, identity)
}

// ViewerOf returns one generation as a viewer.
func ViewerOf(tx sqlite.Querier, physicalID string) (Viewer, error) {
	all, err := viewers(tx, `physical_id = ?`, physicalID)
	if len(all) == 0 {
		return Viewer{}, positionError(viewing{tx, physicalID}, false, err)
	}
	return all[0], err
}

// Confirmed returns the value of a confirmed row, or nil.
func (v Viewer) Confirmed(table, key string) ([]byte, error) {
	view, err := readView(v.access, "")
	if err != nil {
		return nil, err
	}
	return view.Confirmed().Get(table, key)
}

// Ask is the function [Ask].
func (v Viewer) Ask(resync bool) error {
	_, err := ask(v.access, resync)
	return err
}

// HasTransaction is the function [HasTransaction].
func (v Viewer) HasTransaction(id uint64) (bool, error) { return hasTransaction(v.access, id) }

func (v Viewer) update(set string, args ...any) error {
	_, err := v.access.Exec(`UPDATE positions SET `+set+` WHERE physical_id = ?`, append(args, v.PhysicalID)...)
	return err
}

// See records that the confirmed rows reflect the mutations up to an ID.
func (v Viewer) See(through int64) error { return v.update(`seen = ?, rebase = rebase + 1`, through) }

// Disturb records that what pending mutators have read may have changed.
func (v Viewer) Disturb() error {
	return v.update(`rebase = rebase + 1, rebased = iif(pending, rebased, rebase + 1)`)
}

// CatchUp records that the mutators have run again since so many disturbances.
func (v Viewer) CatchUp(rebase int64) error { return v.update(`rebased = max(rebased, ?)`, rebase) }
