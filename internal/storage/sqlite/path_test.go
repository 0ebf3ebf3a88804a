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
	for name, want := range map[string]string{"loop": "loop", "detour": "loop", "unmounted": "create its directory"} {
		_, err := resolve(filepath.Join(dir, name))
		if err == nil || !strings.Contains(strings.ReplaceAll(err.Error(), dir, ""), want) {
			t.Errorf("%s: got %v, want an error that says %q", name, err, want)
		}
	}
}
