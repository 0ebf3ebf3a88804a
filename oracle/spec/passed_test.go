package spec

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
)

// TestTLCHasPassedThisSpec fails once the spec, a model or the script that runs them is not what
// the last full pass of TLC saw. That pass writes testdata/tla/PASSED as its last step.
func TestTLCHasPassedThisSpec(t *testing.T) {
	passed := map[string]string{}
	for line := range strings.Lines(readText(t, "testdata/tla/PASSED")) {
		sum, name, _ := strings.Cut(strings.TrimSpace(line), "  ")
		passed[name] = sum
	}
	for _, pattern := range []string{"tla/check", "tla/*.tla", "tla/*.cfg", "tla/models/*.cfg", "tla/faults/*.cfg"} {
		names, err := fs.Glob(os.DirFS(root), pattern)
		if err != nil || len(names) == 0 {
			t.Fatalf("nothing matches %s: %v", pattern, err)
		}
		for _, name := range names {
			if passed[name] != fmt.Sprintf("%x", sha256.Sum256([]byte(readText(t, name)))) {
				t.Errorf("%s is new or has changed since TLC last passed in full; run make tla", name)
			}
			delete(passed, name)
		}
	}
	for name := range passed {
		t.Errorf("%s has gone since TLC last passed in full; run make tla", name)
	}
}
