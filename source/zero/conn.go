package zero

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/source"
)

const (
	// answerWithin is how long a connected server may take over a ping or a mutation.
	answerWithin = fetch.IdleTimeout
	// hydrateWithin is how long it may take to begin on the rows of a query.
	hydrateWithin = 5 * time.Minute
)

// A conn is a [source.Conn], a [source.Loader] and a [source.Pusher]. It keeps its socket open
// from one call to the next.
//
// The client group is the outbox's, since the server counts mutations within a group and confirms
// them only in its pokes. So resets, generations and copies of the file all share one group. Each
// has its own cookie, which the server allows, and a client of its own for each socket.
type conn struct {
	settings
	life   context.Context
	env    source.Env
	client *fetch.Client
	socket *socket // or nil

	rehomed     url.Values // parameters that the server has asked for
	otherSchema string     // a group that is known to have other keys than these
	spoilt      position   // one from which the server would not send every change

	gap zerowire.MutationID // the first of the last push that was out of order
}

// Close implements [source.Conn].
func (c *conn) Close() error {
	c.hangUp()
	return nil
}

func (c *conn) hangUp() {
	if c.socket != nil {
		c.socket.close()
		c.socket = nil
	}
}

// schemaFor returns the schema to greet with. Only a client with no cookie may be a group's first.
func (c *conn) schemaFor(from token) *zerowire.Schema {
	if from.Cookie != "" || c.otherSchema == from.Group {
		return nil
	}
	return c.keys.schema()
}

// persist calls use, which opens the conn's socket and waits on it. It calls it again after each
// failure that a new socket may mend, but not twice for the same.
func (c *conn) persist(ctx context.Context, use func() error) error {
	var renewed, redialed bool
	for {
		err := use()
		if _, alone := errors.AsType[*queryError](err); err == nil || alone || ctx.Err() != nil {
			return err
		}
		s := c.socket
		c.hangUp()
		c.noteMove(err)
		switch {
		case rejectsToken(err):
			if !c.client.Renew() || renewed {
				return c.explain(err)
			}
			renewed = true
		case (passing(err) && s.poked || errors.Is(err, errDisplaced)) && !redialed:
			redialed = true
		case errors.Is(err, errBegunAnew) && s.from.Cookie != "":
			c.spoilt = s.from.position
		case hasKind(err, zerowire.InvalidConnectionRequest) && s.init.Schema != nil:
			// A group's schema never changes, and a new group would cost the mutations that are under way.
			if err := c.checkKeys(ctx); err != nil {
				return err
			}
			c.otherSchema = s.from.Group
		case (hasKind(err, zerowire.SchemaVersionNotSupported) || errors.Is(err, errOtherKey)) && c.hasOtherSchema(s.from):
			if err := c.checkKeys(ctx); err != nil {
				return err
			}
			return fmt.Errorf("%w, since the keys that it was begun with no longer fit: %v", source.ErrForgotten, err) //nolint:errorlint // it is not permanent
		default:
			return c.explain(err)
		}
	}
}

func (c *conn) hasOtherSchema(t token) bool { return t.OtherSchema || c.otherSchema == t.Group }

func (c *conn) noteMove(err error) {
	if e, ok := moved(err); ok {
		c.rehomed = url.Values{}
		for name, value := range e.ReconnectParams {
			c.rehomed.Set(name, value)
		}
	}
}

// checkKeys has the server check the keys, in a group that is made for that and left. The check
// comes after the first poke, which only a wish makes recognizable as a receipt.
func (c *conn) checkKeys(ctx context.Context) error {
	s := c.open(greeting{
		from: token{position: position{Group: rand.Text()}}, client: rand.Text(),
		init: zerowire.Init{Patch: []zerowire.QueryOp{marker()}, Schema: c.keys.schema()},
	})
	defer s.close()
	return c.explain(s.catchUp(ctx))
}
