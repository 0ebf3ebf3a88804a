//go:build linux || darwin

package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/oracle/internal/history"
	"github.com/claimcache/claimcache/query"
)

const (
	table     = "lists"
	markerKey = "m"
	// secretShelves are those that a policy may hide.
	secretShelves = "st"
)

// A list is a row.
type list struct {
	Key   string `json:"key"`
	Shelf string `json:"shelf"`
	Size  int    `json:"size"`
	Items []int  `json:"items"`

	Longest []list `json:"longest,omitempty"` // in a result of nestedQuery
}

func rowsOf(lists []list) history.Rows {
	rows := history.Rows{}
	for _, l := range lists {
		rows[l.Key] = append(rows[l.Key], l.Items...) // so a row that comes twice shows
	}
	return rows
}

// A write is the arguments of a transaction.
type write struct {
	ID     int      `json:",omitempty"`
	Append []string `json:",omitempty"`
	Delete []string `json:",omitempty"`
	Refuse bool     `json:",omitempty"`
}

func mutator() mutate.Definition[write] { return mutate.Define("write", apply) }

func apply(ctx context.Context, tx mutate.Tx, w write) error {
	for _, key := range w.Append {
		l := list{Key: key, Shelf: key[:1]}
		if err := tx.Get(ctx, table, key, &l); err != nil && !errors.Is(err, mutate.ErrNotFound) {
			return err
		}
		l.Items, l.Size = append(l.Items, w.ID), l.Size+1
		if err := tx.Put(ctx, table, key, l); err != nil {
			return err
		}
	}
	for _, key := range w.Delete {
		if err := tx.Delete(ctx, table, key); err != nil {
			return err
		}
	}
	server, ok := tx.(*authority.Tx)
	if !ok {
		return nil
	}
	// The two stores share neither placeholders nor a way to number rows.
	entry := fmt.Sprintf("INSERT INTO journal (place, txn) SELECT count(*) + 1, %d FROM journal", w.ID)
	if _, err := server.SQL().ExecContext(ctx, entry); err != nil || !w.Refuse {
		return err
	}
	return errors.New("it asked to be refused")
}

func flatQuery() query.Query { return query.All().From(table) }

// nestedQuery gives each list the longest one on its shelf.
func nestedQuery() query.Query {
	longest := query.On("shelf", "", "shelf").Select(flatQuery().OrderByDesc("size").Limit(1))
	return flatQuery().OrderByDesc("size").Include("longest", longest)
}

// nestedAnswer is the model of nestedQuery.
func nestedAnswer(rows history.Rows) string {
	var flat []list
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		flat = append(flat, list{Key: key, Shelf: key[:1], Size: len(rows[key]), Items: rows[key]})
	}
	slices.SortStableFunc(flat, func(a, b list) int { return cmp.Compare(b.Size, a.Size) })
	nested := slices.Clone(flat)
	for i, l := range nested {
		nested[i].Longest = []list{flat[slices.IndexFunc(flat, func(o list) bool { return o.Shelf == l.Shelf })]}
	}
	return fmt.Sprint(nested)
}
