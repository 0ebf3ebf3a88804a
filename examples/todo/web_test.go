package todo_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
)

func TestEditsInABrowserAndInATerminalShowInEachOther(t *testing.T) {
	chromium, node := need(t, "chromium"), need(t, "node")
	esbuild, err := filepath.Abs("web/node_modules/.bin/esbuild")
	must(t, err)
	need(t, esbuild) // from npm install --ignore-scripts in web
	build := exec.Command(need(t, "npm"), "run", "build")
	build.Dir, build.Env = "web", append(os.Environ(), "npm_config_update_notifier=false")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	bin := buildPrograms(t)
	url := start(t, bin, "server", "-addr", "127.0.0.1:0", "-db", filepath.Join(t.TempDir(), "server.db"), "-web", "web").await(`serving on (\S+)\n`)[1]
	terminal := start(t, bin, "client", "-server", url, "-db", enginetest.Path(t))
	terminal.say("add <b>milk</b>")
	milk := terminal.shows(`[ ] +0 "<b>milk</b>"`)[0]

	page := start(t, filepath.Dir(node), filepath.Base(node), "web/drive.js", chromium, url)
	page.shows(`[ ] +0 "<b>milk</b>"`)
	page.say("vote milk", "add tea")
	terminal.shows(`[ ] +1 "<b>milk</b>"`, `[ ] +0 "tea"`)
	terminal.say("done " + milk)
	page.shows(`[x] +1 "<b>milk</b>"`, `[ ] +0 "tea"`)

	page.say("tab", "remove milk")
	terminal.shows(`[ ] +0 "tea"`)
	page.shows(`[ ] +0 "tea"`)
	page.say("quit")
	must(t, page.wait())
}

// need returns the path of a program. Without it, it skips the test, or fails it if CI is true.
func need(t *testing.T, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	}
	if err != nil {
		t.Skipf("this needs Chromium, Node and npm install --ignore-scripts in examples/todo/web: %v", err)
	}
	return path
}
