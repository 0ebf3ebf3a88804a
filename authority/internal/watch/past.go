package watch

import (
	"errors"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/internal/base/match"
)

// Over several commits a view may change and change back, and its client may pull in between. To wake that
// client whenever this may have happened would tell it of writes to hidden rows. So a round works out the view
// as it was before each commit that has written one of its reads.

// These bound that work, or a row that every commit writes and every permission reads would leave the hub ever
// further behind.
const (
	pastCommits = 16 // for one view
	pastBytes   = 32 << 20
)

// A past has the writes after a version. It reads them when they are first needed.
type past struct {
	since   int64
	loaded  bool
	tooLong bool
	writes  []write // the newest first
}

type write struct {
	version       int64
	before, after state
}

type state struct {
	row    store.Row
	fields *match.Row
}

func stateOf(row store.Row) state { return state{row, row.Fields()} }

func (s state) touches(reads *view.Reads) bool { return reads.Touched(s.row, s.fields) }

func (p *past) load(tx *store.Tx) error {
	if p.loaded {
		return nil
	}
	p.loaded = true
	bytes := 0
	err := tx.Writes(p.since, func(version int64, before, after store.Row) error {
		bytes += len(before.Name) + len(before.Value) + len(after.Value)
		if bytes > pastBytes {
			return store.ErrEnough
		}
		p.writes = append(p.writes, write{version, stateOf(before), stateOf(after)})
		return nil
	})
	if errors.Is(err, store.ErrEnough) {
		p.writes, p.tooLong = nil, true
		return nil
	}
	return err
}

// mayHaveDiffered reports whether a view that is the same at both ends was another in between, or there is too
// much to look through. The view has been worked out at the head.
func (p *past) mayHaveDiffered(tx *store.Tx, in *interest) (bool, error) {
	version, reads := in.reviewed.Version, in.reads
	if version-p.since <= 1 {
		return false, nil
	}
	if err := p.load(tx); err != nil || p.tooLong {
		return true, err
	}
	for looked := 0; ; looked++ {
		commits := p.touching(reads, version)
		switch {
		case len(commits) == 0 || commits[0]-1 == p.since:
			return false, nil
		case looked+len(commits) > pastCommits:
			return true, nil
		}
		version, reads = commits[0]-1, view.NewReads(nil)
		v, err := in.View(view.Rows{Tx: tx, Replaced: p.rowsAt(version), Reads: reads}, in.tables)
		if err != nil || v.Digest() != in.at.View {
			return true, err
		}
	}
}

// touching returns the commits up to a version that have written one of some reads, the newest first.
func (p *past) touching(reads *view.Reads, through int64) (commits []int64) {
	for _, w := range p.writes {
		if w.version <= through && (w.before.touches(reads) || w.after.touches(reads)) {
			commits, through = append(commits, w.version), w.version-1
		}
	}
	return commits
}

// rowsAt returns the rows that have been written after a version, as they were then.
func (p *past) rowsAt(version int64) map[store.Name][]byte {
	rows := map[store.Name][]byte{}
	for _, w := range p.writes {
		if w.version <= version {
			break
		}
		rows[w.before.row.Name] = w.before.row.Value
	}
	return rows
}
