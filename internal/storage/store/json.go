package store

import (
	"fmt"

	json "github.com/go-json-experiment/json/v1"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

func jsonText[T any](v T) (string, error) {
	text, err := json.Marshal(v)
	return string(text), err
}

func scanJSON[T any](src any, dest *T) error {
	text, _ := src.(string)
	if err := json.Unmarshal([]byte(text), dest); err != nil {
		return fmt.Errorf("%w (stored JSON: %w)", sqlite.ErrDamaged, err)
	}
	return nil
}
