package sqlite

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// linked returns a new directory that holds the symbolic links, each a name and its target.
func linked(t *testing.T, links map[string]string) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for name, target := range links {
		if err := os.Symlink(target, filepath.Join(dir, name)); err != nil {
			t.Skip("no symbolic links here:", err)
		}
	}
	return dir
}

// A file is missing before it is created, and for a moment in a rebuild.
func TestLinkLeadsToItsFileWhetherOrNotItExists(t *testing.T) {
	dir := linked(t, map[string]string{"near": "cache.db", "far": "near"})
	for _, name := range []string{"far", "near", "cache.db"} {
		db, err := Open(t.Context(), filepath.Join(dir, name), Config{})
		if err != nil {
			t.Fatal(err)
		}
		if want := filepath.Join(dir, "cache.db"); db.path != want {
			t.Errorf("%s opened %s, want %s", name, db.path, want)
		}
		if err := db.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestLinkThatLeadsNowhereIsRefused(t *testing.T) {
	dir := linked(t, map[string]string{"loop": "loop", "detour": "missing/../detour", "unmounted": "missing/cache.db"})
	for name, want := range map[string]string{"loop": "loop", "detour": "create its directory", "unmounted": "create its directory"} {
		_, err := Open(t.Context(), filepath.Join(dir, name), Config{})
		if err == nil || !strings.Contains(strings.ReplaceAll(err.Error(), dir, ""), want) {
			t.Errorf("%s: got %v, want an error that says %q", name, err, want)
		}
	}
}

func TestDotsAfterALinkLeadWhereTheSystemGoes(t *testing.T) {
	dir := linked(t, map[string]string{"short": "a/b", "dangling": "short/../1.db"})
	if err := os.MkdirAll(filepath.Join(dir, "a", "b"), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Chdir(filepath.Join(dir, "short"))
	for path, want := range map[string]string{dir + "/dangling": "1.db", dir + "/short/../2.db": "2.db", "../3.db": "3.db"} {
		db, err := Open(t.Context(), path, Config{})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := os.Stat(path); err != nil || db.path != filepath.Join(dir, "a", want) {
			t.Errorf("%s opened %s: %v", path, db.path, err)
		}
		if err := db.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestANameForMemoryMakesNoFile(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{":memory:", "file::memory:?cache=shared", "file:one?mode=memory"} {
		if _, err := Open(t.Context(), name, Config{}); err == nil || !strings.Contains(err.Error(), "path of a file") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if left, err := os.ReadDir("."); err != nil || len(left) > 0 {
		t.Errorf("these were made: %v, %v", left, err)
	}
}
