package authority

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/query"
)

// The authority syncs only the rows that were written through it. An app that names one of its SQL
// tables expects otherwise, and its clients would take an empty table for the whole of it.

func errSQLTable(table string) error {
	return fmt.Errorf("%q is an SQL table of the app's, which the authority does not sync, and no row has been written under that name; "+
		"list it in Config.AlsoInSQL, and write its rows with Server.Write or in mutators", table)
}

// findSQLTables notes the app's SQL tables, and fails if the configuration names one.
func (s *Server) findSQLTables(tx *store.Tx) error {
	names, err := tx.SQLTables()
	if err != nil {
		return err
	}
	s.sqlTables = map[string]bool{}
	for _, name := range names {
		s.sqlTables[strings.ToLower(name)] = true
	}
	for _, name := range s.config.AlsoInSQL {
		delete(s.sqlTables, strings.ToLower(name))
	}
	named := slices.Concat(slices.Sorted(maps.Keys(s.config.Indexes)), slices.Sorted(maps.Keys(s.config.CompoundIndexes)), view.Tables(s.defaultQueries()...))
	table, found, err := s.onlyInSQL(tx, named)
	if found {
		return errSQLTable(table)
	}
	return err
}

// defaultQueries returns those of a user with no name, as far as the app can say.
func (s *Server) defaultQueries() []query.Query {
	if s.config.Default == nil {
		return nil
	}
	defer func() { _ = recover() }() // it may count on a claim; each pull then checks its own tables
	return s.config.Default(Identity{})
}

// checkSynced fails a pull for such a table, which a named query does not show until it is called.
func (p *pull) checkSynced(ctx context.Context, tx *store.Tx) error {
	table, found, err := p.onlyInSQL(tx, tablesOf(p.asked))
	if found {
		reference := p.report(ctx, "a client asked for a table that is not synced", slog.Any("error", errSQLTable(table)))
		return fail(http.StatusBadRequest, "the server does not sync the table %q %s", table, reference)
	}
	return err
}

// onlyInSQL returns one of tables that is an SQL table's name, and has never had a row.
func (s *Server) onlyInSQL(tx *store.Tx, tables []string) (table string, found bool, err error) {
	for _, table := range tables {
		if !s.sqlTables[strings.ToLower(table)] {
			continue
		}
		if written, err := tx.EverHad(table); err != nil || !written {
			return table, err == nil, err
		}
	}
	return "", false, nil
}
