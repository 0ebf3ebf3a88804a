package store

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// Parts are pieces of the text of views, by their hashes.
type Parts map[string][]byte

// SaveParts stores parts, or renews those that are stored.
func (tx *Tx) SaveParts(parts Parts, now time.Time) error {
	var values []any
	for _, id := range slices.Sorted(maps.Keys(parts)) {
		values = append(values, []byte(id), now.UnixNano(), parts[id])
	}
	return tx.insert(`INSERT INTO claimcache_views VALUES %s ON CONFLICT (id) DO UPDATE SET saved_at = excluded.saved_at`, 3, values)
}

// LoadParts returns those of the parts named that are stored.
func (tx *Tx) LoadParts(ids []string) (Parts, error) {
	parts := Parts{}
	for some := range slices.Chunk(ids, chunk) {
		args := make([]any, len(some))
		for i, id := range some {
			args[i] = []byte(id)
		}
		var id string
		var text []byte
		err := tx.each(fmt.Sprintf(`SELECT id, text FROM claimcache_views WHERE id IN (%s)`, repeat("?", len(args))), args, []any{&id, &text}, func() error {
			parts[id] = text
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return parts, nil
}

// PruneParts deletes some of the parts that were last saved up to cutoff, and reports whether to go on.
func (tx *Tx) PruneParts(cutoff time.Time) (more bool, err error) {
	const step = 500
	old := 0
	err = tx.each(`DELETE FROM claimcache_views WHERE id IN (SELECT id FROM claimcache_views WHERE saved_at <= ? ORDER BY saved_at LIMIT ?) RETURNING 1`,
		[]any{cutoff.UnixNano(), step}, []any{new(int)}, func() error {
			old++
			return nil
		})
	return old == step, err
}
