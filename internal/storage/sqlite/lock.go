package sqlite

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// The locks in the side directory. Whoever takes both takes rebuildLock first.
const (
	rebuildLock = "rebuild" // held alone to rebuild the file, and shared while it is open
	openLock    = "open"    // held alone to create or migrate it
)

func (db *DB) lock(name string, options ...flock.Option) *flock.Flock {
	return flock.New(filepath.Join(db.SideDir(), name), options...)
}

func (db *DB) awaitLock(ctx context.Context, try func() (bool, error)) error {
	return db.retry(ctx, func() error {
		locked, err := try()
		if err == nil && !locked {
			return ErrBusy
		}
		return err
	})
}

func (db *DB) createRebuildLock() error {
	if err := os.MkdirAll(db.SideDir(), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(db.SideDir(), rebuildLock), os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// examineBetweenRebuilds keeps rebuilds away until [DB.Close]. A connection made during one
// could pair the old file with the new one's WAL.
func (db *DB) examineBetweenRebuilds(ctx context.Context) (ready bool, err error) {
	unlocked := db.awaitLock(ctx, db.noRebuild.TryRLock)
	if errors.Is(unlocked, ErrBusy) {
		return false, unlocked
	}
	ready, err = db.examine(ctx)
	if !errors.Is(unlocked, fs.ErrNotExist) {
		return ready, err // even if the lock is another user's
	}
	if ready && err == nil && !db.config.ReadOnly { // only now is the file known to be ours
		_ = db.createRebuildLock() // without it, SQLite's locks still tell that the file is open
	}
	if _, absent := os.Stat(db.noRebuild.Path()); absent != nil {
		return ready, err
	}
	db.disconnect() // a rebuild may have begun meanwhile
	db.detached = false
	return db.examineBetweenRebuilds(ctx)
}

// recognizeBetweenRebuilds is [DB.recognize] at a time when no other rebuild is moving the file.
func (db *DB) recognizeBetweenRebuilds(ctx context.Context) error {
	shared := db.lock(rebuildLock, flock.SetFlag(os.O_RDONLY))
	defer shared.Close()
	unlocked := db.awaitLock(ctx, shared.TryRLock)
	if errors.Is(unlocked, ErrBusy) {
		return unlocked
	}
	err := db.recognize(ctx)
	if _, absent := os.Stat(shared.Path()); absent == nil && errors.Is(unlocked, fs.ErrNotExist) {
		return db.recognizeBetweenRebuilds(ctx) // a rebuild may have begun meanwhile
	}
	return err
}
