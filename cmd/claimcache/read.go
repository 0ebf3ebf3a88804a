package main

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"slices"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
)

func rowsCommand() *cobra.Command {
	var s selection
	cmd := &cobra.Command{
		Use:   "rows DB NAME",
		Short: "Print a collection's stored rows as JSON Lines",
		Example: "  claimcache rows app.db todos --eq done=false --order created_at --limit 20\n" +
			"  claimcache rows app.db todos --eq owner.name=Ann --eq 'zip=\"10115\"' --null due",
		Args: arguments("DB", "NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, name := cmd.Context(), args[1]
			return reading(ctx, args[0], func(db *cache.DB) error {
				rows := cache.View[json.RawMessage](db.Peek(name, s.options()...))
				if _, err := rows.First(ctx, query.All()); s.table == "" && errors.Is(err, cache.ErrNotFound) {
					noteTables(ctx, db, name, s.scope)
				}
				return printRows(rows.All(ctx, s.query(ctx, db, name)))
			})
		},
	}
	s.addTo(cmd)
	return cmd
}

// noteTables keeps a collection whose rows are all in named tables from looking empty.
func noteTables(ctx context.Context, db *cache.DB, name, scope string) {
	info, _ := db.Inspect(ctx) // it is only a hint
	for _, g := range slices.Backward(info.Generations) {
		if g.Collection == name && g.Scope == scope && len(g.Tables) > 0 {
			note("the rows of %q are in the tables %q; choose one with --table", name, g.Tables)
			return
		}
	}
}

func sqlCommand() *cobra.Command {
	var v viewFlags
	cmd := &cobra.Command{
		Use:   "sql DB SELECT",
		Short: "Run a read-only SQL query over the collections",
		Long: "Run a SQLite SELECT, and print its rows as JSON Lines. Each collection is a table with a\n" +
			"column for each top-level field. Booleans read as 1 and 0, arrays and objects as JSON text.",
		Example: "  claimcache sql app.db 'SELECT count(*) AS n FROM todos'\n" +
			"  claimcache sql app.db 'SELECT u.name, t.title FROM todos t JOIN users u ON u.id = t.owner_id'",
		Args: arguments("DB", "SELECT"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return reading(cmd.Context(), args[0], func(db *cache.DB) error {
				return printRows(db.SQL(cmd.Context(), args[1], nil, v.options()...))
			})
		},
	}
	v.addTo(cmd)
	return cmd
}

// A change is a line of watch.
type change struct {
	Kind cache.DiffKind  `json:"change"`
	Key  string          `json:"key"`
	Row  json.RawMessage `json:"row,omitempty"`
	Old  json.RawMessage `json:"old,omitempty"`
}

func watchCommand() *cobra.Command {
	var s selection
	var results bool
	cmd := &cobra.Command{
		Use:   "watch DB NAME",
		Short: "Print a collection's rows, and then each change to them",
		Long: "Print a line for each row, and then for each row that enters, is updated or leaves, until Ctrl-C:\n\n" +
			`  {"change":"updated","key":"7","row":{"id":7,"done":true},"old":{"id":7,"done":false}}` + "\n\n" +
			"It talks to no server. Another process, such as 'claimcache sync', keeps the file up to date.",
		Example: "  claimcache watch app.db todos --eq done=false",
		Args:    arguments("DB", "NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return writing(cmd.Context(), args[0], func(db *cache.DB) error {
				return untilInterrupted(cmd.Context(), watch(cmd.Context(), db, args[1], &s, results))
			})
		},
	}
	s.addTo(cmd)
	cmd.Flags().BoolVar(&results, "results", false, "print each whole result as one array, in place of the changes")
	return cmd
}

// untilInterrupted drops the error with which Ctrl-C ends a command that has no other end.
func untilInterrupted(ctx context.Context, err error) error {
	select {
	case <-ctx.Done():
		return nil
	default:
		return err
	}
}

func watch(ctx context.Context, db *cache.DB, name string, s *selection, results bool) error {
	run, err := db.Follow(ctx, name, s.options()...)
	if err != nil {
		return err
	}
	rows, q, out := cache.View[json.RawMessage](run), s.query(ctx, db, name), newOutput()
	// An on-demand run is ready before it has any demand, so this asks about q itself.
	if _, err := cache.View[json.RawMessage](db.Peek(name, s.options()...)).Count(ctx, q); errors.Is(err, cache.ErrNotReady) {
		note("waiting for a sync to fill %q", name)
	}
	if results {
		return printEach(ctx, out, rows.Watch(ctx, q), func(result []json.RawMessage) error { return out.encode(result) })
	}
	return printEach(ctx, out, rows.Diffs(ctx, q), func(diffs []cache.Diff[json.RawMessage]) error {
		for _, d := range diffs {
			if err := out.encode(change{d.Kind, d.Key, d.New, d.Old}); err != nil {
				return err
			}
		}
		return nil
	})
}

// printEach writes each item as it comes, and waits through loads that fail.
func printEach[T any](ctx context.Context, out output, items iter.Seq2[T, error], write func(T) error) error {
	for item, err := range items {
		switch {
		case errors.Is(err, cache.ErrNotReady) && ctx.Err() == nil:
			note("%v", err)
		case err != nil:
			return err
		default:
			if err := write(item); err != nil {
				return err
			}
			if err := out.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}
