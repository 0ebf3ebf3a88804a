package electric

import (
	"context"
	"encoding/gob"

	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

// movedIn holds the rows of a move-in until its snapshot is known, which follows them. They come
// from a query of their own, so they may be older or newer than rows that are ahead of the log.
type movedIn struct {
	stored  spool.Spool
	encoder *gob.Encoder
	count   int
}

func (r *movedIn) add(m *wire.Message) error {
	if r.encoder == nil {
		r.encoder = gob.NewEncoder(&r.stored)
	}
	r.count++
	return r.encoder.Encode(m)
}

func (r *movedIn) close() {
	r.stored.Close()
	*r = movedIn{}
}

// endMoveIn writes each waiting row, unless the copy has it from a snapshot that is as new.
func (s *step) endMoveIn(ctx context.Context, taken wire.Snapshot) error {
	if s.movedIn.count == 0 {
		return nil
	}
	defer s.movedIn.close()
	isAsNew := func(other wire.Snapshot) bool { return taken.Max != 0 && other.Covers(taken) }
	if s.at.Floor != nil && isAsNew(*s.at.Floor) {
		return nil
	}
	decoder := gob.NewDecoder(s.movedIn.stored.Reader())
	for range s.movedIn.count {
		var m wire.Message
		if err := decoder.Decode(&m); err != nil {
			return err
		}
		meta, err := s.meta(ctx, m.Key)
		if err != nil {
			return err
		}
		if from, ahead := s.at.snapshotAt(meta.Snapshot); ahead && isAsNew(from) {
			continue
		}
		meta.Snapshot = mark{}
		if err := s.w.Write(ctx, insertion(&m, meta)); err != nil {
			return err
		}
	}
	return nil
}
