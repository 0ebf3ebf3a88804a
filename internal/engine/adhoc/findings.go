package adhoc

import (
	"fmt"
	"slices"
	"sync"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/query"
)

// maxColumns is SQLite's own limit.
const maxColumns = 2000

var errTooWide = fmt.Errorf("with its key it has more fields than the limit of %d columns", maxColumns)

const mostFindings = 1024

// findings remembers what has been learnt of generations from their rows, so that few statements look.
type findings struct {
	mu      sync.Mutex
	listed  map[string]listing // by physical ID
	scanned map[tableID]scanning
}

type tableID struct{ physicalID, table string }

// A listing is the tables that have rows at one version.
type listing struct {
	version int64
	tables  []string
}

// A scanning is every field that a table's rows have had between two versions.
type scanning struct {
	since, version int64
	fields         []Field
}

// tables returns the tables that have rows.
func (f *findings) tables(rows *read.Copy) ([]string, error) {
	f.mu.Lock()
	l, found := f.listed[rows.PhysicalID()]
	f.mu.Unlock()
	if found && l.version == rows.Version {
		return l.tables, nil
	}
	tables, err := rows.Rows.Tables()
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.listed == nil || len(f.listed) > mostFindings {
		f.listed = map[string]listing{}
	}
	f.listed[rows.PhysicalID()] = listing{rows.Version, tables}
	return tables, nil
}

// fields returns the top-level fields of a table's rows, in the order first seen. It scans them once, and
// from then on reads the rows that the change log names. So a field may outlast its last row.
func (f *findings) fields(rows *read.Copy, table string) ([]Field, error) {
	id := tableID{rows.PhysicalID(), table}
	f.mu.Lock()
	s, found := f.scanned[id]
	f.mu.Unlock()
	if found && s.since <= rows.Version && rows.Version <= s.version {
		return s.fields, nil
	}
	var err error
	if found = found && s.version < rows.Version; found {
		found, err = s.catchUp(rows, table)
	}
	if !found && err == nil {
		s = scanning{since: rows.Version}
		err = s.scan(rows, query.All().From(table))
	}
	if err != nil {
		return nil, err
	}
	s.version = rows.Version
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.scanned == nil || len(f.scanned) > mostFindings {
		f.scanned = map[tableID]scanning{}
	}
	if other, ok := f.scanned[id]; !ok || other.version <= s.version {
		f.scanned[id] = s
	}
	return s.fields, nil
}

// catchUp reports false if the change log does not say which rows have changed.
func (s *scanning) catchUp(rows *read.Copy, table string) (bool, error) {
	keys, listed, err := changedKeys(rows, s.version, table)
	if !listed || err != nil {
		return false, err
	}
	// It is what the rows are now that is read, so a version in between may have had other fields.
	if rows.Version > s.version+1 && len(keys) > 0 {
		s.since = rows.Version
	}
	return s.scan(rows, query.ByKey(keys...).From(table)) == nil, nil // a whole scan may find fewer fields, or says why not
}

// changedKeys returns the keys of a table's rows that have changed after a version, unless any may have.
func changedKeys(rows *read.Copy, after int64, table string) (keys []string, listed bool, err error) {
	notices, err := rows.Notices(after)
	for _, n := range notices {
		if n.Reset || n.Keys == nil {
			return nil, false, err
		}
		keys = append(keys, n.Keys[table]...)
	}
	return keys, true, err
}

func (s *scanning) scan(rows *read.Copy, q query.Query) error {
	s.fields = slices.Clone(s.fields) // others may be reading them
	places := map[string]int{}
	for i, field := range s.fields {
		places[field.name] = i
	}
	return rows.Rows.Unordered(q, false, func(_ string, value []byte) error {
		for name, text := range rowjson.Members(value) {
			i, seen := places[string(name)]
			if !seen {
				i = len(s.fields)
				places[string(name)], s.fields = i, append(s.fields, Field{name: string(name), integral: true})
			}
			if isReal(text) {
				s.fields[i].integral = false
			}
			s.fields[i].holdsTimes = s.fields[i].holdsTimes || hasDate(text)
			if s.fields[i].texts != someTimes {
				s.fields[i].texts = max(s.fields[i].texts, textsOf(text))
			}
		}
		if len(s.fields) >= maxColumns {
			return errTooWide
		}
		return nil
	})
}
