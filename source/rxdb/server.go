// Package rxdb syncs with a replication endpoint of rxdb-server. It copies the documents
// of one collection, and pushes the rows that the run's mutations write.
//
//	run, err := db.Sync(ctx, "todos", rxdb.Server{URL: "https://example.com/todos/0"})
//
// A row is a document without its _deleted field, under its primary key.
package rxdb

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

const (
	defaultPageSize  = 1000
	defaultReconcile = time.Hour
)

// A Server is a source that replicates one RxDB collection. Only URL is required.
type Server struct {
	// URL is the endpoint, which ends in its name and its schema's version. The run's
	// credentials go to its host only.
	URL string
	// Key is the primary key's field. The default is "id".
	Key string
	// PageSize is how many documents a pull asks for. The default is 1,000.
	PageSize int
	// Reconcile is the pause between pulls of the whole collection. Only those find the documents
	// that have left the user's filter, or whose tombstones are gone. The default is an hour.
	Reconcile time.Duration

	// Resolve decides a conflict: a mutation changed a row from base to ours, but the server
	// has theirs. It returns the row that the server should have. Nil stands for no row
	// throughout. An error is retried, unless it is [source.Permanent], which refuses the
	// mutation. Without Resolve the server wins and the mutation is refused.
	Resolve func(ctx context.Context, base, ours, theirs json.RawMessage) (json.RawMessage, error)
}

// Describe implements [source.Source].
func (s Server) Describe() (source.Info, error) {
	u, err := s.check()
	if err != nil {
		return source.Info{}, err
	}
	return source.Info{Identity: fetch.Identity(u), Secret: fetch.Secret(u), Confirms: true}, nil
}

// versioned fits an identity, whose path ends in the schema's version.
var versioned = regexp.MustCompile(`^(https?://[^/?\s]+/[^?\s]+)/\d+/?(\?\S*)?$`)

// ServerOf implements [source.Selector]. The schema's version is no part of the server.
func (Server) ServerOf(identity string) string { return versioned.ReplaceAllString(identity, "$1$2") }

// Open implements [source.Source].
func (s Server) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	e, err := s.endpoint(env)
	if err != nil {
		return nil, err
	}
	return &conn{endpoint: e, stream: newStream(ctx, e)}, nil
}

// OpenSender implements [source.Sender].
func (s Server) OpenSender(env source.Env) (func(context.Context, source.Mutation) (source.Receipt, error), error) {
	e, err := s.endpoint(env)
	if err != nil {
		return nil, err
	}
	return (&sender{endpoint: e}).send, nil
}

func (s Server) check() (*url.URL, error) {
	u, err := fetch.ParseURL(s.URL)
	switch {
	case err != nil:
		return nil, fmt.Errorf("rxdb: %w", err)
	case s.PageSize < 0 || s.Reconcile < 0:
		return nil, errors.New("rxdb: PageSize must not be negative, nor Reconcile")
	case reserved(s.Key):
		return nil, fmt.Errorf("rxdb: Key cannot be %s, which is RxDB's own field", s.Key)
	}
	return u, nil
}

// An endpoint is a Server that has been checked and has its defaults.
type endpoint struct {
	server Server
	url    *url.URL
	env    source.Env
	client *fetch.Client
}

func (s Server) endpoint(env source.Env) (endpoint, error) {
	u, err := s.check()
	if err != nil {
		return endpoint{}, source.Permanent(err)
	}
	s.Key, s.PageSize = cmp.Or(s.Key, "id"), cmp.Or(s.PageSize, defaultPageSize)
	s.Reconcile = cmp.Or(s.Reconcile, defaultReconcile)
	return endpoint{s, u, env, fetch.New(env, u)}, nil
}

// call adds advice to the failures that a wrong URL causes. The caller closes the body.
func (e endpoint) call(ctx context.Context, r fetch.Request) (*http.Response, error) {
	resp, err := e.client.Call(ctx, r)
	switch {
	case retry.HasStatus(err, http.StatusUpgradeRequired):
		err = fmt.Errorf("%w; upgrade the app to the server's schema", err)
	case retry.HasStatus(err, http.StatusNotFound):
		err = fmt.Errorf("%w; the URL must end in an endpoint's name and a schema version that the server has", err)
	}
	return resp, err
}
