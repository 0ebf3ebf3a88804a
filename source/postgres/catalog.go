package postgres

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
)

//go:embed catalog.sql
var describeSQL string

// A description is what catalog.sql says of one table.
type description struct {
	Relations    []relation // the table, and then its partitions at every depth
	Detaching    []uint32   // the partitions that have left it, but whose DETACH CONCURRENTLY waits for its readers
	Columns      []column
	Types        map[uint32]sqlType
	Readable     bool
	Policed      bool // a row policy applies to the user
	Publications map[string]membership
}

type relation struct {
	OID      uint32
	Link     string // changes when it is attached to its parent
	Name     string // in SQL, with its schema
	Kind     string
	Logged   bool
	File     uint32 // changes when it is truncated or rewritten
	Identity string
	Virtual  bool // it has a virtual generated column
	Indexes  []index
}

type index struct {
	Primary, Identity, Immediate bool
	Columns                      []string
}

type column struct {
	Name, Version      string
	Type               uint32
	Modifier           int
	Generated, NotNull bool
	Inexact            bool // its collation calls different strings equal
}

type sqlType struct {
	Name, SQL, Kind string
	BuiltIn         bool
	Base, Element   uint32   // of a domain and of an array
	Parts           []string // the labels of an enum, or the fields of a composite
}

// A membership is how a publication treats one table.
type membership struct {
	Version    string
	Everything bool // it has every kind of change, under the name of the partition
	Member     bool
	Narrowed   bool // by a row filter or a column list
}

func (m membership) fits() bool { return m.Everything && m.Member && !m.Narrowed }

// A catalog is the tables that are copied, as they were at one time.
type catalog []*table

// digests change when the stream can no longer be trusted to bring all that happens to the rows.
type digests struct {
	Schema  string `json:"schema"`  // the tables, their partitions and their publication
	Storage string `json:"storage"` // their files
}

// describe reads the catalog, and fails if a table cannot be copied.
func (c *conn) describe(ctx context.Context, sql *pgx.Conn) (catalog, error) {
	var all catalog
	for _, t := range c.database.Tables {
		var text []byte
		err := sql.QueryRow(ctx, describeSQL, t.Name, t.Columns, []string{c.owner, sharedPublication}).Scan(&text)
		if schema, _, named := strings.Cut(t.Name, "."); named && hasCode(err, insufficientPrivilege) {
			return nil, missing(err.Error(), "GRANT USAGE ON SCHEMA %s TO %s", schema, quote(c.config.User))
		}
		if err != nil {
			return nil, fmt.Errorf("the table %s: %w", t.Name, permanentIf(err, badStatement, unsupported, badData))
		}
		var d description
		if err := json.Unmarshal(text, &d); err != nil {
			return nil, jsonstream.Malformed("the description of the table %s: %v", t.Name, err)
		}
		compiled, err := newTable(t, d, quote(c.config.User))
		if err != nil {
			return nil, unfitTable{err}
		}
		all = append(all, compiled)
	}
	slices.SortFunc(all, func(a, b *table) int { return strings.Compare(a.name, b.name) })
	return all, nil
}

func (c catalog) digests(publication string) digests {
	schema, storage := sha256.New(), sha256.New()
	for _, t := range c {
		_ = json.NewEncoder(schema).Encode([]any{t.Columns, t.Types, t.key, t.Publications[publication]}) // they came from JSON
		for _, r := range t.Relations {
			fmt.Fprintln(schema, r.OID, r.Link, r.Name)
			fmt.Fprintln(storage, r.File)
		}
	}
	return digests{fmt.Sprintf("%.12x", schema.Sum(nil)), fmt.Sprintf("%.12x", storage.Sum(nil))}
}

// find returns the place of the table that has a name in the copy, or -1.
func (c catalog) find(name string) int {
	return slices.IndexFunc(c, func(t *table) bool { return t.name == name })
}

func (c catalog) hasRelation(oid uint32) bool {
	return slices.ContainsFunc(c, func(t *table) bool { return t.hasRelation(oid) })
}

func (c catalog) hasPartitionedTable() bool {
	return slices.ContainsFunc(c, func(t *table) bool { return t.Relations[0].Kind == partitionedTable })
}

// columns returns the names of each table's columns.
func (c catalog) columns() map[string][]string {
	all := map[string][]string{}
	for _, t := range c {
		all[t.name] = t.columnNames()
	}
	return all
}
