package cache_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// onCopy calls fn ahead of each table that a backup copies.
func onCopy(fn func(table string)) cache.OpenOption {
	connect := sqltap.Connector(func(_ context.Context, _ sqltap.Statement, run func() error) error { return run() })
	return cache.Connector(func(dsn string) (driver.Connector, error) {
		inner, err := connect(dsn)
		return sqltap.OnCopy(inner, fn), err
	})
}

// Each commit sets both rows and the token to its own number. They would fail with ErrBusy
// if the backup held the write lock.
func TestBackupIsOneSnapshot(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	numbered := func(n int) []source.Change {
		row := fmt.Sprintf(`{"k":"%d"}`, n)
		return []source.Change{enginetest.Put("a", row), enginetest.Put("b", row)}
	}
	term := r.lead(r.load(r.claim(), numbered(0)...))
	var tables []string
	var failures error
	commit := func(table string) {
		tables = append(tables, table)
		failures = errors.Join(failures, term.Commit(r.Ctx, cache.Commit{Changes: numbered(len(tables)), Token: fmt.Append(nil, len(tables))}))
	}
	commit("")
	path := enginetest.Path(t)
	r.OK(r.Open(onCopy(commit)).Backup(r.Ctx, path))
	r.OK(failures)
	if !slices.Contains(tables, "positions") || !slices.Contains(tables, "mutations") {
		t.Fatalf("the commits fell only ahead of %q", tables)
	}

	if err := enginetest.Check(path); err != nil {
		t.Fatalf("law AtomicCommit violated: the backup is torn: %v", err)
	}
	c := sure(enginetest.Open(t, path, cache.Clock(r.Clock)).Claim(r.Ctx, "todos", "test"))(r)
	rows, token := sure(r.find(c))(r), sure(c.Resume(r.Ctx))(r).Token
	if got := fmt.Sprint(rows, string(token)); got != "[{1} {1}]1" {
		t.Fatalf("law AtomicCommit violated: the backup has the rows %v and the token %s", rows, token)
	}
}

func TestBackupHasTheOutboxAndNoClaimLeaderOrSender(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.push.Shut()
	a := r.synced(r.pusher(1))
	a.mutate(addToBin.With(bin{"a", 1}))
	last := a.mutate(addToBin.With(bin{"a", 10}))
	r.UntilHeld(&r.push)
	path := enginetest.Path(t)
	r.OK(enginetest.Open(t, r.Path, cache.ReadOnly()).Backup(r.Ctx, path))
	r.Same("the original's claims", len(sure(a.DB.Inspect(r.Ctx))(t).Generations[0].Claims), 1)
	a.kill()

	files := sure(os.ReadDir(filepath.Dir(path)))(t)
	r.Same("the files", len(files), 1)
	if runtime.GOOS != "windows" {
		r.Same("the mode", sure(files[0].Info())(t).Mode(), fs.FileMode(0o600))
	}
	var held int
	raw := enginetest.NewRig(t, path).Raw(path)
	r.OK(raw.QueryRow(`SELECT (SELECT count(*) FROM claims) + (SELECT count(*) FROM positions WHERE leader != '' OR lease NOTNULL)
		+ (SELECT count(*) FROM outboxes WHERE sender != '' OR lease NOTNULL)`).Scan(&held))
	r.OK(raw.Close())
	r.Same("claims, leaders and senders", held, 0)

	r.Path = path
	a = r.start(r.pusher(1))
	a.shows("a=11")
	a.lists("pending pending")
	r.push.Open(nil)
	a.confirmed(last)
	r.serverHas("a=11")
}

func TestBackupIsNotTrustedForMaxAge(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.enqueueOffline([]mutate.Call{addToBin.With(bin{"a", 1})})
	path := enginetest.Path(t)
	r.OK(r.open().DB.Backup(r.Ctx, path))
	a := r.start(r.pusher(5))
	a.confirmed(a.mutate(addToBin.With(bin{"a", 10})))
	a.quit()

	r.Path = path
	r.Clock.Add(time.Minute)
	a = r.synced(r.pusher(5), cache.MaxAge(time.Hour))
	a.confirmed(a.mutate(addToBin.With(bin{"a", 100})))
	r.serverHas("a=111")
}

func TestBackupReplacesNothingAndLeavesNothingIfItFails(t *testing.T) {
	t.Parallel()
	r := newRig(t, enginetest.Tapped())
	r.store("todos", keyed("a"))
	dir := t.TempDir()
	path := filepath.Join(dir, "a b?#%.db")
	plant := func(name string) { r.OK(os.WriteFile(name, []byte("mine"), 0o600)) }
	intact := func(name string) {
		r.Same("the file", string(sure(os.ReadFile(name))(r)), "mine")
		r.OK(os.Remove(name))
		r.Same("what is left", len(sure(os.ReadDir(dir))(r)), 0)
	}
	for _, name := range []string{path, path + "-wal"} {
		plant(name)
		r.Is(r.DB.Backup(r.Ctx, path), fs.ErrExist)
		intact(name)
	}
	meanwhile := sync.OnceFunc(func() { plant(path) })
	r.Is(r.Open(onCopy(func(string) { meanwhile() })).Backup(r.Ctx, path), fs.ErrExist)
	intact(path)
	r.Is(r.DB.Backup(r.Ctx, r.Path), fs.ErrExist)
	r.Is(r.DB.Backup(r.Ctx, filepath.Join(dir, "no", "such.db")), fs.ErrNotExist)

	fault := errors.New("injected")
	for failAt := 1; ; failAt++ {
		n := 0
		err := r.DB.Backup(r.Tap(func(_ sqltap.Statement, run func() error) error {
			if n++; n == failAt {
				return errors.Join(run(), fault)
			}
			return run()
		}), path)
		if n < failAt {
			r.OK(err)
			break
		}
		r.Is(err, fault)
		r.Same("what is left", len(sure(os.ReadDir(dir))(r)), 0)
	}
	r.shows(enginetest.Open(t, path).Peek("todos"), "a")
	r.OK(r.DB.Close())
	r.Is(r.DB.Backup(r.Ctx, path+"2"), cache.ErrClosed)
}

// A push ahead of the first pull would be skipped as a replay, and then pass for confirmed.
func TestBackupWritesBesideItsOriginalDespiteMaxAge(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	a, path := r.synced(r.pusher(5)), enginetest.Path(t)
	r.OK(a.DB.Backup(r.Ctx, path))
	a.confirmed(a.mutate(addToBin.With(bin{"a", 1})))
	a.quit()

	r.Path = path
	r.pull.Shut()
	a = r.start(r.pusher(5), cache.MaxAge(time.Hour))
	id := a.mutate(addToBin.With(bin{"a", 10}))
	a.unconfirmed(id)
	r.pull.Open(nil)
	a.confirmed(id)
	r.serverHas("a=11")
}
