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
	r := newEngineRig(t)
	numbered := func(n int) []source.Change {
		row := fmt.Sprintf(`{"k":"%d"}`, n)
		return []source.Change{enginetest.Put("a", row), enginetest.Put("b", row)}
	}
	term := r.lead(r.load(r.claim(), numbered(0)...))
	var tables []string
	var failures error
	commit := func(table string) {
		tables = append(tables, table)
		failures = errors.Join(failures, term.Commit(r.ctx, cache.Commit{Changes: numbered(len(tables)), Token: fmt.Append(nil, len(tables))}))
	}
	commit("")
	path := enginetest.Path(t)
	r.ok(r.open(onCopy(commit)).Backup(r.ctx, path))
	r.ok(failures)
	if !slices.Contains(tables, "positions") || !slices.Contains(tables, "mutations") {
		t.Fatalf("the commits fell only ahead of %q", tables)
	}

	if err := enginetest.Check(path); err != nil {
		t.Fatalf("law AtomicCommit violated: the backup is torn: %v", err)
	}
	c := sure(enginetest.Open(t, path, cache.Clock(r.clock)).Claim(r.ctx, "todos", "test"))(r)
	rows, token := sure(r.find(c))(r), sure(c.Resume(r.ctx))(r).Token
	if got := fmt.Sprint(rows, string(token)); got != "[{1} {1}]1" {
		t.Fatalf("law AtomicCommit violated: the backup has the rows %v and the token %s", rows, token)
	}
}

func TestBackupHasTheOutboxAndNoClaimLeaderOrSender(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.push.shut()
	a := r.synced(r.pusher(1))
	a.mutate(addToBin.With(bin{"a", 1}))
	last := a.mutate(addToBin.With(bin{"a", 10}))
	r.awaitHeld(&r.push)
	path := enginetest.Path(t)
	r.ok(enginetest.Open(t, r.path, cache.ReadOnly()).Backup(r.ctx, path))
	r.equal("the original's claims", len(sure(a.db.Inspect(r.ctx))(t).Generations[0].Claims), 1)
	a.kill()

	files := sure(os.ReadDir(filepath.Dir(path)))(t)
	r.equal("the files", len(files), 1)
	if runtime.GOOS != "windows" {
		r.equal("the mode", sure(files[0].Info())(t).Mode(), fs.FileMode(0o600))
	}
	var held int
	raw := (&engineRig{T: t}).raw(path)
	r.ok(raw.QueryRow(`SELECT (SELECT count(*) FROM claims) + (SELECT count(*) FROM positions WHERE leader != '' OR lease NOTNULL)
		+ (SELECT count(*) FROM outboxes WHERE sender != '' OR lease NOTNULL)`).Scan(&held))
	r.ok(raw.Close())
	r.equal("claims, leaders and senders", held, 0)

	r.path = path
	a = r.start(r.pusher(1))
	a.shows("a=11")
	a.lists("pending pending")
	r.push.open(nil)
	a.confirmed(last)
	r.serverHas("a=11")
}

func TestBackupIsNotTrustedForMaxAge(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.enqueueOffline([]mutate.Call{addToBin.With(bin{"a", 1})})
	path := enginetest.Path(t)
	r.ok(r.open().db.Backup(r.ctx, path))
	a := r.start(r.pusher(5))
	a.confirmed(a.mutate(addToBin.With(bin{"a", 10})))
	a.quit()

	r.path = path
	r.clock.Add(time.Minute)
	a = r.synced(r.pusher(5), cache.MaxAge(time.Hour))
	a.confirmed(a.mutate(addToBin.With(bin{"a", 100})))
	r.serverHas("a=111")
}

func TestBackupReplacesNothingAndLeavesNothingIfItFails(t *testing.T) {
	t.Parallel()
	r := newEngineRig(t, tapped())
	r.store("todos", keyed("a"))
	dir := t.TempDir()
	path := filepath.Join(dir, "a b?#%.db")
	plant := func(name string) { r.ok(os.WriteFile(name, []byte("mine"), 0o600)) }
	intact := func(name string) {
		r.same("the file", string(sure(os.ReadFile(name))(r)), "mine")
		r.ok(os.Remove(name))
		r.same("what is left", len(sure(os.ReadDir(dir))(r)), 0)
	}
	for _, name := range []string{path, path + "-wal"} {
		plant(name)
		r.is(r.db.Backup(r.ctx, path), fs.ErrExist)
		intact(name)
	}
	r.is(r.db.Backup(r.at("VACUUM", func() { plant(path) }), path), fs.ErrExist)
	intact(path)
	r.is(r.db.Backup(r.ctx, r.path), fs.ErrExist)
	r.is(r.db.Backup(r.ctx, filepath.Join(dir, "no", "such.db")), fs.ErrNotExist)

	fault := errors.New("injected")
	for failAt := 1; ; failAt++ {
		n := 0
		err := r.db.Backup(r.tap(func(_ sqltap.Statement, run func() error) error {
			if n++; n == failAt {
				return errors.Join(run(), fault)
			}
			return run()
		}), path)
		if n < failAt {
			r.ok(err)
			break
		}
		r.is(err, fault)
		r.same("what is left", len(sure(os.ReadDir(dir))(r)), 0)
	}
	r.shows(enginetest.Open(t, path).Peek("todos"), "a")
	r.ok(r.db.Close())
	r.is(r.db.Backup(r.ctx, path+"2"), cache.ErrClosed)
}

// A push ahead of the first pull would be skipped as a replay, and then pass for confirmed.
func TestBackupPullsBeforeItPushesDespiteMaxAge(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	a, path := r.synced(r.pusher(5)), enginetest.Path(t)
	r.ok(a.db.Backup(r.ctx, path))
	a.confirmed(a.mutate(addToBin.With(bin{"a", 1})))
	a.quit()

	r.path = path
	r.pull.shut()
	a = r.start(r.pusher(5), cache.MaxAge(time.Hour))
	id := a.mutate(addToBin.With(bin{"a", 10}))
	a.unconfirmed(id)
	r.pull.open(nil)
	r.equal("it is doubtful", a.refusal(id).Doubtful, true)
}
