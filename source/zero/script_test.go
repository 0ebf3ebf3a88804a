package zero_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/zero"
)

// A line is the server's end of a socket, which a test speaks on.
type line struct {
	ctx    context.Context
	ws     *websocket.Conn
	params url.Values
	hash   string                // of the first query that the client desires
	inbox  chan zerowire.Message // all but pings, which are answered
}

// say sends frames, in which HASH stands for the client's query. It gives up if the client has gone.
func (l *line) say(frames ...string) {
	for _, text := range frames {
		if l.ws.Write(l.ctx, websocket.MessageText, []byte(strings.ReplaceAll(text, "HASH", l.hash))) != nil {
			return
		}
	}
}

// poke returns the frames of a poke whose parts have these members.
func poke(base, cookie string, parts ...string) []string {
	from := "null"
	if base != "" {
		from = `"` + base + `"`
	}
	frames := []string{`["pokeStart",{"pokeID":"p","baseCookie":` + from + `}]`}
	for _, members := range parts {
		frames = append(frames, `["pokePart",{"pokeID":"p",`+members+`}]`)
	}
	return append(frames, `["pokeEnd",{"pokeID":"p","cookie":"`+cookie+`"}]`)
}

const got = `"gotQueriesPatch":[{"op":"put","hash":"HASH"}]`

func rows(ops ...string) string { return `"rowsPatch":[` + strings.Join(ops, ",") + `]` }
func putOp(row string) string   { return `{"op":"put","tableName":"items","value":` + row + `}` }

// script serves each socket with play, and leaves it open afterwards.
func script(t *testing.T, play func(*line)) (address string) {
	return serveSockets(t, func(ctx context.Context, ws *websocket.Conn, params url.Values, hello zerowire.Hello) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		l := &line{ctx: ctx, ws: ws, params: params, inbox: make(chan zerowire.Message, 100)}
		if patch := as[zerowire.Init](hello.Init.Body).Patch; len(patch) > 0 {
			l.hash = patch[0].Hash
		}
		go func() {
			defer cancel()
			defer close(l.inbox)
			for _, text, err := ws.Read(ctx); err == nil; _, text, err = ws.Read(ctx) {
				if m := as[zerowire.Message](text); m.Name == zerowire.NamePing {
					l.say(`["pong",{}]`)
				} else {
					l.inbox <- m
				}
			}
		}()
		play(l)
		<-ctx.Done()
	})
}

// A direct calls a connection as the engine would, on a clock that only the test moves.
type direct struct {
	*enginetest.Rig
	conn everyCall
	page
	file storedCopy
}

// A storedCopy has the token that a test calls committed.
type storedCopy struct {
	source.Copy
	token []byte
}

func (c *storedCopy) Secure(context.Context) ([]byte, error) { return c.token, nil }

func newDirect(t *testing.T, src zero.Server, credentials func(context.Context) (source.Credentials, error)) *direct {
	d := &direct{Rig: enginetest.NewRig(t, "")}
	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	conn, err := src.Open(d.Ctx, source.Env{
		Client: &http.Client{Transport: transport}, Clock: d.Clock, Logger: slog.New(slog.DiscardHandler), Credentials: credentials, Copy: &d.file,
	})
	d.OK(err)
	t.Cleanup(func() { d.OK(conn.Close()) })
	d.conn = conn.(everyCall)
	return d
}

func (d *direct) pull(req source.Request) (source.Result, error) {
	req.Client = "group"
	return d.conn.Pull(d.Ctx, req, &d.page)
}

func (d *direct) push(numbers ...int64) error {
	var batch []source.Mutation
	for _, n := range numbers {
		batch = append(batch, source.Mutation{Group: "group", Client: "writer", Number: n, Name: "bump", Args: marshal(bumpArgs{1, -1})})
	}
	_, err := d.conn.Push(d.Ctx, batch)
	return err
}

// A page is a writer that only counts.
type page struct {
	source.Writer
	written int
	before  func() // each write
}

func (p *page) Write(context.Context, source.Change) error {
	if p.before != nil {
		p.before()
	}
	p.written++
	return nil
}

func (*page) Reset(context.Context) error { return nil }
