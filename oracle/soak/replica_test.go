//go:build linux

package soak

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/oracle/campaign"
)

const table = "soak"

// A replica has two doors: the authority's own HTTP path, and one that calls its Go methods.
var doors = [...]string{"/http/row", "/go/row"}

// serveReplica is the child. Its listener is the parent's, so its address outlives it.
func serveReplica(database string) (bool, error) {
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return false, err
	}
	server, err := authority.Open(context.Background(), postgres.Store(database), authority.Config{
		Authenticate: authority.Anonymous,
		AllowRow:     func(authority.Identity, string, string, string) bool { return true },
	})
	if err != nil {
		return false, err
	}
	mux := http.NewServeMux()
	mux.Handle(doors[0], server)
	mux.HandleFunc(doors[1], func(w http.ResponseWriter, r *http.Request) {
		record, done, err := callMethod(server, r)
		switch w.Header().Set("ETag", etag(record.Revision)); {
		case errors.Is(err, mutate.ErrNotFound):
			w.WriteHeader(http.StatusNotFound)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		case !done:
			w.WriteHeader(http.StatusPreconditionFailed)
		case r.Method == http.MethodGet && r.FormValue("raw") != "true":
			_, _ = w.Write(record.Value) // the client sees any failure
		default:
			_ = json.NewEncoder(w).Encode(record) // the client sees any failure
		}
	})
	go func() { panic(http.Serve(listener, mux)) }()
	return true, nil
}

func callMethod(server *authority.Server, r *http.Request) (record authority.Record, done bool, err error) {
	ctx, key := r.Context(), r.FormValue("key")
	if r.Method == http.MethodGet {
		read := server.Get
		if r.FormValue("raw") == "true" {
			read = server.Raw
		}
		record, err = read(ctx, table, key)
		return record, true, err
	}
	base, err := revisionIn(r.Header.Get("If-Match"))
	if err != nil {
		return record, false, err
	}
	if r.Method == http.MethodDelete {
		return server.DeleteIf(ctx, table, key, base)
	}
	var row value
	if err := json.NewDecoder(r.Body).Decode(&row); err != nil {
		return record, false, err
	}
	return server.PutIf(ctx, table, key, base, row)
}

func etag(revision int64) string { return fmt.Sprintf(`"%d"`, revision) }

func revisionIn(etag string) (int64, error) { return strconv.ParseInt(strings.Trim(etag, `"`), 10, 64) }

type value struct {
	IDs []int64 `json:"ids"`
}

// A replica is the parent's side of one.
type replica struct {
	*processtest.Child[string, bool]
	listener *os.File
	url      string
	// client is new after each kill, so that no later request meets a dead connection.
	client atomic.Pointer[http.Client]
	// phase is odd from just before a kill until the replica is back.
	phase atomic.Int64
}

var errKilled = errors.New("the replica was killed")

type response struct {
	status   int
	revision int64
	body     []byte
}

// send makes one request. Only a kill excuses a lost answer, and nothing excuses a failure.
func (r *replica) send(method, door, params string, base int64, body []byte) (response, error) {
	ctx, cancel := context.WithTimeout(context.Background(), backstop)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, r.url+door+"?table="+table+"&"+params, bytes.NewReader(body))
	if err != nil {
		return response{}, err
	}
	req.Header.Set("Content-Type", "application/json")
	if method != http.MethodGet {
		req.Header.Set("If-Match", etag(base))
	}
	phase := r.phase.Load()
	resp, err := r.client.Load().Do(req)
	if err == nil {
		defer resp.Body.Close()
		body, err = io.ReadAll(resp.Body)
	}
	switch {
	case err != nil && ctx.Err() == nil && (phase%2 == 1 || phase != r.phase.Load()):
		return response{}, errKilled
	case err != nil:
		return response{}, err
	case resp.StatusCode == http.StatusOK:
		revision, err := revisionIn(resp.Header.Get("ETag"))
		return response{resp.StatusCode, revision, body}, err
	case resp.StatusCode == http.StatusNotFound && method == http.MethodGet, resp.StatusCode == http.StatusPreconditionFailed:
		return response{status: resp.StatusCode}, nil
	}
	return response{}, campaign.Violated("Progress", "a replica that is up failed %s %s?%s: %s: %s", method, door, params, resp.Status, body)
}

func (r *replica) read(door, key string, raw bool) (Record, error) {
	resp, err := r.send(http.MethodGet, door, fmt.Sprintf("key=%s&raw=%t", key, raw), 0, nil)
	if err != nil || resp.status == http.StatusNotFound {
		return Record{}, err
	}
	var found struct {
		Deleted bool
		Value   value
	}
	if raw {
		err = json.Unmarshal(resp.body, &found)
	} else {
		err = json.Unmarshal(resp.body, &found.Value)
	}
	return Record{resp.revision, found.Deleted, found.Value.IDs}, err
}

// write fills in what became of o. A put stores before, and then its own ID.
func (r *replica) write(door string, o Outcome, before []int64) (Outcome, error) {
	method, body := http.MethodDelete, []byte(nil)
	if !o.Delete {
		method = http.MethodPut
		body, _ = json.Marshal(value{append(before, o.ID)}) // numbers always marshal
	}
	resp, err := r.send(method, door, "key="+o.Key, o.Base, body)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		o.Result = Hung
	case err != nil:
		o.Result = Unknown
	case resp.status == http.StatusOK:
		o.Result, o.Revision = Committed, resp.revision
	default:
		o.Result = Conflict
	}
	return o, err
}
