package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// withFile runs use on the cache file at path, and creates that if options allow.
func withFile(ctx context.Context, path string, use func(*cache.DB) error, options ...cache.OpenOption) error {
	db, err := cache.Open(ctx, path, options...)
	if err != nil {
		return failed(err)
	}
	err = use(db)
	return failed(errors.Join(err, db.Close()))
}

func checkExists(path string) error {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return failed(fmt.Errorf("%s does not exist; 'claimcache sync' creates it", path))
	}
	return nil
}

// reading runs use on a cache file that it neither creates nor changes.
func reading(ctx context.Context, path string, use func(*cache.DB) error) error {
	if err := checkExists(path); err != nil {
		return err
	}
	return withFile(ctx, path, use, cache.ReadOnly())
}

// writing runs use on a file that is a cache file already, and migrates one of an older format.
func writing(ctx context.Context, path string, use func(*cache.DB) error) error {
	if err := reading(ctx, path, func(*cache.DB) error { return nil }); err != nil && !isOlder(err) {
		return err
	}
	return withFile(ctx, path, use)
}

// isOlder reports whether err refused a file because it has yet to be migrated.
func isOlder(err error) bool { return errors.As(err, new(sqlite.OlderError)) }

func checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "check DB",
		Short:   "Verify SQLite's integrity and the engine's invariants",
		Example: "  claimcache check app.db",
		Args:    arguments("DB"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return reading(cmd.Context(), args[0], func(db *cache.DB) error {
				if err := db.Check(cmd.Context()); err != nil {
					return err
				}
				note("%s is ok", args[0])
				return nil
			})
		},
	}
}

func gcCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "gc DB",
		Short:   "Delete expired claims and unused generations, and give their space back",
		Example: "  claimcache gc app.db",
		Args:    arguments("DB"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			// Opening for writing starts to reclaim space, so the file is measured before it is opened that
			// way.
			var before cache.FileInfo
			err := reading(ctx, args[0], func(db *cache.DB) (err error) {
				before, err = db.Inspect(ctx)
				return err
			})
			if isOlder(err) {
				return withFile(ctx, args[0], func(db *cache.DB) error {
					note("migrated %s to format %d", args[0], sqlite.FormatVersion)
					return db.Reclaim(ctx)
				})
			}
			if err != nil {
				return err
			}
			return withFile(ctx, args[0], func(db *cache.DB) error { return reclaim(ctx, db, before) })
		},
	}
}

func reclaim(ctx context.Context, db *cache.DB, before cache.FileInfo) error {
	if err := db.Reclaim(ctx); err != nil {
		return err
	}
	after, err := db.Inspect(ctx)
	if err != nil {
		return err
	}
	note("%s in %s before, %s in %s now",
		count(int64(len(before.Generations)), "generation"), size(before.Bytes+before.WALBytes),
		count(int64(len(after.Generations)), "generation"), size(after.Bytes+after.WALBytes))
	return nil
}
