package zerotest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/coder/websocket"
	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

// A Tab is a client that keeps its store as the stock client does, and fails where that would stop or be misled.
// It reads only inside [Tab.Until], so it is for one goroutine.
type Tab struct {
	URL, Group, Client, User, Token string
	Schema                          zerowire.Schema
	Version                         int // 51 by default
	Dialer                          websocket.DialOptions

	Store
	Refused map[string]string  // the reasons that queries were refused for, by hash
	Told    []zerowire.Outcome // outside any poke
	Pokes   int
	Heard   map[string]int // how many messages of each name

	conn *websocket.Conn
	poke *Store // as the poke that has begun leaves it
}

// A Store is what pokes have given a [Tab].
type Store struct {
	Cookie  string
	Rows    map[string]json.RawMessage // by table, a slash, and the values of the key as a JSON list
	Got     map[string]bool
	Applied map[string]int64
	Results map[zerowire.MutationID]zerowire.Result
}

// Clone returns a store that shares nothing with s, and has all its maps.
func (s Store) Clone() Store {
	return Store{s.Cookie, filled(s.Rows), filled(s.Got), filled(s.Applied), filled(s.Results)}
}

func filled[K comparable, V any](m map[K]V) map[K]V {
	clone := make(map[K]V, len(m))
	maps.Copy(clone, m)
	return clone
}

// A ServerError is the error message of a server.
type ServerError struct{ Body zerowire.Error }

// Error gives the kind and the message.
func (e *ServerError) Error() string { return string(e.Body.Kind) + ": " + e.Body.Message }

// Put returns the put of a named query that has at most one argument.
func Put(hash, name string, ttlMillis float64, args ...any) zerowire.QueryOp {
	text, _ := json.Marshal(append([]any{}, args...))
	return zerowire.QueryOp{Op: zerowire.OpPut, Hash: hash, Name: name, Args: text, TTL: &ttlMillis}
}

// Connect opens a socket, with an initConnection for some queries in its header.
func (t *Tab) Connect(ctx context.Context, patch ...zerowire.QueryOp) error {
	init := zerowire.Init{Patch: append([]zerowire.QueryOp{}, patch...)}
	if t.Cookie == "" {
		init.Schema = &zerowire.Schema{Tables: filled(t.Schema.Tables)}
		for name, table := range t.Schema.Tables { // the stock client sorts the columns of each key
			table.PrimaryKey = slices.Sorted(slices.Values(table.PrimaryKey))
			init.Schema.Tables[name] = table
		}
	}
	return t.Dial(ctx, &init)
}

// Dial opens a socket in place of any other. With no init it sends none.
func (t *Tab) Dial(ctx context.Context, init *zerowire.Init) error {
	t.Close()
	hello := zerowire.Hello{Token: t.Token}
	if init != nil {
		body, _ := json.Marshal(init)
		hello.Init = &zerowire.Message{Name: zerowire.NameInit, Body: body}
	}
	subprotocol, err := hello.Subprotocol()
	if err != nil {
		return err
	}
	params := url.Values{
		"clientGroupID": {t.Group}, "clientID": {t.Client}, "baseCookie": {t.Cookie}, "ts": {"1.5"},
		"lmid": {strconv.FormatInt(t.Applied[t.Client], 10)}, "wsid": {t.Client + strconv.Itoa(t.Heard[zerowire.NameConnected])},
	}
	if t.User != "" {
		params.Set("userID", t.User)
	}
	options := t.Dialer
	options.Subprotocols = []string{subprotocol}
	conn, response, err := websocket.Dial(ctx, fmt.Sprintf("%s/sync/v%d/connect?%s", t.URL, cmp.Or(t.Version, zerowire.TextVersion), params.Encode()), &options) //nolint:bodyclose // Dial closes it
	if err != nil {
		if response != nil && response.StatusCode != http.StatusSwitchingProtocols {
			err = errors.New(response.Status)
		}
		return err
	}
	conn.SetReadLimit(-1)
	t.conn, t.poke, t.Store, t.Refused, t.Heard = conn, nil, t.Clone(), map[string]string{}, filled(t.Heard)
	if conn.Subprotocol() != subprotocol {
		return errors.New("the server has not echoed the subprotocol")
	}
	return nil
}

// Close cuts the socket, if there is one.
func (t *Tab) Close() {
	if t.conn != nil {
		_ = t.conn.CloseNow()
	}
}

// Send sends a message.
func (t *Tab) Send(ctx context.Context, name string, body any) error {
	frame, err := zerowire.Encode(name, body)
	if err != nil {
		return err
	}
	return t.SendFrame(ctx, frame)
}

// SendFrame sends any text.
func (t *Tab) SendFrame(ctx context.Context, frame []byte) error {
	return t.conn.Write(ctx, websocket.MessageText, frame)
}

// Change changes the tab's queries.
func (t *Tab) Change(ctx context.Context, patch ...zerowire.QueryOp) error {
	return t.Send(ctx, zerowire.NameChange, zerowire.Change{Patch: patch})
}

// Push pushes mutations of the tab's own, unless they name another client.
func (t *Tab) Push(ctx context.Context, mutations ...zerowire.Mutation) error {
	for i := range mutations {
		mutations[i].Type, mutations[i].Client = zerowire.Custom, cmp.Or(mutations[i].Client, t.Client)
	}
	return t.Send(ctx, zerowire.NamePush, zerowire.Push{Group: t.Group, Version: zerowire.PushVersion, RequestID: "r", Mutations: mutations})
}

// Until takes messages until done holds. It fails with a [ServerError] if the server sends one.
func (t *Tab) Until(ctx context.Context, done func() bool) error {
	for !done() {
		_, frame, err := t.conn.Read(ctx)
		if err != nil {
			return err
		}
		var m zerowire.Message
		if err := json.Unmarshal(frame, &m); err != nil {
			return err
		}
		t.Heard[m.Name]++
		if err := t.take(m); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tab) take(m zerowire.Message) (err error) {
	gjson.ParseBytes(m.Body).ForEach(func(name, value gjson.Result) bool {
		if value.Type == gjson.Null && name.Str != "baseCookie" {
			err = fmt.Errorf("%s has null for %s", m.Name, name)
		}
		return err == nil
	})
	switch {
	case err != nil:
		return err
	case m.Name == zerowire.NameError:
		return decoded(m, func(body zerowire.Error) error {
			if body.Origin == "" {
				return errors.New("an error has no origin")
			}
			return &ServerError{body}
		})
	case m.Name == zerowire.NameTransformError:
		return decoded(m, func(list []zerowire.QueryError) error {
			for _, e := range list {
				t.Refused[e.Hash] = e.Message
			}
			return nil
		})
	case m.Name == zerowire.NamePokeStart:
		return decoded(m, t.start)
	case m.Name == zerowire.NamePokePart && t.poke != nil:
		return decoded(m, t.part)
	case m.Name == zerowire.NamePokeEnd && t.poke != nil:
		return decoded(m, t.end)
	case m.Name == zerowire.NamePong, m.Name == zerowire.NameConnected, m.Name == zerowire.NameDeleteClients:
		return nil
	case m.Name == zerowire.NamePushResponse:
		return decoded(m, func(r zerowire.PushResponse) error {
			t.Told = append(t.Told, r.Mutations...)
			return nil
		})
	}
	return fmt.Errorf("the message %s is unknown or out of place", m.Name)
}

func decoded[Body any](m zerowire.Message, take func(Body) error) error {
	var body Body
	if err := json.Unmarshal(m.Body, &body); err != nil {
		return err
	}
	return take(body)
}

func (t *Tab) start(m zerowire.PokeStart) error {
	if t.poke != nil || (m.Base == nil) != (t.Cookie == "") || m.Base != nil && *m.Base != t.Cookie {
		return errors.New("a poke begins inside another, or not at the client's cookie")
	}
	t.poke = new(t.Clone())
	return nil
}

func (t *Tab) part(m zerowire.PokePart) error {
	s := t.poke
	for client, id := range m.Applied {
		if id < s.Applied[client] {
			return errors.New("a last mutation ID has fallen")
		}
		s.Applied[client] = id
	}
	for _, op := range m.Got {
		s.Got[op.Hash] = true
		if op.Op == zerowire.OpDel {
			delete(s.Got, op.Hash)
		}
	}
	for _, op := range m.Rows {
		if err := t.row(op); err != nil {
			return err
		}
	}
	for _, op := range m.Results {
		if op.Op == zerowire.OpDel {
			delete(s.Results, *op.ID)
		} else {
			s.Results[op.Mutation.ID] = op.Mutation.Result
		}
	}
	return nil
}

func (t *Tab) row(op zerowire.RowOp) error {
	s := t.poke
	if op.Op == zerowire.OpClear {
		clear(s.Rows)
		clear(s.Got)
		clear(s.Results)
		return nil
	}
	columns, key := op.Value, ""
	if op.Op == zerowire.OpDel {
		columns = op.ID
	}
	table, known := t.Schema.Tables[op.Table]
	for _, column := range table.PrimaryKey {
		value := gjson.GetBytes(columns, column)
		if value.Type == gjson.Null || value.Type == gjson.JSON {
			return fmt.Errorf("the %s of %s lacks the key's column %s", op.Op, columns, column)
		}
		key += "," + value.Raw
	}
	switch {
	case !known:
	case op.Op == zerowire.OpDel:
		delete(s.Rows, op.Table+"/["+key[1:]+"]")
	default:
		s.Rows[op.Table+"/["+key[1:]+"]"] = op.Value
	}
	return nil
}

func (t *Tab) end(m zerowire.PokeEnd) error {
	next := t.poke
	t.poke = nil
	if m.Cancel {
		return nil
	}
	if m.Cookie < t.Cookie {
		return errors.New("the cookie has fallen")
	}
	t.Pokes++
	if m.Cookie > t.Cookie { // the stock client ignores any other patch
		t.Store, t.Cookie = *next, m.Cookie
	}
	return nil
}
