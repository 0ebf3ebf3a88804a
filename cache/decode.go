package cache

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/engine/live"
)

// decode fills a zero row. It keeps nothing of stored, unless one of the row's own methods does.
func decode[T any](stored []byte, row *T) error {
	text := rowjson.Restore(stored)
	if raw, ok := any(row).(*json.RawMessage); ok {
		*raw = bytes.Clone(text)
		return nil
	}
	if err := rowjson.Unmarshal(text, row); err != nil {
		*row = *new(T)
		return fmt.Errorf("the row %.120q does not fit %T: %w", text, *row, err)
	}
	return nil
}

func decodeResult[T any](r *live.Result) (row T, err error) {
	if decoded, ok := r.Decoded.(*T); ok {
		return *decoded, nil
	}
	if err = decode(r.Value, &row); err == nil {
		r.Decoded = &row
	}
	return row, err
}

func decodeAll[T any](results []*live.Result) (rows []T, err error) {
	rows = make([]T, len(results))
	for i, result := range results {
		rows[i], err = decodeResult[T](result)
		if err != nil {
			return nil, err
		}
	}
	return rows, nil
}
