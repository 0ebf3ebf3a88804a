package sqlite

import (
	"context"
	"errors"
	"net/url"
	"os"

	"github.com/claimcache/claimcache/internal/base/backup"
)

// Backup copies one snapshot of the file to a new one at path. Before that appears, finish
// runs in a transaction on it.
func (db *DB) Backup(ctx context.Context, path string, finish func(*Tx) error) error {
	before, err := os.Stat(db.path)
	if err != nil {
		return err
	}
	// The pool's readers are query-only, which would keep them from writing the copy too.
	p := newPool(1, func(ctx context.Context) (*conn, error) { return db.connect(ctx, db.readerParams()) })
	c, err := db.take(ctx, p)
	if err != nil {
		return err
	}
	defer p.give(c, false)
	err = backup.Write(ctx, c.conn.Conn, path, func(draft string) error {
		if db.detached { // see readDetached
			if after, err := os.Stat(db.path); err != nil || !after.ModTime().Equal(before.ModTime()) || db.WALSize() > 0 {
				return ErrBusy
			}
		}
		return db.amend(ctx, draft, finish)
	})
	return classifyOS(classify(err))
}

// amend runs fn on a copy that nobody else has open. The copy stays out of WAL mode, so it
// is one file, and can be read where nothing can be written.
func (db *DB) amend(ctx context.Context, path string, fn func(*Tx) error) error {
	copied := &DB{path: path, config: db.config}
	p := newPool(1, func(ctx context.Context) (*conn, error) {
		return copied.connect(ctx, url.Values{"mode": {"rw"}, "_pragma": {"foreign_keys(1)", "journal_mode(DELETE)"}})
	})
	return errors.Join(copied.transact(ctx, p, &Tx{scans: context.WithoutCancel(ctx), writable: true}, fn), p.close())
}
