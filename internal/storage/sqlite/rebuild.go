package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/claimcache/claimcache/internal/base/backup"
)

// Rebuild replaces the file at path with a new one, if check finds it damaged. rescue fills
// the new one from the old, which is kept under the name returned.
func Rebuild(ctx context.Context, path string, config Config, check func(Config) error, rescue func(*Tx, *Wreck) error) (kept string, err error) {
	if config.ReadOnly {
		return "", ErrReadOnly
	}
	if path, err = resolve(path); err != nil {
		return "", err
	}
	reader := config
	reader.ReadOnly = true
	found, _ := os.Stat(path) // check says what is wrong
	if err := check(reader); !errors.Is(err, ErrDamaged) {
		return "", err
	}
	damaged := &DB{path: path, config: config.withDefaults()}
	if err := damaged.createRebuildLock(); err != nil {
		return "", classifyOS(err)
	}
	lock := damaged.lock(rebuildLock)
	defer lock.Close()
	err = damaged.retry(ctx, func() error {
		locked, err := lock.TryLock()
		// Once another rebuild has replaced the file, its users need not close it.
		if now, _ := os.Stat(path); !locked && err == nil && os.SameFile(found, now) {
			return inUse{}
		}
		return classifyOS(err)
	})
	if err != nil {
		return "", err
	}
	reader.rebuilding = lock.Locked()
	if err := check(reader); !errors.Is(err, ErrDamaged) || !lock.Locked() {
		return "", err
	}
	err = backup.Draft(path, func(draft string) error {
		if err := fill(ctx, draft, damaged, rescue); err != nil {
			return err
		}
		kept, err = replace(path, draft)
		return err
	})
	return kept, classifyOS(err)
}

// fill makes a cache file at draft from the damaged one, and leaves both closed.
func fill(ctx context.Context, draft string, damaged *DB, rescue func(*Tx, *Wreck) error) error {
	db, err := Open(ctx, draft, damaged.config)
	if err != nil {
		return err
	}
	// Not everyone who has the file open holds rebuildLock.
	var wreck *Wreck
	err = db.retry(ctx, func() (err error) {
		wreck, err = openWreck(ctx, damaged)
		return err
	})
	if err == nil {
		err = db.Write(ctx, func(tx *Tx) error { return rescue(tx, wreck) })
		wreck.close()
	}
	if err == nil {
		err = db.Checkpoint(ctx)
	}
	return errors.Join(err, db.Close())
}

// replace moves the file at path aside, with its journals, and puts draft in its place.
func replace(path, draft string) (kept string, err error) {
	kept = path + ".damaged"
	for n := 2; backup.Vacant(kept) != nil; n++ {
		kept = fmt.Sprintf("%s.damaged-%d", path, n)
	}
	if err := os.Rename(path, kept); err != nil {
		return "", err
	}
	for _, suffix := range []string{"-wal", "-shm", "-journal"} {
		if moved := os.Rename(path+suffix, kept+suffix); !errors.Is(moved, fs.ErrNotExist) {
			err = errors.Join(err, moved)
		}
	}
	if err == nil {
		err = backup.Publish(draft, path)
	}
	if err != nil {
		return kept, fmt.Errorf("the damaged file is now %s, but the new one is not in place: %w", kept, err)
	}
	return kept, nil
}
