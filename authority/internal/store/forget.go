package store

import (
	"database/sql"
	"time"

	"github.com/claimcache/claimcache/internal/remote/wire"
)

// clockSkew is how far a client's clock may be ahead and still be believed.
const clockSkew = 24 * time.Hour

// An Age says which clients are old.
type Age struct {
	Now      time.Time
	Lifetime time.Duration
}

func (a Age) cutoff() time.Time { return a.Now.Add(-a.Lifetime) }

// birth returns the time that a new client's ID shows, or NULL if that cannot be believed. To
// forget a client of a wrong clock would turn away the later ones of that clock.
func (a Age) birth(client string) sql.NullInt64 {
	born, shown := wire.ClientBorn(client)
	return sql.NullInt64{Int64: born.UnixNano(), Valid: shown && born.After(a.cutoff()) && born.Before(a.Now.Add(clockSkew))}
}

type oldClient struct {
	group, id []byte
	born      int64
	succeeded bool // another of its group has advanced since
}

// ForgetClients deletes some of the clients that were born and last used a lifetime ago, and
// reports whether to go on. Their groups note when they were born, so that none can come back as
// a new client and have its mutations applied again.
func (tx *Tx) ForgetClients(age Age) (more bool, err error) {
	const step = 100
	var old []oldClient
	var c oldClient
	cutoff := age.cutoff().UnixNano()
	err = tx.each(`SELECT group_id, id, born_at, version < (SELECT max(o.version) FROM claimcache_clients o WHERE o.group_id = c.group_id)
		FROM claimcache_clients c WHERE used_at <= ? AND born_at <= ? AND born_at IS NOT NULL ORDER BY used_at LIMIT ?`, []any{cutoff, cutoff, step},
		[]any{&c.group, &c.id, &c.born, &c.succeeded}, func() error {
			old = append(old, c)
			return nil
		})
	if err != nil {
		return false, err
	}
	for _, c := range old {
		if err := tx.forget(c, age.Now); err != nil {
			return false, err
		}
	}
	return len(old) == step, nil
}

func (tx *Tx) forget(c oldClient, now time.Time) error {
	if !c.succeeded {
		// It may be a process that seldom writes, and to keep it costs one row for each group.
		return tx.Exec(`UPDATE claimcache_clients SET used_at = ? WHERE group_id = ? AND id = ?`, now.UnixNano(), c.group, c.id)
	}
	err := tx.Exec(`UPDATE claimcache_groups SET
		forgotten_from = CASE WHEN forgotten_from < ? THEN forgotten_from ELSE ? END,
		forgotten_through = CASE WHEN forgotten_through > ? THEN forgotten_through ELSE ? END
		WHERE id = ?`, c.born, c.born, c.born, c.born, c.group)
	if err != nil {
		return err
	}
	return tx.Exec(`DELETE FROM claimcache_clients WHERE group_id = ? AND id = ?`, c.group, c.id)
}
