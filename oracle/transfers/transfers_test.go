package transfers

import (
	"cmp"
	"database/sql"
	"errors"
	"flag"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

var total = flag.Int("transfers", 600, "how many transfers the processes make between them")

const (
	perOrder  = 20
	killEvery = 8  // orders
	loseEvery = 25 // replies
)

// A bank is the server, with what the processes have been told.
type bank struct {
	*authority.Server
	url      string
	refusing atomic.Bool // pushes
	requests atomic.Int64
	lost     atomic.Int64
	arrivals chan struct{}

	mu           sync.Mutex
	next         int
	acknowledged []int // the IDs of the transfers whose Mutate is known to have returned
}

func (b *bank) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case b.arrivals <- struct{}{}:
	default:
	}
	switch {
	case r.Method != http.MethodPost:
	case b.refusing.Load() && strings.HasSuffix(r.URL.Path, "push"):
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	case b.requests.Add(1)%loseEvery == 0:
		b.Server.ServeHTTP(httptest.NewRecorder(), r)
		b.lost.Add(1)
		panic(http.ErrAbortHandler)
	}
	b.Server.ServeHTTP(w, r)
}

func openBank(t *testing.T) *bank {
	server, err := authority.Open(t.Context(), authority.SQLite(filepath.Join(t.TempDir(), "server.db")), authority.Config{
		Authenticate: authority.Anonymous, Mutators: []mutate.Mutator{transfer}, Default: authority.Tables("bank", "receipts"),
	})
	check(t, err)
	t.Cleanup(func() { check(t, server.Close()) })
	check(t, server.Write(t.Context(), func(tx *authority.Tx) (err error) {
		for i := range accounts {
			err = errors.Join(err, tx.Put(t.Context(), "bank", strconv.Itoa(i), row{strconv.Itoa(i), opening}))
		}
		return err
	}))
	b := &bank{Server: server, arrivals: make(chan struct{})}
	listener := httptest.NewServer(b)
	t.Cleanup(listener.Close)
	b.url = listener.URL
	return b
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// take returns the next transfers to make, until enough have been acknowledged.
func (b *bank) take() (o order, more bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.next += perOrder
	return order{First: b.next, Count: perOrder}, len(b.acknowledged) < *total
}

func (b *bank) acknowledge(o order) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id := range o.Count {
		b.acknowledged = append(b.acknowledged, o.First+id)
	}
}

// A teller is one process after another on a file.
type teller struct {
	bank  *bank
	path  string
	child *processtest.Child[order, answer]
	last  answer
	kills int
}

func (p *teller) start() (err error) {
	p.child, err = processtest.Start[order, answer]("teller")
	if err != nil {
		return err
	}
	return p.ask(order{Path: p.path, URL: p.bank.url, Floor: p.last.Counter})
}

func (p *teller) ask(o order) (err error) {
	p.last, err = p.child.Ask(o)
	if err == nil {
		p.bank.acknowledge(o)
	}
	return err
}

func (p *teller) work(random *rand.Rand) error {
	for n := 1; ; n++ {
		o, more := p.bank.take()
		if !more {
			return nil
		}
		step := p.ask
		if n%killEvery == 3 {
			step = func(o order) error { return p.killAmid(o, random.IntN(3)) }
		}
		if err := step(o); err != nil {
			return err
		}
	}
}

// killAmid kills the process once it has an order and the server has had a few more requests.
func (p *teller) killAmid(o order, requests int) error {
	if err := p.child.Send(o); err != nil {
		return err
	}
	answered := make(chan error, 1)
	go func() {
		_, err := p.child.Receive()
		answered <- err
	}()
	for range requests {
		select {
		case <-p.bank.arrivals:
		case err := <-answered:
			answered <- err
		}
	}
	_, err := p.child.Kill()
	if told := <-answered; told != nil && strings.Contains(told.Error(), "violated") {
		return told
	}
	p.kills++
	return cmp.Or(err, p.start())
}

func TestTransfersOnTwoCopiesOfAFile(t *testing.T) {
	b, dir := openBank(t), t.TempDir()
	original, copied := filepath.Join(dir, "original.db"), filepath.Join(dir, "copy.db")
	tellers := []*teller{{bank: b, path: original}, {bank: b, path: original}, {bank: b, path: copied}}
	t.Cleanup(func() {
		for _, p := range tellers {
			if p.child != nil {
				_, _ = p.child.Kill() // its answers have been judged
			}
		}
	})

	// The copy is made while the first process has transfers pending, and goes on making more.
	b.refusing.Store(true)
	first, _ := b.take()
	check(t, tellers[0].start())
	check(t, tellers[0].ask(first))
	file, err := sql.Open("sqlite", original+"?_pragma=busy_timeout(60000)")
	check(t, err)
	_, err = file.ExecContext(t.Context(), `VACUUM INTO ?`, copied)
	check(t, errors.Join(err, file.Close()))
	b.refusing.Store(false)
	check(t, tellers[1].start())
	check(t, tellers[2].start())

	var working errgroup.Group
	for i, p := range tellers {
		working.Go(func() error { return p.work(rand.New(rand.NewPCG(uint64(i), 1))) })
	}
	check(t, working.Wait())
	for _, p := range slices.Concat(tellers, tellers) { // the second round has the first's last writes
		check(t, p.ask(order{Drain: true}))
	}

	applied := b.judge(t)
	kills := 0
	for _, p := range tellers {
		kills += p.kills
		if p.last.Counter != applied {
			t.Errorf("a process ends with the counter at %d, and the server with %d", p.last.Counter, applied)
		}
	}
	t.Logf("%d transfers acknowledged and %d applied, with %d kills and %d lost replies", len(b.acknowledged), applied, kills, b.lost.Load())
	if kills == 0 || b.lost.Load() == 0 {
		t.Error("the faults were not reached")
	}
}

// judge checks the server's receipts, and returns how many transfers it has applied.
func (b *bank) judge(t *testing.T) int {
	var receipts []row
	check(t, b.Write(t.Context(), func(tx *authority.Tx) error { return tx.Find(t.Context(), query.All().From("receipts"), &receipts) }))
	times := map[string]int{}
	for _, r := range receipts {
		times[r.ID] = r.N
		if r.N != 1 {
			t.Errorf("law OutboxSurvives violated: transfer %s was applied %d times", r.ID, r.N)
		}
	}
	for _, id := range b.acknowledged {
		if times[strconv.Itoa(id)] == 0 {
			t.Errorf("law NoFalseConfirm violated: transfer %d has left its outbox, and was never applied", id)
		}
	}
	return len(receipts)
}
