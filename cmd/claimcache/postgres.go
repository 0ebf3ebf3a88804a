package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/postgres"
)

// tableNames is a string flag that may be repeated.
type tableNames []string

func (n *tableNames) String() string { return strings.Join(*n, ", ") }

func (*tableNames) Type() string { return "string" }

func (n *tableNames) Set(name string) error {
	*n = append(*n, name)
	return nil
}

func (s *sourceFlags) postgres(cmd *cobra.Command, at string) (source.Source, error) {
	if err := refuse(cmd, "--postgres, whose password is in the URL, PGPASSWORD or ~/.pgpass", strings.Fields(credentialFlags)); err != nil {
		return nil, err
	}
	if len(s.tables) > 1 && s.shape.Columns != nil {
		return nil, errors.New("--columns goes with only one --table")
	}
	equalities, err := parseEqualities("--eq", s.eq)
	if err != nil {
		return nil, err
	}
	var where query.Query
	for _, eq := range equalities {
		where = where.Where(query.Eq(eq.field, eq.value))
	}
	for _, name := range s.tables {
		s.database.Tables = append(s.database.Tables, postgres.Table{Name: name, Columns: s.shape.Columns, Where: where})
	}
	s.database.URL = at
	s.database.Mode, err = s.syncMode()
	return s.database, err
}

const cleanUsage = "also remove its replication slot and publication from the PostgreSQL database at `URL`"

// cleanServer removes what PostgreSQL keeps for generations that have been deleted. With no URL, or
// if that fails, it gives the statements that do.
func cleanServer(ctx context.Context, db *cache.DB, url string, deleted []cache.GenerationInfo) error {
	inventory, err := db.Inventory(ctx)
	if err != nil {
		return err
	}
	var statements string
	for _, g := range deleted {
		if server, _, _ := strings.Cut(g.Identity, " "); strings.HasPrefix(server, "postgres://") {
			statements += fmt.Sprintf("\n-- in %s\n%s", server, postgres.CleanSQL(inventory.File, g.PhysicalID))
		}
	}
	if statements != "" {
		statements = "PostgreSQL may still have a replication slot and a publication. To remove them, " +
			"repeat the command with --postgres URL, or run:" + statements
	}
	if url == "" {
		if statements != "" {
			note("%s", statements)
		}
		return nil
	}
	removed, err := postgres.Clean(ctx, url, db)
	if err != nil {
		return fmt.Errorf("%w\n%s", err, statements)
	}
	noteCleaned(removed)
	return nil
}

// cleanAfterEarlierDrop lets a drop be repeated for the sake of its server. It returns missing unless
// there was something to remove.
func cleanAfterEarlierDrop(ctx context.Context, db *cache.DB, url string, missing error) error {
	if url == "" {
		return missing
	}
	removed, err := postgres.Clean(ctx, url, db)
	if err != nil || removed == 0 {
		return errors.Join(missing, err)
	}
	noteCleaned(removed)
	return nil
}

func noteCleaned(removed int) {
	if removed == 0 {
		note("that database has no replication slot or publication left to remove")
	} else {
		note("removed what the server kept for it")
	}
}
