package cache_test

import (
	"bytes"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"modernc.org/sqlite"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/mutate"
)

const wreckPage = 4096

func skipManyRebuilds(t *testing.T) {
	if racetest.Short() {
		t.Skip("it rebuilds many files")
	}
}

// pagesOf returns the leaves of a table, in order, and how many rows each has.
func (r *outboxRig) pagesOf(table string) (pages, cells []int) {
	raw := (&engineRig{T: r.T}).raw(r.path)
	rows := sure(raw.Query(`SELECT pageno, ncell FROM dbstat WHERE name GLOB ? AND name NOT GLOB '*_*_*' AND pagetype = 'leaf' ORDER BY path`, table))(r)
	for rows.Next() {
		var page, n int
		r.ok(rows.Scan(&page, &n))
		pages, cells = append(pages, page), append(cells, n)
	}
	r.ok(errors.Join(rows.Err(), raw.Close()))
	return pages, cells
}

// wreck overwrites pages of the file, and returns what it then holds.
func (r *outboxRig) wreck(pages ...int) []byte {
	file := sure(os.ReadFile(r.path))(r)
	for _, page := range pages {
		copy(file[(page-1)*wreckPage:], bytes.Repeat([]byte{0xa5}, wreckPage))
	}
	r.ok(os.WriteFile(r.path, file, 0o600))
	r.fails(enginetest.Check(r.path), cache.ErrDamaged)
	return file
}

func (r *outboxRig) rebuild(was []byte, rescued int, lost bool) cache.Rebuilt {
	r.Helper()
	got := sure(cache.Rebuild(r.ctx, r.path, cache.Clock(r.clock)))(r)
	r.equal("the outcome", got, cache.Rebuilt{Kept: got.Kept, Rescued: rescued, Lost: lost})
	r.equal("the old file is kept", bytes.Equal(sure(os.ReadFile(got.Kept))(r), was), true)
	r.ok(enginetest.Check(r.path))
	return got
}

func TestRebuildKeepsAWholeOutboxGoing(t *testing.T) {
	skipManyRebuilds(t)
	t.Parallel()
	for _, damaged := range []string{"rows_*", "positions", "the end"} {
		r := newOutboxRig(t, bin{"a", 0})
		a := r.synced(r.pusher(1))
		a.confirmed(a.mutate(addToBin.With(bin{"a", 1})))
		a.quit()
		last := r.enqueueOffline([]mutate.Call{addToBin.With(bin{"a", 10}), addToBin.With(bin{"a", 100})})
		var was []byte
		if pages, _ := r.pagesOf(damaged); pages != nil {
			was = r.wreck(pages...)
		} else {
			(&engineRig{T: t}).tamper(r.path, `UPDATE positions SET metadata = zeroblob(50000)`)
			was = sure(os.ReadFile(r.path))(t)
			was = was[:len(was)-wreckPage-100]
			r.ok(os.WriteFile(r.path, was, 0o600))
		}
		r.rebuild(was, 2, false)

		r.push.shut()
		a = r.synced(r.pusher(1), cache.Mutators(addToBin))
		a.awaitRows("a=111")
		a.lists("pending pending")
		r.push.open(nil)
		a.confirmed(last)
		r.serverHas("a=111")
		r.equal("the next ID", a.mutate(setBin("a", 0)), last+1)
	}
}

func TestRebuildReadsAroundBadPagesOfTheOutbox(t *testing.T) {
	skipManyRebuilds(t)
	t.Parallel()
	r := newOutboxRig(t)
	var calls []mutate.Call
	for n := range 30 {
		calls = append(calls, insertBin(fmt.Sprint(strings.Repeat("x", 300), n), n))
	}
	r.enqueueOffline(calls)
	sound := sure(os.ReadFile(r.path))(t)
	pages, cells := r.pagesOf("mutations")
	r.equal("there are enough pages", len(pages) >= 5, true)

	for i, bad := range [][]int{{0}, {len(pages) - 1}, {0, 1, len(pages) - 1}, {1, 3}} {
		r.ok(os.WriteFile(r.path, sound, 0o600))
		var racing []int
		var want, got []int64
		next := int64(1)
		for leaf, page := range pages {
			for range cells[leaf] {
				if !slices.Contains(bad, leaf) {
					want = append(want, next)
				}
				next++
			}
			if slices.Contains(bad, leaf) {
				racing = append(racing, page)
			}
		}
		kept := r.rebuild(r.wreck(racing...), len(want), true).Kept
		r.equal("the old file's name", filepath.Base(kept), "cache.db.damaged"+[]string{"", "-2", "-3", "-4"}[i])

		a := r.synced(r.pusher(5), cache.Mutators(mutate.Builtins()...))
		for _, m := range a.mutations() {
			r.equal("the state", m.State, cache.Doubtful)
			got = append(got, m.ID)
		}
		r.equal("the mutations", fmt.Sprint(got), fmt.Sprint(want))
		r.fails(a.run.WaitConfirmed(r.ctx, int64(1+bad[0]*cells[0])), cache.ErrNoMutation)
		id := sure(a.db.Resend(r.ctx, got[0]))(t)
		r.equal("the next ID", id, next)
		a.confirmed(id)
		a.quit()
	}
}

func TestRebuildHandsBackMutationsThatHaveLostTheirEffects(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	id := r.enqueueOffline([]mutate.Call{addToBin.With(bin{"a", 1})})
	pages, _ := r.pagesOf("effects")
	r.rebuild(r.wreck(pages...), 1, true)
	a := r.synced(r.pusher(1), cache.Mutators(addToBin))
	a.lists("doubtful")
	a.confirmed(sure(a.db.Resend(r.ctx, id))(t))
	a.shows("a=1")
}

func TestRebuildStartsAgainFromAFileWithNoHeader(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.enqueueOffline([]mutate.Call{setBin("a", 1)})
	r.rebuild(r.wreck(1), 0, true)
	r.synced(r.pusher(1)).shows("a=0")
}

// Whichever page is bad, the result is a sound file, and a loss is never kept quiet.
func TestRebuildSurvivesEachPageInTurn(t *testing.T) {
	skipManyRebuilds(t)
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.enqueueOffline([]mutate.Call{setBin("a", 1), insertBin(strings.Repeat("b", 3000), 2)})
	sound := sure(os.ReadFile(r.path))(t)
	for page := range len(sound) / wreckPage {
		r.ok(os.WriteFile(r.path, slices.Concat(sound[:page*wreckPage], make([]byte, wreckPage), sound[(page+1)*wreckPage:]), 0o600))
		got, err := cache.Rebuild(r.ctx, r.path)
		if err = errors.Join(err, enginetest.Check(r.path)); err != nil || got.Kept != "" && got.Rescued != 2 && !got.Lost {
			t.Errorf("page %d: got %+v, %v", page+1, got, err)
		}
	}
}

func TestRebuildLeavesOtherFilesAlone(t *testing.T) {
	t.Parallel()
	r := newEngineRig(t)
	r.store("todos", keyed("a"))
	r.same("a sound file", sure(cache.Rebuild(r.ctx, r.path))(r), cache.Rebuilt{})
	r.is(errOnly(cache.Rebuild(r.ctx, r.path+"2")), fs.ErrNotExist)
	foreign := enginetest.Path(t)
	r.tamper(foreign, `CREATE TABLE mine (x)`)
	r.is(errOnly(cache.Rebuild(r.ctx, foreign)), cache.ErrForeign)
	r.same("the files", len(sure(os.ReadDir(filepath.Dir(foreign)))(r)), 1)

	r.tamper(r.path, `UPDATE positions SET version = 7`)
	r.is(errOnly(cache.Rebuild(r.ctx, r.path, cache.BusyTimeout(time.Millisecond))), cache.ErrBusy)
	r.shows(r.db.Peek("todos"), "a")
	r.ok(r.db.Close())

	var kept [3]string
	var errs [3]error
	var racing sync.WaitGroup
	for i := range kept {
		racing.Go(func() {
			got, err := cache.Rebuild(r.ctx, r.path)
			kept[i], errs[i] = filepath.Ext(got.Kept), err
		})
	}
	racing.Wait()
	r.ok(errors.Join(errs[:]...))
	r.same("what racing rebuilds keep", strings.Join(kept[:], ""), ".damaged")
}

// Whoever has no lock file, as another program, is known by SQLite's locks.
func TestRebuildWaitsForTheFileToBeClosed(t *testing.T) {
	t.Parallel()
	r := newEngineRig(t)
	r.store("todos", keyed("a"))
	r.tamper(r.path, `UPDATE positions SET version = 7`)
	r.ok(os.RemoveAll(r.path + "-locks"))
	tries := 0
	closeAfterOneTry := cache.Connector(func(dsn string) (driver.Connector, error) {
		if strings.Contains(dsn, "EXCLUSIVE") {
			if tries++; tries == 2 {
				r.ok(r.db.Close())
			}
		}
		return sqlite.NewConnector(dsn)
	})
	r.same("what is kept", filepath.Ext(sure(cache.Rebuild(r.ctx, r.path, closeAfterOneTry))(r).Kept), ".damaged")
}

// Whoever opened the old file after the rescue would go on using it once it is moved aside,
// and with the new file's WAL.
func TestOpenWaitsForARebuild(t *testing.T) {
	t.Parallel()
	for mode, option := range map[string]cache.OpenOption{"writer": nil, "reader": cache.ReadOnly()} {
		for _, first := range []string{"rebuild", "open, of a copy with no lock file"} {
			t.Run(mode+"/"+first, func(t *testing.T) {
				t.Parallel()
				r := newDamagedRig(t)
				started, rescued, opened := make(chan struct{}), make(chan struct{}), make(chan error, 1)
				rescue := sync.OnceFunc(func() { close(rescued) })
				defer rescue()
				start := sync.OnceFunc(func() { close(started); <-rescued })
				open := func() { opened <- openAndClose(r, start, option) }
				if first != "rebuild" {
					r.ok(os.RemoveAll(r.path + "-locks"))
					go open()
					<-started
				}
				var err error
				sure(cache.Rebuild(r.ctx, r.path, cache.Connector(sqltap.Connector(func(_ context.Context, s sqltap.Statement, run func() error) error {
					if strings.Contains(s.SQL, "wal_checkpoint(TRUNCATE)") { // of the new file, just before it is put in place
						if rescue(); first == "rebuild" {
							open()
						}
						err = <-opened
					}
					return run()
				}))))(r)
				r.is(err, cache.ErrBusy)
			})
		}
	}
}

// SQLite's own locks do not last: a connection is closed when its read is cancelled, and
// none is taken on a file whose header is destroyed.
func TestRebuildKnowsThatAFileIsOpen(t *testing.T) {
	t.Parallel()
	for _, file := range []string{"as it was made", "a copy that a writer has opened"} {
		r := newDamagedRig(t)
		if file != "as it was made" {
			r.ok(os.RemoveAll(r.path + "-locks"))
			r.ok(openAndClose(r, func() {}))
		}
		reader := sure(cache.Open(r.ctx, r.path, cache.ReadOnly()))(r)
		r.ok(os.WriteFile(r.path+".new", bytes.Repeat([]byte("x"), wreckPage), 0o600))
		r.ok(errors.Join(os.Rename(r.path+".new", r.path), os.Remove(r.path+"-wal"), os.Remove(r.path+"-shm")))
		r.is(errOnly(cache.Rebuild(r.ctx, r.path, cache.BusyTimeout(time.Millisecond))), cache.ErrBusy)
		r.ok(reader.Close())
		r.same("what is kept", filepath.Ext(sure(cache.Rebuild(r.ctx, r.path))(r).Kept), ".damaged")
	}
}

func TestRebuildDoesNotWaitForTheUsersOfARebuiltFile(t *testing.T) {
	t.Parallel()
	r := newDamagedRig(t)
	var racing sync.WaitGroup
	var errs [3]error
	var dbs [3]*cache.DB
	for i := range dbs {
		racing.Go(func() {
			if _, errs[i] = cache.Rebuild(r.ctx, r.path); errs[i] == nil {
				dbs[i], errs[i] = cache.Open(r.ctx, r.path)
			}
		})
	}
	racing.Wait()
	r.ok(errors.Join(errs[:]...))
	for _, db := range dbs {
		r.ok(db.Close())
	}
}

func TestRebuildGivesUpOnAFrozenOpen(t *testing.T) {
	t.Parallel()
	r := newDamagedRig(t)
	r.ok(openAndClose(r, sync.OnceFunc(func() {
		r.is(errOnly(cache.Rebuild(r.ctx, r.path, cache.BusyTimeout(time.Millisecond))), cache.ErrBusy)
	})))
	r.same("what is kept", filepath.Ext(sure(cache.Rebuild(r.ctx, r.path))(r).Kept), ".damaged")
}

func TestAFrozenOpenDoesNotHoldUpTheCreationOfAFile(t *testing.T) {
	t.Parallel()
	r := newDamagedRig(t)
	var err error
	r.ok(openAndClose(r, sync.OnceFunc(func() { err = errors.Join(os.Remove(r.path), openAndClose(r, func() {})) })))
	r.ok(err)
}

// newDamagedRig returns a rig whose file is closed, opens, and fails its check.
func newDamagedRig(t *testing.T) *engineRig {
	r := newEngineRig(t)
	r.store("todos", keyed("a"))
	r.tamper(r.path, `UPDATE positions SET version = 7`)
	r.ok(r.db.Close())
	return r
}

// openAndClose calls connecting before each connection, and does not wait for locks.
func openAndClose(r *engineRig, connecting func(), options ...cache.OpenOption) error {
	db, err := cache.Open(r.ctx, r.path, append(options, cache.BusyTimeout(time.Millisecond), cache.Connector(func(dsn string) (driver.Connector, error) {
		connecting()
		return sqlite.NewConnector(dsn)
	}))...)
	if err != nil {
		return err
	}
	return db.Close()
}
