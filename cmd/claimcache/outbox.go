package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
)

func outboxCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "outbox",
		Short:   "List, discard or resend the mutations that are not confirmed",
		Example: "  claimcache outbox list app.db\n  claimcache outbox discard app.db 7",
		Args:    cobra.NoArgs,
		RunE:    needsSubcommand,
	}
	cmd.AddCommand(listCommand(),
		decisionCommand("discard", "Roll back mutations that the server has not accepted", func(ctx context.Context, db *cache.DB, id int64) (string, error) {
			return "is discarded", db.Discard(ctx, id)
		}),
		decisionCommand("resend", "Put refused or doubtful mutations at the end of their outbox", func(ctx context.Context, db *cache.DB, id int64) (string, error) {
			id, err := db.Resend(ctx, id)
			return fmt.Sprint("is pending again, as mutation ", id), err
		}))
	return cmd
}

// An entry is a line of outbox list.
type entry struct {
	Collection string `json:"collection"`
	Scope      string `json:"scope,omitempty"`
	cache.Mutation
}

func listCommand() *cobra.Command {
	var scope string
	var f format
	cmd := &cobra.Command{
		Use:     "list DB [NAME]",
		Short:   "Print the mutations of every collection, or of one",
		Example: "  claimcache outbox list app.db --format table\n  claimcache outbox list app.db todos --scope ann",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return reading(cmd.Context(), args[0], func(db *cache.DB) error {
				entries, err := listEntries(cmd.Context(), db, args[1:], func(s string) bool { return s == scope || !cmd.Flags().Changed("scope") })
				if err != nil {
					return err
				}
				return f.print(func(yield func(json.RawMessage, error) bool) {
					for _, e := range entries {
						if !yield(marshal(e)) {
							return
						}
					}
				})
			})
		},
	}
	cmd.Flags().StringVar(&scope, "scope", "", "only the mutations of this `SCOPE` (default: of all)")
	f.addTo(cmd)
	return cmd
}

// listEntries returns the mutations of the collection named, or of all if none is.
func listEntries(ctx context.Context, db *cache.DB, named []string, inScope func(string) bool) (entries []entry, err error) {
	info, err := db.Inspect(ctx)
	if err != nil {
		return nil, err
	}
	known := len(named) == 0 || slices.ContainsFunc(info.Generations, func(g cache.GenerationInfo) bool { return g.Collection == named[0] })
	for _, o := range info.Outboxes {
		if len(named) > 0 && o.Collection != named[0] {
			continue
		}
		if known = true; !inScope(o.Scope) {
			continue
		}
		mutations, err := db.Mutations(ctx, o.Collection, cache.Scope(o.Scope))
		if err != nil {
			return nil, err
		}
		for _, m := range mutations {
			if m.Identity == o.Identity {
				entries = append(entries, entry{o.Collection, o.Scope, m})
			}
		}
	}
	if !known {
		return nil, fmt.Errorf("the file has no collection %q", named[0])
	}
	return entries, nil
}

func decisionCommand(name, short string, decide func(context.Context, *cache.DB, int64) (outcome string, err error)) *cobra.Command {
	return &cobra.Command{
		Use:     name + " DB ID...",
		Short:   short,
		Example: "  claimcache outbox " + name + " app.db 7 8",
		Args:    cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			ids := make([]int64, len(args)-1)
			for i, text := range args[1:] {
				var err error
				ids[i], err = strconv.ParseInt(text, 10, 64)
				if err != nil {
					return errors.New(strconv.Quote(text) + " is not a mutation's ID; see 'claimcache outbox list'")
				}
			}
			return writing(cmd.Context(), args[0], func(db *cache.DB) error {
				for _, id := range ids {
					outcome, err := decide(cmd.Context(), db, id)
					if err != nil {
						return fmt.Errorf("mutation %d: %w", id, err)
					}
					note("mutation %d %s", id, outcome)
				}
				return nil
			})
		},
	}
}
