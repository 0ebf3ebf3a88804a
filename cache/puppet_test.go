package cache_test

import (
	"context"
	"fmt"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

// A puppet is an eager source that hands each pull to the test to answer.
type puppet struct {
	every time.Duration
	pulls chan *puppetPull
}

type puppetPull struct {
	source.Request
	ctx   context.Context
	reply chan func(source.Writer) (token string, err error)
}

func newPuppet() *puppet { return &puppet{pulls: make(chan *puppetPull)} }

func (p *puppet) Describe() (source.Info, error) {
	return source.Info{Identity: "test", Every: p.every}, nil
}

func (p *puppet) Open(context.Context, source.Env) (source.Conn, error) { return p, nil }

func (p *puppet) Close() error { return nil }

func (p *puppet) Pull(ctx context.Context, req source.Request, w source.Writer) (result source.Result, err error) {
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
func (r *engineRig) pull(p *puppet, token string) *puppetPull {
	r.Helper()
	select {
	case pull := <-p.pulls:
		r.same("the pull's token", string(pull.Token), token)
		return pull
	case <-r.ctx.Done():
		r.Fatalf("no pull from %q came", token)
		return nil
	}
}

// steady keeps a claim and a lead from needing any upkeep while a test moves the clock.
func steady(s ...cache.Option) []cache.Option {
	return append(s, cache.Lifetime(300*24*time.Hour), cache.Lease(300*24*time.Hour))
}

func (r *engineRig) sync(options ...cache.Option) (*cache.Run, *puppet) {
	r.Helper()
	p := newPuppet()
	return sure(r.db.Sync(r.ctx, "todos", p, options...))(r), p
}

func (r *engineRig) status(run *cache.Run) cache.Status {
	r.Helper()
	return sure(run.Status(r.ctx))(r)
}

func (r *engineRig) reaches(run *cache.Run, state cache.State) (s cache.Status) {
	r.Helper()
	r.until(fmt.Sprint("the run was ", state), func() bool {
		s = r.status(run)
		return s.State == state
	})
	return s
}

// begin runs a wait beside the test, and returns a function that gives its result.
func (r *engineRig) begin(wait func(context.Context) error) func() error {
	done := make(chan error, 1)
	go func() { done <- wait(r.ctx) }()
	return func() error { return <-done }
}

// fresh waits for the pull that a WaitFresh or a Resync asks for, past any long poll.
func (r *engineRig) fresh(p *puppet, token string) *puppetPull {
	r.Helper()
	for {
		select {
		case pull := <-p.pulls:
			if !pull.Wait {
				r.same("the pull's token", string(pull.Token), token)
				return pull
			}
		case <-r.ctx.Done():
			r.Fatal("the long poll was not cut short")
		}
	}
}
