package zero_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"

	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

// A fake imitates zero-cache, its database and the API server of zerotest's api.mjs. Like
// zero-cache it keeps what it has told each group, and sends a socket what is newer than its cookie.
type fake struct {
	url string

	mu                sync.Mutex
	database, replica tables
	lagging           bool // the replica moves only with a mutation
	groups            map[string]*group
	peers             map[*peer]bool
	counts            map[string]map[string]int64 // by group and client; a purge leaves them
	results           map[string]map[zerowire.MutationID]zerowire.Result
	mostQueries       int
	refusedGroups     map[float64]bool
	received          []zerowire.Message
}

// tables has rows by table and key.
type tables map[string]map[string]object

// A peer is one socket.
type peer struct {
	out           chan []byte // a nil frame closes the socket
	group, client string
	token         string
	version       int
	joined, poked bool
}

func newFake(t testing.TB) *fake {
	f := &fake{
		database: tables{}, replica: tables{}, groups: map[string]*group{}, peers: map[*peer]bool{}, counts: map[string]map[string]int64{},
		results: map[string]map[zerowire.MutationID]zerowire.Result{}, refusedGroups: map[float64]bool{forbiddenGroup: true},
	}
	f.url = serveSockets(t, f.serve)
	return f
}

// serveSockets calls handle for each WebSocket, and ends them all with the test.
func serveSockets(t testing.TB, handle func(ctx context.Context, ws *websocket.Conn, params url.Values, hello zerowire.Hello)) string {
	ctx, cancel := context.WithCancel(context.Background())
	var handlers sync.WaitGroup
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handlers.Add(1)
		defer handlers.Done()
		offered := r.Header.Get("Sec-WebSocket-Protocol")
		hello, err := zerowire.ParseHello(offered)
		if err != nil || r.URL.Path != "/sync/v51/connect" {
			http.Error(w, "no such place for "+offered, http.StatusNotFound)
			return
		}
		ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{offered}})
		if err != nil {
			return
		}
		defer func() { _ = ws.CloseNow() }()
		ws.SetReadLimit(10 << 20)
		if ws.Write(ctx, websocket.MessageText, frame(zerowire.NameConnected, object{})) == nil {
			handle(ctx, ws, r.URL.Query(), hello)
		}
	}))
	t.Cleanup(func() {
		cancel()
		server.Close()
		handlers.Wait()
	})
	return server.URL
}

func frame(name string, body any) []byte { return marshal([]any{name, body}) }

func marshal(v any) json.RawMessage {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return text
}

func as[T any](text []byte) (v T) {
	if err := json.Unmarshal(text, &v); err != nil {
		panic(err)
	}
	return v
}

func (f *fake) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fake) serve(ctx context.Context, ws *websocket.Conn, params url.Values, hello zerowire.Hello) {
	p := &peer{out: make(chan []byte, 1<<14), group: params.Get("clientGroupID"), client: params.Get("clientID"), token: hello.Token}
	p.version, _ = strconv.Atoi(params.Get("baseCookie"))
	f.locked(func() {
		for other := range f.peers {
			if other.client == p.client {
				f.hangUp(other)
			}
		}
		f.peers[p] = true
		if hello.Init != nil {
			f.handle(p, params.Get("userID"), *hello.Init)
		}
	})
	var writer sync.WaitGroup
	writer.Go(func() {
		defer func() { _ = ws.CloseNow() }()
		for frame := <-p.out; frame != nil && ws.Write(ctx, websocket.MessageText, frame) == nil; frame = <-p.out { //nolint:revive // the header does it all
		}
	})
	defer writer.Wait()
	defer f.locked(func() { f.hangUp(p) })
	for first := true; ; first = false {
		_, text, err := ws.Read(ctx)
		if err != nil {
			return
		}
		f.locked(func() {
			// zero-cache may lose a frame that comes early.
			if f.peers[p] && (p.joined || !first) {
				f.handle(p, params.Get("userID"), as[zerowire.Message](text))
			}
		})
	}
}

func (f *fake) hangUp(p *peer) {
	delete(f.peers, p)
	p.out <- nil
}

func (f *fake) fail(p *peer, e zerowire.Error) {
	p.out <- frame(zerowire.NameError, e)
	f.hangUp(p)
}

func (f *fake) handle(p *peer, user string, m zerowire.Message) {
	f.received = append(f.received, m)
	switch m.Name {
	case zerowire.NamePing:
		p.out <- frame(zerowire.NamePong, object{})
	case zerowire.NameInit:
		f.join(p, user, as[zerowire.Init](m.Body))
	case zerowire.NameChange:
		f.desire(p, as[zerowire.Change](m.Body).Patch, nil)
		f.refresh(p.group)
	case zerowire.NamePush:
		f.push(p, as[zerowire.Push](m.Body))
	case zerowire.NameAck:
		last := as[zerowire.MutationID](m.Body)
		maps.DeleteFunc(f.results[p.group], func(id zerowire.MutationID, _ zerowire.Result) bool {
			return id.Client == last.Client && id.ID <= last.ID
		})
		f.refresh(p.group)
	}
}

func (f *fake) join(p *peer, user string, init zerowire.Init) {
	g := f.groups[p.group]
	kind, owner, _ := strings.Cut(p.token, "-")
	switch {
	case g != nil && g.purged, g == nil && p.version > 0:
		f.fail(p, zerowire.Error{Kind: zerowire.ClientNotFound, Message: "Client not found"})
	case g != nil && p.version > g.version:
		f.fail(p, zerowire.Error{Kind: zerowire.InvalidBaseCookie})
	case g == nil && init.Schema == nil, g != nil && init.Schema != nil && !reflect.DeepEqual(init.Schema, g.schema):
		f.fail(p, zerowire.Error{Kind: zerowire.InvalidConnectionRequest, Message: "no schema, or another"})
	case p.token != "" && kind != "good" && kind != "reader":
		f.fail(p, zerowire.Error{Kind: zerowire.TransformFailed, Status: http.StatusUnauthorized, Message: "no good: " + p.token})
	case owner != user:
		f.fail(p, zerowire.Error{Kind: zerowire.Unauthorized, Message: "another user"})
	default:
		if g == nil {
			g = &group{schema: init.Schema, wishes: map[string]map[string]zerowire.QueryOp{}, told: map[string]fact{}}
			f.groups[p.group] = g
		}
		p.joined = true
		f.desire(p, init.Patch, init.ActiveClients)
		for table, spec := range g.schema.Tables {
			if !slices.Equal(spec.PrimaryKey, keyOf(table)) && !slices.Equal(spec.PrimaryKey, otherIndex[table]) {
				f.fail(p, zerowire.Error{Kind: zerowire.SchemaVersionNotSupported, Message: table + " has no such unique index"})
				return
			}
		}
		// zero-cache takes a while over the poke after its receipt. This one takes until it is next asked.
		if !p.poked || g.owes() {
			f.refresh(p.group)
		}
	}
}

func (f *fake) push(p *peer, push zerowire.Push) {
	if strings.HasPrefix(p.token, "reader") {
		f.fail(p, zerowire.Error{Kind: zerowire.PushFailed, Status: http.StatusForbidden, Message: "non-OK status 403"})
		return
	}
	if f.counts[p.group] == nil {
		f.counts[p.group], f.results[p.group] = map[string]int64{}, map[zerowire.MutationID]zerowire.Result{}
	}
	for _, m := range push.Mutations {
		switch last := f.counts[p.group][m.Client]; {
		case m.ID > last+1:
			f.fail(p, zerowire.Error{Kind: zerowire.PushFailed, Reason: zerowire.OutOfOrder})
			return
		case m.ID == last+1:
			f.counts[p.group][m.Client] = m.ID
			if result := f.mutate(m.Name, m.Args[0]); result != nil {
				f.results[p.group][zerowire.MutationID{Client: m.Client, ID: m.ID}] = *result
			}
			f.replicate()
		}
	}
}

func (f *fake) mutate(name string, args json.RawMessage) *zerowire.Result {
	switch name {
	case "update":
		a := as[struct {
			Table string
			Value object
		}](args)
		f.store(a.Table, a.Value, true)
		return nil
	case "bump":
		a := as[bumpArgs](args)
		if a.By < 0 {
			return &zerowire.Result{Error: "app", Message: "it only goes up", Details: marshal(object{"code": "downward"})}
		}
		row := maps.Clone(f.database["items"][fmt.Sprint([]any{a.Num})])
		row["rev"] = row["rev"].(float64) + float64(a.By)
		f.store("items", row, true)
		return &zerowire.Result{Data: marshal(object{"bumped": a.Num})}
	}
	return &zerowire.Result{Error: "app", Message: "no mutator " + name}
}

func (f *fake) store(table string, row object, exists bool) {
	var key []any
	for _, column := range keyOf(table) {
		key = append(key, row[column])
	}
	rows := map[string]object{}
	maps.Copy(rows, f.database[table]) // the replica shares the old map
	rows[fmt.Sprint(key)] = row
	if !exists {
		delete(rows, fmt.Sprint(key))
	}
	f.database[table] = rows
}

func (f *fake) replicate() {
	f.replica = maps.Clone(f.database)
	connected := map[string]bool{}
	for p := range f.peers {
		connected[p.group] = connected[p.group] || p.joined
	}
	for name, joined := range connected {
		if joined {
			f.refresh(name)
		}
	}
}

func (f *fake) write(table string, row any, exists bool) error {
	f.locked(func() {
		f.store(table, as[object](marshal(row)), exists)
		if !f.lagging {
			f.replicate()
		}
	})
	return nil
}

func (f *fake) purge(names ...string) error {
	f.locked(func() {
		for _, name := range names {
			f.groups[name] = &group{purged: true}
		}
		for p := range f.peers {
			if slices.Contains(names, p.group) {
				f.hangUp(p)
			}
		}
	})
	return nil
}

// sent counts the messages of a name that contain some text.
func (f *fake) sent(name, text string) (n int) {
	f.locked(func() {
		for _, m := range f.received {
			if m.Name == name && strings.Contains(string(m.Body), text) {
				n++
			}
		}
	})
	return n
}

func (f *fake) site() site {
	return site{
		url: f.url, write: f.write, purge: f.purge,
		results: func(name string) (n int) {
			f.locked(func() { n = len(f.results[name]) })
			return n
		},
		queries: func(name string) (n int) {
			f.locked(func() { n = len(f.groups[name].wanted()) })
			return n
		},
	}
}
