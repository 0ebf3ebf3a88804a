package feed

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/claim"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/generation"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/source"
)

// confirm retires the mutations that the rows being committed reflect.
func confirm(g generation.Writer, e outbox.Evidence) error {
	if !g.Pending && e.Applied == 0 {
		return nil
	}
	a := g.Admission()
	box, found, err := outbox.Of(a.Tx(), a.PhysicalID(), a.Now())
	if !found {
		return err
	}
	return box.Confirm(a.PhysicalID(), e)
}

func reasons(all map[int64]string, refusals []source.Refusal) map[int64]string {
	for _, r := range refusals {
		if all == nil {
			all = map[int64]string{}
		}
		all[r.Number] = Reason(errors.New(r.Reason))
	}
	return all
}

func forget(ctx context.Context, b *session.Binding, client string, cause error) error {
	return b.WriteOutbox(ctx, true, func(_ claim.Admission, box outbox.Box) error { return box.Forget(client, Reason(cause)) })
}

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
}

func (m *matches) set(id int64, a awaited) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byID == nil {
		m.byID = map[int64]awaited{}
	}
	if m.byID[id] = a; a.match == nil {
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

// inStep returns the last mutation whose change a step is about to commit, or 0.
func (m *matches) inStep(ctx context.Context, w *writer) (last int64, err error) {
	all := m.all()
	if len(all) == 0 {
		return 0, nil
	}
	if w.listing != nil {
		if err := w.listing.finish(ctx); err != nil {
			return 0, err
		}
		w.listing = nil
	}
	for _, c := range w.batch.Changes() {
		row, _, err := w.Lookup(ctx, c.Table, c.Key)
		if err != nil {
			return 0, err
		}
		for id, a := range all {
			if id > last && a.match(changeOf(c.Table, c.Key, row.Value)) {
				last = id
			}
		}
	}
	return last, nil
}

// catchUp tests the changes that were committed without a function's seeing them, as when
// one arrived before the app's API had answered.
func (m *matches) catchUp(ctx context.Context, b *session.Binding) error {
	all := m.all()
	if len(all) == 0 {
		return nil
	}
	var news sourceNews
	err := b.ReadOutbox(ctx, func(a claim.Admission, box outbox.Box) (err error) {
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
		case all[id].matchesAny(changed):
			matched = max(matched, id)
		default:
			waiting[id] = true
		}
	}
	if matched != 0 || lost != 0 {
		err = b.WriteOutbox(ctx, false, func(_ claim.Admission, box outbox.Box) error {
			if err := box.Fetch(lost); err != nil || matched == 0 {
				return err
			}
			return box.Confirm(b.PhysicalID, outbox.Evidence{Matched: matched})
		})
		if err != nil {
			return err
		}
	}
	for id, a := range all {
		if a.tested = news.version; !waiting[id] {
			a.match = nil
		}
		m.set(id, a)
	}
	return nil
}

// sourceNews is what the functions that are still awaited have not been shown.
type sourceNews struct {
	version int64
	changed map[int64]read.Changed // by mutation; nil after a reset, which does not say what changed
}

func readNews(a claim.Admission, box outbox.Box, all map[int64]awaited) (sourceNews, error) {
	view, err := generation.ReadView(a)
	if err != nil {
		return sourceNews{}, err
	}
	ids, err := box.Unmatched()
	news := sourceNews{view.Version, map[int64]read.Changed{}}
	since := map[int64]read.Changed{} // by version, which most of them share
	for _, id := range ids {
		waits, ours := all[id]
		if !ours || err != nil {
			continue
		}
		if news.changed[id] = nil; waits.physicalID != a.PhysicalID() {
			continue
		}
		if _, known := since[waits.tested]; !known {
			since[waits.tested], err = changedSince(view, waits.tested)
		}
		news.changed[id] = since[waits.tested]
	}
	return news, err
}

func changedSince(view generation.View, version int64) (read.Changed, error) {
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
