package todo_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/examples/todo/internal/todo"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/query"
)

// buildPrograms returns a folder that has the client and the server.
func buildPrograms(t *testing.T) string {
	bin := t.TempDir()
	if out, err := exec.Command("go", "build", "-o", bin, "./client", "./server").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return bin
}

func TestOfflineEditsSurviveAKillAndApplyOnce(t *testing.T) {
	bin := buildPrograms(t)
	t.Run("SQLite", func(t *testing.T) {
		t.Parallel()
		path := filepath.Join(t.TempDir(), "server.db")
		outage(t, bin, path, authority.SQLite(path), 1)
	})
	t.Run("two replicas over PostgreSQL", func(t *testing.T) {
		t.Parallel()
		db := pgtest.URL(t)
		outage(t, bin, db, postgres.Store(db), 2)
	})
}

func outage(t *testing.T, bin, db string, store authority.Store, replicas int) {
	front := &balancer{}
	address := httptest.NewServer(front)
	t.Cleanup(address.Close)
	serve := func() (servers []*process) {
		var urls []*url.URL
		for range replicas {
			server := start(t, bin, "server", "-addr", "127.0.0.1:0", "-db", db)
			u, err := url.Parse(server.await(`serving on (\S+)\n`)[1])
			must(t, err)
			servers, urls = append(servers, server), append(urls, u)
		}
		front.route(urls)
		return servers
	}
	client := func(path string) *process { return start(t, bin, "client", "-server", address.URL, "-db", path) }

	servers := serve()
	annFile, bobFile := enginetest.Path(t), enginetest.Path(t)
	ann, bob := client(annFile), client(bobFile)
	first := client(enginetest.Path(t))
	first.say("add milk", "add junk")
	ids := bob.shows(`[ ] +0 "milk"`, `[ ] +0 "junk"`)
	milk, junk := ids[0], ids[1]
	ann.shows(`[ ] +0 "milk"`, `[ ] +0 "junk"`)
	first.kill()

	front.route(nil)
	for _, server := range servers {
		server.stop()
	}
	ann.say("vote "+milk, "vote "+milk, "add eggs", "rm "+junk)
	ann.shows(`[ ] +2 "milk"`, `[ ] +0 "eggs"`)
	bob.say("vote "+milk, "done "+milk, "add tea")
	bob.shows(`[x] +1 "milk"`, `[ ] +0 "junk"`, `[ ] +0 "tea"`)
	ann.is("offline, 4")
	bob.is("offline, 3")

	ann.kill()
	ann = client(annFile)
	ann.shows(`[ ] +2 "milk"`, `[ ] +0 "eggs"`)
	ann.say("vote " + milk)
	ann.is("offline, 5")

	front.loseNextPush()
	serve()
	want := []string{`[x] +4 "milk"`, `[ ] +0 "eggs"`, `[ ] +0 "tea"`}
	for _, c := range []*process{ann, bob} {
		c.is("live, 0")
		c.shows(want...)
	}
	if got := stored(t, store); !slices.Equal(got, want) {
		t.Errorf("the server has %q, want %q", got, want)
	}
	front.checkLost(t)
	for path, c := range map[string]*process{annFile: ann, bobFile: bob} {
		c.say("quit")
		must(t, c.wait())
		must(t, enginetest.Check(path))
		if strings.Contains(c.output, "refused:") || strings.Contains(c.output, "doubtful:") {
			t.Errorf("an edit was rolled back:\n%s", c.output)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stored returns the server's todos as a client prints them.
func stored(t *testing.T, store authority.Store) (lines []string) {
	server, err := authority.Open(t.Context(), store, authority.Config{Authenticate: authority.Anonymous})
	must(t, err)
	defer server.Close()
	var todos []todo.Todo
	must(t, server.Read(t.Context(), func(r authority.Reader) error {
		return r.Find(t.Context(), query.All().From(todo.Table).OrderBy("created"), &todos)
	}))
	for _, row := range todos {
		lines = append(lines, fmt.Sprintf("%s +%d %q", map[bool]string{false: "[ ]", true: "[x]"}[row.Done], row.Votes, row.Title))
	}
	return lines
}

// A balancer keeps one address while servers come and go, and gives them requests in turn.
type balancer struct {
	mu      sync.Mutex
	servers []*url.URL
	turn    int
	lose    bool
}

func (b *balancer) route(servers []*url.URL) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.servers = servers
}

// loseNextPush has one push applied, but its reply cut off.
func (b *balancer) loseNextPush() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lose = true
}

func (b *balancer) checkLost(t *testing.T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lose {
		t.Error("no reply to a push was lost")
	}
}

func (b *balancer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	servers, turn := b.servers, b.turn
	lose := b.lose && len(servers) > 0 && r.URL.Path == "/push"
	b.turn, b.lose = turn+1, b.lose && !lose
	b.mu.Unlock()
	if len(servers) == 0 {
		panic(http.ErrAbortHandler)
	}
	proxy := httputil.NewSingleHostReverseProxy(servers[turn%len(servers)])
	if lose {
		proxy.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	}
	proxy.ServeHTTP(w, r)
}

type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdin  io.Writer
	stdout *bufio.Reader
	output string
}

// start runs a program until the test ends. The context's deadline turns a hang into a failure.
func start(t *testing.T, bin, name string, args ...string) *process {
	ctx, cancel := context.WithCancel(enginetest.Context(t))
	p := &process{t: t, cmd: exec.CommandContext(ctx, filepath.Join(bin, name), args...)}
	stdout, err := p.cmd.StdoutPipe()
	must(t, err)
	p.stdout, p.cmd.Stderr = bufio.NewReader(stdout), t.Output()
	p.stdin, err = p.cmd.StdinPipe()
	must(t, err)
	must(t, p.cmd.Start())
	t.Cleanup(func() {
		cancel()
		_ = p.cmd.Wait()
	})
	return p
}

func (p *process) say(lines ...string) {
	_, err := io.WriteString(p.stdin, strings.Join(lines, "\n")+"\n")
	must(p.t, err)
}

// await reads until pattern matches all the output so far, and returns its groups.
func (p *process) await(pattern string) []string {
	p.t.Helper()
	for re := regexp.MustCompile(pattern); ; {
		if groups := re.FindStringSubmatch(p.output); groups != nil {
			return groups
		}
		line, err := p.stdout.ReadString('\n')
		if p.output += line; err != nil {
			p.t.Fatalf("%v before %s in:\n%s", err, pattern, p.output)
		}
	}
}

// shows waits until the client's newest list is todos, and returns their IDs.
func (p *process) shows(todos ...string) []string {
	p.t.Helper()
	pattern := fmt.Sprintf(`todos: %d\n`, len(todos))
	for _, line := range todos {
		pattern += `  (\w+) ` + regexp.QuoteMeta(line) + `\n`
	}
	return p.await(pattern + `(?:\(.*\n)*$`)[1:]
}

// is waits until the client's newest status line is this one.
func (p *process) is(status string) {
	p.t.Helper()
	p.await(`\(` + status + ` waiting\)\n[^(]*$`)
}

func (p *process) wait() error {
	rest, _ := io.ReadAll(p.stdout)
	p.output += string(rest)
	return p.cmd.Wait()
}

func (p *process) kill() {
	must(p.t, p.cmd.Process.Kill())
	_ = p.wait()
}

// stop presses Ctrl-C, where that can be done.
func (p *process) stop() {
	if runtime.GOOS == "windows" {
		p.kill()
		return
	}
	must(p.t, p.cmd.Process.Signal(os.Interrupt))
	must(p.t, p.wait())
}
