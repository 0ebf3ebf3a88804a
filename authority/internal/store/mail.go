package store

import (
	"context"
	"sync"
	"time"
)

// Where the database has no signals, processes leave their notes in a table, numbered without gaps.

// noteLife is how long a note waits to be collected, at least. The newest stays, so that numbers only rise.
const noteLife = time.Minute

// A mailbox is how far this process has collected.
type mailbox struct {
	mu     sync.Mutex
	number int64
	at     time.Time
}

// Post leaves a note for the other processes, and drops the old ones.
func (db *DB) Post(ctx context.Context, note []byte, now time.Time) error {
	return db.Write(ctx, func(tx *Tx) error {
		err := tx.Exec(`INSERT INTO claimcache_notes SELECT coalesce(max(number), 0) + 1, ?, ?, ? FROM claimcache_notes`, db.replica, now.UnixNano(), note)
		if err != nil {
			return err
		}
		return tx.Exec(`DELETE FROM claimcache_notes WHERE posted_at < ?`, now.Add(-noteLife).UnixNano())
	})
}

// Collect gives h the new notes of other processes, unless it has last been done within some time of now.
// The functions of h must not use the store.
func (db *DB) Collect(ctx context.Context, now time.Time, within time.Duration, h Hearer) error {
	box := &db.mailbox
	box.mu.Lock()
	defer box.mu.Unlock()
	if now.Sub(box.at).Abs() < within {
		return nil
	}
	err := db.Read(ctx, func(tx *Tx) error {
		var number int64
		var sender string
		var note []byte
		const query = `SELECT number, sender, note FROM claimcache_notes WHERE number > ? ORDER BY number`
		return tx.each(query, []any{box.number}, []any{&number, &sender, &note}, func() error {
			if number != box.number+1 {
				h.Gap()
			}
			box.number = number
			if sender != db.replica {
				h.Message(note)
			}
			return nil
		})
	})
	if err == nil {
		box.at = now
	}
	return err
}
