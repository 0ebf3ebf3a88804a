package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

// binary is the command, built once for all tests.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "claimcache")
	if err == nil {
		binary = filepath.Join(dir, "claimcache.exe")
		build := exec.Command("go", "build", "-o", binary, ".")
		build.Stderr = os.Stderr
		err = build.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(dir)
	m.Run()
}

// A user runs the command in a directory of their own.
type user struct {
	*testing.T
	dir string
	env []string // beyond that of the test
}

func newUser(t *testing.T) user {
	t.Parallel()
	return user{T: t, dir: t.TempDir()}
}

func (u user) must(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

// write replaces a file whole.
func (u user) write(name, content string) {
	u.must(os.WriteFile(filepath.Join(u.dir, "new"), []byte(content), 0o600))
	u.must(os.Rename(filepath.Join(u.dir, "new"), filepath.Join(u.dir, name)))
}

// command splits line at its spaces, and adds more as they are.
func (u user) command(line string, more ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(u.Context(), time.Minute)
	u.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, append(strings.Fields(line), more...)...)
	cmd.Dir, cmd.Env = u.dir, append(os.Environ(), u.env...)
	return cmd
}

// run checks a command's exit status and that stderr has message, and returns stdout.
func (u user) run(status int, message, line string, more ...string) string {
	u.Helper()
	var stdout, stderr strings.Builder
	cmd := u.command(line, more...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if cmd.ProcessState.ExitCode() != status || !strings.Contains(stderr.String(), message) {
		u.Errorf("%s: got %v and %q; want status %d and %q", line, err, &stderr, status, message)
	}
	if all := stdout.String() + stderr.String(); strings.Contains(all, "hunter2") || strings.Contains(all, "\x1b") {
		u.Errorf("%s printed a secret or an escape: %q", line, all)
	}
	return stdout.String()
}

// prints checks that a command succeeds with these lines.
func (u user) prints(line string, want ...string) {
	u.Helper()
	if got := u.run(0, "", line); got != strings.Join(append(want, ""), "\n") {
		u.Errorf("%s printed\n%swant\n%s", line, got, strings.Join(want, "\n"))
	}
}

// A process is a running command, with stdout and stderr in one pipe.
type process struct {
	user
	cmd   *exec.Cmd
	pipe  io.Closer
	lines *bufio.Scanner
}

func (u user) start(line string) *process {
	if runtime.GOOS == "windows" {
		u.Skip("Windows cannot send Ctrl-C to one process")
	}
	cmd := u.command(line)
	pipe, err := cmd.StdoutPipe()
	u.must(err)
	cmd.Stderr = cmd.Stdout
	u.must(cmd.Start())
	u.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return &process{u, cmd, pipe, bufio.NewScanner(pipe)}
}

// expect checks that the next line has text.
func (p *process) expect(text string) {
	p.Helper()
	if !p.lines.Scan() || !strings.Contains(p.lines.Text(), text) {
		p.Fatalf("%v printed %q, want %q", p.cmd.Args[1:], p.lines.Text(), text)
	}
}

func (p *process) interrupt() {
	p.Helper()
	p.must(p.cmd.Process.Signal(os.Interrupt))
	p.must(p.cmd.Wait())
}
