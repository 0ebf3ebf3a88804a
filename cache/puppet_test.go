package cache_test

import (
	"context"
	"fmt"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

// A puppet is an eager source that hands each pull to the test to answer.
type puppet struct {
	enginetest.Source
	pulls chan *puppetPull
}

type puppetPull struct {
	source.Request
	ctx   context.Context
	reply chan func(source.Writer) (token string, err error)
}

func newPuppet() *puppet {
	p := &puppet{pulls: make(chan *puppetPull)}
	p.Answer = p.offer
	return p
}

func (p *puppet) offer(ctx context.Context, req source.Request, w source.Writer) (result source.Result, err error) {
	pull := &puppetPull{req, ctx, make(chan func(source.Writer) (string, error), 1)}
	for offer := p.pulls; ; offer = nil {
		select {
		case offer <- pull:
		case reply := <-pull.reply:
			token, err := reply(w)
			if token != "" {
				result.Token = []byte(token)
			}
			return result, err
		case <-ctx.Done():
			return result, ctx.Err()
		}
	}
}

func (p *puppetPull) write(w source.Writer, changes ...source.Change) error {
	for _, c := range changes {
		if err := w.Write(p.ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func (p *puppetPull) answer(token string, changes ...source.Change) {
	p.reply <- func(w source.Writer) (string, error) { return token, p.write(w, changes...) }
}

// list answers with the whole data set, for the engine to compare.
func (p *puppetPull) list(token string, changes ...source.Change) {
	p.reply <- func(w source.Writer) (string, error) {
		if err := w.Replace(p.ctx); err != nil {
			return "", err
		}
		return token, p.write(w, changes...)
	}
}

func (p *puppetPull) fail(cause error, changes ...source.Change) {
	p.reply <- func(w source.Writer) (string, error) {
		if err := p.write(w, changes...); err != nil {
			return "", err
		}
		return "failed", cause
	}
}

// pull waits for the next pull, which must start from token. The step before it has
// then been committed or given up.
func (r *rig) pull(p *puppet, token string) *puppetPull {
	r.Helper()
	select {
	case pull := <-p.pulls:
		r.Same("the pull's token", string(pull.Token), token)
		return pull
	case <-r.Ctx.Done():
		r.Fatalf("no pull from %q came", token)
		return nil
	}
}

// offered returns the pull that the run is making at the present time, or nil.
func (r *rig) offered(p *puppet) *puppetPull {
	r.Helper()
	r.Idle()
	select {
	case pull := <-p.pulls:
		return pull
	default:
		return nil
	}
}

// quietFor lets d pass, by the end of which no pull may have come.
func (r *rig) quietFor(p *puppet, d time.Duration) {
	r.Helper()
	r.Idle()
	r.Clock.Add(d)
	if r.offered(p) != nil {
		r.Fatalf("a pull came within %v", d)
	}
}

// pullAfter lets d pass, and returns the pull from token that must come just then and no sooner.
func (r *rig) pullAfter(p *puppet, token string, d time.Duration) *puppetPull {
	r.Helper()
	r.quietFor(p, d-1)
	r.Clock.Add(1)
	return r.pull(p, token)
}

// steady keeps a claim and a lead from needing any upkeep while a test moves the clock.
func steady(s ...cache.Option) []cache.Option {
	return append(s, cache.Lifetime(300*24*time.Hour), cache.Lease(300*24*time.Hour))
}

func (r *rig) sync(options ...cache.Option) (*cache.Run, *puppet) {
	r.Helper()
	p := newPuppet()
	return sure(r.DB.Sync(r.Ctx, "todos", p, options...))(r), p
}

func (r *rig) status(run *cache.Run) cache.Status {
	r.Helper()
	return sure(run.Status(r.Ctx))(r)
}

func (r *rig) reaches(run *cache.Run, state cache.State) (s cache.Status) {
	r.Helper()
	r.Until(fmt.Sprint("the run was ", state), func() bool {
		s = r.status(run)
		return s.State == state
	})
	return s
}

// begin runs a wait beside the test, and returns a function that gives its result.
func (r *rig) begin(wait func(context.Context) error) func() error {
	done := make(chan error, 1)
	go func() { done <- wait(r.Ctx) }()
	return func() error { return <-done }
}

// fresh waits for the pull that a WaitFresh or a Resync asks for, past any long poll.
func (r *rig) fresh(p *puppet, token string) *puppetPull {
	r.Helper()
	for {
		select {
		case pull := <-p.pulls:
			if !pull.Wait {
				r.Same("the pull's token", string(pull.Token), token)
				return pull
			}
		case <-r.Ctx.Done():
			r.Fatal("the long poll was not cut short")
		}
	}
}
