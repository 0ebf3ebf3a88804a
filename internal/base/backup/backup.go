// Package backup copies a SQLite database that is in use, and puts files in place whole.
package backup

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/claimcache/claimcache/internal/base/dbpath"
)

// Write copies one snapshot of conn's database to a new file at path, with mode 0600. It
// takes no write lock. finish, unless nil, may change the copy before it appears at path.
func Write(ctx context.Context, conn *sql.Conn, path string, finish func(draft string) error) error {
	if err := Vacant(path); err != nil {
		return err
	}
	return Draft(path, func(draft string) error {
		if _, err := conn.ExecContext(ctx, `VACUUM INTO ?`, draft); err != nil {
			return err
		}
		if finish != nil {
			if err := finish(draft); err != nil {
				return err
			}
		}
		return Publish(draft, path)
	})
}

// Vacant fails with [fs.ErrExist] if there is a file at path, or a journal that SQLite
// would apply to one.
func Vacant(path string) error {
	if err := dbpath.Check(path); err != nil {
		return err
	}
	for _, name := range []string{path, path + "-wal", path + "-journal"} {
		if _, err := os.Lstat(name); err == nil {
			return fmt.Errorf("%s: %w; choose another path", name, fs.ErrExist)
		}
	}
	return nil
}

// Draft gives fill an empty file of mode 0600, in a new directory beside path. It then
// removes that directory, with whatever fill has left there.
func Draft(path string, fill func(draft string) error) error {
	// The path is made absolute, or SQLite may take it for a URI.
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(filepath.Dir(path), "claimcache-draft-")
	if err != nil {
		return fmt.Errorf("cannot create a file in %s: %w", filepath.Dir(path), errors.Unwrap(err))
	}
	defer os.RemoveAll(dir)
	draft := filepath.Join(dir, "draft")
	if err := os.WriteFile(draft, nil, 0o600); err != nil {
		return err
	}
	return fill(draft)
}

// Publish moves a file that nobody has open to a path where there is none, durably.
func Publish(draft, path string) error {
	if err := flush(draft, os.O_RDWR); err != nil {
		return err
	}
	// Unlike a rename, a link fails where it would replace a file.
	err := os.Link(draft, path)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		err = renameToNew(draft, path)
	}
	if err == nil {
		// The error is dropped, since not every system can sync a directory.
		_ = flush(filepath.Dir(path), os.O_RDONLY)
	}
	return err
}

// renameToNew moves the file on a file system that has no hard links, such as exFAT.
func renameToNew(from, to string) error {
	reserved, err := os.OpenFile(to, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(reserved.Close(), os.Rename(from, to)); err != nil {
		_ = os.Remove(to) // the first error is the one to act on
	}
	return err
}

func flush(path string, flag int) error {
	file, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
