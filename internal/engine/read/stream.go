package read

import (
	"bytes"
	"context"
	"errors"

	"github.com/claimcache/claimcache/internal/base/spool"
)

var errStopped = errors.New("the consumer has stopped")

// A Sink takes the rows of a result.
type Sink interface {
	// Restart comes ahead of each attempt at the read.
	Restart()
	// Sorts reports whether rows may come in any order, with the key to sort them by.
	// Rows that come in order have an empty one.
	Sorts() bool
	// Add copies what it keeps of row.
	Add(sortKey, row []byte) error
}

// A Spool is the [Sink] that holds the rows of a result until its transaction has ended.
type Spool struct{ *spool.Sorter }

// InMemory returns a spool for a caller that will hold all the rows anyway.
func InMemory() Spool { return Spool{&spool.Sorter{Unbounded: true}} }

// Restart implements [Sink].
func (s Spool) Restart() { s.Close() }

// Sorts implements [Sink].
func (Spool) Sorts() bool { return true }

// direct is the [Sink] that keeps nothing.
type direct func(row []byte) error

func (direct) Restart()                  {}
func (direct) Sorts() bool               { return false }
func (d direct) Add(_, row []byte) error { return d(row) }

// Stream gives yield the rows that produce reads from one snapshot, in bounded memory. They
// wait in a temporary file, so the transaction has ended before the first is handed out: a
// slow consumer holds back no checkpoint, and a read that failed hands out nothing.
//
// If there is no room for that file, and unclaimed is set, the rows go to yield from
// inside the transaction instead.
func Stream(ctx context.Context, unclaimed bool, produce func(Sink) error, yield func(row []byte) bool) error {
	s := Spool{new(spool.Sorter)}
	defer s.Restart()
	emit := func(row []byte) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if !yield(row) {
			return errStopped
		}
		return nil
	}
	err := produce(s)
	if err == nil {
		err = s.Finish()
	}
	switch {
	case err == nil:
		err = s.Each(func(_, row []byte) error { return emit(row) })
	case unclaimed && errors.Is(err, spool.ErrNoFile):
		s.Restart()
		err = produce(direct(emit))
	}
	if errors.Is(err, errStopped) {
		return nil
	}
	return err
}

// AppendKeyed appends a row and, for an error to name, its key. A stored row has no line break.
func AppendKeyed(dst []byte, key string, value []byte) []byte {
	return append(append(append(dst, value...), '\n'), key...)
}

// CutKey undoes [AppendKeyed]. The key of a bare row is nil.
func CutKey(record []byte) (value, key []byte) {
	value, key, _ = bytes.Cut(record, []byte("\n"))
	return value, key
}
