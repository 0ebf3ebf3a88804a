package cache

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/engine/live"
	"github.com/claimcache/claimcache/internal/engine/read"
)

// A DecodeError says that a row does not fit the type that it was read as. Only reads of that row
// fail, and a live query goes on once it has been mended.
type DecodeError struct {
	// Key is the row's, and is empty for one that SQL has made.
	Key string
	// Err is a *json.UnmarshalTypeError, or the error of one of the type's own methods.
	Err error

	message string
}

func (e *DecodeError) Error() string { return e.message }

// Unwrap returns Err.
func (e *DecodeError) Unwrap() error { return e.Err }

// decode fills a zero row from a stored one, which may have its key after it. It keeps nothing of
// record, unless one of the row's own methods does.
func decode[T any](record []byte, row *T) error {
	stored, key := read.CutKey(record)
	return decodeKeyed(key, stored, row)
}

func decodeKeyed[T any, Key string | []byte](key Key, stored []byte, row *T) error {
	text := rowjson.Restore(stored)
	if raw, ok := any(row).(*json.RawMessage); ok {
		*raw = bytes.Clone(text)
		return nil
	}
	if err := rowjson.Unmarshal(text, row); err != nil {
		*row = *new(T)
		return &DecodeError{string(key), err, fmt.Sprintf("the row %.80q, which is %.120q, does not fit %T: %v", key, text, *row, err)}
	}
	return nil
}

func decodeResult[T any](r *live.Result) (row T, err error) {
	if decoded, ok := r.Decoded.(*T); ok {
		return *decoded, nil
	}
	if err = decodeKeyed(r.Position.Key, r.Value, &row); err == nil {
		r.Decoded = &row
	}
	return row, err
}

func decodeAll[T any](ctx context.Context, results []*live.Result) (rows []T, err error) {
	rows = make([]T, len(results))
	for i, result := range results {
		rows[i], err = decodeResult[T](result)
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return nil, err
		}
	}
	return rows, nil
}
