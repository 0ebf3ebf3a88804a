//go:build unix

package processtest

import (
	"context"
	"errors"
	"syscall"

	"github.com/claimcache/claimcache/internal/sqlite"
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

// FreezeOutsideWrite is [Child.Freeze] under a cache file's write lock, so that the child's
// peers can go on.
func (c *Child[O, A]) FreezeOutsideWrite(ctx context.Context, path string) error {
	db, err := sqlite.Open(ctx, path, sqlite.Config{})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.Write(ctx, func(*sqlite.Tx) error { return c.Freeze() })
}

// Thaw lets a frozen child go on.
func (c *Child[O, A]) Thaw() error { return c.cmd.Process.Signal(syscall.SIGCONT) }
