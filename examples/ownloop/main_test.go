package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

const pathVariable = "OWNLOOP_TEST_PATH"

// TestMain runs the example in a child process. Each fetch prints its token, and waits for the
// parent to answer with an event's ID or with "fail".
func TestMain(m *testing.M) {
	path := os.Getenv(pathVariable)
	if path == "" {
		os.Exit(m.Run())
	}
	answers := bufio.NewScanner(os.Stdin)
	log.Fatal(sync(context.Background(), path, func(ctx context.Context, token []byte, commit func(context.Context, generation.Commit) error) error {
		fmt.Printf("%s\n", token)
		if !answers.Scan() {
			os.Exit(0) // the parent has gone
		}
		id := answers.Text()
		if id == "fail" {
			return errors.New("the server is down")
		}
		return commit(ctx, generation.Commit{Changes: []source.Change{enginetest.Put(id, `{"id":"`+id+`"}`)}, Token: []byte(id)})
	}))
}

// A fetch is a child that waits for its answer.
type fetch struct {
	token   string
	process *os.Process
	answers io.Writer
}

type family struct {
	*enginetest.Rig
	fetches chan fetch
}

func (f family) start() {
	cmd := exec.CommandContext(f.Ctx, os.Args[0])
	cmd.Env = append(os.Environ(), pathVariable+"="+f.Path)
	answers, err := cmd.StdinPipe()
	f.OK(err)
	tokens, err := cmd.StdoutPipe()
	f.OK(err)
	f.OK(cmd.Start())
	f.Cleanup(func() {
		_ = cmd.Process.Kill() // it may be dead already
		_ = cmd.Wait()
	})
	go func() {
		for lines := bufio.NewScanner(tokens); lines.Scan(); {
			f.fetches <- fetch{lines.Text(), cmd.Process, answers}
		}
	}()
}

// next returns the next fetch of any child, which must be for what follows token.
func (f family) next(token string) fetch {
	f.Helper()
	select {
	case next := <-f.fetches:
		f.Same("the token that is fetched", next.token, token)
		return next
	case <-f.Ctx.Done():
		f.Fatalf("nobody fetches after %q", token)
		return fetch{}
	}
}

func (f family) answer(to fetch, with string) {
	_, err := fmt.Fprintln(to.answers, with)
	f.OK(err)
}

func (f family) head() (head cache.GenerationInfo) {
	info, err := f.DB.Inspect(f.Ctx)
	f.OK(err)
	for _, g := range info.Generations {
		if g.Role == cache.Head {
			head = g
		}
	}
	return head
}

func (f family) shows(want string) {
	f.Helper()
	events, err := cache.View[struct{ ID string }](f.DB.Peek("events")).Find(f.Ctx, query.All())
	f.OK(err)
	f.Same("the events", events, want)
}

func TestTwoProcessesShareTheWork(t *testing.T) {
	f := family{enginetest.NewRig(t, enginetest.Path(t)).Start(), make(chan fetch, 8)}
	bothClaim := func() { f.Until("both claim the head", func() bool { return len(f.head().Claims) == 2 }) }
	f.start()
	f.start()
	bothClaim()

	// One process leads throughout, and its failure shows until its next commit.
	first := f.next("")
	f.answer(first, "1")
	f.answer(f.next("1"), "fail")
	retry := f.next("1")
	f.Same("the failure", f.head().Failure, "the server is down")
	f.answer(retry, "2")
	last := f.next("2")
	f.Same("the failure after a commit", f.head().Failure, "")
	f.Same("the leader", last.process.Pid, first.process.Pid)

	// The follower goes on from where a killed leader was.
	f.OK(last.process.Kill())
	heir := f.next("2")
	f.Same("the follower has taken over", heir.process.Pid != first.process.Pid, true)
	f.answer(heir, "3")
	late := f.next("3")

	// A process whose clock is an hour ahead finds every claim expired. The answer that was on its
	// way is refused, and the loop takes a new claim.
	f.Clock.Jump(time.Since(f.Clock.Now()) + time.Hour)
	f.OK(f.DB.Reclaim(f.Ctx))
	f.Clock.Jump(-2 * time.Hour)
	f.answer(late, "late")
	f.answer(f.next("3"), "4")
	last = f.next("4")
	f.shows("[{1} {2} {3} {4}]")

	// Both leave a generation that cannot be trusted, for the same new one.
	f.start()
	bothClaim()
	old := f.head().PhysicalID
	f.Tamper(f.Path, `UPDATE positions SET evidence = 'incompatible'`)
	f.answer(last, "5")
	f.answer(f.next(""), "6")
	f.next("6")
	bothClaim()
	f.Same("the head has moved", f.head().PhysicalID != old, true)
	f.shows("[{6}]")
}
