package poll

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/claimcache/claimcache/source"
)

// A Func is a source that calls a Go function for the whole data set. A T must
// marshal to a JSON object. An error from the function is retried with backoff,
// unless it is [source.Permanent].
type Func[T any] struct {
	// Name says what the function fetches. It is stored, and a copy made under
	// another name is not used.
	Name string
	// Key lists the JSON fields that identify a row.
	Key []string
	// Every is the pause between passes. The default is 30 seconds.
	Every time.Duration
	// Rows returns every row.
	Rows func(ctx context.Context) ([]T, error)
	// Stream takes the place of Rows for a data set that should not be in memory.
	Stream func(ctx context.Context) iter.Seq2[T, error]
}

// Describe implements [source.Source].
func (f Func[T]) Describe() (source.Info, error) {
	if f.Name == "" || (f.Rows == nil) == (f.Stream == nil) {
		return source.Info{}, errors.New("poll: a Func needs a Name, and either Rows or Stream")
	}
	return describe("func "+f.Name, f.Key, "", f.Every)
}

// ServerOf implements [source.Selector].
func (Func[T]) ServerOf(identity string) string { return serverOf(identity) }

// Open implements [source.Source].
func (f Func[T]) Open(context.Context, source.Env) (source.Conn, error) {
	return funcConn[T]{f}, nil
}

type funcConn[T any] struct{ source Func[T] }

func (c funcConn[T]) Close() error { return nil }

func (c funcConn[T]) Pull(ctx context.Context, _ source.Request, w source.Writer) (source.Result, error) {
	if err := w.Replace(ctx); err != nil {
		return source.Result{}, err
	}
	var rows iter.Seq2[T, error]
	if c.source.Stream != nil {
		rows = c.source.Stream(ctx)
	} else {
		rows = sequence(c.source.Rows(ctx))
	}
	if err := putAll(ctx, w, "", parseKey(c.source.Key), rows); err != nil {
		return source.Result{}, fmt.Errorf("%s: %w", c.source.Name, err)
	}
	// There is nothing to remember, but a nil token would mean that no pass was made.
	return source.Result{Token: []byte("{}")}, nil
}

// sequence yields err, or else each of rows.
func sequence[T any](rows []T, err error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if err != nil {
			yield(*new(T), err)
			return
		}
		for _, row := range rows {
			if !yield(row, nil) {
				return
			}
		}
	}
}

func putAll[T any](ctx context.Context, w source.Writer, table string, key keyFields, rows iter.Seq2[T, error]) error {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	var last string // the key of the row just written
	put := func(row T) (err error) {
		buf.Reset()
		if err := encoder.Encode(&row); err != nil {
			return fmt.Errorf("%w: %w", source.ErrMalformed, err)
		}
		change := source.Change{Op: source.Put, Table: table, Value: bytes.TrimSpace(buf.Bytes())}
		change.Key, err = key.of(change.Value)
		if err != nil {
			return fmt.Errorf("%w: %s", err, excerpt(string(change.Value)))
		}
		last = change.Key
		return w.Write(ctx, change)
	}
	n := 0
	for row, err := range rows {
		if err != nil {
			return err
		}
		n++
		if err := put(row); blamesAnother(err, last) {
			return err
		} else if err != nil {
			return fmt.Errorf("row %d: %w", n, err)
		}
	}
	// A function that stops quietly when it is cancelled has not listed every row.
	return ctx.Err()
}
