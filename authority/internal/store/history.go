package store

import (
	"encoding/json"
	"math/rand/v2"
	"time"
)

// A Commit names one version of the store.
type Commit struct{ Version, Stamp int64 }

type head struct {
	Commit
	indexes []Index
}

func (tx *Tx) loadHead(lock string) error {
	var h head
	var indexes []byte
	if _, err := tx.get(`SELECT version, stamp, indexes FROM claimcache_head`+lock, nil, &h.Version, &h.Stamp, &indexes); err != nil {
		return err
	}
	if err := json.Unmarshal(indexes, &h.indexes); err != nil {
		return err
	}
	tx.head = &h
	return nil
}

// Head returns the newest commit.
func (tx *Tx) Head() (Commit, error) {
	if tx.head == nil {
		if err := tx.loadHead(""); err != nil {
			return Commit{}, err
		}
	}
	return tx.head.Commit, nil
}

// Next returns the version that a write transaction makes.
func (tx *Tx) Next() int64 { return tx.head.Version + 1 }

// Publish makes [Tx.Next] the newest version. It is the last call on tx.
func (tx *Tx) Publish(now time.Time) error {
	stamp := rand.Int64()
	if err := tx.Exec(`UPDATE claimcache_head SET version = ?, stamp = ?`, tx.Next(), stamp); err != nil {
		return err
	}
	err := tx.Exec(`INSERT INTO claimcache_commits VALUES (?, ?, ?)`, tx.Next(), stamp, now.UnixNano())
	if err != nil || tx.db.Notify == "" {
		return err
	}
	return tx.Exec(tx.db.Notify, tx.db.channel(), tx.db.replica)
}

// A Lineage says how a commit stands to the store as it is now.
type Lineage int

// The lineages.
const (
	Kept   Lineage = iota // every change after it is known
	Pruned                // it is older than the history
	Undone                // the store has gone backwards since
)

// Trace finds c in the history.
func (tx *Tx) Trace(c Commit) (Lineage, error) {
	head, err := tx.Head()
	if err != nil || c == head {
		return Kept, err
	}
	var stamp int64
	switch found, err := tx.get(`SELECT stamp FROM claimcache_commits WHERE version = ?`, []any{c.Version}, &stamp); {
	case found && stamp == c.Stamp:
		return Kept, err
	case found || c.Version > head.Version:
		return Undone, err
	default:
		return Pruned, err
	}
}

// Changes calls fn once for each row that was written after a kept version, with the row
// as it was then and as it is now.
func (tx *Tx) Changes(since int64, fn func(before, after Row) error) error {
	head, err := tx.Head()
	if err != nil || head.Version == since {
		return err
	}
	// Only a row's first change replaced a revision from before. The subqueries keep
	// PostgreSQL from scanning every row for a join.
	const changes = `SELECT revision, value,
			(SELECT name FROM claimcache_rows r WHERE r.id = h.id),
			(SELECT value FROM claimcache_rows r WHERE r.id = h.id)
		FROM claimcache_history h WHERE version > ? AND version <= ? AND revision <= ?`
	var before, after Row
	return tx.each(changes, []any{since, head.Version, since}, []any{&before.Revision, &before.Value, &after.Name, &after.Value}, func() error {
		before.Name = after.Name
		return fn(before, after)
	})
}

// Prune forgets some of the changes that were made up to cutoff, and reports whether to go on.
func (tx *Tx) Prune(cutoff time.Time) (more bool, err error) {
	const step = 500
	var version, madeAt, floor int64
	old, recent := 0, false
	err = tx.each(`SELECT version, made_at FROM claimcache_commits ORDER BY version LIMIT ?`, []any{step}, []any{&version, &madeAt}, func() error {
		if recent = recent || old > 0 && madeAt > cutoff.UnixNano(); !recent {
			old, floor = old+1, version
		}
		return nil
	})
	if err != nil || old < 2 {
		return false, err
	}
	if err := tx.Exec(`DELETE FROM claimcache_commits WHERE version < ?`, floor); err != nil {
		return false, err
	}
	return old == step, tx.Exec(`DELETE FROM claimcache_history WHERE version <= ?`, floor)
}
