// Package simulation runs whole clients against real servers on virtual time, under seeded faults and
// a seeded schedule, and judges all that the app sees by a model. See docs/internals/simulation.md.
package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/oracle/campaign"
)

// An Outcome is how a simulation went.
type Outcome struct {
	// Err is the first thing that went wrong: a [campaign.Violation], or a setup error.
	Err     error
	Trace   []Event // up to that
	Reached []string
}

// A sim is one history under way.
type sim struct {
	History
	*schedule
	dir       string
	server    server
	mutator   mutate.Definition[op]
	processes []*process
	files     []*file
	restores  atomic.Int64
	room      atomic.Int64 // how many subsets the server follows for one client, or 0 for any number
	refused   atomic.Int64 // one more than the group whose subsets the server refuses, or 0

	running  context.Context // ends with the history, or at its first failure
	end      context.CancelFunc
	serving  context.Context // of the server's requests
	inFlight sync.WaitGroup

	api     sync.Mutex
	answers map[string]answer // by the mutation's key

	// mu guards the model. Nothing waits at a gate while it holds it.
	mu        sync.Mutex
	states    []state
	mutations map[int]*mutation
	lags      int // while there is one, clients are owed no state after lagsFrom
	lagsFrom  int
	answered  map[answerKey]string // the model's answers, since most are asked for many times
	changed   transaction          // the server's last that has changed a row
	did       map[Kind]bool
	troubled  bool           // there has been a fault, so calls may fail
	calling   map[int]string // the calls that have not returned

	reporting sync.Mutex
	outcome   Outcome
	reached   map[string]bool
}

// Run plays a history, with its files in dir. It takes over the process's randomness and scheduling
// meanwhile, so t must not be parallel.
func Run(t *testing.T, dir string, h History) (outcome Outcome) {
	// Goroutines that wake each other between gates then run in one order, which a collection would change.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(1 << 30))
	runtime.GC()

	s := &sim{
		History: h, dir: dir, states: []state{{hidden: -1, processed: map[*mutation]bool{}}},
		answers: map[string]answer{}, answered: map[answerKey]string{},
		mutations: map[int]*mutation{}, did: map[Kind]bool{}, calling: map[int]string{}, reached: map[string]bool{},
	}
	defer func() {
		// A bubble panics if it ends with goroutines that are blocked.
		if left := recover(); left != nil && s.outcome.Err == nil {
			s.outcome.Err = campaign.Violated(CleanRestart, "after Close: %v", left)
		}
		outcome = s.outcome
		outcome.Reached = slices.Sorted(maps.Keys(s.reached))
		if outcome.Trace == nil {
			outcome.Trace = s.traced()
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		cryptotest.SetGlobalRandom(t, h.Seed)
		s.play()
	})
	return outcome
}

func (s *sim) play() {
	s.schedule, s.mutator = newSchedule(s.Seed), s.clientMutator()
	s.running, s.end = context.WithCancel(context.Background())
	serving, hangUp := context.WithCancel(context.Background())
	s.serving = serving
	defer hangUp()
	if err := s.setUp(); err != nil {
		s.fail(err)
		return
	}
	stopped := make(chan struct{}, len(s.processes))
	for _, p := range s.processes {
		go func() {
			p.live()
			stopped <- struct{}{}
		}()
	}
	s.sleep(millis(nth(int(s.Seed%3), 20, 100, 1000)))
	for _, step := range s.Steps {
		if s.sleep(millis(step.PauseMs)); s.running.Err() == nil {
			s.fail(s.take(step, step.Number))
		}
	}
	if s.shedding() {
		s.settle(1)
		s.refused.Store(0)
		s.room.Store(0)
	}
	s.settle(0)

	s.end()
	for range s.processes {
		select {
		case <-stopped:
		case <-time.After(patience):
			s.violated(CleanRestart, "Close, or a call whose context has ended, has not returned after %v", patience)
			return
		}
	}
	hangUp()
	s.inFlight.Wait()
	for _, f := range s.files {
		f.check()
		s.fail(f.witness.Close())
	}
	s.fail(s.server.close())
	time.Sleep(time.Minute) // for the timers and gates that nobody waits for any more
}

func (s *sim) setUp() (err error) {
	if len(s.Files) == 0 || slices.Min(s.Files) < 0 || slices.Max(s.Files) >= mostFiles {
		return errors.New("the history has no process, or no such file")
	}
	s.server, err = s.newServer()
	if err != nil {
		return err
	}
	before, after := s.advance("its first rows", func(next *state) {
		d := dice{s.Seed}
		for i := range keys {
			if d.roll(5) > 0 {
				next.rows[i] = newRow(key(i), d.roll(groups), d.roll(10), key(d.roll(keys)), 0)
			}
		}
	})
	if _, err := s.server.write(before.rows, after.rows); err != nil {
		return err
	}
	for range slices.Max(s.Files) + 1 {
		f, err := s.newFile(nil)
		if err != nil {
			return err
		}
		f.floors[0], f.floors[1] = floor{all: 1}, floor{all: 1} // no client has seen the server empty
	}
	for i, n := range s.Files {
		s.processes = append(s.processes, &process{sim: s, name: fmt.Sprint("app", i), opens: s.files[n], until: map[Kind]time.Time{}})
	}
	return nil
}

// fail ends the history with err, unless that is nil or it has failed already.
func (s *sim) fail(err error) {
	s.reporting.Lock()
	defer s.reporting.Unlock()
	if err != nil && s.outcome.Err == nil {
		s.outcome = Outcome{Err: err, Trace: s.traced()}
		s.end()
	}
}

func (s *sim) violated(law, format string, args ...any) {
	s.fail(campaign.Violated(law, format, args...))
}

func (s *sim) reach(situation string) {
	s.reporting.Lock()
	defer s.reporting.Unlock()
	s.reached[situation] = true
}
