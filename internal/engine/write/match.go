package write

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// matches are the app's functions that know an accepted mutation's change. They live only
// in memory, so a mutation whose sender dies is confirmed by a fetch instead.
type matches struct {
	mu   sync.Mutex
	byID map[int64]awaited
}

type awaited struct {
	match      func(source.Change) bool
	physicalID string
	tested     int64 // the version up to which changes have been tested
	subsetsRev int64 // of that version
}

func (m *matches) set(id int64, a awaited) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byID == nil {
		m.byID = map[int64]awaited{}
	}
	m.byID[id] = a
	if a.match == nil {
		delete(m.byID, id)
	}
}

func (m *matches) all() map[int64]awaited {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.byID)
}

func changeOf(table, key string, value []byte) source.Change {
	if value == nil {
		return source.Change{Op: source.Delete, Table: table, Key: key}
	}
	return source.Change{Table: table, Key: key, Value: value}
}

// Match returns a function that gives the last mutation which a change is the proof of, or 0.
// It is nil if no mutation awaits its change.
func (w *Writer) Match() func(source.Change) int64 {
	all := w.matches.all()
	if len(all) == 0 {
		return nil
	}
	return func(c source.Change) (last int64) {
		for id, a := range all {
			if id > last && a.match(c) {
				last = id
			}
		}
		return last
	}
}

// catchUp tests the changes that were committed without a function's seeing them, as when
// one arrived before the app's API had answered.
func (m *matches) catchUp(ctx context.Context, b *session.Binding) error {
	all := m.all()
	if len(all) == 0 {
		return nil
	}
	var news sourceNews
	err := b.ReadOutbox(ctx, func(a admit.Admission, box outbox.Box) (err error) {
		news, err = readNews(a, box, all)
		return err
	})
	if err != nil {
		return err
	}
	var matched, lost int64
	waiting := map[int64]bool{}
	for id, changed := range news.changed {
		switch {
		case changed == nil:
			lost = max(lost, id)
		case !all[id].matchesAny(changed):
			waiting[id] = true
		case all[id].subsetsRev != news.subsetsRev: // the row may have come with a load, ahead of the rest
			lost = max(lost, id)
		default:
			matched = max(matched, id)
		}
	}
	if matched != 0 || lost != 0 {
		err = b.WriteOutbox(ctx, false, func(_ admit.Admission, box outbox.Box) error {
			if err := box.Fetch(lost); err != nil || matched == 0 {
				return err
			}
			return box.Confirm(b.Generation.PhysicalID, outbox.Findings{Matched: matched})
		})
		if err != nil {
			return err
		}
	}
	for id, a := range all {
		a.tested, a.subsetsRev = news.version, news.subsetsRev
		if !waiting[id] {
			a.match = nil
		}
		m.set(id, a)
	}
	return nil
}

// sourceNews is what the functions that are still awaited have not been shown.
type sourceNews struct {
	version, subsetsRev int64
	changed             map[int64]read.Changed // by mutation; nil after a reset, which does not say what changed
}

func readNews(a admit.Admission, box outbox.Box, all map[int64]awaited) (sourceNews, error) {
	view, err := store.ReadView(a)
	if err != nil {
		return sourceNews{}, err
	}
	ids, err := box.Unmatched()
	news := sourceNews{view.Version, view.SubsetsRev, map[int64]read.Changed{}}
	since := map[int64]read.Changed{} // by version, which most of them share
	for _, id := range ids {
		waits, ours := all[id]
		if !ours || err != nil {
			continue
		}
		news.changed[id] = nil
		if waits.physicalID != a.PhysicalID() {
			continue
		}
		if _, known := since[waits.tested]; !known {
			since[waits.tested], err = changedSince(view, waits.tested)
		}
		news.changed[id] = since[waits.tested]
	}
	return news, err
}

func changedSince(view store.View, version int64) (read.Changed, error) {
	notices, err := view.SourceNotices(version)
	if err != nil {
		return nil, err
	}
	changed, err := read.Changes(view.Confirmed(), notices)
	switch {
	case errors.Is(err, read.ErrReload):
		return nil, nil
	case changed == nil:
		changed = read.Changed{}
	}
	return changed, err
}

func (a awaited) matchesAny(changed read.Changed) bool {
	for table, rows := range changed {
		for key, row := range rows {
			if a.match(changeOf(table, key, rowjson.Restore(row.Value))) {
				return true
			}
		}
	}
	return false
}
