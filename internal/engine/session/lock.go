package session

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// A leader locks a side file for as long as it leads. The system unlocks it when the
// process dies, which followers see long before the lease ends. Each leader has its
// own file, so a frozen one is not in its successor's way.

const lockSuffix = ".leader"

func (s *Store) lockPath(physicalID string, term int64) string {
	return filepath.Join(s.DB.SideDir(), physicalID+"-"+strconv.FormatInt(term, 10)+lockSuffix)
}

func (s *Store) lock(physicalID string, term int64) (*flock.Flock, error) {
	if err := os.MkdirAll(s.DB.SideDir(), 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(s.lockPath(physicalID, term))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		err = sqlite.ErrBusy
	}
	if err != nil {
		return nil, err
	}
	return lock, nil
}

// Locked reports whether the leader whose first term is given holds its lock. When
// it cannot tell, it leaves the matter to the lease.
func (s *Store) Locked(physicalID string, term int64) bool {
	probe := flock.New(s.lockPath(physicalID, term), flock.SetFlag(os.O_RDONLY))
	defer probe.Close()
	free, err := probe.TryRLock() // shared, so that two followers do not see each other
	return !free && !errors.Is(err, fs.ErrNotExist)
}

func unlock(lock *flock.Flock) {
	if lock != nil {
		_ = lock.Close()
		_ = os.Remove(lock.Path()) // if this fails, removeStrayLocks deletes it later
	}
}

// removeStrayLocks deletes the lock files of generations that are gone.
func (s *Store) removeStrayLocks(ctx context.Context) error {
	files, _ := os.ReadDir(s.DB.SideDir()) // a directory that cannot be read has nothing to delete
	return s.DB.Read(ctx, func(tx *sqlite.Tx) error {
		for _, file := range files {
			if !strings.HasSuffix(file.Name(), lockSuffix) {
				continue
			}
			physicalID, _, _ := strings.Cut(file.Name(), "-")
			exists, err := store.Exists(tx, physicalID)
			if err != nil {
				return err
			}
			if !exists {
				_ = os.Remove(filepath.Join(s.DB.SideDir(), file.Name())) // another process may be quicker
			}
		}
		return nil
	})
}
