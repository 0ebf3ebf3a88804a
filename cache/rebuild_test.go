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
	raw := r.Raw(r.Path)
	rows := sure(raw.Query(`SELECT pageno, ncell FROM dbstat WHERE name GLOB ? AND name NOT GLOB '*_*_*' AND pagetype = 'leaf' ORDER BY path`, table))(r)
	for rows.Next() {
		var page, n int
		r.OK(rows.Scan(&page, &n))
		pages, cells = append(pages, page), append(cells, n)
	}
	r.OK(errors.Join(rows.Err(), raw.Close()))
	return pages, cells
}

// wreck overwrites pages of the file, and returns what it then holds.
func (r *outboxRig) wreck(pages ...int) []byte {
	file := sure(os.ReadFile(r.Path))(r)
	for _, page := range pages {
		copy(file[(page-1)*wreckPage:], bytes.Repeat([]byte{0xa5}, wreckPage))
	}
	r.OK(os.WriteFile(r.Path, file, 0o600))
	r.Is(enginetest.Check(r.Path), cache.ErrDamaged)
	return file
}

func (r *outboxRig) rebuild(was []byte, rescued int, lost bool) cache.Rebuilt {
	r.Helper()
	got := sure(cache.Rebuild(r.Ctx, r.Path, cache.Clock(r.Clock)))(r)
	r.Same("the outcome", got, cache.Rebuilt{Kept: got.Kept, Rescued: rescued, Lost: lost})
	r.Same("the old file is kept", bytes.Equal(sure(os.ReadFile(got.Kept))(r), was), true)
	r.OK(enginetest.Check(r.Path))
	return got
}

func TestRebuildKeepsAWholeOutboxGoing(t *testing.T) {
	skipManyRebuilds(t)
	t.Parallel()
	for _, damaged := range []string{"stored_rows", "positions", "the end"} {
		r := newOutboxRig(t, bin{"a", 0})
		a := r.synced(r.pusher(1))
		a.confirmed(a.mutate(addToBin.With(bin{"a", 1})))
		a.quit()
		last := r.enqueueOffline([]mutate.Call{addToBin.With(bin{"a", 10}), addToBin.With(bin{"a", 100})})
		var was []byte
		if pages, _ := r.pagesOf(damaged); pages != nil {
			was = r.wreck(pages...)
		} else {
			r.Tamper(r.Path, `UPDATE positions SET metadata = zeroblob(50000)`)
			was = sure(os.ReadFile(r.Path))(t)
			was = was[:len(was)-wreckPage-100]
			r.OK(os.WriteFile(r.Path, was, 0o600))
		}
		r.rebuild(was, 2, false)

		r.push.Shut()
		a = r.synced(r.pusher(1), cache.Mutators(addToBin))
		a.awaitRows("a=111")
		a.lists("pending pending")
		r.push.Open(nil)
		a.confirmed(last)
		r.serverHas("a=111")
		r.Same("the next ID", a.mutate(setBin("a", 0)), last+1)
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
	sound := sure(os.ReadFile(r.Path))(t)
	pages, cells := r.pagesOf("mutations")
	r.Same("there are enough pages", len(pages) >= 5, true)

	for i, bad := range [][]int{{0}, {len(pages) - 1}, {0, 1, len(pages) - 1}, {1, 3}} {
		r.OK(os.WriteFile(r.Path, sound, 0o600))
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
		r.Same("the old file's name", filepath.Base(kept), "cache.db.damaged"+[]string{"", "-2", "-3", "-4"}[i])

		a := r.synced(r.pusher(5), cache.Mutators(mutate.Builtins()...))
		for _, m := range a.mutations() {
			r.Same("the state", m.State, cache.Doubtful)
			got = append(got, m.ID)
		}
		r.Same("the mutations", fmt.Sprint(got), fmt.Sprint(want))
		r.Is(a.run.WaitConfirmed(r.Ctx, int64(1+bad[0]*cells[0])), cache.ErrNoMutation)
		id := sure(a.DB.Resend(r.Ctx, got[0]))(t)
		r.Same("the next ID", id, next)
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
	a.confirmed(sure(a.DB.Resend(r.Ctx, id))(t))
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
	sound := sure(os.ReadFile(r.Path))(t)
	for page := range len(sound) / wreckPage {
		r.OK(os.WriteFile(r.Path, slices.Concat(sound[:page*wreckPage], make([]byte, wreckPage), sound[(page+1)*wreckPage:]), 0o600))
		got, err := cache.Rebuild(r.Ctx, r.Path)
		if err = errors.Join(err, enginetest.Check(r.Path)); err != nil || got.Kept != "" && got.Rescued != 2 && !got.Lost {
			t.Errorf("page %d: got %+v, %v", page+1, got, err)
		}
	}
}

func TestRebuildLeavesOtherFilesAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.store("todos", keyed("a"))
	r.Same("a sound file", sure(cache.Rebuild(r.Ctx, r.Path))(r), cache.Rebuilt{})
	r.Is(errOnly(cache.Rebuild(r.Ctx, r.Path+"2")), fs.ErrNotExist)
	foreign := enginetest.Path(t)
	r.Tamper(foreign, `CREATE TABLE mine (x)`)
	r.Is(errOnly(cache.Rebuild(r.Ctx, foreign)), cache.ErrForeign)
	r.Same("the files", len(sure(os.ReadDir(filepath.Dir(foreign)))(r)), 1)

	r.Tamper(r.Path, `UPDATE positions SET version = 7`)
	r.Is(errOnly(cache.Rebuild(r.Ctx, r.Path, cache.BusyTimeout(time.Millisecond))), cache.ErrBusy)
	r.shows(r.DB.Peek("todos"), "a")
	r.OK(r.DB.Close())

	var kept [3]string
	var errs [3]error
	var racing sync.WaitGroup
	for i := range kept {
		racing.Go(func() {
			got, err := cache.Rebuild(r.Ctx, r.Path)
			kept[i], errs[i] = filepath.Ext(got.Kept), err
		})
	}
	racing.Wait()
	r.OK(errors.Join(errs[:]...))
	r.Same("what racing rebuilds keep", strings.Join(kept[:], ""), ".damaged")
}

// Whoever has no lock file, as another program, is known by SQLite's locks.
func TestRebuildWaitsForTheFileToBeClosed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.store("todos", keyed("a"))
	r.Tamper(r.Path, `UPDATE positions SET version = 7`)
	r.OK(os.RemoveAll(r.Path + "-locks"))
	tries := 0
	closeAfterOneTry := cache.Connector(func(dsn string) (driver.Connector, error) {
		if strings.Contains(dsn, "EXCLUSIVE") {
			if tries++; tries == 2 {
				r.OK(r.DB.Close())
			}
		}
		return sqlite.NewConnector(dsn)
	})
	r.Same("what is kept", filepath.Ext(sure(cache.Rebuild(r.Ctx, r.Path, closeAfterOneTry))(r).Kept), ".damaged")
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
					r.OK(os.RemoveAll(r.Path + "-locks"))
					go open()
					<-started
				}
				var err error
				sure(cache.Rebuild(r.Ctx, r.Path, cache.Connector(sqltap.Connector(func(_ context.Context, s sqltap.Statement, run func() error) error {
					if s.Pragma("wal_checkpoint", "TRUNCATE") { // of the new file, just before it is put in place
						if rescue(); first == "rebuild" {
							open()
						}
						err = <-opened
					}
					return run()
				}))))(r)
				r.Is(err, cache.ErrBusy)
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
			r.OK(os.RemoveAll(r.Path + "-locks"))
			r.OK(openAndClose(r, func() {}))
		}
		reader := sure(cache.Open(r.Ctx, r.Path, cache.ReadOnly()))(r)
		r.OK(os.WriteFile(r.Path+".new", bytes.Repeat([]byte("x"), wreckPage), 0o600))
		r.OK(errors.Join(os.Rename(r.Path+".new", r.Path), os.Remove(r.Path+"-wal"), os.Remove(r.Path+"-shm")))
		r.Is(errOnly(cache.Rebuild(r.Ctx, r.Path, cache.ForceRebuild(), cache.BusyTimeout(time.Millisecond))), cache.ErrBusy)
		r.OK(reader.Close())
		r.Same("what is kept", filepath.Ext(sure(cache.Rebuild(r.Ctx, r.Path, cache.ForceRebuild()))(r).Kept), ".damaged")
	}
}

func TestRebuildReplacesAnUnrecognisableFileOnlyByForce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	foreign := enginetest.Path(t)
	r.Tamper(foreign, `CREATE TABLE mine AS SELECT zeroblob(50000)`)
	for name, content := range map[string][]byte{
		"JSON":                        []byte(`{"CREATE TABLE outboxes":1}`),
		"pages of noise":              bytes.Repeat([]byte{0x9d, 0x31}, 4*wreckPage),
		"another database, cut short": sure(os.ReadFile(foreign))(r)[:2*wreckPage+100],
	} {
		path := enginetest.Path(t)
		r.OK(os.WriteFile(path, content, 0o600))
		r.Is(errOnly(cache.Rebuild(r.Ctx, path)), cache.ErrForeign)
		r.Same(name+" is as it was", bytes.Equal(sure(os.ReadFile(path))(r), content), true)
		r.Same("the files beside "+name, len(sure(os.ReadDir(filepath.Dir(path)))(r)), 1)
		r.Same("what is kept of "+name, filepath.Ext(sure(cache.Rebuild(r.Ctx, path, cache.ForceRebuild()))(r).Kept), ".damaged")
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
			if _, errs[i] = cache.Rebuild(r.Ctx, r.Path); errs[i] == nil {
				dbs[i], errs[i] = cache.Open(r.Ctx, r.Path)
			}
		})
	}
	racing.Wait()
	r.OK(errors.Join(errs[:]...))
	for _, db := range dbs {
		r.OK(db.Close())
	}
}

func TestRebuildGivesUpOnAFrozenOpen(t *testing.T) {
	t.Parallel()
	r := newDamagedRig(t)
	r.OK(openAndClose(r, sync.OnceFunc(func() {
		r.Is(errOnly(cache.Rebuild(r.Ctx, r.Path, cache.BusyTimeout(time.Millisecond))), cache.ErrBusy)
	})))
	r.Same("what is kept", filepath.Ext(sure(cache.Rebuild(r.Ctx, r.Path))(r).Kept), ".damaged")
}

func TestAFrozenOpenDoesNotHoldUpTheCreationOfAFile(t *testing.T) {
	t.Parallel()
	r := newDamagedRig(t)
	var err error
	r.OK(openAndClose(r, sync.OnceFunc(func() { err = errors.Join(os.Remove(r.Path), openAndClose(r, func() {})) })))
	r.OK(err)
}

// newDamagedRig returns a rig whose file is closed, opens, and fails its check.
func newDamagedRig(t *testing.T) *rig {
	r := newRig(t)
	r.store("todos", keyed("a"))
	r.Tamper(r.Path, `UPDATE positions SET version = 7`)
	r.OK(r.DB.Close())
	return r
}

// openAndClose calls connecting before each connection, and does not wait for locks.
func openAndClose(r *rig, connecting func(), options ...cache.OpenOption) error {
	db, err := cache.Open(r.Ctx, r.Path, append(options, cache.BusyTimeout(time.Millisecond), cache.Connector(func(dsn string) (driver.Connector, error) {
		connecting()
		return sqlite.NewConnector(dsn)
	}))...)
	if err != nil {
		return err
	}
	return db.Close()
}
