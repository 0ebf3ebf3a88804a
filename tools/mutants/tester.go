package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
)

// A tester runs go test against mutants. It is safe for concurrent use.
type tester struct {
	root      string
	timeout   time.Duration
	baselines sync.Map // target to func() testRun
}

// plant writes m's overlay into dir, and returns the setting of GOFLAGS that builds with it. Through the
// environment, the overlay also reaches a replay command that is run as printed.
func (t *tester) plant(m mutant, dir string) (goflags string, failed *result) {
	files, err := patch(t.root, m.hunks)
	if err != nil {
		return "", &result{verdict: stalePatch, note: err.Error()}
	}
	overlay, err := writeOverlay(dir, files)
	if err != nil {
		return "", &result{verdict: setupError, note: err.Error()}
	}
	return t.goflags("'-overlay=" + overlay + "'"), nil
}

func (t *tester) try(ctx context.Context, m mutant) result {
	dir, err := os.MkdirTemp("", "mutant")
	if err != nil {
		return result{verdict: setupError, note: err.Error()}
	}
	defer os.RemoveAll(dir)
	goflags, failed := t.plant(m, dir)
	if failed != nil {
		return *failed
	}
	shrinkTime := "RAPID_SHRINKTIME=0s" // Only the replay check looks at the shrunk history.
	if m.expect == expectReplay {
		shrinkTime = "RAPID_SHRINKTIME=20s"
	}
	r := judge(m, t.test(ctx, m.target, []string{goflags, shrinkTime}, "-count=1"))
	if r.verdict != caught {
		return r
	}
	// A test that fails anyway would catch everything.
	if output, ok := t.control(ctx, m, r.output); !ok {
		return result{verdict: setupError, note: "the test fails without the patch", output: output}
	}
	if m.expect == expectReplay {
		return t.replay(ctx, m, r.output, goflags)
	}
	return r
}

// control reports whether what has caught m passes without the patch. If that is a campaign's history,
// it plays that history alone, since the whole campaign may take a minute.
func (t *tester) control(ctx context.Context, m mutant, failure string) (output string, ok bool) {
	for _, c := range counterexamples(failure) {
		if c.law != m.law {
			continue
		}
		output, ok = t.command(ctx, []string{t.goflags()}, "sh", "-c", c.command)
		if ok && strings.Contains(output, ": replayed history passed: "+c.history+"\n") {
			return output, true
		}
		if len(counterexamples(output)) > 0 {
			return output, false
		}
		break // The command has not played the history, as when a test only quotes a report.
	}
	whole := t.baseline(ctx, m.target)
	return whole.output, whole.ok
}

// goflags returns a setting of GOFLAGS that adds to the caller's.
func (t *tester) goflags(more ...string) string {
	return fmt.Sprintf("GOFLAGS=%s -vet=off -timeout=%s %s", os.Getenv("GOFLAGS"), t.timeout, strings.Join(more, " "))
}

func (t *tester) baseline(ctx context.Context, tg target) testRun {
	once, _ := t.baselines.LoadOrStore(tg, sync.OnceValue(func() testRun {
		return t.test(ctx, tg, []string{t.goflags()})
	}))
	return once.(func() testRun)()
}

func (t *tester) replay(ctx context.Context, m mutant, output, goflags string) result {
	c, err := shrunk(output, m.law)
	if err == nil {
		replayed, _ := t.command(ctx, []string{goflags}, "sh", "-c", c.command)
		output += "\n$ " + c.command + "\n" + replayed
		err = checkReplay(c, replayed)
	}
	if err != nil {
		return result{verdict: badReplay, note: err.Error(), output: output}
	}
	return result{verdict: caught, note: "shrunk history replayed in one run", output: output}
}

func (t *tester) test(ctx context.Context, tg target, env []string, flags ...string) testRun {
	args := slices.Concat([]string{"test", "-json", "-run", tg.test}, flags, strings.Fields(tg.pkg))
	return parseRun(t.command(ctx, env, "go", args...))
}

// command returns what a program printed and whether it succeeded.
func (t *tester) command(ctx context.Context, env []string, name string, args ...string) (output string, ok bool) {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = t.root
	// A replay left set in the caller's shell would skip the very histories that catch a mutant.
	cmd.Env = append(slices.DeleteFunc(cmd.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "ORACLE_") && !strings.HasPrefix(v, "ORACLE_SECOND_SEED=")
	}), env...)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Sprintf("%s%s: %v\n", out, name, err), false
	}
	return string(out), true
}
