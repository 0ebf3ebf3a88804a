//go:build unix

package processtest

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// Freeze stops the child wherever it is, and returns once it has stopped.
func (c *Child[O, A]) Freeze() error {
	if err := c.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	for {
		if _, err := syscall.Wait4(c.PID(), nil, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// UnderWriteLock calls fn while it holds a cache file's write lock. A child that is frozen then
// is outside any write, so its peers can go on.
func UnderWriteLock(ctx context.Context, path string, fn func() error) error {
	db, err := sqlite.Open(ctx, path, sqlite.Config{BusyTimeout: 2 * time.Minute})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.Write(ctx, func(*sqlite.Tx) error { return fn() })
}

// Thaw lets a frozen child go on.
func (c *Child[O, A]) Thaw() error { return c.cmd.Process.Signal(syscall.SIGCONT) }
