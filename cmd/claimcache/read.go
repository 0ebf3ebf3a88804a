package main

import (
	"context"
	"encoding/json"
	"errors"
	"iter"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
)

func rowsCommand() *cobra.Command {
	var s selection
	var f format
	cmd := &cobra.Command{
		Use:   "rows DB NAME",
		Short: "Print a collection's stored rows",
		Example: "  claimcache rows app.db todos --eq done=false --order created_at --limit 20\n" +
			"  claimcache rows app.db todos --search 'buy milk' --contains labels=home\n" +
			"  claimcache rows app.db todos --eq owner.name=Ann --eq 'zip=\"10115\"' --null due --format table",
		Args: arguments("DB", "NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return reading(cmd.Context(), args[0], func(db *cache.DB) error { return printRows(cmd.Context(), db, args[1], &s, f) })
		},
	}
	s.addTo(cmd)
	f.addTo(cmd)
	return cmd
}

func printRows(ctx context.Context, db *cache.DB, name string, s *selection, f format) error {
	if err := s.checkTable(ctx, db, name); err != nil {
		// A table without rows is an error only if the copy is whole. Otherwise its rows may be yet to
		// load.
		_, lacks := cache.View[json.RawMessage](db.Peek(name, cache.Scope(s.scope))).First(ctx, query.All().From(s.table))
		if !errors.Is(lacks, cache.ErrNotReady) {
			return err
		}
		note("%v", err)
	}
	err := f.print(cache.View[json.RawMessage](db.Peek(name, s.options()...)).All(ctx, s.query(ctx, db, name)))
	if errors.Is(err, cache.ErrNotReady) {
		if info, unread := db.Inspect(ctx); unread == nil {
			err = errors.Join(err, checkCollection(info, name, s.scope))
		}
	}
	return err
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
	if err := s.checkTable(ctx, db, name); err != nil {
		if s.table == "" {
			return err
		}
		// A named table may get rows while it is watched.
		note("%v", err)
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
