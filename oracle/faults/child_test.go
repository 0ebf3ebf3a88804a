//go:build linux || darwin

package faults

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/claimcache/claimcache/oracle/internal/history"
)

const roleVariable = "CLAIMCACHE_FAULTS_ROLE"

func TestMain(m *testing.M) {
	c := &child{events: json.NewEncoder(os.Stdout)}
	c.tap = newTap(c.emit)
	switch os.Getenv(roleVariable) {
	case "":
		m.Run()
	case "server":
		c.obey((&server{child: c}).do)
	default:
		c.obey((&client{child: c}).do)
	}
}

// An order goes from the test to a child.
type order struct {
	Stamp history.Stamp
	Do    string

	Elapsed, Skew time.Duration     `json:",omitempty"` // every order sets the clock
	Path, Address string            `json:",omitempty"`
	OnDemand      bool              `json:",omitempty"`
	Zero          bool              `json:",omitempty"`
	User          string            `json:",omitempty"`
	Postgres      string            `json:",omitempty"`
	Hidden        map[string]string `json:",omitempty"`
	Write         write             `json:",omitzero"`
	Trap          trap              `json:",omitzero"`
	Age           time.Duration     `json:",omitempty"`
	Limit         bool              `json:",omitempty"`
}

// An event goes from a child to the test.
type event struct {
	Answers history.Stamp `json:",omitempty"` // that order
	Err     string        `json:",omitempty"`
	Undone  bool          `json:",omitempty"` // Err came from a statement that did not run

	Busy, Leader bool         `json:",omitempty"`
	Unconfirmed  int          `json:",omitempty"`
	Read         history.Read `json:",omitzero"`

	Session string       `json:",omitempty"`
	View    history.View `json:",omitzero"`
	Answer  string       `json:",omitempty"` // the view in full

	Sprung  history.Stamp `json:",omitempty"` // that trap
	NoSpace string        `json:",omitempty"` // how a real write failed
}

// A child is what both roles have.
type child struct {
	clock clock
	tap   *tap
	heard atomic.Int64 // the stamp of the last order

	mu     sync.Mutex
	events *json.Encoder
}

func (c *child) emit(e event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.events.Encode(e) // the test may have gone
}

// obey serves orders until the test goes. Those of the role run concurrently, since a trap
// or the network may hold them up.
func (c *child) obey(role func(order, *event) error) {
	for orders := json.NewDecoder(os.Stdin); ; {
		var o order
		if orders.Decode(&o) != nil {
			return
		}
		c.heard.Store(int64(o.Stamp))
		c.clock.set(o.Elapsed, o.Skew)
		switch o.Do {
		case "tick":
			c.emit(event{Answers: o.Stamp, Busy: c.tap.busy()})
		case "arm":
			c.tap.arm(o.Trap)
			c.emit(event{Answers: o.Stamp})
		case "disarm":
			c.tap.disarm(o.Trap.ID)
			c.emit(event{Answers: o.Stamp})
		case "limit":
			c.answer(o, limitFiles)
		default:
			go c.answer(o, role)
		}
	}
}

func (c *child) answer(o order, do func(order, *event) error) {
	e := event{Answers: o.Stamp}
	if err := do(o, &e); err != nil {
		e.Err, e.Undone = err.Error(), errors.Is(err, errBefore)
	}
	c.emit(e)
}

// limitFiles makes every write past a file's first byte fail, or lifts that limit.
func limitFiles(o order, _ *event) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit); err != nil {
		return err
	}
	if limit.Cur = limit.Max; o.Limit {
		limit.Cur = 1
	}
	return syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)
}

func unknown(o order) error { return fmt.Errorf("no such order: %q", o.Do) }

// A clock moves when the test says so. As on a real machine, a jump of wall time (skew) does
// not move its timers.
type clock struct {
	mu            sync.Mutex
	elapsed, skew time.Duration
	timers        []timer
}

type timer struct {
	due   time.Duration
	fired chan time.Time
}

func (c *clock) now() time.Time { return time.Unix(1<<30, 0).Add(c.elapsed + c.skew) }

func (c *clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now()
}

func (c *clock) After(d time.Duration) <-chan time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := timer{c.elapsed + d, make(chan time.Time, 1)}
	c.timers = append(c.timers, t)
	c.fire()
	return t.fired
}

func (c *clock) set(elapsed, skew time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.elapsed, c.skew = elapsed, skew
	c.fire()
}

func (c *clock) fire() {
	slices.SortStableFunc(c.timers, func(a, b timer) int { return cmp.Compare(a.due, b.due) })
	for len(c.timers) > 0 && c.timers[0].due <= c.elapsed {
		c.timers[0].fired <- c.now()
		c.timers = c.timers[1:]
	}
}
