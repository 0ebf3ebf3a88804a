//go:build linux || darwin

package faults

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/oracle/internal/history"
)

const (
	// pace is the pause between two looks at the processes. No verdict depends on it.
	pace     = 3 * time.Millisecond
	backstop = 3 * time.Minute
	// A wait is in vain once this much time has passed, on the injected clock and on the real one.
	patience, realPatience = 15 * time.Minute, 10 * time.Second
	// longestTick is too short to be taken for a jump of the clock.
	longestTick = 2 * time.Second
)

// A world is a server, its clients, and the evidence so far. It is for one goroutine.
type world struct {
	testing.TB
	dir     string
	network *network
	server  *machine
	caches  []*machine // the last only reads
	spawned []*process

	onDemand bool
	zero     bool   // the clients speak Zero's protocol
	postgres string // the URL of the authority's store, unless that is its machine's file

	stamps   atomic.Int64
	messages chan message
	elapsed  time.Duration
	hidden   map[string]string
	writing  map[int]*process // the transactions whose call has not returned

	evidence history.History
	injector
}

func newWorld(t testing.TB) *world {
	w := &world{TB: t, dir: t.TempDir(), messages: make(chan message), writing: map[int]*process{}}
	w.sprung, w.tmpfs = map[history.Stamp]func(*process){}, map[*machine]bool{}
	w.evidence.Txns = map[int]history.Txn{}
	w.evidence.Authority.Policies = []history.Policy{{Set: w.stamp(), InForce: w.stamp()}}
	w.server = w.machine("server", "", 1)
	w.network = newNetwork(filepath.Join(w.dir, "socket"), w.stamp)
	return w
}

func (w *world) machine(name, user string, processes int) *machine {
	return &machine{name: name, user: user, dir: w.dir, processes: make([]*process, processes)}
}

// start comes once the machines have their disks, so that its cleanup runs before theirs.
func (w *world) start() {
	w.Cleanup(func() {
		w.bury(w.spawned...)
		w.releaseSnares()
		w.network.Close()
	})
	w.revive(w.server)
	for _, m := range w.caches {
		w.revive(m)
	}
}

func (w *world) ok(err error) {
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) stamp() history.Stamp { return history.Stamp(w.stamps.Add(1)) }

func (w *world) running() []*process {
	return slices.DeleteFunc(slices.Clone(w.spawned), func(p *process) bool { return !p.running() })
}

// look gives every process the time, and reports whether anything has happened since the last look.
func (w *world) look() (busy bool) {
	time.Sleep(pace)
	for _, p := range w.running() {
		busy = w.ask(p, order{Do: "tick"}).Busy || busy
	}
	w.noticeSnares()
	held := w.server.processes[0].held
	return w.network.busy() && !held || busy
}

// rest lets the processes do what they can with the clock standing still.
func (w *world) rest() {
	for looks, quiet := 0, 0; quiet < 2 && looks < 200; looks++ {
		if quiet++; w.look() {
			quiet = 0
		}
	}
}

// A stall ends a run that has waited in vain.
type stall string

// await moves the clock, whenever nothing is happening, until done. Every few ticks it calls
// nudge, if that is given.
func (w *world) await(what string, done func() bool, nudge func()) {
	from, began := w.elapsed, time.Now()
	for tick, ticks, looks := longestTick/8, 0, 0; !done(); {
		if looks++; w.look() && looks < 50 {
			continue
		}
		if w.elapsed-from > patience && time.Since(began) > realPatience || time.Since(began) > backstop {
			panic(stall(what))
		}
		if ticks++; nudge != nil && ticks%8 == 1 && ticks < 400 {
			nudge()
		}
		w.elapsed, tick, looks = w.elapsed+tick, min(2*tick, longestTick), 0
	}
}

// submit makes a transaction on m, if it has a process for that. It does not wait.
func (w *world) submit(m *machine, wr write) (id int) {
	running := m.running()
	if len(running) == 0 {
		return 0
	}
	wr.ID = len(w.evidence.Txns) + 1
	p := running[wr.ID%len(running)]
	txn := history.Txn{Append: wr.Append, Delete: wr.Delete, Refuse: wr.Refuse, Earliest: w.stamp()}
	if m != w.server {
		txn.Copy = p.copy
	}
	w.evidence.Txns[wr.ID], w.writing[wr.ID] = txn, p
	w.tell(p, order{Do: "write", Write: wr}, func(e event) {
		txn := w.evidence.Txns[wr.ID]
		if txn.Failed = e.Undone; e.Err == "" {
			txn.Stored = w.stamp()
		}
		w.evidence.Txns[wr.ID] = txn
		delete(w.writing, wr.ID)
	})
	return wr.ID
}

// readDirectly adds a snapshot of the authority to the evidence, if no fault is in the way.
func (w *world) readDirectly() (r history.Read, ok bool) {
	asked := w.stamp()
	e := w.ask(w.server.processes[0], order{Do: "read"})
	if e.Read.Asked, e.Read.Got = asked, w.stamp(); e.Err == "" {
		w.evidence.Authority.Reads = append(w.evidence.Authority.Reads, e.Read)
	}
	return e.Read, e.Err == ""
}

func (w *world) readEverything() {
	for _, p := range w.running() {
		if p.machine != w.server {
			w.tell(p, order{Do: "read"}, ignore)
		}
	}
	w.readDirectly()
}

// permit replaces the permission function. A server that is down gets it as it starts.
func (w *world) permit(hidden map[string]string) {
	policy := history.Policy{Set: w.stamp(), Hidden: hidden}
	w.hidden = hidden
	w.ask(w.server.processes[0], order{Do: "permit", Hidden: hidden})
	policy.InForce = w.stamp()
	w.evidence.Authority.Policies = append(w.evidence.Authority.Policies, policy)
}

// drained reports whether every call on m has returned, and its outbox has been confirmed.
func (w *world) drained(m *machine) bool {
	for _, p := range w.writing {
		if p.machine == m && p.running() {
			return false
		}
	}
	if running := m.running(); m != w.server && len(running) > 0 {
		e := w.ask(running[0], order{Do: "status"})
		return e.Err == "" && e.Unconfirmed == 0
	}
	return true
}

// converge ends writes and faults, commits a marker, and waits until every result holds it.
func (w *world) converge() {
	w.heal()
	for _, m := range append([]*machine{w.server}, w.caches...) {
		w.await("the outbox of "+m.name, func() bool { return w.drained(m) }, nil)
	}
	w.await("requests that were on their way", func() bool { return w.network.inFlight.Load() == 0 }, nil)

	marker := history.Marker{Txn: w.commitMarker()}
	brandNew := w.machine(fmt.Sprint("new", len(w.evidence.Markers), "-"), w.caches[len(w.caches)-1].user, 1)
	w.revive(brandNew)
	traces := map[string]map[string]string{} // by user
	for _, m := range append(slices.Clone(w.caches), brandNew) {
		for _, p := range m.processes {
			for _, session := range []string{flatSession, nestedSession} {
				rows := w.awaitMarker(p, session, marker.Txn)
				marker.Results = append(marker.Results, history.Result{Session: p.name + "/" + session, User: m.user, New: m == brandNew, Rows: rows})
				if traces[m.user] == nil {
					traces[m.user] = map[string]string{"the model": nestedAnswer(rows)}
				}
			}
			traces[m.user][p.name] = p.answer
			w.readFor(p)
		}
	}
	w.bury(brandNew.processes...)
	var ok bool
	if marker.Read, ok = w.readDirectly(); !ok {
		panic(stall("a direct read"))
	}
	w.evidence.Markers = append(w.evidence.Markers, marker)
	for user, answers := range traces {
		w.evidence.Traces = append(w.evidence.Traces, history.Trace{Query: "the nested query of " + user, Answers: answers})
	}
}

// commitMarker holds the marker's commit back until the clients are at rest. Whatever tells of
// it too early is then seen, or leaves them waiting for a poke that has come and gone.
func (w *world) commitMarker() (id int) {
	server, hold := w.server.processes[0], trap{ID: w.stamp(), At: "server-write-commit", Hold: true}
	w.sprung[hold.ID] = func(p *process) { p.held = true }
	w.ask(server, order{Do: "arm", Trap: hold})
	id = w.submit(w.server, write{Append: []string{markerKey}})
	w.await("the marker to reach its commit", func() bool { return server.held }, nil)
	w.rest()
	txn := w.evidence.Txns[id]
	txn.Earliest = w.stamp()
	w.evidence.Txns[id] = txn
	w.ask(server, order{Do: "disarm", Trap: hold})
	server.held = false
	w.await("the marker to commit", func() bool { return w.evidence.Txns[id].Stored != 0 }, nil)
	return id
}

func (w *world) awaitMarker(p *process, session string, id int) (rows history.Rows) {
	w.await(fmt.Sprintf("the marker %d to reach %s/%s", id, p.name, session), func() bool {
		if s := p.sessions[session]; s != nil {
			if i := slices.IndexFunc(s.Views, func(v history.View) bool { return slices.Contains(v.Rows[markerKey], id) }); i >= 0 {
				rows = s.Views[i].Rows
			}
		}
		return rows != nil
	}, nil)
	return rows
}

// readFor insists on the reads that a fault may excuse: the outbox, and rows with their cookie.
func (w *world) readFor(p *process) {
	var done bool
	var read func()
	read = func() {
		w.tell(p, order{Do: "read"}, func(e event) {
			if done = e.Err == ""; !done {
				read()
			}
		})
	}
	read()
	w.await("a read by "+p.name, func() bool { return done }, nil)
}

// record runs play, and returns the evidence. That ends with a direct read of a server that
// has been killed and started again.
func (w *world) record(play func()) history.History {
	w.noteStall(play)
	for _, p := range w.spawned {
		p.kill()
	}
	w.bury(w.spawned...)
	w.caches = nil
	w.heal()
	w.network.Close()
	if _, ok := w.readDirectly(); !ok {
		w.Fatal("the authority cannot be read")
	}
	h := w.evidence
	h.Authority.Pushes, h.Authority.Pulls = w.network.pushes, w.network.pulls
	for _, p := range w.spawned {
		for _, name := range []string{flatSession, nestedSession, readSession} {
			if s := p.sessions[name]; s != nil {
				h.Sessions = append(h.Sessions, *s)
			}
		}
	}
	for _, f := range w.log {
		h.Faults = append(h.Faults, f.Fault)
	}
	return h
}

func (w *world) noteStall(play func()) {
	defer func() {
		switch what := recover().(type) {
		case nil:
		case stall:
			w.evidence.Markers = append(w.evidence.Markers, history.Marker{Stalled: string(what)})
			for _, p := range w.running() {
				if p.machine != w.server {
					w.Logf("%s is %s", p.name, w.ask(p, order{Do: "status"}).Answer)
				}
			}
		default:
			panic(what)
		}
	}()
	play()
}
