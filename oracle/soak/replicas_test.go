//go:build linux

package soak

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/oracle/campaign"
)

const (
	replicaCount = 3
	writerCount  = 6
	// In a bout each writer does this many operations, and one replica is killed.
	boutOperations = 12
	// Writers then move on to new keys, which keeps records short and leaves many to read at the end.
	boutsPerKey = 3
)

type cluster struct {
	*soak
	database string
	replicas []*replica
	outcomes []Outcome
	lastID   atomic.Int64
}

func TestReplicaSoak(t *testing.T) {
	// On a slow machine the usual timeouts would fail writes that are only waiting their turn.
	c := &cluster{database: pgtest.URL(t) + "&lock_timeout=0&idle_in_transaction_session_timeout=0"}
	c.soak = newSoak(t, func() (pids []int) {
		for _, r := range c.replicas {
			pids = append(pids, r.PID())
		}
		return pids
	})
	for range replicaCount {
		c.addReplica()
	}
	bouts := racetest.Size(12, 3)
	missed := c.drive(bouts, []string{"conflicts", "deletes that lost", "deletes", "recreates", "writes cut off"}, c.bout)

	reads := c.finalReads()
	c.countLanded(reads)
	violations := Check(c.outcomes, reads)
	for i, v := range violations {
		if i < 3 || v.Law != violations[i-3].Law { // the first few of each
			t.Error(&v)
		}
	}
	c.counts["violations"] = len(violations)
	c.report(missed)
}

func (c *cluster) addReplica() {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	c.ok(err)
	defer listener.Close()
	r := &replica{url: "http://" + listener.Addr().String()}
	r.listener, err = listener.File()
	c.ok(err)
	c.Cleanup(func() {
		if r.listener.Close(); r.Child != nil {
			_, _ = r.Kill() // it owes no answer
		}
	})
	c.ok(r.start(c.database))
	c.replicas = append(c.replicas, r)
}

func (r *replica) start(database string) error {
	r.client.Store(&http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: writerCount}})
	child, err := processtest.Start[string, bool]("replica", r.listener)
	if err == nil {
		r.Child = child
		_, err = r.Ask(database)
	}
	return err
}

func (r *replica) restart(database string) error {
	r.phase.Add(1)
	defer r.phase.Add(1)
	if _, err := r.Kill(); err != nil {
		return err
	}
	return r.start(database)
}

// bout races the writers, and restarts a replica after a random one of their writes.
func (c *cluster) bout(n int) {
	var group errgroup.Group
	var writes atomic.Int64
	victim, moment := c.replicas[c.random.IntN(replicaCount)], 1+c.random.Int64N(writerCount*boutOperations)
	wrote := func() {
		if writes.Add(1) == moment {
			c.counts["kills"]++
			group.Go(func() error { return victim.restart(c.database) })
		}
	}
	writers := make([]*writer, writerCount)
	for i := range writers {
		writers[i] = &writer{cluster: c, choices: rand.New(rand.NewPCG(c.random.Uint64(), 0)), era: n / boutsPerKey, wrote: wrote}
		group.Go(writers[i].work)
	}
	if err := group.Wait(); errors.Is(err, context.DeadlineExceeded) {
		c.Error(campaign.Violated("Progress", "a writer hung: %v", err))
	} else if err != nil {
		c.Error(err)
	}
	for _, w := range writers {
		c.outcomes = append(c.outcomes, w.log...)
		c.counts["recreates"] += w.recreates
		for _, o := range w.log {
			c.count(o)
		}
	}
}

func (c *cluster) count(o Outcome) {
	c.counts[map[Result]string{Committed: "commits", Conflict: "conflicts", Unknown: "writes cut off", Hung: "writes that hung"}[o.Result]]++
	if o.Delete && o.Result == Committed {
		c.counts["deletes"]++
	} else if o.Delete && o.Result == Conflict {
		c.counts["deletes that lost"]++
	}
}

// countLanded counts the kills that fell between a commit and its answer, as far as that shows.
func (c *cluster) countLanded(reads []Read) {
	final := map[string][]int64{}
	for _, r := range reads {
		final[r.Key] = r.Raw.IDs
	}
	c.counts["keys"] = len(final)
	for _, o := range c.outcomes {
		if o.Result == Unknown && slices.Contains(final[o.Key], o.ID) {
			c.counts["writes cut off that had committed"]++
		}
	}
}

func (c *cluster) finalReads() (reads []Read) {
	// A killed replica's last commit may still be on its way, and one more write waits for it.
	last, err := c.replicas[0].write(doors[0], Outcome{ID: c.lastID.Add(1), Kind: Unique, Key: "last"}, nil)
	c.ok(err)
	c.outcomes = append(c.outcomes, last)
	keys := map[string]bool{}
	for _, o := range c.outcomes {
		keys[o.Key] = true
	}
	for some := range slices.Chunk(slices.Sorted(maps.Keys(keys)), 4) {
		var group errgroup.Group
		found := make([]Read, len(some)*replicaCount)
		for i := range found {
			found[i] = Read{Replica: i % replicaCount, Key: some[i/replicaCount]}
			group.Go(func() error { return c.fill(&found[i]) })
		}
		c.ok(group.Wait())
		reads = append(reads, found...)
		c.pace()
	}
	return reads
}

func (c *cluster) fill(read *Read) (err error) {
	r, door := c.replicas[read.Replica], doors[read.Replica%len(doors)]
	if read.Normal, err = r.read(door, read.Key, false); err == nil {
		read.Raw, err = r.read(door, read.Key, true)
	}
	return err
}

// A writer sends each request to a random door of a random replica.
type writer struct {
	cluster   *cluster
	choices   *rand.Rand
	era       int
	wrote     func()
	log       []Outcome
	recreates int
}

func (w *writer) work() error {
	for range boutOperations {
		operation := []func() error{w.unique, w.contended, w.contended, w.contended, w.lifecycle, w.lifecycle, w.lifecycle, w.lifecycle}
		if err := operation[w.choices.IntN(len(operation))](); err != nil && !errors.Is(err, errKilled) {
			return err
		}
	}
	return nil
}

func (w *writer) pick() (*replica, string) {
	return w.cluster.replicas[w.choices.IntN(replicaCount)], doors[w.choices.IntN(len(doors))]
}

// begin starts an operation on one of the two keys of a kind that all writers are using.
func (w *writer) begin(kind Kind, prefix string) Outcome {
	return Outcome{ID: w.cluster.lastID.Add(1), Kind: kind, Key: fmt.Sprintf("%s-%d-%d", prefix, w.era, w.choices.IntN(2))}
}

func (w *writer) read(key string) (Record, error) {
	r, door := w.pick()
	return r.read(door, key, true)
}

func (w *writer) write(o Outcome, before []int64) (Outcome, error) {
	r, door := w.pick()
	o, err := r.write(door, o, before)
	w.log = append(w.log, o)
	w.wrote()
	return o, err
}

func (w *writer) contended() error {
	o := w.begin(Contended, "contended")
	// Each conflict is another's commit, and a bout has only so many.
	for range writerCount * boutOperations {
		old, err := w.read(o.Key)
		if err != nil {
			return err
		}
		o.Base = old.Revision
		if done, err := w.write(o, old.IDs); done.Result != Conflict {
			return err
		}
	}
	return campaign.Violated("Progress", "operation %d on %s met more conflicts than there were writes", o.ID, o.Key)
}

func (w *writer) unique() error {
	id := w.cluster.lastID.Add(1)
	o, err := w.write(Outcome{ID: id, Kind: Unique, Key: fmt.Sprint("unique-", id)}, nil)
	if o.Result == Committed && w.choices.IntN(3) == 0 {
		o, err = w.write(Outcome{ID: w.cluster.lastID.Add(1), Kind: Unique, Key: o.Key, Delete: true, Base: o.Revision}, nil)
	}
	if o.Result == Conflict {
		return campaign.Violated("NoLostWrite", "%s is not at revision %d, where its only writer left it", o.Key, o.Base)
	}
	return err
}

func (w *writer) lifecycle() error {
	o := w.begin(Lifecycle, "lifecycle")
	old, err := w.read(o.Key)
	if err != nil {
		return err
	}
	o.Base, o.Delete = old.Revision, old.IDs != nil && w.choices.IntN(2) == 0
	if o, err = w.write(o, nil); old.Deleted && o.Result == Committed {
		w.recreates++
	}
	return err
}
