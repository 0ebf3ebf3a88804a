package sourcetest

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite" // the engine's own driver

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

// A glimpse is what a peek found, in the file as it was at dataVersion or later.
type glimpse struct {
	dataVersion int64
	got         result
	stored      bool
}

// watchFile opens the one connection whose data_version tells that the engine has committed.
func (w *world) watchFile(path string) {
	dsn := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: "mode=ro&_pragma=busy_timeout(60000)"}
	var err error
	w.file, err = sql.Open("sqlite", dsn.String())
	w.must(err)
	w.file.SetMaxOpenConns(1)
}

// peek reads what is stored without waiting or demanding, and reports whether it is an answer.
// It reads a shape again only after a commit.
func (w *world) peek(s shape) (result, bool) {
	ctx := context.WithoutCancel(w.t.Context())
	var now, last glimpse
	err := w.file.QueryRowContext(ctx, "PRAGMA data_version").Scan(&now.dataVersion)
	if err == nil {
		if w.locked(func() { last = w.glimpses[s] }); last.dataVersion == now.dataVersion {
			return last.got, last.stored
		}
		now.got, err = w.view(w.db.Peek(collection)).Find(ctx, s.query(w.harness.Table))
	}
	if err != nil && !errors.Is(err, cache.ErrNotReady) && w.t.Context().Err() == nil {
		w.t.Errorf("peeking at the %s: %v", s, err)
	}
	now.stored = err == nil
	w.locked(func() { w.glimpses[s] = now })
	return now.got, now.stored
}

// betweenSteps judges each commit before the next can hide it. A live query may skip one.
func (w *world) betweenSteps() {
	var watched []shape
	var floor int
	var invariant func()
	w.locked(func() {
		for _, o := range w.observers {
			watched = append(watched, o.shape)
		}
		floor, invariant = w.floor, w.invariant
	})
	if w.harness.Mode == source.OnDemand || !w.judgeWholeSet(floor, watched) {
		for _, s := range watched {
			if got, stored := w.peek(s); stored {
				w.update(func() { w.judge(s, floor, got, "a read") })
			}
		}
	}
	if invariant != nil {
		invariant()
	}
}

// judgeWholeSet reports whether the whole set is stored. If that is right, so is each shape.
func (w *world) judgeWholeSet(floor int, watched []shape) bool {
	got, stored := w.peek(everything)
	if stored {
		w.update(func() {
			w.judge(everything, floor, got, "a read")
			for _, s := range watched {
				w.answered[s] = true
			}
		})
	}
	return stored
}
