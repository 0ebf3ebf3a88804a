package main

import (
	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
)

func backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup DB COPY",
		Short: "Copy the file as of one moment, while other processes go on writing",
		Long: "Copy the file as of one moment, while other processes go on writing. COPY must not exist.\n" +
			"It gets every collection and outbox, and no claim.",
		Example: "  claimcache backup app.db app-monday.db",
		Args:    arguments("DB", "COPY"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return reading(cmd.Context(), args[0], func(db *cache.DB) error {
				if err := db.Backup(cmd.Context(), args[1]); err != nil {
					return err
				}
				note("copied %s to %s", args[0], args[1])
				return nil
			})
		},
	}
}

func rebuildCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "rebuild DB",
		Short: "Replace a damaged file, and rescue what can be read of its outbox",
		Long: "Replace a damaged file by one with no rows and whatever can be read of its outbox. The old\n" +
			"file is kept as DB.damaged. Stop every process that has it open first. A sound file is left alone.",
		Example: "  claimcache rebuild app.db",
		Args:    arguments("DB"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkExists(args[0]); err != nil {
				return err
			}
			var options []cache.OpenOption
			if force {
				options = append(options, cache.ForceRebuild())
			}
			r, err := cache.Rebuild(cmd.Context(), args[0], options...)
			switch {
			case err != nil:
				return failed(err)
			case r.Kept == "":
				note("%s is not damaged, and has been left alone", args[0])
				return nil
			}
			note("rebuilt %s with %s and no rows; sync it again. The damaged file is %s", args[0], count(int64(r.Rescued), "mutation"), r.Kept)
			if r.Lost {
				note("part of the outbox is lost, so the rest is not sent by itself; see 'claimcache outbox list'")
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "also replace a file that does not look like a cache file")
	return cmd
}
