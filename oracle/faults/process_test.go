//go:build linux || darwin

package faults

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/claimcache/claimcache/oracle/internal/history"
)

// A machine has one file, one clock, and a fixed number of processes when all is well.
type machine struct {
	name, user string // the server has no user
	dir        string
	evictions  int
	skew       time.Duration
	processes  []*process
}

func (m *machine) path() string { return filepath.Join(m.dir, m.copy()+".db") }
func (m *machine) copy() string { return fmt.Sprint(m.name, m.evictions) }

func (m *machine) running() (all []*process) {
	for _, p := range m.processes {
		if p.running() {
			all = append(all, p)
		}
	}
	return all
}

// A process is a child, as the test knows it. Only the test's own goroutine uses it.
type process struct {
	machine    *machine
	name, copy string
	cmd        *exec.Cmd
	orders     *json.Encoder
	waiting    map[history.Stamp]func(event) // for the answer to an order

	killed, gone, frozen, held bool

	sessions map[string]*history.Session
	answer   string // the last result of the nested query
}

func (p *process) running() bool { return p != nil && !p.killed && !p.frozen }

type message struct {
	from *process
	event
	last bool
}

// spawn starts a process on m, and has it open m's file.
func (w *world) spawn(m *machine) *process {
	self, err := os.Executable()
	w.ok(err)
	p := &process{
		machine: m, name: fmt.Sprint(m.name, ".", len(w.spawned)), copy: m.copy(), cmd: exec.Command(self),
		waiting: map[history.Stamp]func(event){}, sessions: map[string]*history.Session{},
	}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), roleVariable+"="+m.name, "GORACE=halt_on_error=1", "GOGC=800"), os.Stderr
	in, err := p.cmd.StdinPipe()
	w.ok(err)
	out, err := p.cmd.StdoutPipe()
	w.ok(err)
	w.ok(p.cmd.Start())
	p.orders, w.spawned = json.NewEncoder(in), append(w.spawned, p)
	go func() {
		for events, last := json.NewDecoder(out), false; !last; {
			var e event
			last = events.Decode(&e) != nil
			w.messages <- message{p, e, last}
		}
	}()

	open := order{Do: "open", Path: m.path(), Address: w.network.socket, Hidden: w.hidden, OnDemand: w.onDemand, Postgres: w.postgres}
	if m != w.server {
		open.Address, open.Zero, open.User = w.network.url(m), w.zero, m.user
	}
	var answer *event
	for w.tell(p, open, func(e event) { answer = &e }); answer == nil && !p.gone && w.sound(m); {
		w.hear()
	}
	switch {
	case !w.sound(m): // a trap has sprung in a peer, which may hold the lock
		p.kill()
	case answer == nil || answer.Err != "":
		w.Fatalf("%s cannot open its file: %+v", p.name, answer)
	}
	return p
}

// tell sends an order. Its answer, if one ever comes, goes to then.
func (w *world) tell(p *process, o order, then func(event)) {
	o.Stamp, o.Elapsed, o.Skew = w.stamp(), w.elapsed, p.machine.skew
	p.waiting[o.Stamp] = then
	_ = p.orders.Encode(o) // if it has died, hear will say so
}

func ignore(event) {}

// ask waits for the answer to an order that does not need the clock to move.
func (w *world) ask(p *process, o order) event {
	var answer *event
	if p.running() {
		w.tell(p, o, func(e event) { answer = &e })
	}
	for answer == nil && p.running() && (!p.held || o.Do == "tick" || o.Do == "disarm") {
		w.hear()
	}
	if answer == nil {
		return event{Err: "a fault is in the way"}
	}
	return *answer
}

// hear waits for one message, and acts on it.
func (w *world) hear() {
	var m message
	select {
	case m = <-w.messages:
	case <-time.After(backstop):
		w.Fatal("no process has answered for ", backstop)
	}
	switch p := m.from; {
	case m.last:
		err := p.cmd.Wait()
		if p.gone = true; !p.killed {
			p.killed = true
			w.Errorf("%s died by itself: %v", p.name, err)
		}
	case m.Answers != 0:
		p.waiting[m.Answers](m.event)
		delete(p.waiting, m.Answers)
	case m.Sprung != 0:
		w.sprung[m.Sprung](p)
	case m.NoSpace != "":
		w.outOfSpace(p, m.NoSpace)
	default:
		p.record(m.event, w.stamp())
	}
}

func (p *process) record(e event, got history.Stamp) {
	s := p.sessions[e.Session]
	if s == nil {
		s = &history.Session{Name: p.name + "/" + e.Session, User: p.machine.user, Copy: p.copy}
		p.sessions[e.Session] = s
	}
	e.View.Got = got
	if s.Views = append(s.Views, e.View); e.Session == nestedSession {
		p.answer = e.Answer
	}
}

// kill does not wait, so it may be called while a message is being heard.
func (p *process) kill() {
	p.killed = true
	_ = p.cmd.Process.Kill() // it may be dead already
}

// bury kills processes, and hears them out.
func (w *world) bury(processes ...*process) {
	for _, p := range processes {
		for p.kill(); !p.gone; {
			w.hear()
		}
	}
}

func (w *world) freeze(p *process) {
	if !p.running() {
		return
	}
	p.frozen = true
	w.ok(p.cmd.Process.Signal(syscall.SIGSTOP))
	for {
		if _, err := syscall.Wait4(p.cmd.Process.Pid, nil, syscall.WUNTRACED, nil); err != syscall.EINTR {
			w.ok(err)
			return
		}
	}
}

// revive thaws the processes of m that are frozen, and replaces those that are dead.
func (w *world) revive(m *machine) {
	for _, p := range m.processes {
		if p != nil && p.frozen && !p.killed {
			w.tell(p, order{Do: "tick"}, ignore) // so that it wakes to the present time
			w.ok(p.cmd.Process.Signal(syscall.SIGCONT))
			p.frozen = false
		}
	}
	for _, p := range m.processes {
		if p != nil && p.killed {
			w.bury(p)
		}
	}
	for i, p := range m.processes {
		if p == nil || p.killed {
			m.processes[i] = w.spawn(m)
		}
	}
}
