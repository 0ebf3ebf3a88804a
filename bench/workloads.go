package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"
)

const (
	commitRows  = 1000   // in each of W1's commits
	replaceRows = 16_000 // that W6 has in memory at once
)

// A store is what the workloads run against. Writes include encoding, and reads decoding.
type store interface {
	commit(ctx context.Context, rows []task) error
	replace(ctx context.Context, batches iter.Seq[[]task]) error
	all(ctx context.Context, fn func(task)) error
	project(ctx context.Context, id int) ([]task, error)
	get(ctx context.Context, key string) (task, error)
	Close() error
}

// A workload starts from the file that W1 leaves.
type workload struct {
	name, title string
	writes      bool
	from        moment // when its clock starts
	run         func(context.Context, store, dataset) error
	// revisions is the sum of the rows' revisions after a workload that writes.
	revisions func(dataset) int
}

type moment int

const (
	opened moment = iota
	opening
	spawned
)

func workloads() []workload {
	return []workload{
		{name: "W1", title: "bulk commits", writes: true, run: insertAll, revisions: func(dataset) int { return 0 }},
		{name: "W2", title: "one-row commits", writes: true, run: updateSome, revisions: func(d dataset) int { return int(d) / 20 }},
		{name: "W3", title: "read all", from: opening, run: func(ctx context.Context, s store, d dataset) error { return readAll(ctx, s, d, 0) }},
		{name: "W4", title: "indexed subsets", run: readProjects},
		{name: "W5", title: "reads by key", run: readKeys},
		{name: "W6", title: "replace all", writes: true, run: replaceAll, revisions: func(d dataset) int { return 2 * int(d) }},
		{name: "W7", title: "process start to first row", from: spawned, run: func(ctx context.Context, s store, d dataset) error { return readKey(ctx, s, d, int(d)/2) }},
	}
}

func insertAll(ctx context.Context, s store, d dataset) error {
	for batch := range d.batches(0, commitRows) {
		if err := s.commit(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

func updateSome(ctx context.Context, s store, d dataset) error {
	for k := range int(d) / 20 {
		if err := s.commit(ctx, []task{d.row(d.pick(k), 1)}); err != nil {
			return err
		}
	}
	return nil
}

func replaceAll(ctx context.Context, s store, d dataset) error {
	return s.replace(ctx, d.batches(2, replaceRows))
}

var errWrong = errors.New("wrong result")

func readAll(ctx context.Context, s store, d dataset, revisions int) error {
	var count, sum int64
	err := s.all(ctx, func(row task) { count, sum = count+1, sum+row.UpdatedAt-epoch })
	if n := int64(d); err == nil && (count != n || sum != 500*n*(n-1)+int64(revisions)) {
		return fmt.Errorf("%w: %d rows whose times add up to %d", errWrong, count, sum)
	}
	return err
}

func readProjects(ctx context.Context, s store, d dataset) error {
	for k := range d.projects() {
		id := d.pick(k) % d.projects()
		rows, err := s.project(ctx, id)
		if err != nil {
			return err
		}
		if len(rows) != projectRows || slices.ContainsFunc(rows, func(row task) bool { return row.ProjectID != id }) {
			return fmt.Errorf("%w: project %d", errWrong, id)
		}
	}
	return nil
}

func readKeys(ctx context.Context, s store, d dataset) error {
	for k := range int(d) / 10 {
		if err := readKey(ctx, s, d, d.pick(k)); err != nil {
			return err
		}
	}
	return nil
}

func readKey(ctx context.Context, s store, d dataset, i int) error {
	want := d.row(i, 0)
	got, err := s.get(ctx, want.ID)
	if err == nil && got != want {
		return fmt.Errorf("%w: row %d is %+v", errWrong, i, got)
	}
	return err
}

// An opener opens the store in the file at path.
type opener func(ctx context.Context, path string, writes bool) (store, error)

// measure runs w in this process, which was spawned at start, and checks what it stored.
func (w workload) measure(ctx context.Context, open opener, path string, d dataset, start time.Time) (m measurement, err error) {
	watch := stopwatch{start: start}
	if w.from == opening {
		watch = startStopwatch()
	}
	s, err := open(ctx, path, w.writes)
	if err != nil {
		return m, err
	}
	if w.from == opened {
		watch = startStopwatch()
	}
	err = w.run(ctx, s, d)
	m = watch.stop()
	if err == nil && w.writes {
		err = readAll(ctx, s, d, w.revisions(d))
	}
	return m, errors.Join(err, s.Close())
}
