package rxdb_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/source/sourcetest"
)

// realServer starts Node. Each call of start ends the last server, and returns an empty one.
func realServer(t *testing.T) (start func(testing.TB) string) {
	dir := filepath.Join("testdata", "server")
	_, noNode := exec.LookPath("node")
	_, noPackage := os.Stat(filepath.Join(dir, "node_modules", "rxdb-server"))
	if err := errors.Join(noNode, noPackage); err != nil {
		end := t.Skipf
		if os.Getenv("CI") == "true" {
			end = t.Fatalf
		}
		end("this needs Node, and npm install in source/rxdb/%s: %v", dir, err)
	}
	node := exec.Command("node", filepath.Join(dir, "server.js"))
	node.Env, node.Stderr = append(os.Environ(), "NODE_ENV=test"), t.Output() // Express logs no 413 then
	in, err := node.StdinPipe()
	check(t, err)
	out, err := node.StdoutPipe()
	check(t, err)
	check(t, node.Start())
	t.Cleanup(func() { check(t, errors.Join(in.Close(), node.Wait())) })
	lines := bufio.NewReader(out)
	return func(t testing.TB) string {
		_, err := fmt.Fprintln(in)
		check(t, err)
		url, err := lines.ReadString('\n')
		check(t, err)
		return strings.TrimSpace(url)
	}
}

func TestConformanceRealServer(t *testing.T) {
	t.Parallel()
	sourcetest.Run(t, harnesses(realServer(t))...)
}

func TestConformanceRealProtocol(t *testing.T) {
	t.Parallel()
	start := realServer(t)
	t.Run("recording", func(t *testing.T) { replay(t, start(t)) })
	playScenarios(t, start)
}
