package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/poll"
	"github.com/claimcache/claimcache/source/powersync"
	"github.com/claimcache/claimcache/source/pushpull"
)

// A load fills a collection from one source, with default settings and one index.
type load struct {
	name, title string
	// prepare writes the rows into dir as the source will get them.
	prepare func(dir string, d dataset, revision int) error
	// source reads from that directory, or from the server that serves it.
	source func(dir, url string) source.Source
	table  string
	resets bool // it replaces the rows of a filled collection
}

const (
	// floorLoad is the plain bulk load, to which the others are compared.
	floorLoad = "F0"
	// powerSyncLoad is the load that PowerSync's own client does too.
	powerSyncLoad = "F2"
	// resetRevision is that of the rows which a reset brings.
	resetRevision = 2
)

func loads() []load {
	file := func(dir, _ string) source.Source {
		return poll.File{Path: filepath.Join(dir, linesFile), Key: []string{"id"}}
	}
	stream := func(_, url string) source.Source { return powersync.Service{URL: url} }
	shape := func(_, url string) source.Source { return electric.Shape{URL: url, Table: "tasks"} }
	pull := func(_, url string) source.Source { return pushpull.Server{URL: url} }
	return []load{
		{name: "F1", title: "from a JSON Lines file", prepare: writeLines, source: file},
		{name: powerSyncLoad, title: "from PowerSync", prepare: writeBucket, source: stream, table: "tasks"},
		{name: "F3", title: "from Electric", prepare: writeShape, source: shape},
		{name: "F4", title: "from push/pull", prepare: writePatch, source: pull, table: "tasks"},
		{name: "F5", title: "reset from push/pull", prepare: writePatch, source: pull, table: "tasks", resets: true},
	}
}

// compareLoads runs the floor and then each load, into a new file and in a new process.
func (s settings) compareLoads(ctx context.Context, dir string, node peer, record recorder) error {
	for _, l := range append([]load{{name: floorLoad, prepare: writeLines}}, s.loads...) {
		if err := s.compareLoad(ctx, filepath.Join(dir, l.name), l, node, record); err != nil {
			return fmt.Errorf("%s: %w", l.name, err)
		}
	}
	return nil
}

func (s settings) compareLoad(ctx context.Context, dir string, l load, node peer, record recorder) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	contender := nameCached
	if l.name == floorLoad {
		contender = nameBulk
	}
	j := s.job(contender, l.name, dir)
	if err := l.prepare(dir, j.Rows, 0); err != nil {
		return err
	}
	server := serve(dir, j.Rows)
	defer server.Close()
	j.URL = server.URL
	if l.resets {
		fill := j
		fill.Fill, fill.Profile = true, ""
		if _, err := fill.spawn(ctx); err != nil {
			return err
		}
		if err := l.prepare(dir, j.Rows, resetRevision); err != nil {
			return err
		}
	}
	m, err := watchingLock(j.Path, func() (measurement, error) { return j.spawn(ctx) })
	if err != nil {
		return err
	}
	record(contender, l.name, m)
	if l.name != powerSyncLoad || node == "" {
		return nil
	}
	path := filepath.Join(dir, "peer.db")
	m, err = watchingLock(path, func() (measurement, error) { return node.firstSync(ctx, j.URL, path, j.Rows) })
	if err == nil {
		record(namePowerSync, l.name, m)
	}
	return err
}

// measure times the load from opening the file until it is closed, and then checks the rows.
func (l load) measure(ctx context.Context, j job) (m measurement, err error) {
	revision, wait := 0, (*cache.Run).TrySync
	if l.resets && !j.Fill {
		revision, wait = resetRevision, (*cache.Run).Resync
	}
	watch := startStopwatch()
	if err := syncOnce(ctx, j.Path, l.source(filepath.Dir(j.Path), j.URL), wait); err != nil {
		return m, err
	}
	m = watch.stop()
	pprof.StopCPUProfile() // so that a profile leaves out the check
	m.FileBytes, err = fileSize(j.Path)
	if err != nil {
		return m, err
	}
	db, err := cache.Open(ctx, j.Path)
	if err != nil {
		return m, err
	}
	// What is left to reclaim is not timed, but its holds of the write lock count.
	err = db.Reclaim(ctx)
	if err == nil {
		err = checkLoaded(ctx, &cached{tasks: cache.View[task](db.Peek("tasks")).From(l.table)}, j.Rows, revision)
	}
	return m, errors.Join(err, db.Close())
}

func syncOnce(ctx context.Context, path string, src source.Source, wait func(*cache.Run, context.Context) error) error {
	// A source that fails is tried again without end, so a broken benchmark needs a deadline.
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	db, err := cache.Open(ctx, path)
	if err != nil {
		return err
	}
	run, err := db.Sync(ctx, "tasks", src, cache.Index("project_id"))
	if err == nil {
		err = wait(run, ctx)
	}
	return errors.Join(err, db.Close())
}

// checkLoaded checks that s has each row of a revision once and no other, and finds one by key and by index.
func checkLoaded(ctx context.Context, s store, d dataset, revision int) error {
	seen, right, count := make([]bool, d), 0, 0
	err := s.all(ctx, func(row task) {
		count++
		if i := int((row.UpdatedAt - epoch) / 1000); i >= 0 && i < int(d) && !seen[i] && row == d.row(i, revision) {
			seen[i] = true
			right++
		}
	})
	if err != nil {
		return err
	}
	if count != int(d) || right != count {
		return fmt.Errorf("%w: %d rows, of which %d are right", errWrong, count, right)
	}
	want := d.row(d.pick(0), revision)
	got, getErr := s.get(ctx, want.ID)
	rows, findErr := s.project(ctx, want.ProjectID)
	if err := errors.Join(getErr, findErr); err != nil {
		return err
	}
	if got != want || len(rows) != projectRows {
		return fmt.Errorf("%w: the key %s gives %+v, and its project %d rows", errWrong, want.ID, got, len(rows))
	}
	return nil
}

func fileSize(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
