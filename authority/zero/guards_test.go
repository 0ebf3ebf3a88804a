package zero_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/zero"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/internal/testkit/clocktest"
	"github.com/claimcache/claimcache/internal/testkit/zerotest"
	"github.com/claimcache/claimcache/oracle/campaign"
)

func TestOneUserCannotUseAnothersGroupOrCookie(t *testing.T) {
	onBoth(t, func(t *testing.T, store authority.Store) {
		r := start(t, store, authority.Config{Permission: ownNotes})
		r.note("a", "ann")
		ann := r.tab("ann", "anns", "c").connect(put("n", notes()))
		r.tab("bo", "bos", "c").connect(put("n", notes())).has("n", "")

		r.tab("bo", "anns", "c").isRefused(zerowire.Unauthorized)
		for group, kind := range map[string]zerowire.Kind{"anns": zerowire.Unauthorized, "bos": zerowire.InvalidBaseCookie, "new": zerowire.ClientNotFound} {
			bo := r.tab("bo", group, "c")
			bo.Cookie = ann.Cookie
			bo.isRefused(kind)
		}
		pusher := r.tab("bo", "anns", "c")
		r.ok(pusher.Dial(r.ctx, nil))
		pusher.change(del("n")).fails(zerowire.InvalidMessage)
		r.ok(pusher.Dial(r.ctx, nil))
		pusher.push(call(1, "add", "b"))
		pusher.fails(zerowire.Unauthorized)

		r.note("c", "ann") // none of that has closed her socket, or changed her queries
		ann.poked().has("n", "notes/a notes/c")
		r.same("applied", ann.Applied, "map[]")
	})
}

func TestCredentials(t *testing.T) {
	var revoked atomic.Bool
	r := start(t, sqlite(t), authority.Config{Permission: ownNotes, Authenticate: func(req *http.Request) (authority.Identity, error) {
		if revoked.Load() {
			return authority.Identity{}, errors.New("expired")
		}
		return authenticate(req)
	}})
	r.note("a", "ann")
	r.note("b", "bo")
	if message := r.tab("bad", "g", "c").isRefused(zerowire.Unauthorized); strings.Contains(message, "secret") {
		t.Fatal(message)
	}
	mislabelled := r.tab("ann", "g", "c")
	mislabelled.User = "bo"
	r.contains(mislabelled.isRefused(zerowire.Unauthorized), "userID")

	ann := r.tab("ann", "g", "c").connect(put("n", notes()))
	ann.send(zerowire.NameUpdateAuth, zerowire.UpdateAuth{Token: "ann:admin"})
	ann.poked().has("n", "notes/a notes/b")
	r.note("c", "bo")
	ann.poked().has("n", "notes/a notes/b notes/c")
	ann.send(zerowire.NameUpdateAuth, zerowire.UpdateAuth{Token: "ann"})
	ann.poked().has("n", "notes/a")
	ann.send(zerowire.NameUpdateAuth, zerowire.UpdateAuth{Token: "bo"})
	ann.fails(zerowire.Unauthorized)

	ann.connect(put("n", notes()))
	revoked.Store(true)
	r.note("d", "ann")
	err := ann.Until(r.ctx, func() bool { return len(ann.Rows) > 1 })
	if told, ok := errors.AsType[*zerotest.ServerError](err); !ok || told.Body.Kind != zerowire.Unauthorized {
		t.Fatal(campaign.Violated("Permissions", "a token that has expired got %s, and %v", ann.keys(), err))
	}
}

func TestOnlyListedOriginsMayConnect(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	for origin, allowed := range map[string]bool{
		strings.TrimSuffix(r.url, "/zero"): true, "https://app.example.com": true,
		"http://app.example.com": false, "https://example.com.example.org": false, "null": false,
	} {
		ann := r.tab("ann", "g", "c")
		ann.Dialer.HTTPHeader = http.Header{"Origin": {origin}}
		err := ann.Connect(r.ctx)
		r.same(origin, err, map[bool]any{true: nil, false: "403 Forbidden"}[allowed])
	}
}

func TestBadHandshakesSayWhy(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	for _, version := range []int{50, 54} {
		ann := r.tab("ann", "g", "c")
		ann.Version = version
		r.contains(ann.isRefused(zerowire.VersionNotSupported), "51 to 53")
	}
	r.contains(r.tab("ann", "", "c").isRefused(zerowire.InvalidConnectionRequest), "clientGroupID")
	r.contains(r.tab("ann", "g", strings.Repeat("c", 257)).isRefused(zerowire.InvalidConnectionRequest), "clientID")

	ann := r.tab("ann", "g", "c")
	r.ok(ann.Dial(r.ctx, &zerowire.Init{}))
	r.contains(ann.fails(zerowire.InvalidConnectionRequest), "must send its schema")
	ann.Schema.Tables["keyless"] = zerowire.Table{}
	r.contains(ann.isRefused(zerowire.SchemaVersionNotSupported), "keyless")

	// initConnection may be a frame, and the same schema may come again.
	ann = r.tab("ann", "g", "c")
	delete(ann.Schema.Tables, "links")
	r.ok(ann.Dial(r.ctx, nil))
	ann.send(zerowire.NameInit, zerowire.Init{Schema: &ann.Schema})
	ann.poked()
	other := r.tab("ann", "g", "other")
	r.contains(other.isRefused(zerowire.InvalidConnectionRequest), "another schema")
	other.Schema = ann.Schema
	other.connect()
	ann.Cookie = "4pg0k0:02"
	ann.isRefused(zerowire.InvalidBaseCookie)
}

func TestBadMessagesSayWhy(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	for frame, kind := range map[string]zerowire.Kind{
		`{`: zerowire.InvalidMessage, `["push"]`: zerowire.InvalidMessage, `[1,2]`: zerowire.InvalidMessage, `null`: zerowire.InvalidMessage,
		`["push",{"pushVersion":1,"clientGroupID":"g","mutations":[` + strings.Repeat("{},", 10_000) + `{}]}]`: zerowire.InvalidMessage,
		`["deleteClients",{"clientIDs":[` + strings.Repeat(`"",`, 10_000) + `""]}]`:                            zerowire.InvalidMessage,
		`["push",[]]`:           zerowire.InvalidMessage,
		`["initConnection",{}]`: zerowire.InvalidMessage,
		`["changeDesiredQueries",{"desiredQueriesPatch":[{"op":"put"}]}]`:                      zerowire.InvalidMessage,
		`["push",{"pushVersion":2,"clientGroupID":"g"}]`:                                       zerowire.InvalidPush,
		`["push",{"pushVersion":1,"clientGroupID":"other"}]`:                                   zerowire.InvalidPush,
		`["push",{"pushVersion":1,"clientGroupID":"g","mutations":[{"id":0,"clientID":"c"}]}]`: zerowire.InvalidPush,
	} {
		ann := r.tab("ann", "g", "c").connect()
		r.ok(ann.SendFrame(r.ctx, []byte(frame)))
		ann.fails(kind)
	}
	ann := r.tab("ann", "g", "c").connect()
	ann.send("inspect", struct{}{})
	ann.send(zerowire.NamePing, struct{}{})
	ann.until(func() bool { return ann.Heard[zerowire.NamePong] == 1 })
	_ = ann.SendFrame(r.ctx, make([]byte, 32<<20+1)) // the server may close before all is sent
	if err := ann.Until(r.ctx, func() bool { return false }); r.ctx.Err() != nil {
		t.Fatal(err)
	}
}

func TestAGroupHasOnlySoManyTabs(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	for i := range 64 {
		r.tab("ann", "g", fmt.Sprint(i)).connect()
	}
	r.contains(r.tab("ann", "g", "more").isRefused(zerowire.ServerOverloaded), "64 connected tabs")
	r.tab("ann", "g", "0").connect()
}

func TestARestoredServerDoesNotGoOnFromALaterCookie(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	ann := r.tab("ann", "g", "c").connect(put("n", notes()))
	backup := filepath.Join(t.TempDir(), "backup.db")
	r.ok(r.server.Backup(r.ctx, backup))
	r.note("lost", "ann")
	ann.poked()
	restored := start(t, authority.SQLite(backup), authority.Config{})
	restored.note("kept", "ann")
	ann.on(restored).isRefused(zerowire.InvalidBaseCookie)
	ann.on(start(t, sqlite(t), authority.Config{})).isRefused(zerowire.ClientNotFound)
}

func TestClosingTheServerClosesItsSockets(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	ann := r.tab("ann", "g", "c").connect()
	r.ok(r.server.Close())
	err := ann.Until(r.ctx, func() bool { return false })
	if _, told := errors.AsType[*zerotest.ServerError](err); told || r.ctx.Err() != nil {
		t.Fatalf("got %v, want a plain close, after which the stock client reconnects", err)
	}
}

func TestAQuietSocketGetsPongs(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	ann := r.tab("ann", "g", "c").connect()
	for range 3 {
		r.ok(clocktest.Idle(r.ctx))
		r.clock.Add(3 * time.Second)
	}
	ann.until(func() bool { return ann.Heard[zerowire.NamePong] == 1 })
}

// pipes is a network in memory that buffers nothing.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }
func (p pipes) Close() error   { close(p.closed); return nil }

func (p pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p pipes) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	p.conns <- far
	return near, nil
}

func TestASlowClientIsDroppedAndHoldsNobodyUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := open(t, sqlite(t), authority.Config{})
		network := pipes{make(chan net.Conn), make(chan struct{})}
		handler, served := zero.Handler(r.server, zero.Config{}), atomic.Int64{}
		front := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			defer served.Add(1)
			handler.ServeHTTP(w, req)
		})}
		go func() { _ = front.Serve(network) }()
		defer front.Close()
		r.url = "http://server.test"
		var tabs []tab
		for i := range 2 {
			next := r.tab("ann", fmt.Sprint(i), "c")
			next.Dialer.HTTPClient = &http.Client{Transport: &http.Transport{DialContext: network.dial}}
			tabs = append(tabs, next.connect(put("n", notes())))
		}
		r.note("a", "ann")
		tabs[0].poked().has("n", "notes/a")
		for _, step := range []struct {
			wait    time.Duration
			dropped int64
		}{{9 * time.Second, 0}, {time.Second, 1}} {
			time.Sleep(step.wait) // on the bubble's clock
			synctest.Wait()
			r.same("sockets dropped", served.Load(), step.dropped)
		}
	})
}
