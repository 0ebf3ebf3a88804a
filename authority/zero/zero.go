// Package zero serves an authority to the clients of Rocicorp's Zero, in place of zero-cache and its API server.
//
//	http.Handle("/zero/", zero.Handler(server, zero.Config{}))
//
// A web app then gives its client the cacheURL "https://HOST/zero". It gets the server's named queries,
// permissions and mutators, as clients of the push/pull protocol do.
package zero

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	"github.com/coder/websocket"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/internal/duplex"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

// The versions of the protocol that are served: those of Zero 1.6 to 1.11.
const (
	oldestVersion = 51
	newestVersion = 53
)

// Config is what an app decides. The zero value serves pages from the handler's own host.
type Config struct {
	// Origins lists the other origins whose pages may connect, such as "https://app.example.com" or
	// "https://*.example.com". A browser sends its cookies whichever page asks, so any other gets 403.
	Origins []string
	// Keys has the columns of each primary key that has several, in the order of the client's primaryKey. The
	// client does not send that order, though it breaks ties by it. A row is stored under [query.Key] of their values.
	Keys map[string][]string
}

// Handler returns the handler of Zero's WebSocket, which can be mounted anywhere. The server's
// Authenticate gets the client's token as a bearer token in the header Authorization.
func Handler(server *authority.Server, config Config) http.Handler {
	h := &handler{server: duplex.Open(server), config: config, groups: groups{byID: map[string]*group{}}}
	h.server.Hear(&h.groups)
	return h
}

type handler struct {
	server duplex.Server
	config Config
	groups groups
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	version, ok := versionIn(r.URL.Path)
	if !ok {
		http.Error(w, "the path here ends in /sync/vN/connect", http.StatusNotFound)
		return
	}
	subprotocol := r.Header.Get("Sec-WebSocket-Protocol")
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{subprotocol}, OriginPatterns: h.config.Origins})
	if err != nil {
		return // Accept has answered
	}
	s := newSocket(conn, h.server.Clock())
	// A page learns nothing from a failed upgrade, so every other fault is told over the socket.
	s.serve(context.WithoutCancel(r.Context()), h.server.Stopped(), func(ctx context.Context) error {
		if version < oldestVersion || version > newestVersion {
			return refuse(zerowire.VersionNotSupported, "the server speaks versions %d to %d of the sync protocol, and the client %d", oldestVersion, newestVersion, version)
		}
		return h.explain(ctx, h.converse(ctx, s, r.WithContext(ctx), subprotocol))
	})
}

func versionIn(path string) (version int, ok bool) {
	rest, connects := strings.CutSuffix(path, "/connect")
	_, digits, _ := strings.Cut(rest[max(strings.LastIndex(rest, "sync/v"), 0):], "sync/v")
	version, err := strconv.Atoi(digits)
	return version, connects && err == nil
}

// converse serves one socket until it fails or closes.
func (h *handler) converse(ctx context.Context, s *socket, r *http.Request, subprotocol string) error {
	params := r.URL.Query()
	hello, err := zerowire.ParseHello(subprotocol)
	if err != nil {
		return refuse(zerowire.InvalidConnectionRequest, "%v", err)
	}
	for _, name := range []string{zerowire.ParamGroup, zerowire.ParamClient} {
		if !validID(params.Get(name)) {
			return refuse(zerowire.InvalidConnectionRequest, "%s must have 1 to %d bytes", name, wire.IDBytes)
		}
	}
	client, user, err := h.server.Connect(withToken(r, hello.Token), params.Get(zerowire.ParamGroup))
	if err != nil {
		return err
	}
	defer client.Close()
	// A client keeps a store for each userID, and this one would get another user's rows.
	if user != "" && user != params.Get(zerowire.ParamUser) {
		return refuse(zerowire.Unauthorized, "the client's userID is not the user that its credentials name")
	}
	c := newConversation(h, s, client, r)
	defer c.leave()
	connected := zerowire.Connected{Socket: params.Get(zerowire.ParamSocket), Timestamp: h.server.Clock().Now().UnixMilli()}
	if err := send(ctx, s, zerowire.NameConnected, connected); err != nil {
		return err
	}
	if hello.Init != nil {
		if err := c.take(ctx, *hello.Init); err != nil {
			return err
		}
	}
	return c.run(ctx)
}

func validID(id string) bool { return id != "" && len(id) <= wire.IDBytes }

// withToken returns r as the app's Authenticate is to see it.
func withToken(r *http.Request, token string) *http.Request {
	r = r.Clone(r.Context())
	r.Header.Del("Sec-WebSocket-Protocol")
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	return r
}
