package cache_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// An outboxRig is a rig with a depot. Each of its apps opens the file for itself.
type outboxRig struct {
	*enginetest.Rig
	*depot
}

func newOutboxRig(t *testing.T, bins ...bin) *outboxRig {
	r := &outboxRig{enginetest.NewRig(t, enginetest.Blank(t)), &depot{
		bins: map[string]int{}, last: map[string]int64{}, refusals: map[string][]source.Refusal{},
		receipts: map[string]uint64{}, lost: map[string]bool{},
	}}
	r.set(bins...)
	return r
}

func (r *outboxRig) serverHas(want string) {
	r.Helper()
	var got string
	r.locked(func() { got = binsText(r.rows()) })
	r.Same("the server's rows", got, want)
}

// An outboxApp is a process with the file open, and at most one run.
type outboxApp struct {
	*outboxRig
	DB     *cache.DB
	run    *cache.Run
	view   cache.Collection[bin]
	scope  cache.Option
	hook   atomic.Pointer[sqltap.Hook]
	killed atomic.Bool
}

func (r *outboxRig) open() *outboxApp {
	a := &outboxApp{outboxRig: r}
	tap := sqltap.Connector(func(ctx context.Context, s sqltap.Statement, run func() error) error {
		if a.killed.Load() {
			return errors.New("the process was killed")
		}
		if hook := a.hook.Load(); hook != nil {
			return (*hook)(ctx, s, run)
		}
		return run()
	})
	a.DB = r.Open(cache.Connector(tap))
	return a
}

// start opens the file and begins a run. Its claim outlasts every test that does not ask otherwise.
func (r *outboxRig) start(src source.Source, options ...cache.Option) *outboxApp {
	r.Helper()
	a := r.open()
	var err error
	a.run, err = a.DB.Sync(r.Ctx, "bins", src, append([]cache.Option{cache.Lifetime(1000 * time.Hour), cache.Index("n")}, options...)...)
	r.OK(err)
	a.view = cache.View[bin](a.run)
	return a
}

func (r *outboxRig) synced(src source.Source, options ...cache.Option) *outboxApp {
	r.Helper()
	a := r.start(src, options...)
	r.OK(a.run.WaitSynced(r.Ctx))
	return a
}

func (a *outboxApp) tap(hook sqltap.Hook) { a.hook.Store(&hook) }

func (a *outboxApp) quit() {
	a.Helper()
	a.OK(a.DB.Close())
}

// kill ends the process without another statement, so its claim and leases stay.
func (a *outboxApp) kill() {
	a.killed.Store(true)
	_ = a.DB.Close() // it cannot release its claim
}

func (a *outboxApp) mutate(call mutate.Call) int64 {
	a.Helper()
	id, err := a.run.Mutate(a.Ctx, call)
	a.OK(err)
	return id
}

func (a *outboxApp) confirmed(id int64) {
	a.Helper()
	a.OK(a.run.WaitConfirmed(a.Ctx, id))
}

// unconfirmed checks that a wait for id would not end now.
func (a *outboxApp) unconfirmed(id int64) {
	a.Helper()
	ctx, cancel := context.WithTimeout(a.Ctx, 20*time.Millisecond)
	defer cancel()
	if err := a.run.WaitConfirmed(ctx, id); !errors.Is(err, context.DeadlineExceeded) {
		a.Fatalf("law ConfirmAfterApply violated: the wait for mutation %d ended with %v", id, err)
	}
}

func (a *outboxApp) refusal(id int64) cache.RefusedError {
	a.Helper()
	err := a.run.WaitConfirmed(a.Ctx, id)
	refused, ok := errors.AsType[*cache.RefusedError](err)
	if !ok {
		a.Fatalf("the wait ended with %v, want a refusal", err)
	}
	return *refused
}

func (a *outboxApp) fresh() {
	a.Helper()
	a.OK(a.run.WaitFresh(a.Ctx))
}

func (a *outboxApp) find(from cache.Collection[bin], q query.Query) string {
	a.Helper()
	bins, err := from.Find(a.Ctx, q)
	a.OK(err)
	return binsText(bins)
}

func (a *outboxApp) shows(want string) {
	a.Helper()
	a.Same("the rows", a.find(a.view, query.All()), want)
}

func (a *outboxApp) hasConfirmed(want string) {
	a.Helper()
	a.Same("the confirmed rows", a.find(a.view.Confirmed(), query.All()), want)
}

func (a *outboxApp) awaitRows(want string) {
	a.Helper()
	a.Until("the rows "+want, func() bool { return a.find(a.view, query.All()) == want })
}

func (a *outboxApp) mutations() []cache.Mutation {
	a.Helper()
	all, err := a.DB.Mutations(a.Ctx, "bins", a.scope)
	a.OK(err)
	return all
}

func (a *outboxApp) states() string {
	a.Helper()
	var states []string
	for _, m := range a.mutations() {
		states = append(states, string(m.State))
	}
	return strings.Join(states, " ")
}

func (a *outboxApp) lists(want string) {
	a.Helper()
	a.Same("the outbox", a.states(), want)
}

func (a *outboxApp) awaitStates(want string) {
	a.Helper()
	a.Until("the outbox to be ["+want+"]", func() bool { return a.states() == want })
}

func (a *outboxApp) status() cache.Status {
	a.Helper()
	status, err := a.run.Status(a.Ctx)
	a.OK(err)
	return status
}

// A binWatch keeps every result of a live query.
type binWatch struct {
	*outboxRig
	resultsMu sync.Mutex
	results   []string
}

func (a *outboxApp) watch(from cache.Collection[bin], q query.Query) *binWatch {
	a.Helper()
	w := &binWatch{outboxRig: a.outboxRig}
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		for bins, err := range from.Watch(ctx, q) {
			text := binsText(bins)
			if err != nil {
				text = err.Error()
			}
			w.resultsMu.Lock()
			w.results = append(w.results, text)
			w.resultsMu.Unlock()
		}
	})
	a.Cleanup(func() { cancel(); watching.Wait() })
	a.Until("a first result", func() bool { return len(w.all()) > 0 })
	return w
}

func (w *binWatch) all() []string {
	w.resultsMu.Lock()
	defer w.resultsMu.Unlock()
	return slices.Clone(w.results)
}

func (w *binWatch) reaches(want string) {
	w.Helper()
	w.Until("the watcher to see "+want, func() bool {
		all := w.all()
		return all[len(all)-1] == want
	})
}

// saw waits for the last of want, and checks that the watcher has had exactly those.
func (w *binWatch) saw(want ...string) {
	w.Helper()
	w.reaches(want[len(want)-1])
	w.Same("the watcher's results", strings.Join(w.all(), " | "), strings.Join(want, " | "))
}
