//go:build linux || darwin

package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/claimcache/claimcache/oracle/internal/history"
)

const listenerHeader = "Claimcache-Listener"

// A network passes the clients' requests to the server. It records what the server was asked
// and answered, whatever becomes of the answer.
type network struct {
	*httptest.Server
	socket   string // the server's; unlike a port, nobody else can get it while the server is down
	upstream *http.Client
	stamp    func() history.Stamp

	inFlight, delayed atomic.Int64
	used              atomic.Bool

	mu     sync.Mutex
	links  map[string]*link // by machine
	pushes []history.Push
	pulls  []history.Pull
	// unasked has the last mutation IDs as of each cookie that was given for no rows.
	unasked map[string]map[string]int64
	sockets socketEvidence
}

// A link is one machine's way to the server.
type link struct {
	up     context.Context
	cut    context.CancelFunc
	snares []*snare
	past   []exchange
	// replayedAt is the cookie that last met a replay. A client that meets several in a row
	// rightly takes the server to have gone backwards.
	replayedAt string
}

// A snare is a fault that waits for a request.
type snare struct {
	fault
	n       int
	struck  atomic.Int64    // the stamp
	held    context.Context // ends a delay
	release context.CancelFunc
}

// An exchange is a push or a pull.
type exchange struct {
	path              string
	listener          string // a pull's header, which names its poke stream
	request, response []byte
	length, status    int // the length is what the request declares
	pull              history.Pull
}

func (x exchange) route() string { return path.Base(x.path) }

func newNetwork(socket string, stamp func() history.Stamp) *network {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	n := &network{socket: socket, stamp: stamp, links: map[string]*link{}, unasked: map[string]map[string]int64{}, sockets: newSocketEvidence()}
	n.upstream = &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	n.Server = httptest.NewServer(n)
	return n
}

func (n *network) url(m *machine) string { return n.URL + "/" + m.user + "/" + m.name }

func (n *network) busy() bool { return n.used.Swap(false) || n.inFlight.Load() > n.delayed.Load() }

// with gives fn a machine's link, and the lock.
func (n *network) with(machine string, fn func(*link)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.links[machine] == nil {
		n.links[machine] = &link{}
		n.links[machine].connect()
	}
	fn(n.links[machine])
}

func (l *link) connect() {
	if l.up == nil || l.up.Err() != nil {
		l.up, l.cut = context.WithCancel(context.Background())
	}
}

func hangUp() { panic(http.ErrAbortHandler) }

func (n *network) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n.used.Store(true)
	machine := strings.Split(r.URL.Path, "/")[2]
	var up context.Context
	if n.with(machine, func(l *link) { up = l.up }); up.Err() != nil {
		hangUp()
	}
	if path.Base(r.URL.Path) == socketRoute {
		n.relay(up, machine, w, r)
		return
	}
	if r.Method == http.MethodGet {
		n.streamPokes(up, w, r)
		return
	}
	n.inFlight.Add(1)
	defer n.inFlight.Add(-1)
	request, err := io.ReadAll(r.Body)
	if err != nil {
		hangUp()
	}
	x := exchange{path: r.URL.Path, listener: r.Header.Get(listenerHeader), request: request, length: len(request)}
	if s, _ := n.ensnare(machine, x); s != nil {
		x.request = n.spoil(s, x.request)
	}
	if !n.forward(&x, userOf(r)) || up.Err() != nil {
		hangUp()
	}
	s, old := n.ensnare(machine, x)
	switch {
	case s == nil:
	case s.Kind != "replay":
		if s.Kind == "cut" {
			w.Header().Set("Content-Length", strconv.Itoa(len(x.response)))
		}
		x.response = n.spoil(s, x.response)
	case x.route() == "push":
		n.forward(&old, userOf(r))
	default:
		x = old
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(x.status)
	_, _ = w.Write(x.response) // the client may have gone
}

func (n *network) streamPokes(up context.Context, w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(up, cancel)()
	proxy := httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "server" },
		Transport:    n.upstream.Transport,
		ErrorLog:     log.New(io.Discard, "", 0),
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { hangUp() },
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
}

// ensnare takes the snare that x meets, if any. For a replay it also returns an earlier exchange.
func (n *network) ensnare(machine string, x exchange) (met *snare, old exchange) {
	answered := x.status != 0
	n.with(machine, func(l *link) {
		for i, s := range l.snares {
			if s.At != x.route() || s.After != answered || answered && !x.worthSpoiling() {
				continue
			}
			if s.Kind == "replay" {
				candidates := l.replayable(x)
				if len(candidates) == 0 {
					continue
				}
				old, l.replayedAt = candidates[s.n%len(candidates)], x.pull.From
			}
			met, l.snares = s, slices.Delete(l.snares, i, i+1)
			s.struck.Store(int64(n.stamp()))
			break
		}
		if x.status == http.StatusOK {
			l.past = append(l.past, x)
		}
	})
	return met, old
}

// worthSpoiling waits for a patch that can be applied in part.
func (x exchange) worthSpoiling() bool {
	return x.status == http.StatusOK && (x.route() == "push" || len(x.pull.Puts) > 1)
}

// replayable returns any push, or the answers to pulls that x's client is known to have applied.
func (l *link) replayable(x exchange) []exchange {
	all := append(slices.Clone(l.past), x)
	return slices.DeleteFunc(slices.Clone(all), func(old exchange) bool {
		if old.route() != x.route() || x.route() == "push" {
			return old.route() != x.route()
		}
		applied := slices.ContainsFunc(all, func(next exchange) bool { return next.pull.From == old.pull.Cookie })
		return !applied || old.pull.Group != x.pull.Group || x.pull.From == l.replayedAt
	})
}

// spoil returns what is left of a body, when it is.
func (n *network) spoil(s *snare, body []byte) []byte {
	switch between := bytes.Index(body, []byte(`,{"op":"put"`)); {
	case s.Kind == "drop":
		hangUp()
	case s.Kind == "delay":
		n.delayed.Add(1)
		defer n.delayed.Add(-1)
		<-s.held.Done()
		return body
	case s.n%2 == 0 && between > 0:
		return body[:between]
	}
	return body[:(len(body)-1)*(s.n%100)/100]
}

// forward has the server answer x, even if the client hangs up meanwhile, and records it.
func (n *network) forward(x *exchange, user string) (answered bool) {
	asked := n.stamp()
	resp, err := n.upstream.Do(&http.Request{
		Method: http.MethodPost, URL: &url.URL{Scheme: "http", Host: "server", Path: x.path},
		Header: http.Header{"Content-Type": {"application/json"}, listenerHeader: {x.listener}},
		Body:   io.NopCloser(bytes.NewReader(x.request)), ContentLength: int64(x.length),
	})
	if err == nil {
		defer resp.Body.Close()
		x.response, err = io.ReadAll(resp.Body)
	}
	if x.status = 0; err == nil {
		x.status = resp.StatusCode
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.record(x, user, asked)
	return err == nil
}

// record reads the messages as docs/reference/protocol.md gives them, with no code of the product's.
func (n *network) record(x *exchange, user string, asked history.Stamp) {
	var request struct {
		ClientGroupID, Cookie string
		Queries               []json.RawMessage
		Mutations             []struct {
			ClientID string
			ID       int64
			Args     write
		}
	}
	var response struct {
		Error, Cookie         string
		LastMutationIDChanges map[string]int64
		Patch                 []struct {
			Op, Key string
			Value   list
		}
	}
	if json.Unmarshal(x.request, &request) != nil {
		return // it was cut short
	}
	ok := x.status == http.StatusOK && json.Unmarshal(x.response, &response) == nil
	group, forgotten := request.ClientGroupID, response.Error == "ClientStateNotFound"
	if x.route() == "push" {
		var accepted history.Stamp
		if ok && !forgotten {
			accepted = n.stamp()
		}
		byClient := map[string]map[int64]int{}
		for _, m := range request.Mutations {
			if byClient[m.ClientID] == nil {
				byClient[m.ClientID] = map[int64]int{}
				n.pushes = append(n.pushes, history.Push{Group: group, Client: m.ClientID, Txns: byClient[m.ClientID], Accepted: accepted, Forgotten: forgotten})
			}
			byClient[m.ClientID][m.ID] = m.Args.ID
		}
	} else if ok {
		x.pull = history.Pull{
			Group: group, User: user, Asked: asked, Got: n.stamp(), From: request.Cookie, Cookie: response.Cookie,
			Forgotten: forgotten, Puts: history.Rows{}, Last: response.LastMutationIDChanges,
		}
		for _, op := range response.Patch {
			switch key := strings.TrimPrefix(op.Key, table+"/"); op.Op {
			case "clear":
				x.pull.Clear = true
			case "del":
				x.pull.Deletes = append(x.pull.Deletes, key)
			default:
				x.pull.Puts[key] = op.Value.Items
			}
		}
		n.recordPull(x.pull, request.Queries != nil && len(request.Queries) == 0)
	}
}

// recordPull leaves out the pull of an on-demand client that has no subset yet, since its answer
// is no state of the rows. What it says of mutations goes to the pull that follows it.
func (n *network) recordPull(p history.Pull, unasked bool) {
	last := map[string]int64{}
	maps.Copy(last, n.unasked[p.From])
	maps.Copy(last, p.Last)
	p.Last = last
	if unasked && !p.Forgotten {
		n.unasked[p.Cookie] = last
	} else {
		n.pulls = append(n.pulls, p)
	}
}
