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
		names, err := copies[scan.Collection].onlyNamedTables()
		if err != nil {
			return err
		}
		if len(names) > 0 {
			return fmt.Errorf("%w, and the rows are all in the tables %.80q; name one with From", ErrNoTable, names[:min(len(names), 50)])
		}
	}
	return nil
}

// onlyNamedTables returns the names of the tables that have rows, if the default table has none.
func (s *Copy) onlyNamedTables() ([]string, error) {
	names, err := s.Rows.OnlyNamedTables()
	if err == nil && len(names) > 0 {
		_, err = s.Require(query.All().Limit(1)) // on demand, only the source knows that it has none
	}
	return names, err
}
