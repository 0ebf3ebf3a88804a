package authority

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"runtime/debug"
	"slices"

	"github.com/claimcache/claimcache/authority/internal/duplex"
	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/authority/internal/watch"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

// following is what a connection's watcher was last given.
type following struct {
	asked  []*asked
	claims map[string]string
}

func (c *connection) Pull(ctx context.Context, req duplex.Pull, patch duplex.Patch) (duplex.Pulled, error) {
	if err := c.SignIn(c.request); err != nil {
		return duplex.Pulled{}, err
	}
	out := &duplexPatch{Patch: patch}
	p := pull{Server: c.server, who: c.who, group: c.group, out: out, renew: req.Renew, whole: c.lost}
	p.cookie, _ = json.Marshal(req.Cookie) // it is a string
	for _, call := range req.Calls {
		p.notes = append(p.notes, call.Note)
	}
	var err error
	p.asked, err = c.resolve(ctx, req)
	if err != nil {
		return duplex.Pulled{}, err
	}
	err = p.db.Read(ctx, func(tx *store.Tx) error {
		err := p.answer(ctx, tx)
		if isQuerysFault(ctx, err) {
			return c.blame(ctx, tx, p.asked, patch, err)
		}
		return err
	})
	if err != nil {
		return duplex.Pulled{}, duplexError(err)
	}
	if err := p.saveParts(ctx); err != nil {
		return duplex.Pulled{}, err
	}
	if err := c.renewSchema(ctx); err != nil {
		return duplex.Pulled{}, err
	}
	c.lost = false
	return out.pulled, c.follow(ctx, &p)
}

// resolve builds the queries of a pull's calls, and reuses those of the last where they are the same.
func (c *connection) resolve(ctx context.Context, req duplex.Pull) ([]*asked, error) {
	type key struct{ name, args string }
	known := map[key]*asked{}
	for _, a := range c.followed.asked {
		known[key{a.call.Name, string(a.call.Args)}] = a
	}
	list, refusals := make([]*asked, len(req.Calls)), duplex.Refusals{}
	for i, call := range req.Calls {
		a := known[key{call.Name, string(call.Args)}]
		if a == nil {
			a = &asked{call: wire.Query{Name: call.Name, Args: call.Args}, adapt: req.Adapt}
		}
		var err error
		list[i], err = c.resolveOne(a)
		switch {
		case err == nil:
		case c.server.passing(err), errors.Is(err, errPanicked):
			refusals[i] = c.unexplained(ctx, fmt.Errorf("the query %.80q: %w", call.Name, err))
		default:
			refusals[i] = duplex.Refusal{Cause: duplex.Denied, Reason: c.server.reason(ctx, call.Name, err)}
		}
	}
	if len(refusals) > 0 {
		return nil, refusals
	}
	return list, nil
}

// unexplained returns the refusal for an error whose text is only for the log.
func (c *connection) unexplained(ctx context.Context, err error) duplex.Refusal {
	reference := c.server.report(ctx, "the authority could not serve one of a client's queries", slog.Any("error", err))
	r := duplex.Refusal{Cause: duplex.Broken, Reason: "the server cannot answer this query now, and its log says why " + reference}
	if c.server.passing(err) {
		r.Cause = duplex.Passing
	}
	return r
}

var errPanicked = errors.New("it panicked")

func (c *connection) resolveOne(a *asked) (_ *asked, err error) {
	named, ok := c.server.queries[a.call.Name]
	if !ok {
		return nil, fmt.Errorf("the server has no query named %.80q", a.call.Name)
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v\n%s", errPanicked, cause, debug.Stack())
		}
	}()
	return named.resolve(c.who, a)
}

// blame finds the queries that have made a pull fail, by answering each alone on the pull's snapshot.
func (c *connection) blame(ctx context.Context, tx *store.Tx, list []*asked, patch duplex.Patch, cause error) error {
	refusals := duplex.Refusals{}
	for i, a := range list {
		err := c.tryAlone(ctx, tx, a, patch)
		switch _, denied := errors.AsType[*unserved](err); {
		case err == nil:
		case !isQuerysFault(ctx, err):
			return errors.Join(cause, err)
		case denied:
			refusals[i] = c.unexplained(ctx, err)
		case errors.Is(err, duplex.ErrUnfit):
			refusals[i] = duplex.Refusal{Cause: duplex.Unfit, Reason: clip(err.Error())}
		default:
			refusals[i] = duplex.Refusal{Cause: duplex.Broken, Reason: clip(err.Error())}
		}
	}
	if len(refusals) == 0 { // as when a permission has failed only once
		return cause
	}
	return refusals
}

func isQuerysFault(ctx context.Context, err error) bool {
	if _, denied := errors.AsType[*unserved](err); denied {
		return ctx.Err() == nil
	}
	f, failed := errors.AsType[*failure](err)
	return failed && f.status == http.StatusBadRequest || errors.Is(err, view.ErrTooCostly) || errors.Is(err, duplex.ErrUnfit)
}

func (c *connection) tryAlone(ctx context.Context, tx *store.Tx, a *asked, patch duplex.Patch) error {
	p := pull{Server: c.server, who: c.who, asked: []*asked{a}}
	if err := p.checkSynced(ctx, tx); err != nil {
		return err
	}
	v, err := p.view(ctx, tx)
	if err != nil {
		return err
	}
	return view.Whole(tx, v, func(name store.Name, value []byte) error {
		table, key := name.Split()
		return patch.Check(table, key, value)
	})
}

// follow has the connection woken by what comes after a pull, and concerns it.
func (c *connection) follow(ctx context.Context, p *pull) (err error) {
	if c.watcher != nil && slices.Equal(c.followed.asked, p.asked) && maps.Equal(c.followed.claims, c.who.Claims) {
		return nil
	}
	if c.watcher == nil {
		c.watcher, err = c.server.hub.Watch(ctx, c.server.subjectOf(ctx, c.who, c.group, []*asked{}))
		if err != nil {
			return err
		}
	}
	c.followed = following{p.asked, c.who.Claims}
	c.watcher.Follow(c.server.subjectOf(ctx, c.who, c.group, p.asked), watch.Place{Commit: p.head, View: p.wanted.Digest()})
	return nil
}

// A duplexPatch is a [patch] for a connection's protocol.
type duplexPatch struct {
	duplex.Patch
	pulled duplex.Pulled
}

func (d *duplexPatch) begin(cookie json.RawMessage, progress wire.Progress, _ []wire.End) error {
	d.pulled.Progress = progress
	return json.Unmarshal(cookie, &d.pulled.Cookie)
}

func (d *duplexPatch) clear() { d.Clear() }

func (d *duplexPatch) put(name store.Name, value []byte) error {
	table, key := name.Split()
	return d.Put(table, key, value)
}

func (d *duplexPatch) delete(name store.Name, value []byte) error {
	table, key := name.Split()
	return d.Delete(table, key, value)
}
