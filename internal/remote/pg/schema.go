// Package pg turns the text of Postgres values into the JSON that row_to_json
// writes in UTC.
package pg

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
)

// A Column describes one column. Its JSON is an entry of the electric-schema header.
type Column struct {
	Name      string `json:"-"`
	Type      string `json:"type"` // of the elements, for an array
	Dims      int    `json:"dims,omitempty"`
	NotNull   bool   `json:"not_null,omitempty"`
	PKIndex   *int   `json:"pk_index,omitempty"`
	Precision int    `json:"precision,omitempty"`
	Scale     int    `json:"scale,omitempty"`

	Index int `json:"-"` // its place in Schema.Columns
	// Domain says that Type is what the app has declared. Electric knows only the domain.
	Domain bool `json:"-"`
	// Opaque says that Postgres may not test its values as the cache would, not even for null.
	Opaque     bool `json:"-"`
	undeclared bool // Dims was inferred from the name of the type
}

// A Schema describes the columns that are copied from a table.
type Schema struct {
	Columns []*Column // in order of name, if they come from Electric
	Key     []*Column // in key order: all columns, if the table has no primary key
	ByName  map[string]*Column
}

// ParseSchema reads the electric-schema header. domains has the base types of any domains, by name.
func ParseSchema(header string, domains map[string]string) (*Schema, error) {
	var byName map[string]*Column
	if err := json.Unmarshal([]byte(header), &byName); err != nil || len(byName) == 0 {
		return nil, jsonstream.Malformed("the electric-schema header %.60q does not list columns", header)
	}
	var columns []*Column
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		c := byName[name]
		if c == nil || c.Type == "" {
			return nil, jsonstream.Malformed("the electric-schema header gives column %.60q no type", name)
		}
		c.Name = name
		c.resolve(domains)
		columns = append(columns, c)
	}
	return NewSchema(columns), nil
}

// NewSchema returns the schema of columns, and numbers them.
func NewSchema(columns []*Column) *Schema {
	s := &Schema{Columns: columns, ByName: map[string]*Column{}}
	for i, c := range columns {
		c.Index, s.ByName[c.Name] = i, c
		if c.PKIndex != nil {
			s.Key = append(s.Key, c)
		}
	}
	slices.SortStableFunc(s.Key, func(a, b *Column) int { return cmp.Compare(*a.PKIndex, *b.PKIndex) })
	if s.Key == nil {
		s.Key = s.Columns
	}
	return s
}

// Quote returns name as an SQL identifier.
func Quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
