package store

import (
	"crypto/sha256"
	"time"
)

// idleSchemas is how many schemas outlast their time. A client that has a cookie never sends its schema again,
// so those of an app that nobody has opened for a while must stay.
const idleSchemas = 64

// A Schema is what a group's first client has said of its tables.
type Schema struct {
	Text    []byte // nil if the group has none, or it is lost
	Lost    bool   // it has been pruned
	SavedAt time.Time
}

// Schema returns that of a group.
func (tx *Tx) Schema(group string) (Schema, error) {
	var text []byte
	var saved int64
	named, err := tx.get(`SELECT s.text, coalesce(s.saved_at, 0) FROM claimcache_groups g LEFT JOIN claimcache_schemas s ON s.id = g.schema_id
		WHERE g.id = ? AND g.schema_id IS NOT NULL`, []any{[]byte(group)}, &text, &saved)
	return Schema{Text: text, Lost: named && text == nil, SavedAt: time.Unix(0, saved)}, err
}

// SaveSchema gives a stored group a schema, or renews the one that it has. It does nothing if the group has
// had another.
func (tx *Tx) SaveSchema(group string, text []byte, now time.Time) error {
	id := sha256.Sum256(text)
	own, err := tx.get(`UPDATE claimcache_groups SET schema_id = ? WHERE id = ? AND (schema_id IS NULL OR schema_id = ?) RETURNING 1`,
		[]any{id[:], []byte(group), id[:]}, new(int))
	if err != nil || !own {
		return err
	}
	return tx.Exec(`INSERT INTO claimcache_schemas VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET saved_at = excluded.saved_at`, id[:], now.UnixNano(), text)
}

// PruneSchemas deletes some of the schemas that were last saved up to cutoff, but not the newest of those, and
// reports whether to go on.
func (tx *Tx) PruneSchemas(cutoff time.Time) (more bool, err error) {
	const step = 50
	old := 0
	err = tx.each(`DELETE FROM claimcache_schemas WHERE id IN
		(SELECT id FROM claimcache_schemas WHERE saved_at <= ? ORDER BY saved_at DESC LIMIT ? OFFSET ?) RETURNING 1`,
		[]any{cutoff.UnixNano(), step, idleSchemas}, []any{new(int)}, func() error {
			old++
			return nil
		})
	return old == step, err
}
