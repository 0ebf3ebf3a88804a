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
func unprivileged(t *testing.T) *rig {
	if os.Geteuid() == 0 {
		if err := syscall.Seteuid(65534); err != nil {
			t.Skip("root ignores permissions:", err)
		}
		t.Cleanup(func() { _ = syscall.Seteuid(0) })
		if sure(os.Stat(os.TempDir()))(t).Mode()&0o003 != 0o003 {
			t.Skip("only root can use the temporary directory")
		}
	}
	r := newRig(t)
	r.store("todos", keyed("a"))
	r.OK(r.DB.Close())
	t.Cleanup(func() { _ = os.Chmod(filepath.Dir(r.Path), 0o700) })
	return r
}

func (r *rig) trySync(path string) error {
	db, err := cache.Open(r.Ctx, path)
	if err != nil {
		return err
	}
	defer db.Close()
	return errOnly(db.Sync(r.Ctx, "todos", newPuppet()))
}

func TestReadOnlyFileCanBePeekedAndSyncedOnceItIsWritable(t *testing.T) {
	r := unprivileged(t)
	r.OK(os.Chmod(r.Path, 0o400))
	r.Is(r.trySync(r.Path), cache.ErrReadOnly)
	r.DB = r.Open(cache.ReadOnly())
	r.shows(r.DB.Peek("todos"), "a")
	r.OK(r.DB.Close())
	r.OK(os.Chmod(r.Path, 0o600))
	r.OK(r.trySync(r.Path))
}

func TestUnreadableFileIsExplained(t *testing.T) {
	r := unprivileged(t)
	r.OK(os.Chmod(r.Path, 0))
	for _, err := range []error{r.trySync(r.Path), errOnly(cache.Open(r.Ctx, r.Path, cache.ReadOnly()))} {
		if err == nil || !strings.Contains(err.Error(), "check that the file can be read") {
			t.Errorf("got %v", err)
		}
	}
	r.OK(os.Chmod(r.Path, 0o600))
}

func TestReadOnlyDirectoryCanBePeekedButNotSynced(t *testing.T) {
	r := unprivileged(t)
	r.OK(os.Chmod(filepath.Dir(r.Path), 0o500))
	r.Is(r.trySync(r.Path), cache.ErrReadOnly)
	r.Is(r.trySync(r.Path+".new"), cache.ErrReadOnly)
	r.DB = r.Open(cache.ReadOnly())
	r.shows(r.DB.Peek("todos"), "a")
	r.Same("SQL", sure(r.sql(`SELECT k FROM todos`))(t), `{"k":"a"}`)
}

func TestReadWithoutLocksIsRefusedBesideAWriter(t *testing.T) {
	r := unprivileged(t)
	r.OK(os.Chmod(filepath.Dir(r.Path), 0o500))
	reader := r.Open(cache.ReadOnly())
	r.OK(os.Chmod(filepath.Dir(r.Path), 0o700))
	r.DB = r.Open()
	r.commit(r.claim(), keyed("b")...)
	r.DB = reader
	r.Is(errOnly(r.find(reader.Peek("todos"))), cache.ErrBusy)
	r.Is(errOnly(r.sql(`SELECT k FROM todos`)), cache.ErrBusy)
}
