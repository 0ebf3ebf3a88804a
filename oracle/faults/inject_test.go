//go:build linux || darwin

package faults

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/oracle/internal/history"
)

// A fault is what goes wrong, and where.
type fault struct {
	Kind  string
	At    string
	After bool `json:",omitempty"` // for a commit or a request
}

func (f fault) String() string {
	switch {
	case f.After:
		return f.Kind + " after " + f.At
	case f.onNetwork() || strings.HasSuffix(f.At, "-commit"):
		return f.Kind + " before " + f.At
	}
	return f.Kind + " " + f.At
}

func (f fault) onNetwork() bool { return f.At == "push" || f.At == "pull" }
func (f fault) onServer() bool  { return strings.HasPrefix(f.At, "server") }

// points are where a trap can be set. Renaming a table or a column that one names fails the lane
// that uses it, since its fault no longer strikes.
func points() map[string]point {
	commit := func(request string, follows ...kind) point { return point{request, sqltap.Statement.Commits, follows} }
	inserts := func(table string) kind { return func(s sqltap.Statement) bool { return s.Inserts(table) } }
	sets := func(table, column string) kind {
		return func(s sqltap.Statement) bool { return s.Updates(table, column) }
	}
	return map[string]point{
		"enqueue-commit": commit("", inserts("mutations")),
		"attempt-commit": commit("", sets("mutations", "attempted")),
		"accept-commit":  commit("", sets("mutations", "accepted_at")),
		"patch-commit":   commit("", inserts("changes"), sets("positions", "token")),
		"statement":      {},

		"server-push-commit":    commit("push", inserts("journal")),
		"server-pull-commit":    commit("pull"), // only a client's first pull writes
		"server-row-commit":     commit("row", inserts("claimcache_rows")),
		"server-write-commit":   commit("write"),
		"server-push-statement": {request: "push"},
		"server-pull-statement": {request: "pull"},
		"server-rollback":       {request: "push", statement: sqltap.Statement.RollsBackToSavepoint},
	}
}

// An injector is the part of a world that knows of faults.
type injector struct {
	step    int
	began   []moment // each step
	log     []*injection
	outages []outage
	sprung  map[history.Stamp]func(*process) // by trap
	tmpfs   map[*machine]bool
}

type moment struct {
	stamp   history.Stamp
	elapsed time.Duration
}

// An injection is one use of a fault.
type injection struct {
	history.Fault
	fault
	on       *machine
	n        int
	lasts    int  // steps
	waits    bool // for a statement, a request or a write
	snare    *snare
	withdraw func()
	again    func() // renews a fault that has not struck
}

// An outage lasts from when a fault strikes until the start of some later step.
type outage struct {
	*injection
	until int
	end   func()
}

// ofProcesses tells an outage of a machine from one of its link.
func (o outage) ofProcesses() bool { return !o.onNetwork() && o.At != "link" }

func (w *world) note(in *injection, at *history.Stamp, what string) {
	if *at == 0 {
		*at = w.stamp()
	}
	w.Logf("%4d, at %v: %s: %s", *at, w.elapsed, in.Name, what)
}

func (w *world) strike(in *injection, detail string) { w.note(in, &in.Struck, "struck"+detail) }

// begin starts an outage. Those of one machine's processes end together, since a process
// cannot start on a full disk or beside a frozen writer.
func (w *world) begin(in *injection, end func()) {
	o := outage{in, w.step + 1 + in.lasts, end}
	together := func(other outage) bool { return other.on == o.on && other.ofProcesses() == o.ofProcesses() }
	for _, other := range w.outages {
		if together(other) {
			o.until = max(o.until, other.until)
		}
	}
	w.outages = append(w.outages, o)
	for i, other := range w.outages {
		if together(other) {
			w.outages[i].until = o.until
		}
	}
}

func (w *world) endOutages(step int) {
	var over []outage
	w.outages = slices.DeleteFunc(w.outages, func(o outage) bool {
		if o.until <= step {
			over = append(over, o)
		}
		return o.until <= step
	})
	for _, o := range over {
		o.end()
	}
	for _, m := range append([]*machine{w.server}, w.caches...) {
		if w.sound(m) {
			w.revive(m)
		}
	}
	for _, o := range over {
		w.note(o.injection, &o.Ended, "the outage ended")
	}
}

// heal withdraws the faults that have not struck, and ends every outage.
func (w *world) heal() {
	for pass := 0; pass < 2 || len(w.outages) > 0; pass++ { // a process that was frozen still has its traps
		for _, in := range w.log {
			in.withdraw()
		}
		w.noticeSnares()
		w.endOutages(math.MaxInt)
	}
	for _, in := range w.log {
		if in.Struck == 0 && in.Withdrawn == 0 {
			w.note(in, &in.Withdrawn, "withdrawn")
		}
	}
}

// sound reports whether m's processes and disk are free of outages.
func (w *world) sound(m *machine) bool {
	return !slices.ContainsFunc(w.outages, func(o outage) bool { return o.on == m && o.ofProcesses() })
}

// set prepares a fault. One that needs no statement or request to wait for strikes in fire.
func (w *world) set(f fault, cache *machine, n, lasts int) *injection {
	in := &injection{fault: f, on: cache, n: n, lasts: lasts, withdraw: func() {}, again: func() {}}
	if f.onServer() {
		in.on = w.server
	}
	in.Name, w.log = fmt.Sprintf("%v (%s)", f, in.on.name), append(w.log, in)
	w.note(in, &in.Set, "set")
	if at, ok := points()[f.At]; ok {
		in.waits = w.sound(in.on)
		w.setTrap(in, at)
	} else if f.onNetwork() {
		in.waits = true
		w.setSnare(in)
	}
	return in
}

func (w *world) setTrap(in *injection, at point) {
	t := trap{ID: in.Set, At: in.At, After: in.After, Hold: in.Kind != "fail"}
	if at.statement == nil {
		t.Skip = in.n
	}
	armed := in.on.running()
	in.withdraw = func() {
		armed = slices.DeleteFunc(armed, func(p *process) bool { return w.ask(p, order{Do: "disarm", Trap: t}).Err == "" })
	}
	w.sprung[t.ID] = func(p *process) {
		w.strike(in, " "+p.name)
		switch in.Kind {
		case "kill":
			p.kill()
			w.begin(in, func() {})
		case "stop":
			w.freeze(p)
			w.begin(in, func() {})
		}
		for _, peer := range armed { // a frozen one goes on when it wakes
			w.tell(peer, order{Do: "disarm", Trap: t}, ignore)
		}
	}
	for _, p := range armed {
		w.ask(p, order{Do: "arm", Trap: t})
	}
}

func (w *world) setSnare(in *injection) {
	in.snare = &snare{fault: in.fault, n: in.n}
	in.snare.held, in.snare.release = context.WithCancel(context.Background())
	w.network.with(in.on.name, func(l *link) { l.snares = append(l.snares, in.snare) })
	in.withdraw = func() {
		w.network.with(in.on.name, func(l *link) { l.snares = nil })
	}
}

func (w *world) noticeSnares() {
	for _, in := range w.log {
		if in.snare == nil || in.Struck != 0 || in.snare.struck.Load() == 0 {
			continue
		}
		in.Struck = history.Stamp(in.snare.struck.Load())
		if w.strike(in, ""); in.Kind == "delay" {
			w.begin(in, in.snare.release)
		}
	}
}

// releaseSnares lets the network close after a run that was cut short.
func (w *world) releaseSnares() {
	for _, in := range w.log {
		if in.snare != nil {
			in.snare.release()
		}
	}
}

// fire makes a fault strike now, if it is of such a kind and nothing is in its way.
func (w *world) fire(in *injection) {
	m := in.on
	switch {
	case in.At == "link":
		w.network.with(m.name, func(l *link) { l.cut() })
		w.strike(in, "")
		w.begin(in, func() { w.network.with(m.name, (*link).connect) })
	case in.Kind == "advance" || in.Kind == "rewind":
		w.jump(in)
	case !w.sound(m):
	case in.Kind == "prune":
		w.prune(in)
	case in.Kind == "evict":
		w.evict(m)
		w.strike(in, "")
	case in.onDisk():
		w.fill(in)
	case in.At == "server":
		m.processes[0].kill()
		w.strike(in, "")
		w.begin(in, func() {})
	case in.At == "leader" || in.At == "follower":
		w.await("a "+in.At+" on "+m.name, func() bool { return !w.sound(m) || w.signal(in) }, nil)
	}
}

// signal kills or stops the leader or a follower, if there is one just now. It stops a process
// outside any write, by holding the lock meanwhile. Traps stop them inside.
func (w *world) signal(in *injection) (done bool) {
	var leader, follower *process
	for _, p := range in.on.running() {
		if e := w.ask(p, order{Do: "status"}); e.Leader {
			leader = p
		} else if e.Err == "" {
			follower = p
		}
	}
	victim := map[string]*process{"leader": leader, "follower": follower}[in.At]
	if leader == nil || !victim.running() {
		return false
	}
	if in.Kind == "kill" {
		victim.kill()
	} else {
		db, err := sql.Open("sqlite", in.on.path()+"?_txlock=immediate")
		w.ok(err)
		defer db.Close()
		tx, err := db.Begin()
		if err != nil {
			return false // it is busy
		}
		w.freeze(victim)
		w.ok(tx.Rollback())
	}
	w.strike(in, " "+victim.name)
	w.begin(in, func() {})
	return true
}

func (w *world) evict(m *machine) {
	w.bury(m.processes...)
	files, err := filepath.Glob(m.path() + "*")
	w.ok(err)
	for _, file := range files {
		w.ok(os.RemoveAll(file))
	}
	w.evidence.Evicted = append(w.evidence.Evicted, m.copy())
	m.evictions++
	w.revive(m)
}

// jump moves one machine's wall clock past a lease, a claim's lifetime or the server's history.
func (w *world) jump(in *injection) {
	by := []time.Duration{time.Hour, 20 * time.Second, 8 * 24 * time.Hour}[in.n%3]
	if in.Kind == "rewind" {
		by = -by
	}
	if in.on.skew += by; in.on == w.server {
		w.evidence.Authority.Pruned = math.MaxInt64 // the age of history is anyone's guess from now on
	}
	w.strike(in, fmt.Sprint(" by ", by))
}

// prune forgets all history, or all from before the last few steps.
func (w *world) prune(in *injection) {
	from := moment{elapsed: w.elapsed}
	if in.At == "server-old-history" {
		from = w.began[max(0, w.step-1-in.n%3)]
	}
	e := w.ask(w.server.processes[0], order{Do: "prune", Age: w.elapsed - from.elapsed})
	w.evidence.Authority.Pruned = max(w.evidence.Authority.Pruned, cmp.Or(from.stamp, w.stamp()))
	if e.Err == "" {
		w.strike(in, "")
	}
}
