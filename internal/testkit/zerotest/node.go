// Package zerotest runs Zero's own programs for tests: zero-cache, and scripts that use its packages.
//
// The scripts and the one copy of the packages are in this package's testdata.
package zerotest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const oldestNode = 22

// unavailable skips the test, or fails it if CI is true.
func unavailable(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Dir returns the folder of the scripts and of node_modules. The test must run inside the repository.
func Dir(t testing.TB) string {
	t.Helper()
	start, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for root := start; ; root = filepath.Dir(root) {
		dir := filepath.Join(root, "internal", "testkit", "zerotest", "testdata")
		if _, err := os.Stat(dir); err == nil {
			return dir
		}
		if root == filepath.Dir(root) {
			t.Fatalf("no folder above %s has internal/testkit/zerotest/testdata", start)
		}
	}
}

// Node returns the command that runs a script of [Dir] there. Its environment has nothing of the
// test's but PATH, and turns Zero's telemetry off. Without Node or the packages, it skips the
// test, or fails it if CI is true.
func Node(t testing.TB, script string, args ...string) *exec.Cmd {
	t.Helper()
	node, dir := require(t)
	cmd := exec.Command(node, append([]string{filepath.Join(dir, script)}, args...)...)
	cmd.Dir = dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "DO_NOT_TRACK=1", "ZERO_ENABLE_TELEMETRY=false"}
	return cmd
}

// require returns the first Node on PATH that is new enough, and the folder of the packages.
func require(t testing.TB) (node, dir string) {
	t.Helper()
	dir = Dir(t)
	if _, err := os.Stat(filepath.Join(dir, "node_modules", "@rocicorp", "zero")); err != nil {
		unavailable(t, "this needs npm install --ignore-scripts in internal/testkit/zerotest/testdata: %v", err)
	}
	for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
		node, err := exec.LookPath(filepath.Join(folder, "node"))
		if err == nil && major(node) >= oldestNode {
			return node, dir
		}
	}
	unavailable(t, "this needs Node %d or later on PATH", oldestNode)
	return "", ""
}

// major returns the first number of a Node's version, or 0 if it gives none.
func major(node string) (number int) {
	version, _ := exec.Command(node, "--version").Output()
	_, _ = fmt.Sscanf(strings.TrimSpace(string(version)), "v%d.", &number)
	return number
}
