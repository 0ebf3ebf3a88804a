package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/claimcache/claimcache/internal/base/backup"
	"github.com/claimcache/claimcache/internal/base/dbpath"
)

// A Rescue is the engine's part in a [Rebuild].
type Rescue struct {
	// Check opens a file of the current format, and fails with [ErrDamaged] if it is not sound.
	Check func(path string, config Config) error
	// Copy fills a new file from the damaged one. Both have the format [Wreck.Format].
	Copy func(*Tx, *Wreck) error
	// Finish runs on the new file after that has been migrated to the current format.
	Finish func(*Tx) error
	// Force also replaces a file that shows no sign of having been a cache file.
	Force bool
}

// Rebuild replaces the file at path with a new one, if it is damaged. The old one is kept under
// the name returned.
func Rebuild(ctx context.Context, path string, config Config, rescue Rescue) (kept string, err error) {
	if config.ReadOnly {
		return "", ErrReadOnly
	}
	if path, err = dbpath.Resolve(path); err != nil {
		return "", err
	}
	reader := config
	reader.ReadOnly = true
	found, _ := os.Stat(path) // check says what is wrong
	if err := rescue.check(ctx, path, reader); !errors.Is(err, ErrDamaged) {
		return "", err
	}
	damaged := &DB{path: path, config: config.withDefaults()}
	if !rescue.Force {
		if err := damaged.recognizeBetweenRebuilds(ctx); err != nil {
			return "", err
		}
	}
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
	if err := rescue.check(ctx, path, reader); !errors.Is(err, ErrDamaged) || !lock.Locked() {
		return "", err
	}
	err = backup.Draft(path, func(draft string) error {
		if err := rescue.fill(ctx, draft, damaged); err != nil {
			return err
		}
		kept, err = replace(path, draft)
		return err
	})
	return kept, classifyOS(err)
}

// check changes nothing in the file. The engine knows only the current format, so it judges a
// file of an older one by a migrated copy.
func (r Rescue) check(ctx context.Context, path string, reader Config) error {
	err := r.Check(path, reader)
	older, ok := errors.AsType[OlderError](err)
	if !ok {
		return err
	}
	reader.formats = formats()[:older.Format]
	db, err := Open(ctx, path, reader)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer db.Close()
	if err = db.Read(ctx, checkIntegrity); err == nil { // since a copy would mend a bad index
		err = backup.Draft(path, func(draft string) error { return r.checkCopy(ctx, db, draft+"-copy") })
	}
	if IsDamage(err) && !errors.Is(err, ErrDamaged) {
		return fmt.Errorf("%w (%w)", ErrDamaged, err)
	}
	return err
}

func (r Rescue) checkCopy(ctx context.Context, db *DB, path string) error {
	if err := db.Backup(ctx, path, func(*Tx) error { return nil }); err != nil {
		return err
	}
	config := Config{Connector: db.config.Connector, BusyTimeout: db.config.BusyTimeout, Convert: db.config.Convert}
	migrated, err := Open(ctx, path, config)
	if err != nil {
		return errors.Unwrap(err)
	}
	if err := migrated.Close(); err != nil {
		return err
	}
	config.ReadOnly = true // or the engine's tidying might clear the damage away before the check
	return r.Check(path, config)
}

func checkIntegrity(tx *Tx) error {
	var verdict string
	if _, err := tx.Get(&verdict, `PRAGMA integrity_check(1)`); err != nil || verdict == "ok" {
		return err
	}
	return fmt.Errorf("%w (%s)", ErrDamaged, verdict)
}

// fill makes a cache file at draft from the damaged one, and leaves both closed.
func (r Rescue) fill(ctx context.Context, draft string, damaged *DB) error {
	// Not everyone who has the file open holds rebuildLock.
	var wreck *Wreck
	err := damaged.retry(ctx, func() (err error) {
		wreck, err = openWreck(ctx, damaged)
		return err
	})
	if err != nil {
		return err
	}
	asItWas := damaged.config
	asItWas.formats = asItWas.formats[:wreck.format]
	err = withOpen(ctx, draft, asItWas, func(db *DB) error {
		return db.Write(ctx, func(tx *Tx) error { return r.Copy(tx, wreck) })
	})
	wreck.close()
	if err != nil {
		return err
	}
	return withOpen(ctx, draft, damaged.config, func(db *DB) error {
		if err := db.Write(ctx, r.Finish); err != nil {
			return err
		}
		return db.Checkpoint(ctx)
	})
}

func withOpen(ctx context.Context, path string, config Config, use func(*DB) error) error {
	db, err := Open(ctx, path, config)
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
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
