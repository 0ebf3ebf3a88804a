package electric

import (
	"context"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

// A token has room for only so many answers. While the log lags behind one that has been forgotten,
// nothing tells whether a change would bring back a row that had left a subset. Such a change is not
// applied. Its row is read from Postgres instead, which is newer than every subset.

// recheckKeys is how many rows one subset request reads again.
const recheckKeys = 500

// mayHaveLeft is [step.hadLeft] for the answers that have been forgotten.
func (s *step) mayHaveLeft(m *wire.Message) bool {
	if m.Kind == wire.Delete || len(m.Transactions) == 0 || s.at.Last >= s.at.Forgotten {
		return false
	}
	if s.filters == nil {
		s.filters = &match.Index[int]{}
		for i, subset := range s.subsets {
			s.filters.Add(i, subset.Table, match.Compile(subset.Filter))
		}
	}
	for range s.filters.Selecting("", &match.Row{Key: m.Key, Value: m.Row}) {
		return true
	}
	return false
}

// recheck writes the doubted rows as Postgres has them now. If it fails they stay doubted, since the
// step may recover and go on from past their changes.
func (s *step) recheck(ctx context.Context) error {
	keys := map[string]bool{}
	err := s.doubted.Each(func(key *string) error {
		keys[*key] = false
		if len(keys) < recheckKeys {
			return nil
		}
		defer clear(keys)
		return s.readKeys(ctx, keys)
	})
	if err == nil && len(keys) > 0 {
		err = s.readKeys(ctx, keys)
	}
	if err == nil {
		s.doubted.Close()
	}
	return err
}

// readKeys puts the rows that have some keys, and deletes the rest. It notes in found which there were.
func (s *step) readKeys(ctx context.Context, found map[string]bool) error {
	keys := slices.Sorted(maps.Keys(found))
	subset := query.ByKey(keys...)
	s.outran = true
	l := &load{step: s, rows: newSelection(subset), only: found}
	if err := l.followAll(ctx, subset); err != nil {
		return err
	}
	for _, key := range keys {
		if found[key] {
			continue
		}
		if err := s.w.Write(ctx, source.Change{Op: source.Delete, Key: key}); err != nil {
			return err
		}
	}
	return nil
}
