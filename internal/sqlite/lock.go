package sqlite

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// lockPath names the lock that is held alone to create, migrate or rebuild the file.
func (db *DB) lockPath() string { return filepath.Join(db.SideDir(), "open") }

func (db *DB) awaitLock(ctx context.Context, try func() (bool, error)) error {
	return db.retry(ctx, func() error {
		locked, err := try()
		if err == nil && !locked {
			return ErrBusy
		}
		return err
	})
}

// examineBetweenRebuilds keeps a writer from opening a file that a rebuild has read and is
// about to move aside. Once it is open, its connections keep a rebuild from starting.
func (db *DB) examineBetweenRebuilds(ctx context.Context, formats migrations) (ready bool, err error) {
	// The lock file is not created here, since the file may be someone else's.
	lock := flock.New(db.lockPath(), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	if err := db.awaitLock(ctx, lock.TryRLock); errors.Is(err, ErrBusy) {
		return false, err
	}
	ready, err = db.examine(ctx, formats)
	if ready && !lock.RLocked() {
		_, absent := os.Stat(db.lockPath())
		ready = absent != nil // or a rebuild may have begun meanwhile
	}
	return ready, err
}
