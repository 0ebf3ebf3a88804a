package store

import (
	"context"
	"slices"
	"sync"
)

// A Fault is what an error from the database means for a mutation.
type Fault int

// The faults.
const (
	None       Fault = iota // the error is not the database's
	Statement               // the statement is to blame
	Passing                 // the same statement may work later
	Constraint              // the data is to blame
	Aborted                 // an earlier statement has failed, and its error was ignored
)

// own marks the context of the store's own statements. They are few, and none runs inside
// another, which cannot be said of the app's.
type own struct{}

// IsOwn reports whether ctx is that of one of the store's statements, and not of the app's.
func IsOwn(ctx context.Context) bool { return ctx.Value(own{}) != nil }

// witnessed is how many errors a [Witness] keeps.
const witnessed = 16

// A Witness keeps the last errors that the driver gave to the writer. They are the database's
// even if a mutator passes on no more than their text.
type Witness struct {
	mu   sync.Mutex
	errs []error
}

// Note keeps err unless it is nil, and returns it.
func (w *Witness) Note(err error) error {
	if w == nil || err == nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.errs) == witnessed {
		w.errs = slices.Delete(w.errs, 1, 2) // the first is often the cause of the rest
	}
	w.errs = append(w.errs, err)
	return err
}

// Take returns the errors since the last call.
func (w *Witness) Take() (errs []error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	errs, w.errs = w.errs, nil
	return errs
}
