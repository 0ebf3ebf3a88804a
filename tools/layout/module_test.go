package layout

import (
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/zip"
)

// go install refuses a module that has either directive.
func TestTheModuleReplacesAndExcludesNothing(t *testing.T) {
	text, err := os.ReadFile("../../go.mod")
	if err != nil {
		t.Fatal(err)
	}
	file, err := modfile.Parse("go.mod", text, nil)
	if err != nil {
		t.Fatal(err)
	}
	if file.Module.Mod.Path != module || len(file.Replace)+len(file.Exclude) > 0 {
		t.Errorf("go.mod is for %s, with %d replacements and %d exclusions", file.Module.Mod.Path, len(file.Replace), len(file.Exclude))
	}
}

// A name that a proxy refuses, or two that differ only in case, would make a release impossible to get.
func TestTheTrackedFilesMakeASmallModuleZip(t *testing.T) {
	const most = 8 << 20 // every user downloads it
	command := exec.CommandContext(t.Context(), "git", "ls-files", "-z")
	command.Dir = "../.."
	names, err := command.Output()
	if err != nil || len(names) == 0 {
		t.Skipf("this is not a git checkout: %v", err)
	}
	var files []zip.File
	var bytes int64
	for name := range strings.SplitSeq(strings.TrimSuffix(string(names), "\x00"), "\x00") {
		if info, err := tracked(name).Lstat(); err == nil { // or it is about to be deleted
			files, bytes = append(files, tracked(name)), bytes+info.Size()
		}
	}
	if checked, err := zip.CheckFiles(files); err != nil || !slices.Contains(checked.Valid, "cmd/claimcache/main.go") || bytes > most {
		t.Errorf("%d files of %d bytes: %v", len(checked.Valid), bytes, err)
	}
}

type tracked string

func (f tracked) Path() string                 { return string(f) }
func (f tracked) Lstat() (os.FileInfo, error)  { return os.Lstat("../../" + string(f)) }
func (f tracked) Open() (io.ReadCloser, error) { return os.Open("../../" + string(f)) }
