// Package postgres copies tables straight from PostgreSQL, by logical replication.
//
//	run, err := db.Sync(ctx, "shop", postgres.Database{
//		URL:    "postgres://app@localhost/shop",
//		Tables: []postgres.Table{{Name: "orders"}, {Name: "items"}},
//	})
//
// Such a client holds the database's credentials, so it must be a trusted program. Rows and keys
// read as those of package electric do.
//
// A copy begins with the snapshot of a new replication slot (start.go), and then applies whole
// transactions from that slot's stream (pull.go). Whenever it must get fresh or read rows, it takes
// a view of the database, and applies exactly the transactions that the view holds (view.go). What
// it keeps on the server, and how that is removed, is in remove.go and warden.go.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A Database is some tables of one database, as a [source.Source].
type Database struct {
	// URL is a connection string, as a URL or as keywords. What it leaves out comes from
	// PGPASSWORD, ~/.pgpass and the like. It must lead to the primary server, and not to a pooler.
	URL    string
	Tables []Table
	// Mode is [source.Eager] if empty, or else [source.OnDemand].
	Mode source.Mode
	// TemporarySlot keeps no slot between runs, even on a server that bounds what one can hold.
	TemporarySlot bool
}

// A Table is one table, or a part of one.
type Table struct {
	// Name is an SQL name, such as todos or app."Todos". The copy's table has this very name.
	Name string
	// Columns lists the columns to copy, without SQL quotes. Empty means all. They must include the
	// primary key, and the columns that Where tests.
	Columns []string
	// Where is a condition such as query.Eq("project_id", 7). It means what it does in a read.
	Where query.Query
}

// Describe implements [source.Source].
func (d Database) Describe() (source.Info, error) {
	config, err := d.check()
	if err != nil {
		return source.Info{}, fmt.Errorf("postgres: %w", err)
	}
	info := source.Info{Identity: identity(config, d.Tables), Mode: cmp.Or(d.Mode, source.Eager)}
	if d.Mode == source.OnDemand {
		info.Subsets = source.Streaming
	}
	return info, nil
}

// ServerOf implements [source.Selector]. The choice of tables is no part of the server.
func (Database) ServerOf(identity string) string { return serverOf(identity) }

// Open implements [source.Source].
func (d Database) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	config, err := d.check()
	if err == nil && env.Copy == nil {
		err = errors.New("the Env has no Copy; pass on the one that the engine gives")
	}
	if err != nil {
		return nil, source.Permanent(fmt.Errorf("postgres: %w", err))
	}
	inventory, err := env.Copy.Inventory(ctx)
	if err != nil {
		return nil, err
	}
	return &conn{
		database: d, env: env, config: config, owner: ownerOf(inventory.File, env.Copy.Generation()),
		control: link{config: config}, reader: link{config: forReading(config)},
	}, nil
}

func (d Database) check() (*config, error) {
	switch {
	case len(d.Tables) == 0:
		return nil, errors.New("name at least one table")
	case d.Mode != "" && d.Mode != source.Eager && d.Mode != source.OnDemand:
		return nil, fmt.Errorf("the mode is eager or on demand, not %q", d.Mode)
	}
	for i, t := range d.Tables {
		switch {
		case t.Name == "":
			return nil, errors.New("a table has no name")
		case slices.ContainsFunc(d.Tables[:i], func(other Table) bool { return other.Name == t.Name }):
			return nil, fmt.Errorf("the table %s is listed twice", t.Name)
		}
		if err := checkWhere(t.Where); err != nil {
			return nil, fmt.Errorf("the table %s: %w", t.Name, err)
		}
	}
	return parseURL(d.URL)
}

func checkWhere(q query.Query) error {
	if err := q.Validate(); err != nil {
		return err
	}
	_, plain := testedColumns(q.Filter)
	if !plain || q.Table != "" || q.Order != nil || q.Start != nil || q.Skip != 0 || q.Take != nil || q.Related != nil || q.Group != nil {
		return errors.New("its Where must be only a condition on its own columns, with no search, relation, order or limit")
	}
	return nil
}

// testedColumns returns the columns that f tests, and reports whether it depends on nothing else.
func testedColumns(f query.Filter) (columns []string, plain bool) {
	if f.Relation != nil || derived.KindOf(f.Field) != derived.None {
		return nil, false
	}
	if len(f.Field) > 0 {
		columns = append(columns, f.Field[0])
	}
	for _, operand := range f.Of {
		more, plain := testedColumns(operand)
		if !plain {
			return nil, false
		}
		columns = append(columns, more...)
	}
	return columns, true
}
