package differential_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

const (
	markerTable    = "marker"
	authorityReads = 8 // the size of its read pool
)

type marker struct {
	After int `json:"after"`
	On    int `json:"_on"`
}

// A server is an authority on loopback.
type server struct {
	*authority.Server
	http *httptest.Server

	release context.CancelFunc
	busy    sync.WaitGroup
}

func indexedFields() []string {
	return []string{"a", "b", "c", "o.a", query.Fold("b"), query.Each("l"), query.Words("w"), query.Tuple("a", "c")}
}

func openServer(ctx context.Context, store authority.Store, h history, after int, s setup) (*server, error) {
	config := authority.Config{
		Authenticate: authority.Anonymous,
		Permission:   permission(h.permissions(after)),
		Indexes:      map[string][]string{},
		Queries: []authority.Query{
			authority.AnySubset(),
			authority.DefineQuery("added", func(_ authority.Identity, number int) (query.Query, error) { return h.query(number), nil }),
			authority.DefineQuery(markerTable, func(authority.Identity, any) (query.Query, error) { return query.All().From(markerTable), nil }),
		},
	}
	if s.Indexes {
		for _, table := range tables() {
			config.Indexes[table] = indexedFields()
		}
	}
	opened, err := authority.Open(ctx, store, config)
	if err != nil {
		return nil, err
	}
	srv := &server{Server: opened, http: httptest.NewServer(opened)}
	if ctx, srv.release = context.WithCancel(ctx); s.Narrow {
		err = occupy(&srv.busy, authorityReads-1, func(taken func()) error {
			return srv.Read(ctx, func(authority.Reader) error { taken(); <-ctx.Done(); return nil })
		})
	}
	return srv, err
}

// occupy starts n reads, and returns once each has taken a connection.
func occupy(busy *sync.WaitGroup, n int, read func(taken func()) error) error {
	for range n {
		outcome := make(chan error, 2)
		busy.Go(func() {
			outcome <- errors.Join(errors.New("a read ended without holding its connection"), read(func() { outcome <- nil }))
		})
		if err := <-outcome; err != nil {
			return err
		}
	}
	return nil
}

func (s *server) close() error {
	s.release()
	s.busy.Wait()
	defer s.http.Close()
	return s.Close()
}

func permission(filters map[string]query.Filter) authority.Permission {
	return func(_ context.Context, _ authority.Identity, table string, _ authority.Reader) (query.Query, error) {
		return query.Query{Filter: filters[table]}, nil
	}
}

// commit makes writes in one transaction, with the marker if there is one.
func (s *server) commit(ctx context.Context, writes []write, m *marker) error {
	return s.Write(ctx, func(tx *authority.Tx) (err error) {
		for _, w := range writes {
			switch {
			case w.Value == "":
				err = tx.Delete(ctx, w.Table, w.Key)
			case w.Field == "":
				err = tx.Put(ctx, w.Table, w.Key, json.RawMessage(w.row()))
			default:
				err = tx.Patch(ctx, w.Table, w.Key, map[string]json.RawMessage{w.Field: []byte(w.Value)})
			}
			if err != nil && !errors.Is(err, mutate.ErrNotFound) {
				return err
			}
		}
		if m == nil {
			return nil
		}
		return tx.Put(ctx, markerTable, "marker", m)
	})
}

func (s *server) find(ctx context.Context, q query.Query) ([]string, error) {
	var rows []json.RawMessage
	err := s.Read(ctx, func(r authority.Reader) error { return r.Find(ctx, q, &rows) })
	return texts(rows), err
}

func texts(rows []json.RawMessage) (all []string) {
	for _, row := range rows {
		all = append(all, string(row))
	}
	return all
}

// A puller applies the authority's patches to a map, so that a wrong one is not blamed on the cache.
type puller struct {
	cookie json.RawMessage
	rows   map[string]string
}

func (p *puller) pull(ctx context.Context, s *server, listed []int) ([]string, error) {
	request := wire.PullRequest{PullVersion: wire.Version, ClientGroupID: "puller", Cookie: p.cookie, Queries: []wire.Query{}}
	for _, number := range listed {
		request.Queries = append(request.Queries, wire.Query{Name: "added", Args: []byte(text(number))})
	}
	r, w := httptest.NewRequestWithContext(ctx, http.MethodPost, wire.PullPath, strings.NewReader(text(request))), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/json")
	s.ServeHTTP(w, r)
	var response wire.PullResponse
	if json.Unmarshal(w.Body.Bytes(), &response) != nil || response.Cookie == nil {
		return nil, fmt.Errorf("a pull got status %d: %s", w.Code, w.Body)
	}
	for _, op := range response.Patch {
		switch {
		case op.Op == wire.OpPut:
			p.rows[op.Key] = string(op.Value)
		case op.Op == wire.OpDel:
			delete(p.rows, op.Key)
		case p.cookie != nil:
			return nil, errors.New("a pull started over, so the history tests no patches")
		}
	}
	p.cookie = response.Cookie
	return slices.Sorted(maps.Values(p.rows)), nil
}
