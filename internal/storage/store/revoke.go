package store

import (
	"crypto/sha256"
	"fmt"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// Drop deletes every generation of a collection in a scope, claimed or not.
func Drop(tx *sqlite.Tx, collection, scope string) error {
	return revoke(tx, subject(scope, collection), `collection = ? AND scope = ?`, collection, scope)
}

// Purge deletes every generation in a scope, claimed or not.
func Purge(tx *sqlite.Tx, scope string) error {
	return revoke(tx, subject(scope), `scope = ?`, scope)
}

func revoke(tx *sqlite.Tx, subject []byte, where string, args ...any) error {
	_, err := tx.Exec(`INSERT OR REPLACE INTO revocations SELECT ?, seq FROM sqlite_sequence WHERE name = 'generations'`, subject)
	if err != nil {
		return err
	}
	_, err = tx.Exec(`DELETE FROM generations WHERE `+where, args...)
	return err
}

// Revoked returns [ErrRevoked] if a drop or a purge has covered g, even one that came
// after g was reclaimed.
func Revoked(tx *sqlite.Tx, g generation.Generation) error {
	found, err := tx.Get(new(int), `SELECT 1 FROM revocations WHERE subject IN (?, ?) AND through >= ?`,
		subject(g.Scope), subject(g.Scope, g.Collection), g.Number)
	if found {
		return generation.ErrRevoked
	}
	return err
}

func subject(names ...string) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%+q", names))
	return sum[:]
}
