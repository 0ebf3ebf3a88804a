package pushpull_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/sourcetest"
)

const envAuthority = "CLAIMCACHE_AUTHORITY"

// One server lasts for all histories here, and is reached only by its address.
func TestConformanceOnPostgres(t *testing.T) {
	t.Parallel()
	server := openAuthority(t, postgres.Store(pgtest.URL(t)))
	sourcetest.Run(t, remoteHarness(t, serve(t, server), source.Eager, resetter(server)))
}

func TestConformanceAtAnAddress(t *testing.T) {
	t.Parallel()
	address := os.Getenv(envAuthority)
	if address == "" {
		t.Skipf("set %s to the URL of an authority that lets anyone use mutate.Builtins and authority.AnySubset", envAuthority)
	}
	sourcetest.Run(t, remoteHarness(t, address, source.Eager, nil), remoteHarness(t, address, source.OnDemand, nil))
}

// remoteHarness uses a new table of the authority at address, and empties it after each history.
func remoteHarness(t *testing.T, address string, mode source.Mode, reset func() error) sourcetest.Harness {
	target, err := url.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	h := harness(mode, "test_"+strings.ToLower(rand.Text()))
	if reset == nil {
		h.Lacks[sourcetest.Resets] = "no request prunes the server's history"
	}
	proxy := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
		ErrorLog:     slog.NewLogLogger(slog.DiscardHandler, slog.LevelError), // of the requests that the gate cuts
	}
	writer := &remoteWriter{url: target.JoinPath("push").String(), table: h.Table, stored: map[int]bool{}}
	h.Start = func(t testing.TB, _ *sourcetest.Gate) sourcetest.Backend {
		t.Cleanup(func() {
			if err := writer.clear(); err != nil {
				t.Error(err)
			}
		})
		b := front(t, proxy, mode, h.Table)
		b.Insert, b.Update, b.Delete, b.Reset = writer.call("insert"), writer.call("update"), writer.call("delete"), reset
		return b
	}
	return h
}

// A remoteWriter changes one table by pushes, as a client with the table's name.
type remoteWriter struct {
	url, table string

	mu     sync.Mutex
	last   int
	stored map[int]bool
}

func (w *remoteWriter) call(name string) func(sourcetest.Row) (source.Receipt, error) {
	return func(r sourcetest.Row) (source.Receipt, error) { return source.Receipt{}, w.push(name, r) }
}

func (w *remoteWriter) clear() error {
	var rows []sourcetest.Row
	for num := range w.stored {
		rows = append(rows, sourcetest.Row{Num: num})
	}
	return w.push("delete", rows...)
}

func (w *remoteWriter) push(name string, rows ...sourcetest.Row) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	mutations := []any{}
	for _, r := range rows {
		w.last++
		w.stored[r.Num] = true
		value, _ := json.Marshal(r) // numbers always marshal
		args := mutate.RowArgs{Table: w.table, Key: query.Key(r.Num), Value: value}
		mutations = append(mutations, map[string]any{"clientID": w.table, "id": w.last, "name": name, "args": args})
	}
	body, _ := json.Marshal(map[string]any{"pushVersion": 1, "clientGroupID": w.table, "mutations": mutations})
	resp, err := http.Post(w.url, "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("a push got %s", resp.Status)
	}
	return nil
}
