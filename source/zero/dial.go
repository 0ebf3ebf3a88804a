package zero

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/coder/websocket"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

const (
	// helloBytes is the longest subprotocol that carries initConnection. Proxies refuse a header of 8 KiB.
	helloBytes = 6 << 10
	// pingAgain is how long a new socket's first ping may go unanswered before it counts as lost.
	pingAgain = time.Second
)

func (c *conn) address(g greeting) *url.URL {
	params := url.Values{}
	maps.Copy(params, c.rehomed)
	params.Set(zerowire.ParamGroup, g.from.Group)
	params.Set(zerowire.ParamClient, g.client)
	params.Set(zerowire.ParamCookie, g.from.Cookie)
	params.Set(zerowire.ParamSocket, rand.Text())
	params.Set(zerowire.ParamTimestamp, strconv.FormatInt(c.env.Clock.Now().UnixMilli(), 10))
	params.Set(zerowire.ParamApplied, "0") // the server requires it, and makes no use of it
	params.Del(zerowire.ParamUser)
	if c.user != "" {
		params.Set(zerowire.ParamUser, c.user)
	}
	u := c.base.JoinPath("/sync", "v"+strconv.Itoa(zerowire.TextVersion), "connect")
	if u.RawQuery != "" {
		u.RawQuery += "&"
	}
	u.RawQuery += params.Encode()
	return u
}

// An upgrader is the transport of one handshake. It keeps the error, since the library's own
// would quote the URL and the subprotocol.
type upgrader struct {
	client *fetch.Client
	err    error
}

func (u *upgrader) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	resp, u.err = u.client.Upgrade(req)
	return resp, u.err
}

// dial opens the WebSocket. It returns the frame of initConnection if that did not fit in the handshake.
func (s *socket) dial(address *url.URL, bearer string) (ws *websocket.Conn, lateInit []byte, err error) {
	body, err := json.Marshal(s.init)
	if err != nil {
		return nil, nil, err
	}
	init := zerowire.Message{Name: zerowire.NameInit, Body: body}
	// What is left to encode is a string and valid JSON, which cannot fail.
	hello, _ := zerowire.Hello{Token: bearer, Init: &init}.Subprotocol()
	if len(hello) > helloBytes {
		hello, _ = zerowire.Hello{Token: bearer}.Subprotocol()
		lateInit, _ = init.MarshalJSON()
	}
	handshake := &upgrader{client: s.fetch}
	options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: handshake}, Subprotocols: []string{hello}}
	ws, _, err = websocket.Dial(s.life, address.String(), options) //nolint:bodyclose // the body is the connection
	switch {
	case handshake.err != nil:
		return nil, nil, handshake.err
	case err != nil:
		return nil, nil, jsonstream.Malformed("the server's answer is not a valid WebSocket handshake")
	}
	ws.SetReadLimit(frameBytes)
	return ws, lateInit, nil
}

// greet returns once frames can be sent.
//
// zero-cache hands each connection from one process to another, and a busy one may lose a frame
// that comes just after that. So nothing is sent before the first poke but a late initConnection,
// and that only once a ping has got through.
func (s *socket) greet(ws *websocket.Conn, lateInit []byte) error {
	ping, _ := zerowire.Encode(zerowire.NamePing, struct{}{}) // it always encodes
	for lateInit != nil {
		frame := ping
		if s.is(func() bool { return s.ponged }) {
			frame, lateInit = lateInit, nil
		}
		if err := ws.Write(s.life, websocket.MessageText, frame); err != nil {
			return err
		}
		_ = s.await(s.life, pingAgain, func() bool { return s.ponged }) // the next write fails if the socket has ended
	}
	return s.await(s.life, 0, func() bool { return s.poked })
}
