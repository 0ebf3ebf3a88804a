package release

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	root   = "../.."
	commit = "4e4de8e" // the last release
)

func run(t *testing.T, dir, name string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), name, args...)
	command.Dir = dir
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s %q in %s: %v\n%s", name, args, dir, err, out)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// checkOut returns a directory with the files of the last release.
func checkOut(t *testing.T) string {
	t.Helper()
	if testing.Short() {
		t.Skip("it compiles the release")
	}
	if err := exec.CommandContext(t.Context(), "git", "cat-file", "-e", commit).Run(); err != nil && os.Getenv("CI") == "" {
		t.Skipf("this is not a git clone that has the commit %s: %v", commit, err)
	}
	dir, archive := t.TempDir(), filepath.Join(t.TempDir(), "release.tar")
	run(t, root, "git", "archive", "-o", archive, commit)
	run(t, dir, "tar", "-xf", archive)
	return dir
}

func TestEveryExportedNameIsAsItWasReleased(t *testing.T) {
	released, err := load(checkOut(t), nil)
	check(t, err)
	present, err := load(root, released)
	check(t, err)
	changelog, err := os.ReadFile(root + "/CHANGELOG.md")
	check(t, err)
	if len(released) < 1000 {
		t.Fatalf("only %d promises were found in the release", len(released))
	}
	if broken := unannounced(without(released, present), string(changelog)); len(broken) > 0 {
		t.Errorf("restore these, or give their upgrade step in CHANGELOG.md:\n- %s", strings.Join(broken, "\n- "))
	}
}

// The release's examples are laid over the present ones, so the work tree is not touched.
func TestTheReleasedExamplesCompileUnchanged(t *testing.T) {
	present, err := filepath.Abs(root + "/examples")
	check(t, err)
	released := filepath.Join(checkOut(t), "examples")
	replace, modules := map[string]string{}, []string{present}
	for _, name := range filesIn(t, present) {
		if filepath.Ext(name) == ".go" {
			replace[filepath.Join(present, name)] = "" // hides it
		}
	}
	for _, name := range filesIn(t, released) {
		switch {
		case filepath.Ext(name) == ".go":
			replace[filepath.Join(present, name)] = filepath.Join(released, name)
		case filepath.Base(name) == "go.mod":
			modules = append(modules, filepath.Join(present, filepath.Dir(name)))
		}
	}
	overlay := filepath.Join(t.TempDir(), "overlay.json")
	text, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	check(t, err)
	check(t, os.WriteFile(overlay, text, 0o600))
	for _, dir := range modules {
		run(t, dir, "go", "list", "-export", "-overlay", overlay, "./...") // compiles, and does not link
	}
}

func filesIn(t *testing.T, dir string) (names []string) {
	t.Helper()
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	return names
}

func TestOnlyTheUnreleasedSectionExcusesABreak(t *testing.T) {
	broken := []string{"source/poll.URL.Every field int", "cache.Run.Close method func()", "cache.Run type struct"}
	got := unannounced(broken, "# Changelog\n\n## Unreleased\n\n`poll.URL.Every` and `cache.Run.Close` are gone.\n\n## 1\n\n`cache.Run`\n")
	if len(got) != 1 || got[0] != broken[2] {
		t.Errorf("got %q", got)
	}
}
