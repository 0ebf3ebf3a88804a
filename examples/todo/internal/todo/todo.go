// Package todo is what the example's client and server share: the row and its mutators.
// The client runs a mutator to show an edit at once, and the server runs it to make it true.
package todo

import (
	"context"
	"errors"
	"time"

	"github.com/claimcache/claimcache/mutate"
)

// Table holds the todos, each under its ID.
const Table = "todos"

// A Todo is one row.
type Todo struct {
	ID      string    `json:"id"`
	Title   string    `json:"title"`
	Done    bool      `json:"done"`
	Votes   int       `json:"votes"`
	Created time.Time `json:"created"`
}

// A mutator may run many times for one edit, so new IDs and times come as arguments.
var (
	Add = mutate.Define("add", func(ctx context.Context, tx mutate.Tx, todo Todo) error {
		if todo.Title == "" {
			return errors.New("a todo needs a title")
		}
		return tx.Insert(ctx, Table, todo.ID, todo)
	})

	Finish = mutate.Define("finish", func(ctx context.Context, tx mutate.Tx, id string) error {
		return tx.Patch(ctx, Table, id, map[string]bool{"done": true})
	})

	// Vote reads before it writes, so votes made offline by several clients all count.
	Vote = mutate.Define("vote", func(ctx context.Context, tx mutate.Tx, id string) error {
		var todo Todo
		if err := tx.Get(ctx, Table, id, &todo); err != nil {
			return err
		}
		return tx.Patch(ctx, Table, id, map[string]int{"votes": todo.Votes + 1})
	})

	Remove = mutate.Define("remove", func(ctx context.Context, tx mutate.Tx, id string) error {
		return tx.Delete(ctx, Table, id)
	})
)

// Mutators lists them all.
func Mutators() []mutate.Mutator { return []mutate.Mutator{Add, Finish, Vote, Remove} }
