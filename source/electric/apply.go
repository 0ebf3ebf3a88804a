package electric

import (
	"context"
	"errors"
	"slices"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

var errPartialRow = source.Permanent(errors.New("the server sent part of a row, but syncing on demand needs whole rows; " +
	"have any proxy pass on the parameter replica"))

// apply acts on one message of the log.
func (s *step) apply(ctx context.Context, m *wire.Message) error {
	for _, id := range m.Transactions {
		s.at.saw(id)
		// A transaction that ended after a snapshot follows all that the snapshot holds.
		s.reach(func(ahead wire.Snapshot) bool { return s.at.Last >= uint64(ahead.Max) })
	}
	switch m.Kind {
	case wire.Insert, wire.Update, wire.Delete, wire.MoveIn, wire.MoveOut:
		s.at.UpToDate = false
		return s.write(ctx, m)
	case wire.SnapshotEnd:
		if s.inSnapshot() {
			s.at.Base = new(m.Snapshot)
		}
		return s.endMoveIn(ctx, m.Snapshot)
	case wire.UpToDate:
		if err := s.endMoveIn(ctx, wire.Snapshot{}); err != nil {
			return err
		}
		s.at.UpToDate, s.at.Distrust = true, false
		s.read = max(s.read, m.LSN)
		s.reach(func(ahead wire.Snapshot) bool { return m.LSN >= ahead.LSN })
	case wire.MustRefetch:
		return &goneError{}
	}
	return nil
}

// inSnapshot reports whether the log is still in the shape's first rows, each of which it has once.
func (s *step) inSnapshot() bool { return s.at.Base == nil && !s.onDemand() }

// reach forgets the snapshots that the log has reached.
func (s *step) reach(reached func(wire.Snapshot) bool) {
	s.at.Ahead = slices.DeleteFunc(s.at.Ahead, reached)
	s.at.Answers = slices.DeleteFunc(s.at.Answers, func(a answer) bool {
		_, ahead := s.at.snapshotAt(a.Snapshot)
		return !ahead
	})
	if s.at.Floor != nil && reached(*s.at.Floor) {
		s.at.Floor = nil
	}
}

func (s *step) write(ctx context.Context, m *wire.Message) error {
	logged := len(m.Transactions) > 0 // or else it comes from a query
	s.at.noteTags(m)
	if !logged && m.Kind == wire.Insert && !s.inSnapshot() && len(m.Active) == 0 {
		// A server that sends no conditions logs a move-in when its query ends. A newer one first logs
		// every change that the query has seen.
		s.outran = true
	}
	switch {
	case logged && s.at.Floor != nil && s.at.Floor.Holds(s.at.Last):
		return nil
	case m.Kind == wire.MoveIn, m.Kind == wire.MoveOut:
		return s.move(ctx, m)
	case !logged && m.Kind == wire.Insert && (s.at.Floor != nil || len(s.at.Ahead) > 0):
		return s.movedIn.Add(m)
	}
	return s.change(ctx, m)
}

func (s *step) change(ctx context.Context, m *wire.Message) error {
	c := source.Change{Op: source.Put, Key: m.Key, Value: m.Row}
	switch {
	case m.Kind == wire.Delete:
		c.Op, c.Value = source.Delete, nil
	case m.Kind == wire.Update && !s.onDemand():
		c.Op = source.Patch
	case m.Kind == wire.Update && m.Partial:
		return errPartialRow
	}
	tagged := c.Op != source.Delete && len(m.Tags)+len(m.RemovedTags)+len(m.Active) > 0

	var meta rowMeta
	if len(s.at.Ahead) > 0 || tagged && !s.inSnapshot() {
		var err error
		if meta, err = s.meta(ctx, m.Key); err != nil {
			return err
		}
	}
	if s.holds(meta, m) || s.hadLeft(m) {
		return nil
	}
	if s.mayHaveLeft(m) {
		return s.doubted.Add(&m.Key)
	}
	if tagged {
		meta.retag(m)
		c.Meta, c.Holders = meta.encode(), meta.holders()
	}
	return s.w.Write(ctx, c)
}

// insertion returns the change that stores a whole row with meta and the message's tags.
func insertion(m *wire.Message, meta rowMeta) source.Change {
	c := source.Change{Op: source.Put, Key: m.Key, Value: m.Row}
	meta.retag(m)
	if len(meta.Tags) > 0 || meta.Snapshot != (mark{}) {
		c.Meta, c.Holders = meta.encode(), meta.holders()
	}
	return c
}

// meta returns what is stored beside a row, which is zero if there is no row.
func (s *step) meta(ctx context.Context, key string) (rowMeta, error) {
	row, _, err := s.w.Lookup(ctx, "", key)
	if err != nil {
		return rowMeta{}, err
	}
	return parseMeta(row.Meta)
}

// holds reports whether a row came from a subset whose snapshot had already seen a message's
// transaction. Applying the message would take the row back in time.
func (s *step) holds(meta rowMeta, m *wire.Message) bool {
	from, ahead := s.at.snapshotOf(meta)
	return ahead && len(m.Transactions) > 0 && from.Holds(s.at.Last)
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
			if s.holds(meta, m) {
				continue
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

// endMoveIn writes the rows of a move-in, given the snapshot that follows them in the log. They come
// from a query of their own, so each may be older or newer than a row that is ahead of the log.
// The newer wins.
func (s *step) endMoveIn(ctx context.Context, taken wire.Snapshot) error {
	defer s.movedIn.Close()
	isAsNew := func(other wire.Snapshot) bool { return taken.Max != 0 && other.Covers(taken) }
	if s.at.Floor != nil && isAsNew(*s.at.Floor) {
		return nil
	}
	return s.movedIn.Each(func(m *wire.Message) error {
		meta, err := s.meta(ctx, m.Key)
		if err != nil {
			return err
		}
		if from, ahead := s.at.snapshotOf(meta); ahead && isAsNew(from) {
			return nil
		}
		meta.Snapshot, meta.InProgress = mark{}, nil
		return s.w.Write(ctx, insertion(m, meta))
	})
}
