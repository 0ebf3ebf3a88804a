package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
)

var errUnled = errors.New("nothing is syncing")

func resyncCommand() *cobra.Command {
	var scope string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "resync DB NAME",
		Short: "Have a collection fetched again from the start",
		Long: "Ask the process that syncs a collection to fetch everything again, and wait until that has\n" +
			"replaced the stored rows. If none is running, the request is kept for the next one.",
		Example: "  claimcache resync app.db todos",
		Args:    arguments("DB", "NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if timeout <= 0 {
				return errors.New("--timeout must be above zero")
			}
			return writing(cmd.Context(), args[0], func(db *cache.DB) error { return resync(cmd.Context(), db, args[1], scope, timeout) })
		},
	}
	cmd.Flags().StringVar(&scope, "scope", "", "resync the copy of this `SCOPE`, such as a user")
	cmd.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "stop waiting after this long without progress; the request stands")
	return cmd
}

func resync(ctx context.Context, db *cache.DB, name, scope string, timeout time.Duration) error {
	info, err := db.Inspect(ctx)
	if err != nil {
		return err
	}
	if err := checkCollection(info, name, scope); err != nil {
		return err
	}
	if len(headsOf(info, name, scope)) == 0 {
		note("%s has no rows, so the next sync fetches everything", name)
		return nil
	}
	run, err := db.Follow(ctx, name, cache.Scope(scope))
	if err != nil {
		return err
	}
	p, stalled, led := newProgress(name), withoutProgress(timeout), false
	defer p.clear()
	err = await(ctx, run, run.Resync, p, func(status cache.Status) (err error) {
		if !led { // Inspect scans the rows, so it is asked only until the request is stored
			if led, err = leaderIsAsked(ctx, db, status.PhysicalID); err != nil {
				return err
			}
		}
		return stalled(status)
	})
	if errors.Is(err, errUnled) {
		p.event("%v; the next sync fetches everything again", err)
		return nil
	}
	return err
}

// leaderIsAsked reports whether a generation has a request to resync, and fails with
// errUnled if it has no leader to answer that.
func leaderIsAsked(ctx context.Context, db *cache.DB, physicalID string) (bool, error) {
	info, err := db.Inspect(ctx)
	i := slices.IndexFunc(info.Generations, func(g cache.GenerationInfo) bool { return g.PhysicalID == physicalID && g.Resync })
	if i < 0 {
		return false, err
	}
	if _, led := leaderOf(info.Generations[i]); !led {
		return false, errUnled
	}
	return true, nil
}
