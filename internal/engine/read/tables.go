package read

import (
	"errors"
	"fmt"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
)

// ErrNoTable refuses a read that could only seem to find nothing.
var ErrNoTable = errors.New("the read names no table")

// CheckTables fails if q, or one of its relations, reads the default table of a collection that has
// all its rows in named ones.
func CheckTables(copies Copies, q query.Query) error {
	for _, scan := range match.Scans(q) {
		if scan.Table != "" {
			continue
		}
		if _, err := copies[scan.Collection].CheckDefaultTable(); err != nil {
			return err
		}
	}
	return nil
}

// CheckDefaultTable reports whether the default table has rows, and fails if only others have.
func (s *Copy) CheckDefaultTable() (hasRows bool, err error) {
	hasRows, err = s.Rows.HasDefaultTable()
	if err != nil || hasRows {
		return hasRows, err
	}
	names, err := s.Rows.Tables()
	if err != nil || len(names) == 0 {
		return false, err
	}
	// On demand, only the source knows that it has none. Selecting refills a window that has lost its row.
	if _, err := s.Select(query.All().Limit(1), func(string, []byte) error { return nil }); err != nil {
		return false, err
	}
	return false, fmt.Errorf("%w, and the rows are all in the tables %.80q; name one with From", ErrNoTable, names[:min(len(names), 50)])
}
