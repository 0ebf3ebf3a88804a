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
	rebuildLock = "rebuild" // held alone to rebuild the file, and shared to open it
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

// examineBetweenRebuilds never opens a file that a rebuild has read and is about to move
// aside. Once it is open, its connections keep a rebuild from starting.
func (db *DB) examineBetweenRebuilds(ctx context.Context, formats migrations) (ready bool, err error) {
	// The file may be someone else's, so the lock is not created here, nor needed.
	lock := db.lock(rebuildLock, flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	unlocked := db.awaitLock(ctx, lock.TryRLock)
	if errors.Is(unlocked, ErrBusy) {
		return false, unlocked
	}
	ready, err = db.examine(ctx, formats)
	if errors.Is(unlocked, fs.ErrNotExist) {
		if _, absent := os.Stat(lock.Path()); absent == nil { // a rebuild may have begun meanwhile
			db.disconnect()
			db.detached = false
			return db.examineBetweenRebuilds(ctx, formats)
		}
	}
	return ready, err
}
