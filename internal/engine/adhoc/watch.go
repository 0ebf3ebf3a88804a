package adhoc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/bell"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// A Watch runs a statement again whenever a table that it reads has changed.
type Watch struct {
	Scope     Scope
	Statement Statement
	Encoder   *Encoder

	stamps map[string]stamp // of the collections that the last result came from; nil before the first
	known  map[origin][]Field
	failed bool
}

// A stamp changes with anything that a collection shows. The zero one is of a collection that is not there.
type stamp struct {
	physicalID       string
	version, subsets int64
	evidence         generation.Evidence
	empty            bool
}

func (at *snapshot) stamp(rows *read.Copy) (stamp, error) {
	if rows == nil {
		return stamp{}, nil
	}
	tables, err := at.Engine.found.tables(rows)
	return stamp{rows.PhysicalID(), rows.Version, rows.SubsetsRev, rows.Evidence, len(tables) == 0}, err
}

// Next waits until the result may be different, and returns it. However many commits there have been
// meanwhile, it runs the statement once. After [read.ErrNotReady] it can be called again.
func (w *Watch) Next(ctx context.Context) (rows [][]byte, err error) {
	if w.Scope.Peek.Store.Bell == nil {
		return nil, fmt.Errorf("%w (a live statement needs a file that is open for writing)", sqlite.ErrReadOnly)
	}
	for {
		wakers := w.wakers(ctx) // before the read, so that no commit falls in the gap
		ran := false
		err := w.Scope.look(ctx, func(at *snapshot) error {
			stale, err := w.stale(at)
			if stale && err == nil {
				rows, err = w.run(ctx, w.Scope.snapshot(at.tx))
				ran = true
			}
			return err
		})
		if ran || err != nil {
			return rows, err
		}
		if chosen, _, _ := reflect.Select(wakers); chosen == 0 {
			return nil, ctx.Err()
		}
	}
}

// wakers returns the end of ctx, and then the bell of each collection.
func (w *Watch) wakers(ctx context.Context) []reflect.SelectCase {
	cases := []reflect.SelectCase{{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(ctx.Done())}}
	// A statement with no table still has to hear that the file has closed.
	for _, collection := range append(slices.Collect(maps.Keys(w.stamps)), "") {
		rung := w.Scope.Peek.Store.Bell.Wait(bell.TopicOf(collection, w.Scope.Peek.Scope))
		cases = append(cases, reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(rung)})
	}
	return cases
}

// stale reports whether the last result may be out of date. If it is not, its stamps move on.
func (w *Watch) stale(at *snapshot) (bool, error) {
	for collection, before := range w.stamps {
		rows, err := at.take(collection)
		if err != nil && !errors.Is(err, read.ErrNotReady) {
			return false, err
		}
		now, err := at.stamp(rows)
		if err != nil {
			return false, err
		}
		if now == before {
			continue
		}
		moved := before
		moved.version = now.version
		if w.failed || now != moved {
			return true, nil
		}
		if touched, err := w.touched(collection, rows, before.version); touched || err != nil {
			return touched, err
		}
		w.stamps[collection] = now
	}
	return w.stamps == nil, nil
}

// touched reports whether a table that the statement reads has changed after a version.
func (w *Watch) touched(collection string, rows *read.Copy, after int64) (bool, error) {
	for o := range w.known {
		if o.collection != collection {
			continue
		}
		if keys, listed, err := changedKeys(rows, after, o.table); len(keys) > 0 || !listed || err != nil {
			return true, err
		}
	}
	return false, nil
}

func (w *Watch) run(ctx context.Context, at *snapshot) (rows [][]byte, err error) {
	at.known = w.known
	failure := at.query(ctx, w.Statement, &encoding{Encoder: w.Encoder, emit: func(row []byte) error {
		rows = append(rows, slices.Clone(row))
		return nil
	}})
	if failure != nil && !errors.Is(failure, read.ErrNotReady) {
		return nil, failure
	}
	if w.known == nil {
		w.known = map[origin][]Field{}
	}
	maps.Copy(w.known, at.used)
	w.stamps, w.failed = map[string]stamp{}, failure != nil
	for collection, copied := range at.copies {
		// Finding a table by its own name looks at every collection, though the statement reads few.
		if w.failed || slices.ContainsFunc(slices.Collect(maps.Keys(at.used)), func(o origin) bool { return o.collection == collection }) {
			w.stamps[collection], err = at.stamp(copied)
		}
		if err != nil {
			return nil, err
		}
	}
	if failure != nil {
		return nil, failure
	}
	return rows, nil
}
