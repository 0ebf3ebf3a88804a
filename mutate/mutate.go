// Package mutate defines mutators: named functions that change rows. A client runs one to
// show its effect at once, and a server runs the same one to make it true.
//
//	var rename = mutate.Define("rename", func(ctx context.Context, tx mutate.Tx, args Rename) error {
//		return tx.Patch(ctx, "todos", args.ID, map[string]string{"title": args.Title})
//	})
//
//	id, err := run.Mutate(ctx, rename.With(Rename{ID: "7", Title: "Pack"}))
//
// A mutator may run many times for one mutation, over different rows. So it acts only
// through its [Tx], and takes new IDs and the time as arguments.
package mutate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/claimcache/claimcache/query"
)

// The errors of a [Tx] that a mutator may want to act on.
var (
	// ErrNotFound says that no row has the key. Reads of a cache return it too.
	ErrNotFound = errors.New("no such row")
	// ErrExists refuses an insert.
	ErrExists = errors.New("a row already has that key")
)

// A Tx is the rows as a mutator sees them, with its own writes. Rows are encoded and
// decoded as by encoding/json. A collection with one table calls it "". It will gain no
// method, so a test may implement it.
type Tx interface {
	// Get decodes a row into row, or returns [ErrNotFound].
	Get(ctx context.Context, table, key string, row any) error
	// Find decodes the rows of q, which has no relations, into a pointer to a slice.
	Find(ctx context.Context, q query.Query, rows any) error
	// Insert stores a new row, or returns [ErrExists].
	Insert(ctx context.Context, table, key string, row any) error
	// Put stores a row, in place of any under its key.
	Put(ctx context.Context, table, key string, row any) error
	// Patch replaces the top-level fields that fields has, or returns [ErrNotFound].
	Patch(ctx context.Context, table, key string, fields any) error
	// Delete removes a row, if there is one.
	Delete(ctx context.Context, table, key string) error
}

// A Mutator is a [Definition] of any argument type.
type Mutator interface {
	// Name returns the name that mutations are stored and sent under.
	Name() string
	// Run decodes args and runs the function. A panic in it is returned as a [*PanicError].
	Run(ctx context.Context, tx Tx, args json.RawMessage) error
}

// A Definition is a mutator whose arguments are an A, which must survive JSON.
type Definition[A any] struct {
	name string
	fn   func(context.Context, Tx, A) error
}

// Define names a mutator. If fn returns an error, the mutation changes nothing. The names
// of the [Builtins] are taken.
func Define[A any](name string, fn func(ctx context.Context, tx Tx, args A) error) Definition[A] {
	return Definition[A]{name, fn}
}

// Name returns the name that mutations are stored and sent under.
func (d Definition[A]) Name() string { return d.name }

// Run implements [Mutator].
func (d Definition[A]) Run(ctx context.Context, tx Tx, args json.RawMessage) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = &PanicError{Mutator: d.name, Value: cause, Stack: debug.Stack()}
		}
	}()
	var decoded A
	if err := json.Unmarshal(args, &decoded); err != nil {
		return fmt.Errorf("the arguments of %q: %w", d.name, err)
	}
	return d.fn(ctx, tx, decoded)
}

// With returns the call of d on args.
func (d Definition[A]) With(args A) Call { return Call{Mutator: d, Args: args} }

// A Call is a mutator with its arguments. [Definition.With] makes one.
type Call struct {
	Mutator Mutator
	Args    any // encoded as by encoding/json
}
