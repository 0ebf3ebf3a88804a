package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestTheReplayInTheManualWorksAsPrinted(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the oracles twice")
	}
	const root = "../.."
	page, err := os.ReadFile(root + "/docs/internals/verification.md")
	if err != nil {
		t.Fatal(err)
	}
	mutants, err := load(root, regexp.MustCompile(`^engine-exact-expiry$`))
	if err != nil {
		t.Fatal(err)
	}
	m, tester := mutants[0], &tester{root: root, timeout: 5 * time.Minute}
	printed, err := shrunk(string(page), m.law)
	if err != nil {
		t.Fatal(err)
	}
	output, ok := tester.command(t.Context(), nil, "sh", "-c", printed.command)
	if !ok || !strings.Contains(output, ": replayed history passed: "+printed.history+"\n") {
		t.Fatalf("without the bug, the command did not pass on the printed history:\n%s", output)
	}
	goflags, failed := tester.plant(m, t.TempDir())
	if failed != nil {
		t.Fatal(failed.note)
	}
	if r := tester.replay(t.Context(), m, string(page), goflags); r.verdict != caught {
		t.Errorf("with the bug, %s:\n%s", r.note, strings.TrimPrefix(r.output, string(page)))
	}
}
