package sourcetest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/source"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestDocsShowTheExampleAndEveryScene(t *testing.T) {
	t.Parallel()
	docs, example := readText(t, "../../docs/sources/adapters.md"), readText(t, "example_test.go")
	if lines := strings.Count(example, "\n"); lines >= 120 {
		t.Errorf("the example has %d lines", lines)
	}
	if _, code, _ := strings.Cut(example, "\n"); !strings.Contains(docs, code) {
		t.Error("the example in docs/sources/adapters.md differs from example_test.go")
	}
	for _, l := range laws() {
		for _, s := range l.scenes {
			if !strings.Contains(docs, s.name) {
				t.Errorf("docs/sources/adapters.md does not list the scene %q of %s", s.name, l.name)
			}
		}
	}
}

func TestCheckTable(t *testing.T) {
	path := filepath.Join(t.TempDir(), "adapters.md")
	if err := os.WriteFile(path, []byte("# Adapters\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	current := func(update string, harnesses ...Harness) bool {
		t.Setenv(envUpdate, update)
		r := &recorder{TB: t}
		CheckTable(r, path, harnesses...)
		return r.failures == nil
	}
	a, b := Harness{Name: "a", Mode: source.Eager}, Harness{Name: "ab", Mode: source.OnDemand}
	if current("", a) {
		t.Error("a file with no table is current")
	}
	if !current("1", b) || !current("1", a) || !current("", a) || !current("", b) {
		t.Errorf("written rows are not current:\n%s", readText(t, path))
	}
	a.Lacks = map[Capability]string{Resets: "x | y"}
	if current("", a) {
		t.Error("a changed declaration is current")
	}
	const row = `| a | eager | 3 of 5 | all | all | all | 2 of 4 | n/a | all | all | n/a | n/a | resets: x \| y |`
	if current("1", a); !strings.Contains(readText(t, path), row) || strings.Count(readText(t, path), "\n| a |") != 1 {
		t.Errorf("want the one row %s in:\n%s", row, readText(t, path))
	}
}
