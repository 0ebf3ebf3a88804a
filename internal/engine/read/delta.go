package read

import (
	"errors"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/notice"
)

// Past this much change, running a query again costs less than following the rows.
const (
	maxDeltaRows  = 16 << 10
	maxDeltaBytes = 16 << 20
)

// ErrReload says that the change cannot be told row by row.
var ErrReload = errors.New("too much has changed")

// Changed holds the rows that notices name, by table and key, as they are now. A row
// that is gone has a nil Value.
type Changed map[string]map[string]*match.Row

// Changes reads the rows that notices name, or fails with [ErrReload].
func Changes(v store.View, notices []notice.Notice) (Changed, error) {
	changed, count := Changed{}, 0
	for _, n := range notices {
		if n.Keys == nil {
			return nil, ErrReload
		}
		for table, keys := range n.Keys {
			if count += len(keys); count > maxDeltaRows {
				return nil, ErrReload
			}
			if changed[table] == nil {
				changed[table] = map[string]*match.Row{}
			}
			for _, key := range keys {
				changed[table][key] = &match.Row{Key: key}
			}
		}
	}
	return changed, changed.fill(v)
}

func (c Changed) fill(v store.View) (err error) {
	bytes := 0
	for table, rows := range c {
		for key, row := range rows {
			row.Value, err = v.Rows.Get(table, key)
			if err != nil {
				return err
			}
			if bytes += len(row.Value); bytes > maxDeltaBytes {
				return ErrReload
			}
		}
	}
	return nil
}
