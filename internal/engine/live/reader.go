package live

import (
	"context"

	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/demand"
)

// A Reader is what one live query reads through. It is for one goroutine, except Wake.
type Reader interface {
	// Read runs fn on one snapshot of the query's collections. While fn returns
	// [read.ErrMissing], it loads what is missing and runs fn again.
	Read(ctx context.Context, fn func(read.Copies) error) error
	// Keep makes needs the only subsets that the query demands.
	Keep(needs map[Need]int)
	// LogOld has a collection log the old values of the rows that change.
	LogOld(ctx context.Context, collection string) error
	// Registry returns the registry that is told of a collection's commits. The empty name is
	// the query's own collection.
	Registry(collection string) *Registry
	// Wait returns after a call of Wake, which the reader also makes for news other than commits.
	Wait(ctx context.Context) error
	// Wake ends the current or the next Wait. It does not block.
	Wake()
	// Close gives back the query's demands.
	Close()
}

// A Need is a subset of a collection.
type Need struct {
	Collection string
	Key        demand.Key
}
