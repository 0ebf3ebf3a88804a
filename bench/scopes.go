package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/claimcache/claimcache/cache"
)

const (
	fewScopes  = 10
	mostScopes = 1000
	// Scopes are small, so that what they cost each other is not lost in their rows.
	scopeRows dataset = projectRows
)

// manyScopes is how many scopes the rows fill, within the bounds.
func (d dataset) manyScopes() int { return min(max(int(d/scopeRows), fewScopes), mostScopes) }

// A scopeStep is timed in a file with few scopes and in one with many. All are closed, but for
// the one that it uses.
type scopeStep struct {
	name, title string
	repeats     int
	run         func(ctx context.Context, path string, repeats int) ([]measurement, error)
}

func scopeSteps() []scopeStep {
	return []scopeStep{
		{"S1", "open and read a row", 41, timeOpenings},
		{"S2", "first sync of 100 rows", 11, timeNewScopes}, // seldom, since each adds a scope
		{"S3", "one-row commit", 1001, timeCommits},
	}
}

// compareScopes runs each step in a new process, on a copy of each file. The first repeat fills the files.
func (s settings) compareScopes(ctx context.Context, dir string, record recorder) error {
	sizes := []struct {
		contender string
		scopes    int
	}{{nameFew, fewScopes}, {nameMany, dataset(s.rows).manyScopes()}}
	for _, size := range sizes {
		if home := filepath.Join(dir, size.contender); os.Mkdir(home, 0o700) == nil {
			if err := fillScopes(ctx, filepath.Join(home, fileName), size.scopes); err != nil {
				return err
			}
		}
	}
	for _, step := range s.scopes {
		for _, size := range sizes {
			m, err := s.spawnOnCopy(ctx, filepath.Join(dir, size.contender), size.contender, step.name)
			if err != nil {
				return fmt.Errorf("%s with %d scopes: %w", step.name, size.scopes, err)
			}
			record(size.contender, step.name, m)
		}
	}
	return nil
}

// fillScopes makes a file with so many scopes, of which the default one is the first.
func fillScopes(ctx context.Context, path string, scopes int) error {
	c, err := openCachedWith(ctx, path, true)
	if err != nil {
		return err
	}
	err = errors.Join(insertAll(ctx, c, scopeRows), c.claim.Release(ctx))
	for i := 1; i < scopes && err == nil; i++ {
		err = syncScope(ctx, c.DB, "user-"+strconv.Itoa(i))
	}
	return errors.Join(err, c.Reclaim(ctx), c.Close())
}

// syncScope does the first sync of a scope, reads a row of it and closes it.
func syncScope(ctx context.Context, db *cache.DB, scope string) error {
	run, err := db.Sync(ctx, "tasks", scopeRows.source(0), cache.Scope(scope), cache.Index("project_id"))
	if err != nil {
		return err
	}
	return errors.Join(readKey(ctx, &cached{tasks: cache.View[task](run)}, scopeRows, 7), run.Close())
}

// measure returns the median of the step's repeats.
func (step scopeStep) measure(ctx context.Context, path string) (measurement, error) {
	repeats, err := step.run(ctx, path, step.repeats)
	if err != nil {
		return measurement{}, err
	}
	m := median(repeats)
	m.PeakRSS = peakRSS()
	return m, nil
}

// lap reads only the clocks, which is quick enough for steps of a fraction of a millisecond.
func lap(step func() error) (measurement, error) {
	start, cpu := time.Now(), cpuTime()
	err := step()
	return measurement{WallMS: milliseconds(time.Since(start)), CPUMS: milliseconds(cpuTime() - cpu)}, err
}

func timeOpenings(ctx context.Context, path string, repeats int) ([]measurement, error) {
	laps := make([]measurement, repeats)
	for i := range laps {
		var s store
		m, err := lap(func() (err error) {
			s, err = openCached(ctx, path, false)
			if err != nil {
				return err
			}
			return readKey(ctx, s, scopeRows, 7)
		})
		if err != nil {
			return nil, err
		}
		if err := s.Close(); err != nil {
			return nil, err
		}
		laps[i] = m
	}
	return laps, nil
}

func timeNewScopes(ctx context.Context, path string, repeats int) ([]measurement, error) {
	db, err := cache.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	laps := make([]measurement, repeats)
	for i := 0; i < repeats && err == nil; i++ {
		laps[i], err = lap(func() error { return syncScope(ctx, db, "new-"+strconv.Itoa(i)) })
	}
	return laps, errors.Join(err, db.Close())
}

func timeCommits(ctx context.Context, path string, repeats int) ([]measurement, error) {
	s, err := openCached(ctx, path, true)
	if err != nil {
		return nil, err
	}
	laps := make([]measurement, repeats)
	for i := 0; i < repeats && err == nil; i++ {
		laps[i], err = lap(func() error { return s.commit(ctx, []task{scopeRows.row(7, i+1)}) })
	}
	if err == nil {
		err = readAll(ctx, s, scopeRows, repeats)
	}
	return laps, errors.Join(err, s.Close())
}
