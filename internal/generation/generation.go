// Package generation stores the copies of a collection: their heads, rows, change
// log and leader, and how they are rotated and reclaimed.
package generation

import (
	"crypto/rand"
	"errors"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/claim"
	"github.com/claimcache/claimcache/internal/storage/sqlgen"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/source"
)

// A Role is a generation's standing in its collection.
type Role string

const (
	// Head is the generation that new claims get.
	Head Role = "head"
	// Retired is a former head.
	Retired Role = "retired"
	// Private is a generation that never was the head.
	Private Role = "private"
)

// A Generation is one physical copy of a collection.
type Generation struct {
	Fingerprint
	Number     int64  `db:"number"`
	PhysicalID string `db:"physical_id"`
}

const generationColumns = `number, physical_id, collection, scope, identity, mode, schema_version`

// Terms are what a run asks of each claim that it takes.
type Terms struct {
	Clock    wall.Clock
	Lifetime time.Duration
	Indexes  []sqlgen.Index
}

// A Grant is a claim with the generation that it is on.
type Grant struct {
	Generation
	Claim   *claim.Claim
	Version int64 // when the claim was taken
	Rotated bool  // a rotation has just made the generation
}

// Open claims the head for f. It creates one that is missing and rotates one that is
// incompatible, so two processes that start together make one new generation.
func Open(tx *sqlite.Tx, f Fingerprint, terms Terms) (Grant, error) {
	head, found, err := findHead(tx, f)
	if err != nil {
		return Grant{}, err
	}
	if !found {
		return create(tx, f, Head, terms)
	}
	_, err = tx.Exec(`UPDATE generations SET opened = (SELECT max(opened) + 1 FROM generations) WHERE number = ?`, head.Number)
	if err != nil {
		return Grant{}, err
	}
	grant, a, err := acquire(tx, head, terms)
	if err != nil {
		return Grant{}, err
	}
	view, err := ReadView(a)
	if err != nil {
		return Grant{}, err
	}
	if view.Evidence == Incompatible {
		return Rotate(tx, grant, terms)
	}
	return grant, view.declare(terms.Indexes)
}

// Join claims a generation that exists, for a run that has no source.
func Join(tx *sqlite.Tx, g Generation, terms Terms) (Grant, error) {
	grant, a, err := acquire(tx, g, terms)
	if err != nil {
		return Grant{}, err
	}
	view, err := ReadView(a)
	if err != nil {
		return Grant{}, err
	}
	return grant, view.declare(terms.Indexes)
}

// Rotate ends a claim and takes one on a new, empty generation. That becomes the head
// only if the old claim is live and on the head, or if there is no head.
func Rotate(tx *sqlite.Tx, from Grant, terms Terms) (Grant, error) {
	_, err := from.Claim.Admit(tx)
	live := err == nil
	if !live && !errors.Is(err, claim.ErrExpired) {
		return Grant{}, err
	}
	head, found, err := findHead(tx, from.Fingerprint)
	if err != nil {
		return Grant{}, err
	}
	role := Private
	switch {
	case !found:
		role = Head
	case live && head.PhysicalID == from.PhysicalID:
		role = Head
		if _, err := tx.Exec(`UPDATE generations SET role = 'retired' WHERE number = ?`, head.Number); err != nil {
			return Grant{}, err
		}
	}
	if err := Leave(tx, from); err != nil {
		return Grant{}, err
	}
	grant, err := create(tx, from.Fingerprint, role, terms)
	grant.Rotated = true
	return grant, err
}

// Recover replaces a dead claim. It claims the head again, unless the run loads on
// demand and a warm peer holds the head: then it gets a private generation.
func Recover(tx *sqlite.Tx, from Grant, terms Terms) (Grant, error) {
	if err := Leave(tx, from); err != nil {
		return Grant{}, err
	}
	if from.Mode == source.OnDemand {
		if err := claim.Sweep(tx, wall.Now(terms.Clock)); err != nil {
			return Grant{}, err
		}
		head, _, err := findHead(tx, from.Fingerprint)
		if err != nil {
			return Grant{}, err
		}
		warm, err := tx.Get(new(int), `SELECT 1 FROM claims WHERE physical_id = ?`, head.PhysicalID)
		if err != nil {
			return Grant{}, err
		}
		if warm {
			return create(tx, from.Fingerprint, Private, terms)
		}
	}
	return Open(tx, from.Fingerprint, terms)
}

// Leave deletes a claim, live or not. That also ends its lead and its demands.
func Leave(tx *sqlite.Tx, g Grant) error {
	if err := g.Claim.Delete(tx); err != nil {
		return err
	}
	_, err := tx.Exec(`UPDATE positions SET signal = signal + 1 WHERE physical_id = ?`, g.PhysicalID)
	return err
}

func findHead(tx *sqlite.Tx, f Fingerprint) (g Generation, found bool, err error) {
	found, err = tx.Get(&g, `SELECT `+generationColumns+` FROM generations
		WHERE role = 'head' AND collection = ? AND scope = ? AND identity = ? AND mode = ? AND schema_version = ?`,
		f.Collection, f.Scope, f.Identity, f.Mode, f.SchemaVersion)
	return g, found, err
}

// readable holds for a generation with something to read: all its rows, or subsets.
const readable = `(evidence = 'complete' OR evidence = 'unknown' AND version > 0)`

// Newest finds the head that a reader with no source gets. Among a scope's heads with
// something to read, that is the one with the highest schema version and then the one
// that a source claimed last. If none has anything yet, the same rule picks among all.
func Newest(tx *sqlite.Tx, collection, scope string) (c Candidate, found bool, err error) {
	found, err = tx.Get(&c, `SELECT `+generationColumns+`, `+readable+` AS readable
		FROM generations JOIN positions USING (physical_id) WHERE role = 'head' AND collection = ? AND scope = ?
		ORDER BY readable DESC, schema_version DESC, opened DESC LIMIT 1`, collection, scope)
	return c, found, err
}

// A Candidate is a head that a reader might use.
type Candidate struct {
	Generation
	Readable bool `db:"readable"`
}

// List returns every generation in the file, by collection and scope, oldest first.
func List(tx *sqlite.Tx) (all []Generation, err error) {
	err = tx.Select(&all, `SELECT `+generationColumns+` FROM generations ORDER BY collection, scope, number`)
	return all, err
}

func create(tx *sqlite.Tx, f Fingerprint, role Role, terms Terms) (Grant, error) {
	g := Generation{Fingerprint: f, PhysicalID: rand.Text()}
	_, err := tx.Get(&g.Number, `INSERT INTO generations
		(physical_id, collection, scope, identity, mode, schema_version, role, opened, claimed_at)
		VALUES (?, ?, ?, ?, ?, ?, ?, (SELECT coalesce(max(opened), 0) + 1 FROM generations), 0) RETURNING number`,
		g.PhysicalID, f.Collection, f.Scope, f.Identity, f.Mode, f.SchemaVersion, role)
	if err != nil {
		return Grant{}, err
	}
	set, err := createSet(tx, terms.Indexes)
	if err != nil {
		return Grant{}, err
	}
	_, err = tx.Exec(`INSERT INTO positions (physical_id, table_set, indexes) VALUES (?, ?, ?)`,
		g.PhysicalID, set, indexList(terms.Indexes))
	if err != nil {
		return Grant{}, err
	}
	grant, _, err := acquire(tx, g, terms)
	return grant, err
}

func acquire(tx *sqlite.Tx, g Generation, terms Terms) (Grant, claim.Admission, error) {
	c, err := claim.Acquire(tx, terms.Clock, g.PhysicalID, terms.Lifetime)
	if err != nil {
		return Grant{}, claim.Admission{}, err
	}
	a, err := c.Admit(tx)
	if err != nil {
		return Grant{}, claim.Admission{}, err
	}
	grant := Grant{Generation: g, Claim: c}
	_, err = a.Get(&grant.Version, `SELECT version FROM positions WHERE physical_id = ?`, g.PhysicalID)
	return grant, a, err
}
