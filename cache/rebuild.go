package cache

import (
	"context"
	"errors"
	"fmt"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// Rebuilt is what [Rebuild] has done.
type Rebuilt struct {
	// Kept is the path that the damaged file now has. It is empty if the file was sound.
	Kept string
	// Rescued counts the mutations in the new file.
	Rescued int
	// Lost says that part of the outboxes could not be read. The mutations that were waiting
	// are then [Doubtful], so that the app decides whether to resend them.
	Lost bool
}

// ForceRebuild has [Rebuild] replace a file that is damaged beyond recognition.
func ForceRebuild() OpenOption { return func(s *fileSettings) { s.forceRebuild = true } }

// Rebuild replaces a file that fails with [ErrDamaged] by one that has no rows and whatever
// could be read of the outboxes. The old file is kept beside it. A file that passes
// [DB.Check] is left alone, so several processes may call Rebuild at once. So is one that
// shows no sign of having been a cache file, unless given [ForceRebuild]: that is [ErrForeign].
//
// Close the file first, in every process. Rebuild waits for that, or for another Rebuild, and
// fails with [ErrBusy] after its [BusyTimeout].
func Rebuild(ctx context.Context, path string, options ...OpenOption) (Rebuilt, error) {
	s := resolveFile(options)
	var r Rebuilt
	var whole bool
	kept, err := sqlite.Rebuild(ctx, path, session.Converting(s.Config, s.clock), sqlite.Rescue{
		Force: s.forceRebuild,
		Check: func(path string, config sqlite.Config) error {
			db, err := Open(ctx, path, func(o *fileSettings) { *o = s; o.Config = config })
			if err != nil {
				return errors.Unwrap(err)
			}
			defer db.Close()
			return db.Check(ctx)
		},
		Copy: func(tx *sqlite.Tx, wreck *sqlite.Wreck) (err error) {
			whole, err = outbox.Salvage(tx, wreck)
			return err
		},
		Finish: func(tx *sqlite.Tx) (err error) {
			r.Lost = !whole
			r.Rescued, err = outbox.Revive(tx, whole, wall.Now(s.clock))
			return err
		},
	})
	if err != nil {
		return Rebuilt{}, fmt.Errorf("rebuild %q: %w", path, err)
	}
	r.Kept = kept
	return r, nil
}
