package authority

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/claimcache/claimcache/authority/internal/duplex"
	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/authority/internal/watch"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/source"
)

// door has a name in lower case, so that embedding it exports nothing.
type door = duplex.Door

// A duplexServer is a server as package zero sees it.
type duplexServer struct{ server *Server }

func (d duplexServer) Clock() source.Clock      { return d.server.config.Clock }
func (d duplexServer) Stopped() <-chan struct{} { return d.server.stopped }

func (d duplexServer) Explain(ctx context.Context, fault error) string {
	reference := d.server.report(ctx, "the authority could not serve a connection", slog.Any("error", fault))
	return "the server cannot do this now, and its log says why " + reference
}

func (d duplexServer) Signals() bool { return d.server.db.Notify != "" }

func (d duplexServer) Tell(ctx context.Context, note []byte) error {
	s := d.server
	sealed := s.noteOf(announcement{Relayed: note}, nil)
	if d.Signals() {
		return s.db.Tell(ctx, sealed)
	}
	return s.db.Post(ctx, sealed, s.config.Clock.Now())
}

func (d duplexServer) Collect(ctx context.Context, within time.Duration) error {
	if d.Signals() {
		return nil
	}
	s := d.server
	return s.db.Collect(ctx, s.config.Clock.Now(), within, store.Hearer{Gap: s.missNotes, Message: s.hear})
}

func (d duplexServer) Look() {
	if d.server.db.Listen == nil {
		d.server.hub.Look()
	}
}

func (d duplexServer) Hear(h duplex.Hearer) { d.server.listeners.relayTo(h) }

func (d duplexServer) Connect(r *http.Request, group string) (duplex.Client, string, error) {
	who, err := d.server.identify(r)
	return &connection{server: d.server, group: group, request: r, who: who}, who.User, err
}

// identify names the caller of a request. Its errors have none of the app's text, which may hold a credential.
func (s *Server) identify(r *http.Request) (Identity, error) {
	switch who, err := s.config.Authenticate(r); {
	case errors.Is(err, ErrTemporary):
		return Identity{}, ErrTemporary
	case err != nil:
		return Identity{}, duplex.ErrCredentials
	default:
		return who, nil
	}
}

// A connection is a [duplex.Client].
type connection struct {
	server  *Server
	group   string
	request *http.Request
	who     Identity

	schema   store.Schema
	lost     bool           // its cookie's notes are, so the next patch must start over
	watcher  *watch.Watcher // nil before the first pull
	followed following
}

func (c *connection) SignIn(r *http.Request) error {
	who, err := c.server.identify(r)
	switch {
	case err != nil:
		return err
	case who.User != c.who.User:
		return duplex.ErrOtherUser
	}
	c.request, c.who = r, who
	return nil
}

func (c *connection) Resume(ctx context.Context, client, text string, schema []byte) (held duplex.Held, err error) {
	read := func(tx *store.Tx) (err error) { held, err = c.held(tx, client, text); return err }
	err = c.server.db.Read(ctx, read)
	if err == nil && held.Schema == nil && schema != nil {
		err = c.server.db.Write(ctx, func(tx *store.Tx) error {
			if err := own(tx, c.who.User, c.group); err != nil {
				return err
			}
			if err := tx.SaveSchema(c.group, schema, c.server.config.Clock.Now()); err != nil {
				return err
			}
			return read(tx)
		})
	}
	switch {
	case err != nil:
		return held, duplexError(err)
	case schema != nil && !bytes.Equal(schema, held.Schema):
		return held, duplex.ErrOtherSchema
	case c.schema.Lost:
		return held, duplex.ErrSchemaLost
	case held.Schema == nil:
		return held, duplex.ErrNoSchema
	}
	return held, nil
}

// renewSchema saves the group's schema again before it can be pruned, as a pull does the parts of its cookie.
func (c *connection) renewSchema(ctx context.Context) error {
	now := c.server.config.Clock.Now()
	due := now.Add(-c.server.config.History / 2)
	if !c.schema.SavedAt.Before(due) {
		return nil
	}
	// All the connections of an app share one schema, so another has usually renewed it.
	var stored store.Schema
	err := c.server.db.Read(ctx, func(tx *store.Tx) (err error) {
		stored, err = tx.Schema(c.group)
		return err
	})
	if err == nil && stored.SavedAt.Before(due) {
		stored.SavedAt = now
		err = c.server.db.Write(ctx, func(tx *store.Tx) error { return tx.SaveSchema(c.group, c.schema.Text, now) })
	}
	if err == nil {
		c.schema.SavedAt = stored.SavedAt
	}
	return err
}

func (c *connection) held(tx *store.Tx, client, text string) (held duplex.Held, err error) {
	from, ours := c.server.cookies.readText(text)
	now, err := tx.Standing(c.who.User, c.group, from.commit())
	switch {
	case err != nil:
		return held, err
	case text == "":
	case !now.Owned:
		return held, duplex.ErrUnknownGroup
	case !ours || from.Group != tagOf(c.group) || now.Lineage == store.Undone:
		return held, duplex.ErrCookie
	default:
		v, _, err := from.unpack(tx, view.New())
		c.lost = errors.Is(err, view.ErrLost)
		if err == nil {
			held.Notes = v.Notes()
		} else if !c.lost {
			return held, err
		}
	}
	held.Unexplained, err = tx.Unexplained(store.Client{Group: c.group, ID: client})
	if err != nil {
		return held, err
	}
	held.Refusals, err = tx.Refusals(c.group, 0)
	if err != nil {
		return held, err
	}
	c.schema, err = tx.Schema(c.group)
	held.Schema = c.schema.Text
	return held, err
}

func (c *connection) Push(ctx context.Context, list []wire.Mutation) error {
	if err := c.SignIn(c.request); err != nil {
		return err
	}
	mutations := make([]mutation, len(list))
	for i, m := range list {
		mutations[i] = mutation(m)
	}
	err := push{Server: c.server, ctx: ctx, who: c.who, group: c.group, mutations: mutations}.run()
	if f, ok := errors.AsType[*failure](err); ok && f.body.Error == wire.ClientStateNotFound {
		return fmt.Errorf("%w: %w", duplex.ErrGap, f)
	}
	return duplexError(err)
}

func (c *connection) Woken() <-chan struct{} {
	if c.watcher == nil {
		return nil
	}
	return c.watcher.Woken()
}

func (c *connection) Close() {
	if c.watcher != nil {
		c.watcher.Close()
	}
}

func duplexError(err error) error {
	f, failed := errors.AsType[*failure](err)
	switch {
	case errors.Is(err, store.ErrForeignGroup):
		return duplex.ErrOtherUser
	case errors.Is(err, errUnowned):
		return duplex.ErrUnknownGroup
	case failed && f.body.Error == wire.ClientStateNotFound:
		return duplex.ErrCookie
	}
	return err
}
