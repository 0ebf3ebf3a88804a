package sqlite

import (
	"context"
	"strconv"
	"time"
)

const (
	// shrinkPages is how many free pages one step gives back.
	shrinkPages = 1024

	// The WAL starts over after this much, and its file is then cut back to it. Each checkpoint
	// writes the index pages of a load once more, so a quarter of this makes one a fifth slower.
	walPages = 16384
	walBytes = walPages * (4096 + 24)
	// shortRead is how many polls a writer waits for readers to let the WAL go.
	shortRead = 50
)

// alone runs step on the write connection, outside any transaction.
func (db *DB) alone(ctx context.Context, step func(context.Context, *conn) error) error {
	if db.config.ReadOnly {
		return ErrReadOnly
	}
	ctx, _ = db.Bound(ctx)
	return db.retry(ctx, func() error {
		c, err := db.take(ctx, db.writer)
		if err != nil {
			return err
		}
		defer db.writer.give(c, true)
		return step(context.WithoutCancel(ctx), c)
	})
}

// Shrink gives free pages back to the file system, in short steps. It leaves up to
// keep of them, for the next commits to use.
func (db *DB) Shrink(ctx context.Context, keep int) error {
	for last := 0; ; {
		var free int
		err := db.Read(ctx, func(tx *Tx) error {
			_, err := tx.Get(&free, "PRAGMA freelist_count")
			return err
		})
		if err != nil || free <= keep || free == last {
			return err
		}
		last = free
		err = db.Write(ctx, func(tx *Tx) error {
			return tx.run("PRAGMA incremental_vacuum(" + strconv.Itoa(shrinkPages) + ")")
		})
		if err != nil {
			return err
		}
	}
}

// Checkpoint empties the WAL into the file, unless a transaction is in the way.
func (db *DB) Checkpoint(ctx context.Context) error {
	return db.alone(ctx, func(ctx context.Context, c *conn) error {
		_, err := checkpoint(ctx, c, "TRUNCATE")
		return err
	})
}

// rewindWAL lets an overgrown WAL start over. SQLite's own checkpoint does not wait, so short
// reads that overlap every commit would defeat it for ever. A failure leaves the commit as it is.
func (db *DB) rewindWAL(ctx context.Context, c *conn) {
	size := db.WALSize()
	if size <= walBytes {
		db.pinnedWAL = 0
	}
	if size <= db.pinnedWAL+walBytes {
		return
	}
	for range shortRead {
		if done, err := checkpoint(ctx, c, "RESTART"); done || err != nil {
			return
		}
		time.Sleep(pollEvery)
	}
	db.pinnedWAL = size
}

func checkpoint(ctx context.Context, c *conn, last string) (done bool, err error) {
	var result struct{ Busy, Log, Checkpointed int }
	// The passive pass does the copying without the write lock.
	for _, mode := range []string{"PASSIVE", last} {
		_, err := c.get(ctx, &result, "PRAGMA wal_checkpoint("+mode+")")
		if err != nil || result.Busy != 0 || result.Checkpointed < result.Log {
			return false, err
		}
	}
	return true, nil
}

// Scrub rewrites the file and empties the WAL, so that neither keeps a byte of what
// was deleted. secure_delete is not enough: it has to be on for every earlier write.
func (db *DB) Scrub(ctx context.Context) error {
	err := db.alone(ctx, func(ctx context.Context, c *conn) error {
		_, err := c.exec(ctx, "VACUUM")
		return err
	})
	if err != nil {
		return err
	}
	return db.alone(ctx, func(ctx context.Context, c *conn) error {
		done, err := checkpoint(ctx, c, "TRUNCATE")
		if err == nil && !done {
			return ErrBusy
		}
		return err
	})
}
