package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
)

// viewFlags say whose rows to read.
type viewFlags struct {
	scope   string
	partial bool
}

func (v *viewFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&v.scope, "scope", "", "read the copy of this `SCOPE`, such as a user")
	cmd.Flags().BoolVar(&v.partial, "partial", false, "answer from the stored rows of an on-demand copy, even if some may be missing")
}

func (v *viewFlags) options() []cache.Option {
	if v.partial {
		return []cache.Option{cache.Scope(v.scope), cache.Partial()}
	}
	return []cache.Option{cache.Scope(v.scope)}
}

// A selection is the flags that make a query.
type selection struct {
	viewFlags
	table           string
	eq, null, order []string
	contains        []string
	search          string
	desc            bool
	limit           int

	limited          bool
	equals, elements []equality
}

type equality struct {
	field string
	value query.Value
}

func (s *selection) addTo(cmd *cobra.Command) {
	s.viewFlags.addTo(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&s.eq, "eq", nil, "only rows where `FIELD=VALUE`; VALUE is JSON if it parses, else a string (repeatable)")
	flags.StringArrayVar(&s.contains, "contains", nil, "only rows where `FIELD=VALUE` names an array and one of its elements (repeatable)")
	flags.StringVar(&s.search, "search", "", "only rows that have every word of `TEXT`, the best first unless there is an --order")
	flags.StringArrayVar(&s.null, "null", nil, "only rows where `FIELD` is null or missing (repeatable)")
	flags.StringArrayVar(&s.order, "order", nil, "sort by `FIELD` (repeatable)")
	flags.BoolVar(&s.desc, "desc", false, "sort in descending order")
	flags.IntVar(&s.limit, "limit", 0, "at most `N` rows")
	flags.StringVar(&s.table, "table", "", "read this `TABLE` of a collection that has several")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		s.limited = flags.Changed("limit")
		return s.parse()
	}
}

func (s *selection) parse() error {
	switch {
	case s.limit < 0:
		return errors.New("--limit cannot be negative")
	case s.desc && s.order == nil:
		return errors.New("--desc needs --order")
	}
	var eqErr, containsErr error
	s.equals, eqErr = parseEqualities("--eq", s.eq)
	s.elements, containsErr = parseEqualities("--contains", s.contains)
	return cmp.Or(eqErr, containsErr)
}

func parseEqualities(flag string, given []string) (equalities []equality, err error) {
	for _, eq := range given {
		field, text, found := strings.Cut(eq, "=")
		if !found || field == "" {
			return nil, fmt.Errorf("%s takes FIELD=VALUE, not %q", flag, eq)
		}
		value, err := query.ValueOf(text)
		if json.Valid([]byte(text)) {
			value, err = query.ParseValue([]byte(strings.TrimSpace(text)))
		}
		switch {
		case err != nil:
			return nil, err
		case value.Kind() == query.Composite:
			return nil, fmt.Errorf("%s %s: an array or an object cannot be compared; name a field inside it, or quote it as a string", flag, eq)
		case value.Kind() == query.Null:
			note("%s %s matches no row, since nothing equals null; for a field that is null, use --null %s", flag, eq, field)
		}
		equalities = append(equalities, equality{field, value})
	}
	return equalities, nil
}

func (s *selection) query(ctx context.Context, db *cache.DB, collection string) query.Query {
	stored := cache.View[json.RawMessage](db.Peek(collection, cache.Scope(s.scope), cache.Partial()))
	has := func(field string) bool {
		_, err := stored.First(ctx, query.Not(query.IsNull(field)).From(s.table))
		return err == nil
	}
	// A dot descends into an object, unless the stored rows have only a field of that very name.
	resolve := func(field string) string {
		if has(field) {
			return field
		}
		if literal := query.Field(field); literal != field && has(literal) {
			return literal
		}
		if _, err := stored.First(ctx, query.All().From(s.table)); err == nil {
			note("no stored row has a value in the field %q", field)
		}
		return field
	}

	q := query.All().From(s.table)
	for _, eq := range s.equals {
		q = q.Where(query.Eq(resolve(eq.field), eq.value))
	}
	for _, element := range s.elements {
		q = q.Where(query.Contains(resolve(element.field), element.value))
	}
	if s.search != "" {
		q = q.Where(query.Search(s.search))
	}
	if s.search != "" && s.order == nil {
		q = q.Ranked()
	}
	for _, field := range s.null {
		q = q.Where(query.IsNull(resolve(field)))
	}
	for _, field := range s.order {
		if s.desc {
			q = q.OrderByDesc(resolve(field))
		} else {
			q = q.OrderBy(resolve(field))
		}
	}
	if s.limited {
		q = q.Limit(s.limit)
	}
	return q
}

// checkTable fails if the table has no rows and others may be meant. Unless its source has named
// it, a table that is empty cannot be told from a mistake in its name.
func (s *selection) checkTable(ctx context.Context, db *cache.DB, collection string) error {
	rows := cache.View[json.RawMessage](db.Peek(collection, s.options()...))
	empty := func(table string) bool {
		_, err := rows.First(ctx, query.All().From(table))
		return errors.Is(err, cache.ErrNotFound) || errors.Is(err, cache.ErrNoTable)
	}
	if !empty(s.table) {
		return nil
	}
	tables, err := tablesOf(ctx, db, collection, s.scope)
	switch {
	case err != nil:
		return err
	case slices.Contains(tables, s.table):
		return nil
	case len(tables) > 0 && s.table == "":
		return fmt.Errorf("the rows of %q are in the tables %q; choose one with --table", collection, tables)
	case len(tables) > 0:
		return fmt.Errorf("%q has no rows in a table %q; its tables are %q", collection, s.table, tables)
	case !empty(""):
		return fmt.Errorf("%q has no table %q; leave out --table", collection, s.table)
	}
	return nil
}

func tablesOf(ctx context.Context, db *cache.DB, collection, scope string) ([]string, error) {
	info, err := db.Inspect(ctx)
	var tables []string
	for _, g := range headsOf(info, collection, scope) {
		tables = append(tables, g.Tables...)
	}
	slices.Sort(tables)
	return slices.Compact(tables), err
}
