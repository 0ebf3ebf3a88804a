package format

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

// hold locks a side file as a process of another release would.
func hold(t *testing.T, dir, name string) {
	side := filepath.Join(dir, cacheFile+"-locks")
	check(t, os.MkdirAll(side, 0o700))
	lock := flock.New(filepath.Join(side, name))
	check(t, lock.Lock())
	t.Cleanup(func() { check(t, lock.Close()) })
}

func TestALockKeepsAFileFromBeingCreated(t *testing.T) {
	for _, name := range []string{"open", "rebuild"} {
		dir := t.TempDir()
		hold(t, dir, name)
		if _, err := cache.Open(t.Context(), filepath.Join(dir, cacheFile), cache.BusyTimeout(time.Millisecond)); !errors.Is(err, cache.ErrBusy) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestALeaderIsKnownByItsLock(t *testing.T) {
	eachFormat(t, func(t *testing.T, dir string) {
		db := must(cache.Open(t.Context(), filepath.Join(dir, cacheFile), cache.Clock(clockAt(made()))))
		defer db.Close()
		leads := func() bool { return must(db.Inspect(t.Context())).Generations[0].Claims[0].Leader }
		equal(t, "it leads without its lock", leads(), false)
		hold(t, dir, column(t, filepath.Join(dir, cacheFile), `SELECT physical_id || '-' || leader_term || '.leader'
			FROM positions JOIN generations USING (physical_id) WHERE collection = 'atlas'`)[0])
		equal(t, "it leads with its lock", leads(), true)
	})
}

func TestACommitMarksItsTopicInTheBell(t *testing.T) {
	const mark = 4 * 196 // of the collection "ledger" in the scope "ada"
	dir := t.TempDir()
	c := must(reopen(t, dir).Claim(t.Context(), "ledger", "the ledger", cache.Scope("ada")))
	check(t, must(must(c.Lead(t.Context())).Reset(t.Context())).Commit(t.Context(), cache.Commit{}))
	term := must(c.Lead(t.Context()))
	read := func() []byte {
		return append(must(os.ReadFile(filepath.Join(dir, cacheFile+"-locks", "bell"))), make([]byte, 4096)...)[mark : mark+4]
	}
	before := read()
	check(t, term.Commit(t.Context(), cache.Commit{Changes: []source.Change{put("", "1", `{}`)}}))
	equal(t, "the mark is as it was", slices.Equal(read(), before), false)
}
