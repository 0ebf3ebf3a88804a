//go:build linux

package soak

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/testkit/processtest"
)

var (
	duration = flag.Duration("duration", 0, "how long each soak goes on, once it has done its least work")
	seed     = flag.Uint64("seed", 0, "chooses the operations and the faults; 0 picks one")
	cores    = flag.Float64("cores", 0, "the CPU that the soak's processes may take on average, such as 0.25; 0 is no limit")
)

// backstop turns a hang into a failure.
const backstop = 2 * time.Minute

func TestMain(m *testing.M) {
	switch processtest.Role() {
	case "replica":
		processtest.Serve(serveReplica)
	case "client":
		processtest.Serve(new(client).obey)
	default:
		os.Exit(m.Run())
	}
}

// A soak is what both have: a seed, a pace, and counts of what has been reached.
type soak struct {
	*testing.T
	random *rand.Rand // for the test's own goroutine
	counts map[string]int

	began     time.Time
	cpuBefore time.Duration
	pids      func() []int // of the children that are alive
}

func newSoak(t *testing.T, pids func() []int) *soak {
	chosen := cmp.Or(*seed, rand.Uint64())
	t.Logf("-seed %d", chosen)
	s := &soak{T: t, random: rand.New(rand.NewPCG(chosen, 0)), counts: map[string]int{}, began: time.Now(), pids: pids}
	s.cpuBefore = s.cpu()
	return s
}

func (s *soak) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// drive takes steps until it has taken the least number, the duration is over, and each of
// reach has been counted. It returns what is still not reached after many more.
func (s *soak) drive(least int, reach []string, step func(n int)) (missed []string) {
	for n := 0; !s.Failed(); n++ {
		missed = missed[:0]
		for _, name := range reach {
			if s.counts[name] == 0 {
				missed = append(missed, name)
			}
		}
		if n >= least && time.Since(s.began) >= *duration && (len(missed) == 0 || n >= 20*least) {
			break
		}
		step(n)
		s.pace()
	}
	return missed
}

// pace rests until the CPU time used so far is within the setting.
func (s *soak) pace() {
	if *cores > 0 {
		time.Sleep(time.Duration(float64(s.cpu()) / *cores) - time.Since(s.began))
	}
}

// cpu returns the time that this process and its children, dead or alive, have used in the soak.
func (s *soak) cpu() time.Duration {
	used := -s.cpuBefore
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		s.ok(syscall.Getrusage(who, &usage))
		used += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	for _, pid := range s.pids() {
		used += time.Duration(s.stat(pid, userTicks)+s.stat(pid, systemTicks)) * tick
	}
	return used
}

// Fields of /proc/PID/stat, as proc(5) numbers them.
const (
	stateField    = 3
	userTicks     = 14
	systemTicks   = 15
	residentPages = 24

	tick = 10 * time.Millisecond
)

func (s *soak) stat(pid, field int) int64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	s.ok(err)
	afterName := string(text[strings.LastIndexByte(string(text), ')')+1:])
	n, err := strconv.ParseInt(strings.Fields(afterName)[field-stateField], 10, 64)
	s.ok(err)
	return n
}

func (s *soak) report(missed []string) {
	took := time.Since(s.began)
	s.Logf("in %v on %.2f cores: %v", took.Round(time.Second), s.cpu().Seconds()/took.Seconds(), s.counts)
	if len(missed) > 0 && !s.Failed() {
		s.Errorf("no law was broken, but the soak never reached %q", missed)
	}
}
