package cache_test

import (
	"bytes"
	"crypto/sha256"
	"database/sql/driver"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"modernc.org/sqlite"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
)

// digest sums up a directory. It leaves out -shm files, which any reader rebuilds.
func (r *rig) digest(dir string) (files []string) {
	r.Helper()
	for _, entry := range sure(os.ReadDir(dir))(r) {
		if data, _ := os.ReadFile(filepath.Join(dir, entry.Name())); !strings.HasSuffix(entry.Name(), "-shm") {
			files = append(files, fmt.Sprintf("%s %.4x", entry.Name(), sha256.Sum256(data)))
		}
	}
	return files
}

func TestUnusableFileGetsItsOwnErrorAndIsLeftUntouched(t *testing.T) {
	r := newRig(t)
	r.store("todos", padded(100, 1000, "x"))
	r.OK(r.DB.Close())
	good := sure(os.ReadFile(r.Path))(t)
	file := func(data []byte, statements string) func(string) {
		return func(path string) {
			if r.OK(os.WriteFile(path, data, 0o600)); statements != "" {
				r.Tamper(path, statements)
			}
		}
	}
	killed := func(statements string, suffix string) func(string) {
		return func(path string) {
			live := enginetest.Path(t)
			sure(r.Raw(live).Exec(statements))(t)
			for _, suffix := range []string{"", suffix} {
				file(sure(os.ReadFile(live+suffix))(t), "")(path + suffix)
			}
		}
	}
	for name, c := range map[string]struct {
		make func(path string)
		want error
	}{
		"text":            {file(bytes.Repeat([]byte("a,b\r\n"), 1000), ""), cache.ErrDamaged},
		"one byte":        {file([]byte("\n"), ""), cache.ErrDamaged},
		"half":            {file(good[:len(good)/2], ""), cache.ErrDamaged},
		"first page only": {file(good[:4096], ""), cache.ErrDamaged},
		"last bytes gone": {file(good[:len(good)-100], ""), cache.ErrDamaged},
		"zeroed header":   {file(append(make([]byte, 100), good[100:]...), ""), cache.ErrDamaged},
		"newer":           {file(good, `PRAGMA user_version = 999`), cache.ErrNewer},
		"foreign":         {file(nil, `CREATE TABLE t (x)`), cache.ErrForeign},
		"foreign, empty":  {file(nil, `PRAGMA application_id = 7`), cache.ErrForeign},
		"foreign WAL":     {file(nil, `PRAGMA journal_mode = WAL; CREATE TABLE t (x)`), cache.ErrForeign},
		"foreign, killed": {killed(`PRAGMA journal_mode = WAL; CREATE TABLE t (x)`, "-wal"), cache.ErrForeign},
	} {
		path := enginetest.Path(t)
		c.make(path)
		before := r.digest(filepath.Dir(path))
		for _, option := range []cache.OpenOption{nil, cache.ReadOnly()} {
			db, err := cache.Open(r.Ctx, path, option)
			if err == nil {
				t.Errorf("%s: it opened, and closed with %v", name, db.Close())
				continue
			}
			r.Is(err, c.want)
			r.Same(name, r.digest(filepath.Dir(path)), before)
		}
		r.OK(os.Rename(path, path+".aside"))
		sure(enginetest.Open(t, path).Claim(r.Ctx, "todos", "test"))(t)
	}
}

func TestDamagedPageIsAnErrorAndNotFewerRows(t *testing.T) {
	r := newRig(t)
	r.store("todos", padded(100, 1000, "x"))
	r.OK(r.DB.Close())
	data, path := sure(os.ReadFile(r.Path))(t), enginetest.Path(t)
	page := bytes.Index(data, []byte(`"n":50,`)) / 4096
	clear(data[page*4096:][:4096])
	r.OK(os.WriteFile(path, data, 0o600))
	db := sure(cache.Open(r.Ctx, path))(t)
	defer db.Close()
	r.Is(errOnly(r.find(sure(db.Follow(r.Ctx, "todos"))(t))), cache.ErrDamaged)
	r.Is(db.Check(r.Ctx), cache.ErrDamaged)
}

func TestFileIsCreatedPrivateAtExactlyItsPath(t *testing.T) {
	for _, name := range []string{"with space.db", "a#b.db", "100%25 %.db", "🦀'.db", "a?mode=memory&b.db", ":memory:", "file:a.db"} {
		if runtime.GOOS == "windows" && strings.ContainsAny(name, "?:") {
			continue
		}
		r := &rig{enginetest.NewRig(t, filepath.Join(t.TempDir(), name))}
		r.DB = r.Open()
		r.load(r.claim(), keyed("a")...)
		r.OK(filepath.WalkDir(filepath.Dir(r.Path), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || path == filepath.Dir(r.Path) {
				return err
			}
			if mode := sure(entry.Info())(t).Mode(); !strings.HasPrefix(path, r.Path) || mode&0o077 != 0 && runtime.GOOS != "windows" {
				t.Errorf("%s is there, with the mode %v", path, mode)
			}
			return nil
		}))
		r.Restart()
		r.shows(r.DB.Peek("todos"), "a")
	}
}

func TestReadOnlyOpenCreatesAndChangesNothing(t *testing.T) {
	r := newRig(t)
	r.store("todos", keyed("a"))
	r.OK(r.DB.Close())
	before := r.digest(filepath.Dir(r.Path))
	r.Is(errOnly(cache.Open(r.Ctx, r.Path+".missing", cache.ReadOnly())), fs.ErrNotExist)
	r.Is(errOnly(cache.Open(r.Ctx, filepath.Join(r.Path+".missing", "cache.db"))), fs.ErrNotExist)
	r.DB = r.Open(cache.ReadOnly())
	r.shows(r.DB.Peek("todos"), "a")
	for _, err := range []error{
		errOnly(r.DB.Claim(r.Ctx, "todos", "test")), errOnly(r.DB.Sync(r.Ctx, "todos", newPuppet())),
		r.DB.Drop(r.Ctx, "todos"), r.DB.Purge(r.Ctx, ""), r.DB.Reclaim(r.Ctx),
	} {
		r.Is(err, cache.ErrReadOnly)
	}
	r.OK(r.DB.Close())
	r.Same("the directory", r.digest(filepath.Dir(r.Path)), before)
}

func TestFullDiskLosesNothing(t *testing.T) {
	r := newRig(t, cache.Connector(func(dsn string) (driver.Connector, error) {
		return sqlite.NewConnector(dsn + "&_pragma=max_page_count(200)")
	}))
	c, large := r.load(r.claim(), keyed("a")...), padded(10, 100_000, "x")
	before := r.stored(c)
	r.Is(r.lead(c).Commit(r.Ctx, cache.Commit{Changes: large, Token: []byte("moved")}), cache.ErrFull)
	r.Is(sure(r.lead(c).Reset(r.Ctx))(t).Commit(r.Ctx, cache.Commit{Changes: large}), cache.ErrFull)
	r.Same("the copy", r.stored(c), before)
	r.OK(c.Release(r.Ctx))

	run, p := r.sync()
	r.pull(p, "loaded").answer("moved", large...)
	r.Is(r.reaches(run, cache.Offline).Err, cache.ErrFull)
	r.shows(run, "a")
	fresh := r.begin(run.WaitFresh)
	r.pull(p, "loaded").answer("2", keyed("b")...)
	r.OK(fresh())
	r.shows(run, "a b")
}

func TestOpeningANewFileTogetherMakesOneGeneration(t *testing.T) {
	rounds := racetest.Size(4, 2)
	for range rounds {
		path, ids := enginetest.Path(t), make([]string, 8)
		var all errgroup.Group
		for i := range ids {
			all.Go(func() error {
				db, err := cache.Open(t.Context(), path)
				if err != nil {
					return err
				}
				defer db.Close()
				c, err := db.Claim(t.Context(), "todos", "test")
				if err == nil {
					ids[i] = c.Generation().PhysicalID
				}
				return err
			})
		}
		if err := all.Wait(); err != nil || strings.Join(ids, "") != strings.Repeat(ids[0], 8) {
			t.Fatal(ids, err)
		}
	}
}

func TestInterruptedCreationIsFinishedByTheNextOpen(t *testing.T) {
	r := newRig(t)
	for step := 0; ; step++ {
		left := step
		r.Path = enginetest.Path(t)
		db, err := cache.Open(r.Tap(func(_ sqltap.Statement, run func() error) error {
			if left--; left == -1 {
				return errPlanted
			}
			return run()
		}), r.Path, enginetest.Tapped())
		if left >= 0 {
			r.OK(err)
			r.OK(db.Close())
			r.Same("the faults were many", step > 4, true)
			return
		}
		r.Is(err, errPlanted)
		r.DB = r.Open()
		r.Same("rows", r.count(r.load(r.claim(), keyed("a")...), query.All()), 1)
		var vacuum int
		r.OK(r.Raw(r.Path).QueryRow(`PRAGMA auto_vacuum`).Scan(&vacuum))
		r.Same("auto_vacuum", vacuum, 2)
	}
}
