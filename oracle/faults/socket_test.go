//go:build linux || darwin

package faults

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"strings"

	"github.com/coder/websocket"

	"github.com/claimcache/claimcache/oracle/internal/history"
)

// socketRoute ends the path of Zero's socket.
const socketRoute = "connect"

// socketEvidence is what the network remembers from one of Zero's sockets to the next.
type socketEvidence struct {
	got  map[string]bool          // by cookie, whether its query is whole
	txns map[string]map[int64]int // by client and mutation ID, for those that have pushed transactions
}

func newSocketEvidence() socketEvidence {
	return socketEvidence{map[string]bool{}, map[string]map[int64]int{}}
}

// A relay passes the frames of one socket. To the faults and the checkers, a poke is a pull's response. It reads
// the messages with no code of the product's.
type relay struct {
	*network
	ctx                  context.Context
	client, server       *websocket.Conn
	machine, user, group string
	opened               history.Stamp // no poke was asked for earlier
}

func (n *network) relay(up context.Context, machine string, w http.ResponseWriter, r *http.Request) {
	if s, _ := n.ensnare(machine, exchange{path: "pull"}); s != nil {
		n.inFlight.Add(1)
		passes := n.hold(s)
		n.inFlight.Add(-1)
		if !passes {
			hangUp()
		}
	}
	ctx, cancel := context.WithCancel(up)
	defer cancel()
	subprotocols := []string{r.Header.Get("Sec-WebSocket-Protocol")}
	rl := relay{network: n, ctx: ctx, machine: machine, user: userOf(r), group: r.FormValue("clientGroupID"), opened: n.stamp()}
	var err error
	//nolint:bodyclose // the body is the connection
	rl.server, _, err = websocket.Dial(ctx, "http://server"+r.RequestURI, &websocket.DialOptions{HTTPClient: n.upstream, Subprotocols: subprotocols})
	if err != nil {
		hangUp()
	}
	defer func() { _ = rl.server.CloseNow() }()
	rl.client, err = websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: subprotocols})
	if err != nil {
		return
	}
	defer func() { _ = rl.client.CloseNow() }()
	rl.server.SetReadLimit(-1)
	rl.client.SetReadLimit(-1)
	go func() {
		defer cancel()
		rl.down()
	}()
	rl.up()
}

// hold applies a snare to something on its way, and reports whether that goes on.
func (n *network) hold(s *snare) bool {
	if s.Kind == "delay" {
		n.spoil(s, nil)
	}
	return s.Kind == "delay"
}

// read returns the next frame, with its name and its body.
func (rl relay) read(from *websocket.Conn) (frame []byte, name string, body json.RawMessage, ok bool) {
	_, frame, err := from.Read(rl.ctx)
	if err != nil || json.Unmarshal(frame, &[]any{&name, &body}) != nil {
		return nil, "", nil, false
	}
	if name != "ping" && name != "pong" {
		rl.used.Store(true)
	}
	return frame, name, body, true
}

func (rl relay) write(to *websocket.Conn, frames ...[]byte) bool {
	for _, frame := range frames {
		if to.Write(rl.ctx, websocket.MessageText, frame) != nil {
			return false
		}
	}
	return true
}

func (rl relay) up() {
	for {
		frame, name, body, ok := rl.read(rl.client)
		if !ok {
			return
		}
		if name == "push" && rl.notePush(body) {
			ok = rl.push(frame)
		} else {
			ok = rl.write(rl.server, frame)
		}
		if !ok {
			return
		}
	}
}

func (rl relay) push(frame []byte) bool {
	rl.inFlight.Add(1)
	defer rl.inFlight.Add(-1)
	x := exchange{path: "push", request: frame}
	if s, _ := rl.ensnare(rl.machine, x); s != nil && !rl.hold(s) || !rl.write(rl.server, frame) {
		return false
	}
	x.status = http.StatusOK
	switch s, old := rl.ensnare(rl.machine, x); {
	case s == nil:
		return true
	case s.Kind == "replay":
		// One of another group, from before the cache was deleted, would rightly close the socket.
		return !strings.Contains(string(old.request), rl.group) || rl.write(rl.server, old.request)
	default:
		return rl.hold(s)
	}
}

// notePush records a push, and reports whether it has transactions. Any other only asks how fresh the rows are.
func (rl relay) notePush(body json.RawMessage) (hasTxns bool) {
	var push struct {
		Mutations []struct {
			ClientID, Name string
			ID             int64
			Args           []write
		}
	}
	_ = json.Unmarshal(body, &push)
	rl.mu.Lock()
	defer rl.mu.Unlock()
	for _, m := range push.Mutations {
		if m.Name != mutator().Name() {
			continue
		}
		if rl.sockets.txns[m.ClientID] == nil {
			rl.sockets.txns[m.ClientID] = map[int64]int{}
		}
		rl.sockets.txns[m.ClientID][m.ID], hasTxns = m.Args[0].ID, true
		rl.pushes = append(rl.pushes, history.Push{Group: rl.group, Client: m.ClientID, Txns: map[int64]int{m.ID: m.Args[0].ID}})
	}
	return hasTxns
}

// A poke is one that the relay is collecting.
type poke struct {
	frames [][]byte
	pull   history.Pull
	got    *bool // nil if it leaves that as it was
}

func (rl relay) down() {
	var p *poke
	for {
		frame, name, body, ok := rl.read(rl.server)
		if !ok {
			return
		}
		if name == "pokeStart" {
			p = &poke{pull: history.Pull{Group: rl.group, User: rl.user, Asked: rl.opened, Puts: history.Rows{}, Last: map[string]int64{}}}
		}
		switch {
		case name == "error":
			rl.noteError(body)
			ok = rl.write(rl.client, frame)
		case !strings.HasPrefix(name, "poke"):
			ok = rl.write(rl.client, frame)
		default:
			p.add(frame, body)
			ok = name != "pokeEnd" || rl.deliver(p)
		}
		if !ok {
			return
		}
	}
}

func (p *poke) add(frame []byte, body json.RawMessage) {
	var part struct {
		BaseCookie, Cookie    string
		LastMutationIDChanges map[string]int64
		GotQueriesPatch       []struct{ Op string }
		RowsPatch             []struct {
			Op        string
			ID, Value list
		}
	}
	_ = json.Unmarshal(body, &part)
	p.frames = append(p.frames, frame)
	p.pull.From, p.pull.Cookie = p.pull.From+part.BaseCookie, p.pull.Cookie+part.Cookie
	maps.Copy(p.pull.Last, part.LastMutationIDChanges)
	for _, op := range part.GotQueriesPatch {
		p.got = new(op.Op == "put")
	}
	for _, op := range part.RowsPatch {
		switch op.Op {
		case "clear":
			p.pull.Clear, p.got = true, new(false)
		case "del":
			p.pull.Deletes = append(p.pull.Deletes, op.ID.Key)
		default:
			p.pull.Puts[op.Value.Key] = op.Value.Items
		}
	}
}

// deliver records a whole poke, and passes on as much of it as a fault leaves.
func (rl relay) deliver(p *poke) bool {
	rl.inFlight.Add(1)
	defer rl.inFlight.Add(-1)
	rl.notePoke(p)
	switch s, _ := rl.ensnare(rl.machine, exchange{path: "pull", status: http.StatusOK, pull: p.pull}); {
	case s == nil, rl.hold(s):
		return rl.write(rl.client, p.frames...)
	case s.Kind == "cut":
		rl.write(rl.client, p.frames[:len(p.frames)-1]...)
	case s.Kind == "truncate":
		last := len(p.frames) - 2
		rl.write(rl.client, append(p.frames[:last:last], rl.spoil(s, p.frames[last]), p.frames[last+1])...)
	}
	return false
}

func (rl relay) notePoke(p *poke) {
	rl.mu.Lock()
	defer rl.mu.Unlock()
	p.pull.Got = rl.stamp()
	maps.DeleteFunc(p.pull.Last, func(client string, _ int64) bool { return rl.sockets.txns[client] == nil })
	for client, last := range p.pull.Last {
		rl.pushes = append(rl.pushes, history.Push{Group: rl.group, Client: client, Txns: map[int64]int{last: rl.sockets.txns[client][last]}, Accepted: p.pull.Got})
	}
	got := rl.sockets.got[p.pull.From]
	if p.got != nil {
		got = *p.got
	}
	rl.sockets.got[p.pull.Cookie] = got
	rl.recordPull(p.pull, !got)
}

func (rl relay) noteError(body json.RawMessage) {
	var e struct{ Kind string }
	if json.Unmarshal(body, &e) == nil && e.Kind != "ServerOverloaded" {
		rl.mu.Lock()
		defer rl.mu.Unlock()
		rl.pulls = append(rl.pulls, history.Pull{Group: rl.group, User: rl.user, Asked: rl.opened, Got: rl.stamp(), Forgotten: true})
	}
}
