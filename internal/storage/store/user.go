package store

import (
	"crypto/rand"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// Salt returns the file's own random bytes, for digests of secrets. The first call draws them.
func Salt(tx *sqlite.Tx) (salt []byte, err error) {
	if found, err := tx.Get(&salt, `SELECT salt FROM salt`); found || err != nil {
		return salt, err
	}
	salt = make([]byte, 16)
	_, _ = rand.Read(salt) // it never fails
	_, err = tx.Exec(`INSERT INTO salt VALUES (?)`, salt)
	return salt, err
}

// Unowned returns the identities of the generations that format 1 stored, and that no user has
// adopted since.
func Unowned(tx sqlite.Querier, collection, scope string) (identities []string, err error) {
	err = tx.Select(&identities, `SELECT DISTINCT identity FROM generations WHERE collection = ? AND scope = ? AND unowned`, collection, scope)
	return identities, err
}

// Own gives the unowned generations of an identity to a user, whose mark then ends their names.
func Own(tx sqlite.Querier, collection, scope, identity, user string) error {
	_, err := tx.Exec(`UPDATE OR IGNORE generations SET identity = identity || ?4, server = server || ?4, unowned = 0
		WHERE collection = ?1 AND scope = ?2 AND identity = ?3 AND unowned`, collection, scope, identity, user)
	return err
}
