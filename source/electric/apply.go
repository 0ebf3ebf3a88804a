package electric

import (
	"context"
	"slices"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

// apply acts on one message of the log.
func (s *step) apply(ctx context.Context, m *wire.Message) error {
	for _, id := range m.Transactions {
		s.at.saw(id)
		// A transaction that ended after a snapshot follows all that the snapshot holds.
		s.reach(func(ahead wire.Snapshot) bool { return s.at.Last >= uint64(ahead.Max) })
	}
	switch m.Kind {
	case wire.Insert, wire.Update, wire.Delete:
		s.at.UpToDate = false
		return s.change(ctx, m)
	case wire.MoveIn, wire.MoveOut:
		s.at.UpToDate = false
		return s.move(ctx, m)
	case wire.SnapshotEnd:
		// Later ones end the rows of a move-in, and say nothing of other rows.
		if s.at.Base == nil && !s.onDemand {
			s.at.Base = new(m.Snapshot)
		}
	case wire.UpToDate:
		s.at.UpToDate, s.at.Distrust = true, false
		s.reach(func(ahead wire.Snapshot) bool { return m.LSN >= ahead.LSN })
	case wire.MustRefetch:
		return &goneError{}
	}
	return nil
}

// reach forgets the snapshots that the log has reached.
func (s *step) reach(reached func(wire.Snapshot) bool) {
	s.at.Ahead = slices.DeleteFunc(s.at.Ahead, reached)
}

func (s *step) change(ctx context.Context, m *wire.Message) error {
	c := source.Change{Op: source.Put, Key: m.Key, Value: m.Row}
	switch {
	case m.Kind == wire.Delete:
		c.Op, c.Value = source.Delete, nil
	case m.Kind == wire.Update && !s.onDemand:
		c.Op = source.Patch
	}
	tagged := c.Op != source.Delete && len(m.Tags)+len(m.RemovedTags)+len(m.Active) > 0
	behind := len(m.Transactions) > 0 && len(s.at.Ahead) > 0
	inSnapshot := s.at.Base == nil && !s.onDemand // which has each row once

	var meta rowMeta
	if behind || tagged && !inSnapshot {
		row, _, err := s.w.Lookup(ctx, "", m.Key)
		if err != nil {
			return err
		}
		if meta, err = parseMeta(row.Meta); err != nil {
			return err
		}
	}
	if behind && s.holds(meta, s.at.Last) {
		return nil
	}
	if tagged {
		meta.retag(m)
		c.Meta, c.Holders = meta.encode(), meta.holders()
	}
	return s.w.Write(ctx, c)
}

// holds reports whether a row came from a subset whose snapshot had already seen
// a transaction. Applying its change would take the row back in time.
func (s *step) holds(meta rowMeta, id uint64) bool {
	return slices.ContainsFunc(s.at.Ahead, func(ahead wire.Snapshot) bool {
		return markOf(ahead) == meta.Snapshot && ahead.Holds(id)
	})
}

// move applies a change in a subquery's result to the rows that it concerns.
func (s *step) move(ctx context.Context, m *wire.Message) error {
	for _, pattern := range m.Patterns {
		for row, err := range s.w.Held(ctx, holder(pattern.Pos, pattern.Value)) {
			if err != nil {
				return err
			}
			meta, err := parseMeta(row.Meta)
			if err != nil {
				return err
			}
			c := source.Change{Op: source.Delete, Key: row.Key}
			meta.move(pattern, m.Kind == wire.MoveIn)
			if meta.included() {
				c = source.Change{Op: source.Put, Key: row.Key, Value: row.Value, Meta: meta.encode(), Holders: meta.holders()}
			}
			if err := s.w.Write(ctx, c); err != nil {
				return err
			}
		}
	}
	return nil
}
