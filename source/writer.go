package source

import (
	"context"
	"iter"
)

// Unlisted is a holder that no row can be given. After [Writer.Replace] it has the stored rows
// that the step has not listed so far, which will be deleted unless it puts them.
const Unlisted = "\xffunlisted"

// A Writer takes the changes of one step. None is visible until the step has
// returned nil, and any number fit. A step returns the errors that its Writer gives
// it, wrapped or not. A Writer is for one goroutine.
type Writer interface {
	// Write checks and copies c, so the caller can reuse its buffers. A patch to an
	// absent row makes the engine start over with a nil token.
	Write(ctx context.Context, c Change) error

	// Reset says that the source is starting over. It forgets what the step has
	// written, and what follows replaces every stored row. In on-demand mode the
	// engine then loads the active demands again.
	Reset(ctx context.Context) error

	// Replace says that the puts which follow list the whole data set, each key
	// once. The engine writes the rows that differ and deletes those not listed.
	// It comes before the step's first Write.
	Replace(ctx context.Context) error

	// Checkpoint says that a first load or a reset that fails or is killed after
	// this point can go on from token. Changes written after it may then be written
	// again. At other times it has no effect, but see [Info.Paged].
	Checkpoint(ctx context.Context, token []byte) error

	// Lookup returns a row as the step has left it so far.
	Lookup(ctx context.Context, table, key string) (row Row, found bool, err error)

	// Held yields each row that has holder, as the step has left it so far. The
	// loop may write to the row that it was given.
	Held(ctx context.Context, holder string) iter.Seq2[Row, error]
}

// A Meter is a [Writer] that can show progress before the first Write, as the engine's can. It is
// for a source that must receive a whole answer before it may write any of it.
type Meter interface {
	// Waiting says how many changes have arrived that the step has yet to write.
	Waiting(changes int)
}
