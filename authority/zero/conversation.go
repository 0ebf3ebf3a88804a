package zero

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/claimcache/claimcache/authority/internal/duplex"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

// pushedAtOnce is how many mutations are applied between two pokes. It is far below the number of
// refusals that a group keeps, so a connected client hears of each.
const pushedAtOnce = 100

// A conversation is what one socket's client says and is told. One goroutine holds it, so a message
// takes effect before the next is looked at.
type conversation struct {
	*handler
	socket  *socket
	client  duplex.Client
	request *http.Request
	groupID string
	tab     *tab

	// These are set by initConnection.
	group    *group
	schema   schema
	answerBy time.Time // when the open tabs that are not here should have answered, if there are any

	store   store
	refused map[string]int   // by hash, the put of each query that has been refused
	expiry  <-chan time.Time // of the next query that nobody wants any more
	expires time.Time
}

func newConversation(h *handler, s *socket, client duplex.Client, r *http.Request) *conversation {
	params := r.URL.Query()
	applied, _ := strconv.ParseInt(params.Get(zerowire.ParamApplied), 10, 64) // with none, it has heard of none
	cookie := params.Get(zerowire.ParamCookie)
	return &conversation{
		handler: h, socket: s, client: client, request: r, groupID: params.Get(zerowire.ParamGroup),
		tab:     newTab(params.Get(zerowire.ParamClient)),
		store:   store{cookie: cookie, reached: cookie, applied: max(applied, 0)},
		refused: map[string]int{},
	}
}

func (c *conversation) run(ctx context.Context) (err error) {
	c.socket.helpers.Go(func() { c.socket.read(ctx) })
	for err == nil {
		select {
		case next := <-c.socket.inbox:
			if err = next.err; err == nil {
				err = c.take(ctx, next.Message)
			}
		case <-c.client.Woken():
			err = c.poke(ctx)
		case <-c.tab.changed:
			err = c.poke(ctx)
		case <-c.expiry:
			c.expires = time.Time{}
			err = c.poke(ctx)
		case <-c.tab.asked:
			err = c.tell(ctx, false)
		case <-c.tab.missed:
			err = c.tell(ctx, true)
		case <-c.tab.replaced:
			err = errGone
		case <-ctx.Done():
			err = errGone
		}
	}
	return err
}

func (c *conversation) leave() {
	if c.group != nil {
		c.group.leave(c.tab)
		c.groups.release(c.group)
	}
}

// take carries out one message. It ignores those that it does not know, as zero-cache does.
func (c *conversation) take(ctx context.Context, m zerowire.Message) error {
	switch m.Name {
	case zerowire.NamePing:
		c.server.Look() // a client pings whenever it has heard nothing for a while, and never polls
		if err := c.collect(ctx); err != nil {
			return err
		}
		return c.socket.pong(ctx)
	case zerowire.NameInit:
		return handle(ctx, m, c.init)
	case zerowire.NamePush:
		return handle(ctx, m, c.push)
	case zerowire.NameUpdateAuth:
		return handle(ctx, m, c.updateAuth)
	case zerowire.NameChange:
		return handle(ctx, m, c.change)
	case zerowire.NameAck:
		return handle(ctx, m, c.acknowledge)
	case zerowire.NameDeleteClients:
		return handle(ctx, m, c.deleteClients)
	default:
		return nil
	}
}

func handle[Body any](ctx context.Context, m zerowire.Message, with func(context.Context, Body) error) error {
	var body Body
	if err := json.Unmarshal(m.Body, &body); err != nil {
		return refuse(zerowire.InvalidMessage, "the body of %s: %.200s", m.Name, err)
	}
	return with(ctx, body)
}

func (c *conversation) init(ctx context.Context, m zerowire.Init) error {
	if c.group != nil {
		return refuse(zerowire.InvalidMessage, "a socket takes one %s", zerowire.NameInit)
	}
	described, err := schemaText(m.Schema)
	if err != nil {
		return err
	}
	held, err := c.client.Resume(ctx, c.tab.client, c.store.cookie, described)
	if err != nil {
		return err
	}
	c.schema, err = parseSchema(held.Schema, c.config.Keys)
	if err != nil {
		return err
	}
	c.store.got, err = parseNotes(held.Notes)
	if err != nil {
		return err
	}
	if err := c.forewarn(ctx, held.Refusals, held.Unexplained); err != nil {
		return err
	}
	c.tab.results.hold(held.Refusals)
	if err := c.collect(ctx); err != nil { // before it joins, so that old notes bring back no tab that has gone
		return err
	}
	c.group = c.groups.acquire(c.groupID)
	if err := c.group.join(c.tab, c.store.got); err != nil {
		return err
	}
	if m.ActiveClients != nil {
		c.group.keepOnly(m.ActiveClients, c.server.Clock().Now())
	}
	if m.Deleted != nil {
		if err := c.deleteClients(ctx, *m.Deleted); err != nil {
			return err
		}
	}
	// No receipt is ever sent for a client's queries, so it lists them all on each connection.
	if err := c.want(ctx, append([]zerowire.QueryOp{{Op: zerowire.OpClear}}, m.Patch...)); err != nil {
		return err
	}
	if err := c.poke(ctx); err != nil {
		return err
	}
	return c.greet(ctx, m.ActiveClients)
}

func (c *conversation) change(ctx context.Context, m zerowire.Change) error {
	if c.group == nil {
		return refuse(zerowire.InvalidMessage, "%s must come before %s", zerowire.NameInit, zerowire.NameChange)
	}
	if err := c.want(ctx, m.Patch); err != nil {
		return err
	}
	if err := c.tellChange(ctx); err != nil {
		return err
	}
	return c.poke(ctx)
}

// want changes the client's queries.
func (c *conversation) want(ctx context.Context, patch []zerowire.QueryOp) error {
	if err := checkPatch(patch); err != nil {
		return err
	}
	if turnedDown := c.group.change(c.tab, patch, c.server.Clock().Now()); len(turnedDown) > 0 {
		return send(ctx, c.socket, zerowire.NameTransformError, turnedDown)
	}
	return nil
}

func (c *conversation) push(ctx context.Context, m zerowire.Push) error {
	switch {
	case m.Version != zerowire.PushVersion:
		return refuse(zerowire.InvalidPush, "the server speaks pushVersion %d", zerowire.PushVersion)
	case m.Group != c.groupID:
		return refuse(zerowire.InvalidPush, "a push must be of its socket's client group")
	}
	mutations := make([]wire.Mutation, len(m.Mutations))
	for i, given := range m.Mutations {
		if given.ID < 1 || !validID(given.Client) {
			return refuse(zerowire.InvalidPush, "a mutation needs an id from 1, and a clientID of 1 to %d bytes", wire.IDBytes)
		}
		mutations[i] = wire.Mutation{ClientID: given.Client, ID: given.ID, Name: given.Name, Args: json.RawMessage("null")}
		if len(given.Args) > 0 {
			mutations[i].Args = given.Args[0]
		}
	}
	for some := range slices.Chunk(mutations, pushedAtOnce) {
		if err := c.client.Push(ctx, some); err != nil {
			return err
		}
		if err := c.poke(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *conversation) updateAuth(ctx context.Context, m zerowire.UpdateAuth) error {
	if err := c.client.SignIn(withToken(c.request, m.Token)); err != nil {
		return err
	}
	clear(c.refused) // the new claims may allow them
	return c.poke(ctx)
}

func (c *conversation) acknowledge(_ context.Context, m zerowire.MutationID) error {
	if c.group != nil {
		c.group.settle(func(id zerowire.MutationID) bool { return id.Client == m.Client && id.ID <= m.ID })
	}
	return nil
}

// deleteClients forgets the queries of clients that are gone. Their mutation IDs stay, since another
// tab may still push what they have left.
func (c *conversation) deleteClients(ctx context.Context, m zerowire.Deleted) error {
	if c.group != nil {
		c.group.forget(m.Clients, c.server.Clock().Now())
	}
	return send(ctx, c.socket, zerowire.NameDeleteClients, m)
}
