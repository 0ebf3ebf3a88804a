// Package store keeps the generations in SQL: their heads, rows, staging, overlay, change log and
// leader, and how they are rotated and reclaimed. No other package writes their tables.
package store

import (
	"crypto/rand"
	"errors"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/tableset"
	"github.com/claimcache/claimcache/source"
)

// generationColumns are named as the fields of a [generation.Generation].
const generationColumns = `number, physical_id AS physicalid, collection, scope, identity, mode, schema_version AS schemaversion`

// nextOpened is above the opened of every generation of the collection ?2 in the scope ?3.
const nextOpened = `SELECT coalesce(max(opened), 0) + 1 FROM generations WHERE collection = ?2 AND scope = ?3`

// ClaimSettings are what a run asks of each claim that it takes.
type ClaimSettings struct {
	Clock    wall.Clock
	Lifetime time.Duration
	Indexes  []Index
}

// A Grant is a claim with the generation that it is on.
type Grant struct {
	Generation generation.Generation
	Claim      *admit.Claim
	Version    int64 // the generation's version when the claim was taken
	Rotated    bool  // a rotation has just made the generation
	Unbuilt    bool  // an index that was declared with it waits for a [Build]
}

// Open claims the head for f. It creates one that is missing and rotates one that is
// incompatible, so two processes that start together make one new generation.
func Open(tx *sqlite.Tx, f generation.Fingerprint, settings ClaimSettings) (Grant, error) {
	head, found, err := findHead(tx, f)
	if err != nil {
		return Grant{}, err
	}
	if !found {
		return create(tx, f, generation.Head, settings)
	}
	_, err = tx.Exec(`UPDATE generations SET opened = (`+nextOpened+`) WHERE number = ?1`, head.Number, f.Collection, f.Scope)
	if err != nil {
		return Grant{}, err
	}
	grant, a, err := acquire(tx, head, settings)
	if err != nil {
		return Grant{}, err
	}
	view, err := ReadView(a)
	if err != nil {
		return Grant{}, err
	}
	if view.Evidence == generation.Incompatible {
		return Rotate(tx, grant, settings)
	}
	if err := view.dropUnused(settings.Indexes); err != nil {
		return Grant{}, err
	}
	grant.Unbuilt, err = view.declare(settings.Indexes)
	return grant, err
}

// Join claims a generation that exists, for a run that has no source.
func Join(tx *sqlite.Tx, g generation.Generation, settings ClaimSettings) (Grant, error) {
	grant, a, err := acquire(tx, g, settings)
	if err != nil {
		return Grant{}, err
	}
	view, err := ReadView(a)
	if err != nil {
		return Grant{}, err
	}
	grant.Unbuilt, err = view.declare(settings.Indexes)
	return grant, err
}

// Rotate ends a claim and takes one on a new, empty generation. That becomes the head
// only if the old claim is live and on the head, or if there is no head.
func Rotate(tx *sqlite.Tx, from Grant, settings ClaimSettings) (Grant, error) {
	_, err := from.Claim.Admit(tx)
	live := err == nil
	if !live && !errors.Is(err, claim.ErrExpired) {
		return Grant{}, err
	}
	head, found, err := findHead(tx, from.Generation.Fingerprint())
	if err != nil {
		return Grant{}, err
	}
	role := generation.Rotation{From: from.Generation.PhysicalID, Live: live, Head: head.PhysicalID}.Role()
	if role == generation.Head && found {
		if _, err := tx.Exec(`UPDATE generations SET role = 'retired' WHERE number = ?`, head.Number); err != nil {
			return Grant{}, err
		}
	}
	if err := Leave(tx, from); err != nil {
		return Grant{}, err
	}
	grant, err := create(tx, from.Generation.Fingerprint(), role, settings)
	grant.Rotated = true
	return grant, err
}

// Recover replaces a dead claim by one on the head, or on a private generation.
func Recover(tx *sqlite.Tx, from Grant, settings ClaimSettings) (Grant, error) {
	if err := Leave(tx, from); err != nil {
		return Grant{}, err
	}
	recovery := generation.Recovery{Mode: from.Generation.Mode}
	if from.Generation.Mode == source.OnDemand { // looking for a warm peer sweeps expired claims, so other modes skip it
		var err error
		recovery.WarmPeer, err = headIsClaimed(tx, from.Generation.Fingerprint(), wall.Now(settings.Clock))
		if err != nil {
			return Grant{}, err
		}
	}
	if recovery.Role() == generation.Private {
		return create(tx, from.Generation.Fingerprint(), generation.Private, settings)
	}
	return Open(tx, from.Generation.Fingerprint(), settings)
}

func headIsClaimed(tx *sqlite.Tx, f generation.Fingerprint, now time.Time) (bool, error) {
	if err := admit.Sweep(tx, now); err != nil {
		return false, err
	}
	head, _, err := findHead(tx, f)
	if err != nil {
		return false, err
	}
	return tx.Get(new(int), `SELECT 1 FROM claims WHERE physical_id = ?`, head.PhysicalID)
}

// Leave deletes a claim, live or not. That also ends its lead and its demands.
func Leave(tx *sqlite.Tx, g Grant) error {
	if err := g.Claim.Delete(tx); err != nil {
		return err
	}
	_, err := tx.Exec(`UPDATE positions SET signal = signal + 1 WHERE physical_id = ?`, g.Generation.PhysicalID)
	return err
}

func findHead(tx *sqlite.Tx, f generation.Fingerprint) (g generation.Generation, found bool, err error) {
	found, err = tx.Get(&g, `SELECT `+generationColumns+` FROM generations
		WHERE role = 'head' AND collection = ? AND scope = ? AND identity = ? AND mode = ? AND schema_version = ?`,
		f.Collection, f.Scope, f.Identity, f.Mode, f.SchemaVersion)
	return g, found, err
}

// readable holds for a generation with something to read: all its rows, or subsets.
const readable = `(evidence = 'complete' OR evidence = 'unknown' AND version > 0)`

// Heads lists the heads of a collection in the order that a reader with no source prefers them: those
// with something to read, then by the highest schema version, then by which a source claimed last.
func Heads(tx sqlite.Querier, collection, scope string, now time.Time) (heads []Candidate, err error) {
	err = tx.Select(&heads, `SELECT `+generationColumns+`, `+readable+` AS readable, opened,
		EXISTS (SELECT 1 FROM claims WHERE id = leader AND min(expiry, lease) > ?) AS led
		FROM generations JOIN positions USING (physical_id) WHERE role = 'head' AND collection = ? AND scope = ?
		ORDER BY readable DESC, schema_version DESC, opened DESC`, wall.At(now), collection, scope)
	return heads, err
}

// A Candidate is a head that a reader might use.
type Candidate struct {
	generation.Generation
	Readable bool  `db:"readable"`
	Opened   int64 `db:"opened"` // highest in the one that a source claimed last
	Led      bool  `db:"led"`    // it has a leader whose lease runs
}

// List returns every generation in the file, by collection and scope, oldest first.
func List(tx *sqlite.Tx) (all []generation.Generation, err error) {
	err = tx.Select(&all, `SELECT `+generationColumns+` FROM generations ORDER BY collection, scope, number`)
	return all, err
}

// Needed returns the physical IDs of the generations that have a live claim, and of the head that
// a source claimed last in each collection and scope.
func Needed(tx *sqlite.Tx, now time.Time) (ids []string, err error) {
	err = tx.Select(&ids, `SELECT physical_id FROM claims WHERE expiry > ? UNION
		SELECT physical_id FROM (SELECT physical_id, max(opened) FROM generations WHERE role = 'head' GROUP BY collection, scope)`, wall.At(now))
	return ids, err
}

// Collections returns the names of a scope's collections, in order.
func Collections(tx *sqlite.Tx, scope string) (names []string, err error) {
	err = tx.Select(&names, `SELECT DISTINCT collection FROM generations WHERE scope = ? ORDER BY collection`, scope)
	return names, err
}

func create(tx *sqlite.Tx, f generation.Fingerprint, role generation.Role, settings ClaimSettings) (Grant, error) {
	g := generation.Generation{
		Collection: f.Collection, Scope: f.Scope, Identity: f.Identity, Mode: f.Mode, SchemaVersion: f.SchemaVersion,
		PhysicalID: rand.Text(),
	}
	_, err := tx.Get(&g.Number, `INSERT INTO generations
		(physical_id, collection, scope, identity, server, mode, schema_version, role, opened, claimed_at)
		VALUES (?1, ?2, ?3, ?4, ?4, ?5, ?6, ?7, (`+nextOpened+`), 0) RETURNING number`,
		g.PhysicalID, f.Collection, f.Scope, f.Identity, f.Mode, f.SchemaVersion, role)
	if err != nil {
		return Grant{}, err
	}
	set, err := tableset.Create(tx)
	if err != nil {
		return Grant{}, err
	}
	// A wait that the server has asked for holds for the new generation too. SQLite takes paused_at
	// from the row that has the maximum, and gives NULLs if there is none.
	_, err = tx.Exec(`INSERT INTO positions (physical_id, table_set, indexes, not_before, paused_at)
		SELECT ?, ?, ?, max(not_before), paused_at FROM positions JOIN generations USING (physical_id)
		WHERE collection = ? AND scope = ? AND identity = ?`,
		g.PhysicalID, set, indexList{}.with(settings.Indexes, 0, false, wall.Now(settings.Clock)), f.Collection, f.Scope, f.Identity)
	if err != nil {
		return Grant{}, err
	}
	grant, _, err := acquire(tx, g, settings)
	return grant, err
}

func acquire(tx *sqlite.Tx, g generation.Generation, settings ClaimSettings) (Grant, admit.Admission, error) {
	c, err := admit.Acquire(tx, settings.Clock, g.PhysicalID, settings.Lifetime)
	if err != nil {
		return Grant{}, admit.Admission{}, err
	}
	a, err := c.Admit(tx)
	if err != nil {
		return Grant{}, admit.Admission{}, err
	}
	grant := Grant{Generation: g, Claim: c}
	_, err = a.Get(&grant.Version, `SELECT version FROM positions WHERE physical_id = ?`, g.PhysicalID)
	return grant, a, err
}
