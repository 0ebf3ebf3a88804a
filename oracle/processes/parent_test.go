package processes

import (
	"cmp"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

// A world is a server and a cache file. Each round sets the first rows to its number in
// one transaction, so a result that mixes rounds is torn.
type world struct {
	*testing.T
	server         *electrictest.Server
	path           string
	changing, last int
}

func newWorld(t *testing.T, rows, changing int) *world {
	w := &world{T: t, path: enginetest.Path(t), changing: changing}
	var err error
	w.server, err = electrictest.Start(electrictest.Options{ChunkBytes: 4 << 10})
	w.ok(err)
	t.Cleanup(w.server.Close)
	w.ok(w.server.CreateTable("items", "id int8 primary key, round int8"))
	_, err = w.server.Transact(func(tx *electrictest.Tx) {
		for id := range rows {
			tx.Insert("items", electrictest.Row{"id": id, "round": 0})
		}
	})
	w.ok(err)
	return w
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) round() (transaction uint64) {
	w.last++
	transaction, err := w.server.Transact(func(tx *electrictest.Tx) {
		for id := range w.changing {
			tx.Update("items", electrictest.Row{"round": w.last}, id)
		}
	})
	w.ok(err)
	return transaction
}

func (w *world) awaitConnections(n int) {
	w.Helper()
	w.ok(w.server.Await(enginetest.Context(w), func(s electrictest.Stats) bool { return s.Live == n }))
}

// whole returns the one round that n rows are of.
func (w *world) whole(rows []item, n int) int {
	w.Helper()
	if len(rows) != n {
		w.Fatalf("a result has %d rows, want %d", len(rows), n)
	}
	for _, row := range rows {
		if row.Round != rows[0].Round {
			w.Fatalf("a result is torn: %v beside %v", row, rows[0])
		}
	}
	return rows[0].Round
}

type process struct {
	*world
	*processtest.Child[order, answer]
	watched, shown int
}

func (w *world) spawn() *process {
	child, err := processtest.Start[order, answer]("client")
	w.ok(err)
	p := &process{world: w, Child: child, shown: -1}
	w.Cleanup(func() { p.kill() })
	return p
}

func (p *process) kill() []answer {
	unread, err := p.Kill()
	p.ok(err)
	return unread
}

func (p *process) send(o order) {
	o.Path, o.Lease, o.Lifetime = cmp.Or(o.Path, p.path), cmp.Or(o.Lease, time.Hour), cmp.Or(o.Lifetime, time.Hour)
	p.ok(p.Send(o))
}

func (p *process) receive() answer {
	p.Helper()
	a, err := p.Receive()
	p.ok(err)
	return a
}

func (p *process) ask(o order) answer {
	p.Helper()
	p.send(o)
	return p.receive()
}

// watcher starts a process that watches the IDs from o.From up to o.To.
func (w *world) watcher(o order) *process {
	p := w.spawn()
	for _, o.Do = range []string{"open", "watch"} {
		p.ask(o)
	}
	p.watched = o.To - o.From
	return p
}

// converge reads each process's results up to the last round. None may be empty, torn or old.
func converge(processes ...*process) {
	for _, p := range processes {
		p.Helper()
		for p.shown < p.last {
			round := p.whole(p.ask(order{Do: "next"}).Rows, p.watched)
			if round <= p.shown {
				p.Fatalf("round %d was shown after round %d", round, p.shown)
			}
			p.shown = round
		}
	}
}
