package store

import (
	"database/sql"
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

// loadHead also scans any more columns into dest.
func (tx *Tx) loadHead(more, lock string, args []any, dest ...any) error {
	var h head
	var format int
	var indexes []byte
	dest = append([]any{&format, &h.Version, &h.Stamp, &indexes}, dest...)
	if _, err := tx.get(`SELECT format, version, stamp, indexes`+more+` FROM claimcache_head`+lock, args, dest...); err != nil {
		return err
	}
	if format > tx.db.format { // another replica has migrated the tables
		return tx.db.newer(format)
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
		if err := tx.loadHead("", "", nil); err != nil {
			return Commit{}, err
		}
	}
	return tx.head.Commit, nil
}

// Next returns the version that a write transaction makes.
func (tx *Tx) Next() int64 { return tx.head.Version + 1 }

// Publish makes [Tx.Next] the newest version. Other replicas hear of it with the note. It is the last
// call on tx.
func (tx *Tx) Publish(now time.Time, note []byte) error {
	stamp := rand.Int64()
	if err := tx.Exec(`UPDATE claimcache_head SET version = ?, stamp = ?`, tx.Next(), stamp); err != nil {
		return err
	}
	err := tx.Exec(`INSERT INTO claimcache_commits VALUES (?, ?, ?)`, tx.Next(), stamp, now.UnixNano())
	if err != nil || tx.db.Notify == "" {
		return err
	}
	return tx.Exec(tx.db.Notify, tx.db.channel(), tx.db.signal(commitKind, note))
}

// A Lineage says how a commit stands to the store as it is now.
type Lineage int

// The lineages.
const (
	Kept   Lineage = iota // every change after it is known
	Pruned                // it is older than the history
	Undone                // the store has gone backwards since
)

// A Standing is how a client group, and the commit that it last pulled, stand to the store.
type Standing struct {
	Head     Commit
	Lineage  Lineage
	Owned    bool
	Advanced bool // one of the group's clients has, after that commit
}

// Standing takes one statement, since every pull begins with it. A group that is not user's
// but someone else's is [ErrForeignGroup].
func (tx *Tx) Standing(user, group string, from Commit) (s Standing, err error) {
	const more = `, (SELECT owner FROM claimcache_groups WHERE id = ?),
		(SELECT c.stamp FROM claimcache_commits c WHERE c.version = ?),
		CASE WHEN version > ? THEN coalesce((SELECT max(c.version) FROM claimcache_clients c WHERE group_id = ?), 0) > ? ELSE FALSE END`
	var owner []byte
	var stamp sql.NullInt64
	id := []byte(group)
	if err := tx.loadHead(more, "", []any{id, from.Version, from.Version, id, from.Version}, &owner, &stamp, &s.Advanced); err != nil {
		return s, err
	}
	s.Head = tx.head.Commit
	switch {
	case stamp.Valid && stamp.Int64 == from.Stamp:
		s.Lineage = Kept
	case stamp.Valid || from.Version > s.Head.Version:
		s.Lineage = Undone
	default:
		s.Lineage = Pruned
	}
	s.Owned, err = owns(user, owner)
	return s, err
}

// Changes calls fn once for each row that was written after a kept version, with the row
// as it was then and as it is now. Other pulls share their values, so fn must not change them.
func (tx *Tx) Changes(since int64, fn func(before, after Row) error) error {
	head, err := tx.Head()
	if err != nil || head.Version == since {
		return err
	}
	changes, known := tx.db.recent.get(span{since, head})
	if known {
		for _, c := range changes {
			if err := fn(c.before, c.after); err != nil {
				return err
			}
		}
		return nil
	}
	bytes := 0
	err = tx.readChanges(since, head.Version, func(c change) error {
		if bytes += c.bytes(); bytes <= spanBytes {
			changes = append(changes, c)
		}
		return fn(c.before, c.after)
	})
	if err == nil && bytes <= spanBytes {
		tx.db.recent.put(span{since, head}, changes)
	}
	return err
}

func (tx *Tx) readChanges(since, to int64, fn func(change) error) error {
	// Only a row's first change replaced a revision from before. The subqueries keep
	// PostgreSQL from scanning every row for a join.
	const changes = `SELECT revision, value,
			(SELECT name FROM claimcache_rows r WHERE r.id = h.id),
			(SELECT value FROM claimcache_rows r WHERE r.id = h.id)
		FROM claimcache_history h WHERE version > ? AND version <= ? AND revision <= ?`
	var before, after Row
	return tx.each(changes, []any{since, to, since}, []any{&before.Revision, &before.Value, &after.Name, &after.Value}, func() error {
		before.Name = after.Name
		return fn(change{before, after})
	})
}

// States calls fn with every state that a row has entered or left after a kept version, with no
// revision. Unlike [Tx.Changes] it shows a row that came and went, which a client may have pulled in between.
func (tx *Tx) States(since int64, fn func(Row)) error {
	const states = `SELECT h.value,
			(SELECT name FROM claimcache_rows r WHERE r.id = h.id),
			(SELECT value FROM claimcache_rows r WHERE r.id = h.id AND r.revision = h.version)
		FROM claimcache_history h WHERE version > ? AND version <= ?`
	head, err := tx.Head()
	if err != nil {
		return err
	}
	var old, now Row
	return tx.each(states, []any{since, head.Version}, []any{&old.Value, &now.Name, &now.Value}, func() error {
		old.Name = now.Name
		fn(old)
		if now.Value != nil {
			fn(now)
		}
		return nil
	})
}

// Writes calls fn with each write after a kept version, the newest first. The rows have no revision.
func (tx *Tx) Writes(since int64, fn func(version int64, before, after Row) error) error {
	const writes = `SELECT version, h.value,
			(SELECT name FROM claimcache_rows r WHERE r.id = h.id),
			(SELECT value FROM claimcache_rows r WHERE r.id = h.id AND r.revision = h.version)
		FROM claimcache_history h WHERE version > ? ORDER BY version DESC`
	replaced := map[Name][]byte{} // by each row's next write
	var version int64
	var before, after Row
	return tx.each(writes, []any{since}, []any{&version, &before.Value, &after.Name, &after.Value}, func() error {
		if value, again := replaced[after.Name]; again {
			after.Value = value
		}
		before.Name, replaced[after.Name] = after.Name, before.Value
		return fn(version, before, after)
	})
}

// Prune forgets some of the changes that were made up to cutoff, and reports whether to go on.
func (tx *Tx) Prune(cutoff time.Time) (more bool, err error) {
	const step = 500
	var version, madeAt, floor int64
	old, recent := 0, false
	err = tx.each(`SELECT version, made_at FROM claimcache_commits ORDER BY version LIMIT ?`, []any{step}, []any{&version, &madeAt}, func() error {
		recent = recent || old > 0 && madeAt > cutoff.UnixNano()
		if !recent {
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
