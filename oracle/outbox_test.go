package oracle

// OutboxSurvives: an enqueued mutation survives rotation, reset, reclamation, restart and upgrade
// until it is seen in synced rows or refused, and is only ever sent under the scope that made it.
// ConfirmAfterApply: a wait for a confirmation ends only after the confirming commit is visible.
//
// An app writes while its pushes are held, and goes through upheavals. After each, its outbox and
// rows are compared with a list of what it wrote. Every history ends by connecting each scope.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestOutboxSurvives(t *testing.T) {
	var states []campaign.State
	for _, u := range upheavals {
		states = append(states, campaign.State{Name: string(u) + " with mutations pending", Min: 2})
	}
	verify(t, campaign.Property[[]upheaval]{
		Name: "outbox.survives",
		Seed: 5,
		Runs: 15,
		Fixed: [][]upheaval{
			{writesGood, rotates, rotates, writesBad, resets, writesGood, restarts},
			{writesGood, crashes, upgrades, writesGood, crashes},
			{writesGood, switchesUser, writesGood, connects, switchesUser},
			{writesBad, writesGood, losesReply, writesGood, upgrades, connects, restarts},
		},
		Generate: rapid.SliceOfN(rapid.SampledFrom(append([]upheaval{writesGood, writesGood}, upheavals...)), 4, 12),
		Reach:    campaign.Reach{Fixed: 4, States: states},
		Check:    checkOutbox,
	})
}

// Grammar

type upheaval string

const (
	writesGood   upheaval = "write"
	writesBad    upheaval = "write to be refused"
	rotates      upheaval = "rotation"
	resets       upheaval = "reset"
	restarts     upheaval = "restart"
	crashes      upheaval = "kill and reclamation"
	upgrades     upheaval = "upgrade" // to a new schema version, without the mutator
	switchesUser upheaval = "change of scope"
	losesReply   upheaval = "lost reply" // the server applies a push, and the app quits before it knows
	connects     upheaval = "connection"
)

var upheavals = []upheaval{writesGood, writesBad, rotates, resets, restarts, crashes, upgrades, switchesUser, losesReply, connects}

// Model

// A memo is a mutation's arguments, and the row that it adds.
type memo struct {
	N     int
	Scope string
	Bad   bool
}

// A diary is what the app has written in one scope. The server has answered a prefix of it.
type diary struct {
	memos    []memo
	answered int
}

func (d *diary) those(keep func(m memo, answered bool) bool) (memos []memo) {
	for i, m := range d.memos {
		if keep(m, i < d.answered) {
			memos = append(memos, m)
		}
	}
	return memos
}

// A standing is all that the app and the server have of one scope.
type standing struct{ Shown, Confirmed, Waiting, Refused, Received []memo }

func (d *diary) standing() standing {
	return standing{
		Shown:     d.those(func(m memo, answered bool) bool { return !answered || !m.Bad }),
		Confirmed: d.those(func(m memo, answered bool) bool { return answered && !m.Bad }),
		Waiting:   d.those(func(_ memo, answered bool) bool { return !answered }),
		Refused:   d.those(func(m memo, answered bool) bool { return answered && m.Bad }),
		Received:  d.those(func(_ memo, answered bool) bool { return answered }),
	}
}

// Comparison

func checkOutbox(t *campaign.T, history []upheaval) error {
	app := newMemoApp(newRig(t))
	diaries := map[string]*diary{"ann": {}, "bob": {}}
	for i, u := range slices.Concat(history, []upheaval{connects, switchesUser, connects}) {
		d := diaries[app.scope]
		if i < len(history) && d.answered < len(d.memos) {
			t.Visit(string(u) + " with mutations pending")
		}
		switch u {
		case writesGood, writesBad:
			d.memos = append(d.memos, memo{i, app.scope, u == writesBad})
			app.write(d.memos[len(d.memos)-1])
		case connects:
			if err := app.connect(); err != nil {
				return err
			}
			d.answered = len(d.memos)
		case losesReply:
			if d.answered < len(d.memos) {
				d.answered += app.loseReply() // how many fit in a push is the engine's choice
			}
		default:
			app.undergo(u)
		}
		if got, want := fmt.Sprintf("%+v", app.standing()), fmt.Sprintf("%+v", diaries[app.scope].standing()); got != want {
			return campaign.Violated("OutboxSurvives", "after step %d (%s), %s has\n\t%s, want\n\t%s", i, u, app.scope, got, want)
		}
	}
	return nil
}

// Driver

type memoApp struct {
	*rig
	servers map[string]*memoServer // by the scope that signs in to it
	scope   string
	version int
	ids     map[string]map[int64]memo // by scope, until they have been waited for
	process *process
	run     *cache.Run
}

func newMemoApp(r *rig) *memoApp {
	a := &memoApp{rig: r, scope: "ann", servers: map[string]*memoServer{}, ids: map[string]map[int64]memo{}}
	for _, scope := range []string{"ann", "bob"} {
		a.servers[scope], a.ids[scope] = &memoServer{last: map[string]int64{}, applied: make(chan int, 1)}, map[int64]memo{}
	}
	a.start(memoOffline)
	return a
}

func (a *memoApp) start(link memoLink) {
	if a.process == nil {
		a.process = a.open(nil)
	} else {
		do(a.run.Close())
	}
	a.run = must(a.process.Sync(a.ctx, collection, memoSource{a.servers[a.scope], link}, cache.Scope(a.scope), cache.SchemaVersion(a.version)))
	if link != memoMute {
		do(a.run.WaitSynced(a.ctx))
	}
}

func (a *memoApp) write(m memo) {
	add := mutate.Define(fmt.Sprint("add, as of version ", a.version), func(ctx context.Context, tx mutate.Tx, m memo) error {
		return tx.Insert(ctx, "", fmt.Sprint(m.N), m)
	})
	a.ids[a.scope][must(a.run.Mutate(a.ctx, add.With(m)))] = m
}

func (a *memoApp) undergo(u upheaval) {
	switch u {
	case resets:
		do(a.run.Resync(a.ctx))
		return
	case rotates:
		a.start(memoOffline) // a run that has just rotated would rest before it did so again
		before := must(a.run.Status(a.ctx)).PhysicalID
		a.servers[a.scope].changeFormat()
		if do(a.run.WaitFresh(a.ctx)); must(a.run.Status(a.ctx)).PhysicalID == before {
			panic("the run did not rotate")
		}
		return
	case crashes:
		a.process.kill()
		a.setClock(int(a.clock.Now().Add(25 * time.Hour).UnixMilli()))
		sweeper := a.open(nil)
		do(sweeper.Reclaim(a.ctx))
		sweeper.kill()
		a.process = nil
	case upgrades:
		a.version++
	case switchesUser:
		a.scope = map[string]string{"ann": "bob", "bob": "ann"}[a.scope]
	}
	a.start(memoOffline)
}

func (a *memoApp) loseReply() (applied int) {
	a.start(memoMute)
	applied = receive(a.rig, "a push", a.servers[a.scope].applied)
	a.start(memoOffline)
	return applied
}

func (a *memoApp) connect() error {
	a.start(memoOnline)
	for id, m := range a.ids[a.scope] {
		err := a.run.WaitConfirmed(a.ctx, id)
		_, refused := errors.AsType[*cache.RefusedError](err)
		switch {
		case errors.Is(err, cache.ErrNoMutation):
			return campaign.Violated("OutboxSurvives", "%v is gone: %v", m, err)
		case err != nil && !refused:
			return err
		case !refused && !slices.Contains(a.memos(cache.View[memo](a.run).Confirmed()), m):
			return campaign.Violated("ConfirmAfterApply", "the wait for %v ended before its row was confirmed", m)
		}
	}
	clear(a.ids[a.scope])
	a.start(memoOffline)
	return nil
}

func (a *memoApp) memos(from cache.Collection[memo]) []memo {
	return must(from.Find(a.ctx, query.All().OrderBy("N")))
}

func (a *memoApp) standing() standing {
	view := cache.View[memo](a.run)
	s := standing{Shown: a.memos(view), Confirmed: a.memos(view.Confirmed()), Received: a.servers[a.scope].log()}
	for _, entry := range must(a.process.Mutations(a.ctx, collection, cache.Scope(a.scope))) {
		var m memo
		if do(json.Unmarshal(entry.Args, &m)); entry.State == cache.Refused {
			s.Refused = append(s.Refused, m)
		} else {
			s.Waiting = append(s.Waiting, m)
		}
	}
	return s
}

// A memoServer serves one user. It takes whatever it is sent, once for each client and number.
type memoServer struct {
	mu       sync.Mutex
	received []memo
	refused  []source.Refusal
	last     map[string]int64 // by client
	format   int
	applied  chan int // how many were new in a push that got no reply
}

func (s *memoServer) changeFormat() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.format++
}

func (s *memoServer) log() []memo {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.received)
}

// A memoLink is how far a run's requests get.
type memoLink int

const (
	memoOnline  memoLink = iota
	memoOffline          // pushes never arrive
	memoMute             // pushes arrive, and nothing is answered
)

type memoSource struct {
	*memoServer
	link memoLink
}

func (memoSource) Describe() (source.Info, error) {
	return source.Info{Identity: identity, Every: time.Hour, PushBatch: 2, Groups: true}, nil
}

func (s memoSource) Open(context.Context, source.Env) (source.Conn, error) { return s, nil }

func (memoSource) Close() error { return nil }

func (s memoSource) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	if s.link == memoMute {
		<-ctx.Done()
		return source.Result{}, ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	result := source.Result{Token: fmt.Append(nil, s.format), Clients: maps.Clone(s.last), Refused: slices.Clone(s.refused)}
	if req.Token != nil && !slices.Equal(req.Token, result.Token) {
		return result, source.ErrIncompatible
	}
	err := w.Replace(ctx)
	for _, m := range s.received {
		if !m.Bad {
			err = errors.Join(err, w.Write(ctx, source.Change{Key: fmt.Sprint(m.N), Value: must(json.Marshal(m))}))
		}
	}
	return result, err
}

func (s memoSource) Push(ctx context.Context, batch []source.Mutation) (source.PushResult, error) {
	if s.link != memoOffline {
		if n := s.take(batch); s.link == memoMute {
			s.applied <- n
		}
	}
	if s.link != memoOnline {
		<-ctx.Done()
	}
	return source.PushResult{}, ctx.Err()
}

func (s *memoServer) take(batch []source.Mutation) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sent := range batch {
		if sent.Number != s.last[sent.Client]+1 {
			continue
		}
		var m memo
		do(json.Unmarshal(sent.Args, &m))
		s.received, s.last[sent.Client], n = append(s.received, m), sent.Number, n+1
		if m.Bad {
			s.refused = append(s.refused, source.Refusal{Client: sent.Client, Number: sent.Number, Reason: "bad"})
		}
	}
	return n
}
