package sourcetest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/sourcetest"
)

// Feed is the adapter. Its server answers GET /?after=TOKEN with a page.
type Feed struct{ URL string }

type page struct {
	Token   string
	Whole   bool                       // the server cannot go on from that token
	Changes map[string]json.RawMessage // by key; null for a deleted row
}

func (f Feed) Describe() (source.Info, error) {
	return source.Info{Identity: f.URL, Every: 5 * time.Second}, nil
}

func (f Feed) Open(_ context.Context, env source.Env) (source.Conn, error) {
	return conn{f.URL, env.Client}, nil
}

type conn struct {
	url    string
	client *http.Client
}

func (conn) Close() error { return nil }

func (c conn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	get, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url+"/?after="+url.QueryEscape(string(req.Token)), nil)
	if err != nil {
		return source.Result{}, source.Permanent(err)
	}
	resp, err := c.client.Do(get)
	if err != nil {
		return source.Result{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return source.Result{}, &source.HTTPError{Status: resp.StatusCode, URL: c.url}
	}
	var p page
	if err = json.NewDecoder(resp.Body).Decode(&p); err == nil && p.Whole {
		err = w.Reset(ctx)
	}
	for key, row := range p.Changes {
		change := source.Change{Key: key, Value: row}
		if string(row) == "null" {
			change.Op = source.Delete
		}
		if err == nil {
			err = w.Write(ctx, change)
		}
	}
	return source.Result{Token: []byte(p.Token)}, err
}

// The harness starts a server for each history.
func startFeed(t testing.TB, _ *sourcetest.Gate) sourcetest.Backend {
	var mu sync.Mutex
	var log []map[string]json.RawMessage
	epoch := 1
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		var of, after int
		if _, err := fmt.Sscanf(r.FormValue("after"), "%d.%d", &of, &after); err != nil || of != epoch {
			after = 0
		}
		p := page{fmt.Sprintf("%d.%d", epoch, len(log)), of != epoch, map[string]json.RawMessage{}}
		for _, change := range log[after:] {
			maps.Copy(p.Changes, change)
		}
		_ = json.NewEncoder(w).Encode(p)
	}))
	t.Cleanup(server.Close)
	write := func(num int, row *sourcetest.Row) (source.Receipt, error) {
		mu.Lock()
		defer mu.Unlock()
		value, err := json.Marshal(row)
		log = append(log, map[string]json.RawMessage{fmt.Sprint(num): value})
		return source.Receipt{}, err
	}
	put := func(r sourcetest.Row) (source.Receipt, error) { return write(r.Num, &r) }
	return sourcetest.Backend{
		Source: Feed{server.URL}, Insert: put, Update: put,
		Delete: func(r sourcetest.Row) (source.Receipt, error) { return write(r.Num, nil) },
		Reset:  func() error { mu.Lock(); defer mu.Unlock(); epoch++; return nil },
	}
}

func TestFeed(t *testing.T) {
	sourcetest.Run(t, sourcetest.Harness{
		Name: "feed", Mode: source.Eager, Start: startFeed,
		Lacks: map[sourcetest.Capability]string{sourcetest.Transactions: "a page names none"},
	})
}
