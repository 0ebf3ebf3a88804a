package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
)

const forceUsage = "also delete mutations that have not been sent"

func forced(force bool) cache.Option {
	if force {
		return cache.Force()
	}
	return nil
}

// collectionsOf lists the collections of a scope that have rows or mutations.
func collectionsOf(info cache.FileInfo, scope string) []string {
	var names []string
	for _, g := range info.Generations {
		if g.Scope == scope {
			names = append(names, g.Collection)
		}
	}
	for _, o := range info.Outboxes {
		if o.Scope == scope {
			names = append(names, o.Collection)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// scopesOf lists the scopes that have a collection.
func scopesOf(info cache.FileInfo) []string {
	var scopes []string
	for _, g := range info.Generations {
		scopes = append(scopes, g.Scope)
	}
	for _, o := range info.Outboxes {
		scopes = append(scopes, o.Scope)
	}
	slices.Sort(scopes)
	return slices.Compact(scopes)
}

// otherScopes returns a hint that lists the scopes in the file, if scope is not one of them. A scope that
// has nothing may be misspelt.
func otherScopes(info cache.FileInfo, scope string) string {
	if scopes := scopesOf(info); len(scopes) > 0 && !slices.Contains(scopes, scope) {
		return fmt.Sprintf("; the scopes with collections are %q", scopes)
	}
	return ""
}

// checkCollection fails if there is no such collection, so that a misspelt name does not pass for success.
func checkCollection(info cache.FileInfo, name, scope string) error {
	if names := collectionsOf(info, scope); !slices.Contains(names, name) {
		return fmt.Errorf("the scope %q has no collection %q; it has %q%s", scope, name, names, otherScopes(info, scope))
	}
	return nil
}

func dropCommand() *cobra.Command {
	var scope, url string
	var force bool
	cmd := &cobra.Command{
		Use:   "drop DB NAME",
		Short: "Delete a collection, and end its runs in every process",
		Example: "  claimcache drop app.db todos\n  claimcache drop app.db todos --scope ann --force\n" +
			"  claimcache drop app.db shop --postgres postgres://app@localhost/shop",
		Args: arguments("DB", "NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, name := cmd.Context(), args[1]
			return writing(ctx, args[0], func(db *cache.DB) error {
				info, err := db.Inspect(ctx)
				if err != nil {
					return err
				}
				if err := checkCollection(info, name, scope); err != nil {
					return cleanAfterEarlierDrop(ctx, db, url, err)
				}
				if err := db.Drop(ctx, name, cache.Scope(scope), forced(force)); err != nil {
					return err
				}
				note("dropped %q", name)
				dropped := slices.DeleteFunc(info.Generations, func(g cache.GenerationInfo) bool { return g.Scope != scope || g.Collection != name })
				return cleanServer(ctx, db, url, dropped)
			})
		},
	}
	cmd.Flags().StringVar(&scope, "scope", "", "drop the copy of this `SCOPE`, such as a user")
	cmd.Flags().BoolVar(&force, "force", false, forceUsage)
	cmd.Flags().StringVar(&url, "postgres", "", cleanUsage)
	return cmd
}

func purgeCommand() *cobra.Command {
	var scope, url string
	var force bool
	cmd := &cobra.Command{
		Use:     "purge DB --scope SCOPE",
		Short:   "Delete every collection of a scope, and erase its bytes from the file",
		Example: "  claimcache purge app.db --scope ann\n  claimcache purge app.db --scope '' --force",
		Args:    arguments("DB"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			return writing(ctx, args[0], func(db *cache.DB) error {
				info, err := db.Inspect(ctx)
				if err != nil {
					return err
				}
				// Even with no collection left, an interrupted purge may have bytes to erase.
				if err := db.Purge(ctx, scope, forced(force)); err != nil {
					return err
				}
				if n := len(collectionsOf(info, scope)); n > 0 {
					note("purged the scope %q, which had %s", scope, count(int64(n), "collection"))
				} else {
					note("the scope %q had no collection%s", scope, otherScopes(info, scope))
				}
				return cleanServer(ctx, db, url, slices.DeleteFunc(info.Generations, func(g cache.GenerationInfo) bool { return g.Scope != scope }))
			})
		},
	}
	cmd.Flags().StringVar(&scope, "scope", "", "the `SCOPE`; give '' for the default one")
	cmd.Flags().BoolVar(&force, "force", false, forceUsage)
	cmd.Flags().StringVar(&url, "postgres", "", cleanUsage)
	_ = cmd.MarkFlagRequired("scope") // the flag exists
	return cmd
}
