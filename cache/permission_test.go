//go:build unix

package cache_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/claimcache/claimcache/cache"
)

// unprivileged returns a closed file with one row, whose permissions bind even if the
// tests run as root. It must not be used by a parallel test.
func unprivileged(t *testing.T) *engineRig {
	if os.Geteuid() == 0 {
		if err := syscall.Seteuid(65534); err != nil {
			t.Skip("root ignores permissions:", err)
		}
		t.Cleanup(func() { _ = syscall.Seteuid(0) })
		if sure(os.Stat(os.TempDir()))(t).Mode()&0o003 != 0o003 {
			t.Skip("only root can use the temporary directory")
		}
	}
	r := newEngineRig(t)
	r.store("todos", keyed("a"))
	r.ok(r.db.Close())
	t.Cleanup(func() { _ = os.Chmod(filepath.Dir(r.path), 0o700) })
	return r
}

func (r *engineRig) trySync(path string) error {
	db, err := cache.Open(r.ctx, path)
	if err != nil {
		return err
	}
	defer db.Close()
	return errOnly(db.Sync(r.ctx, "todos", newPuppet()))
}

func TestReadOnlyFileCanBePeekedAndSyncedOnceItIsWritable(t *testing.T) {
	r := unprivileged(t)
	r.ok(os.Chmod(r.path, 0o400))
	r.is(r.trySync(r.path), cache.ErrReadOnly)
	r.db = r.open(cache.ReadOnly())
	r.shows(r.db.Peek("todos"), "a")
	r.ok(r.db.Close())
	r.ok(os.Chmod(r.path, 0o600))
	r.ok(r.trySync(r.path))
}

func TestUnreadableFileIsExplained(t *testing.T) {
	r := unprivileged(t)
	r.ok(os.Chmod(r.path, 0))
	for _, err := range []error{r.trySync(r.path), errOnly(cache.Open(r.ctx, r.path, cache.ReadOnly()))} {
		if err == nil || !strings.Contains(err.Error(), "check that the file can be read") {
			t.Errorf("got %v", err)
		}
	}
	r.ok(os.Chmod(r.path, 0o600))
}

func TestReadOnlyDirectoryCanBePeekedButNotSynced(t *testing.T) {
	r := unprivileged(t)
	r.ok(os.Chmod(filepath.Dir(r.path), 0o500))
	r.is(r.trySync(r.path), cache.ErrReadOnly)
	r.is(r.trySync(r.path+".new"), cache.ErrReadOnly)
	r.db = r.open(cache.ReadOnly())
	r.shows(r.db.Peek("todos"), "a")
	r.same("SQL", sure(r.sql(`SELECT k FROM todos`))(t), `{"k":"a"}`)
}

func TestReadWithoutLocksIsRefusedBesideAWriter(t *testing.T) {
	r := unprivileged(t)
	r.ok(os.Chmod(filepath.Dir(r.path), 0o500))
	reader := r.open(cache.ReadOnly())
	r.ok(os.Chmod(filepath.Dir(r.path), 0o700))
	r.db = r.open()
	r.commit(r.claim(), keyed("b")...)
	r.db = reader
	r.is(errOnly(r.find(reader.Peek("todos"))), cache.ErrBusy)
	r.is(errOnly(r.sql(`SELECT k FROM todos`)), cache.ErrBusy)
}
