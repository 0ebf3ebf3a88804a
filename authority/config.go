package authority

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A Store says where a [Server] keeps its data: see [SQLite] and package postgres. There
// is no way to write another.
type Store interface{ store.Opener }

// SQLite stores in the file at path, which is created if it is missing. The app may keep
// its own tables there.
func SQLite(path string) Store {
	return store.OpenerFunc(func(ctx context.Context) (store.Backend, error) { return store.SQLite(ctx, path) })
}

// An Identity is who made a request.
type Identity struct {
	// User owns client groups, so it must stay the same when credentials change.
	User string
	// Claims hold whatever else queries, permissions and mutators need to know.
	Claims map[string]string
}

// Anonymous is the authenticator that lets everyone in, as one user.
func Anonymous(*http.Request) (Identity, error) { return Identity{}, nil }

// Config is what an app decides. Only Authenticate is required.
type Config struct {
	// Authenticate names the caller of every request. An error gives 401, or 503 if it is
	// [ErrTemporary]. Its text is not sent. It gets the request of an open poke stream or socket again and again.
	Authenticate func(*http.Request) (Identity, error)
	// Mutators are what clients may push. Add [mutate.Builtins] to let them write any row.
	Mutators []mutate.Mutator
	// Queries are what clients may ask for, by name.
	Queries []Query
	// Default is what a client gets that lists no queries. [Open] calls it once with the zero
	// Identity, to learn its tables.
	Default func(Identity) []query.Query
	// Permission narrows every query. With none, queries alone decide.
	Permission Permission
	// AllowRow turns on conditional reads and writes over HTTP, and says who may use a
	// method on a row. Permission applies as well, to both the old value and the new.
	AllowRow func(who Identity, method, table, key string) bool

	// Indexes lists for each table the fields that queries and relations filter or order by. A field
	// may be made by [query.Fold], [query.Tuple], [query.Each] or [query.Words].
	Indexes map[string][]string
	// CompoundIndexes lists for each table the indexes of several fields. {"list", "due"} serves
	// query.Eq("list", 4).OrderBy("due").
	CompoundIndexes map[string][][]string
	// SchemaVersions lists those that clients may have. With none, any will do.
	SchemaVersions []string
	// History is how long changes are kept: 7 days by default. An older cookie gets a reset.
	History time.Duration
	// ClientLifetime is how long a client whose ID shows its age is remembered after its last
	// mutation: 180 days by default. Mutations that it still holds by then are handed to its app.
	ClientLifetime time.Duration
	// AlsoInSQL lists the tables that have the name of one of the app's SQL tables on purpose. The
	// authority never syncs an SQL table, so it refuses such a name while it has no rows under it.
	AlsoInSQL []string

	// Clock is the system's by default.
	Clock source.Clock
	// Logger gets storage faults, panics and the database's messages. It is [slog.Default] by default.
	Logger *slog.Logger
	// WrapConnector wraps the database driver, to trace or fail its statements.
	WrapConnector func(driver.Connector) driver.Connector
}

func (c *Config) complete() error {
	if c.Authenticate == nil {
		return errors.New("set Config.Authenticate; authority.Anonymous lets everyone in")
	}
	if c.History < 0 || c.ClientLifetime < 0 {
		return errors.New("Config.History and Config.ClientLifetime cannot be negative")
	}
	c.ClientLifetime = cmp.Or(c.ClientLifetime, 180*24*time.Hour)
	c.History = cmp.Or(c.History, 7*24*time.Hour)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Clock == nil {
		c.Clock = clock.New()
	}
	return nil
}

func (c *Config) mutatorsByName() (map[string]mutate.Mutator, error) {
	byName := map[string]mutate.Mutator{}
	for _, m := range c.Mutators {
		if m == nil || m.Name() == "" {
			return nil, errors.New("a mutator has no name; make it with mutate.Define")
		}
		if byName[m.Name()] != nil || m.Name() == wire.Void || m.Name() == zerowire.Barrier {
			return nil, fmt.Errorf("the mutator name %q is taken", m.Name())
		}
		byName[m.Name()] = m
	}
	return byName, nil
}

func (c *Config) queriesByName() (map[string]Query, error) {
	byName := map[string]Query{}
	for _, q := range c.Queries {
		if q.name == "" {
			return nil, errors.New("a query has no name; make it with authority.DefineQuery")
		}
		if _, taken := byName[q.name]; taken {
			return nil, fmt.Errorf("the query name %q is taken", q.name)
		}
		byName[q.name] = q
	}
	return byName, nil
}

func (c *Config) indexList() (indexes []store.Index, err error) {
	lists := map[string][][]string{}
	for table, fields := range c.Indexes {
		lists[table] = slices.Collect(slices.Chunk(fields, 1))
	}
	for table, compound := range c.CompoundIndexes {
		lists[table] = append(lists[table], compound...)
	}
	for table, list := range lists {
		for _, fields := range list {
			index, err := indexOn(table, fields)
			if err != nil {
				return nil, fmt.Errorf("the index on %q: %w", fields, err)
			}
			indexes = append(indexes, index)
		}
	}
	return indexes, nil
}

func indexOn(table string, fields []string) (store.Index, error) {
	var paths []query.Path
	for _, field := range fields {
		paths = append(paths, query.ParsePath(field))
	}
	if err := cmp.Or(query.ValidateIndex(paths), checkTable(table)); err != nil {
		return store.Index{}, err
	}
	return store.Index{Table: table, Field: paths[0], Then: paths[1:]}, nil
}
