package store

import "crypto/sha256"

// Schema returns what a group's first client has said of its tables, or nil.
func (tx *Tx) Schema(group string) (text []byte, err error) {
	_, err = tx.get(`SELECT text FROM claimcache_schemas WHERE id = (SELECT schema_id FROM claimcache_groups WHERE id = ?)`, []any{[]byte(group)}, &text)
	return text, err
}

// SetSchema gives a stored group a schema, unless it has one. A group keeps its schema for good, so every
// schema that is stored stays in use, and there is none to prune.
func (tx *Tx) SetSchema(group string, text []byte) error {
	if held, err := tx.Schema(group); err != nil || held != nil {
		return err
	}
	id := sha256.Sum256(text)
	if err := tx.Exec(`INSERT INTO claimcache_schemas VALUES (?, ?) ON CONFLICT (id) DO NOTHING`, id[:], text); err != nil {
		return err
	}
	return tx.Exec(`UPDATE claimcache_groups SET schema_id = ? WHERE id = ?`, id[:], []byte(group))
}
