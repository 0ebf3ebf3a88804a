package main

import (
	"context"
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
)

func sqlCommand() *cobra.Command {
	var v viewFlags
	var f format
	var live bool
	cmd := &cobra.Command{
		Use:   "sql DB SELECT",
		Short: "Run a read-only SQL query over the collections",
		Long: "Run a SQLite SELECT, and print its rows. Each collection is a table with a\n" +
			"column for each top-level field. Booleans read as 1 and 0, arrays and objects as JSON text.\n\n" +
			"With --watch, each different result is printed until Ctrl-C: as one JSON array on a line, or as a\n" +
			"table or CSV with a blank line after it. Another process, such as 'claimcache sync', changes the rows.",
		Example: "  claimcache sql app.db 'SELECT count(*) AS n FROM todos'\n" +
			"  claimcache sql app.db --format csv 'SELECT u.name, t.title FROM todos t JOIN users u ON u.id = t.owner_id'\n" +
			"  claimcache sql app.db --watch 'SELECT done, count(*) AS n FROM todos GROUP BY 1'",
		Args: arguments("DB", "SELECT"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			if live {
				return writing(ctx, args[0], func(db *cache.DB) error {
					return untilInterrupted(ctx, watchSQL(ctx, db, args[1], v, f))
				})
			}
			return reading(ctx, args[0], func(db *cache.DB) error { return f.print(db.SQL(ctx, args[1], nil, v.options()...)) })
		},
	}
	v.addTo(cmd)
	f.addTo(cmd)
	cmd.Flags().BoolVar(&live, "watch", false, "print the result again each time that it changes")
	return cmd
}

func watchSQL(ctx context.Context, db *cache.DB, statement string, v viewFlags, f format) error {
	out := newOutput()
	return printEach(ctx, out, cache.WatchSQL[json.RawMessage](ctx, db, statement, nil, v.options()...), func(result []json.RawMessage) error {
		if f == "jsonl" {
			return out.encode(result)
		}
		err := f.print(func(yield func(json.RawMessage, error) bool) {
			for _, row := range result {
				if !yield(row, nil) {
					return
				}
			}
		})
		if err != nil {
			return err
		}
		return out.line(nil)
	})
}

func exportCommand() *cobra.Command {
	var v viewFlags
	cmd := &cobra.Command{
		Use:   "export DB FILE",
		Short: "Write the collections to an ordinary SQLite file, for other tools",
		Long: "Write the collections of one scope, as of one moment, to an ordinary SQLite file. Each is a table\n" +
			"with a real column for each top-level field, and with its indexes. FILE must not exist.",
		Example: "  claimcache export app.db todos.sqlite",
		Args:    arguments("DB", "FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return reading(cmd.Context(), args[0], func(db *cache.DB) error {
				if err := db.Export(cmd.Context(), args[1], v.options()...); err != nil {
					return err
				}
				note("exported %s to %s", args[0], args[1])
				return nil
			})
		},
	}
	v.addTo(cmd)
	return cmd
}
