//go:build linux || darwin

package faults

import (
	"context"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/oracle/campaign"
)

// TestPokeAfterCommit holds a commit, in one process. A lane sees an early poke only if a client
// happens to pull before the commit, and then only as a wait in vain.
func TestPokeAfterCommit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		tap := newTap(ignore)
		server, err := authority.Open(t.Context(), authority.SQLite(filepath.Join(t.TempDir(), "server.db")),
			authority.Config{Authenticate: authority.Anonymous, WrapConnector: tap.wrap})
		if err != nil {
			t.Fatal(err)
		}
		defer server.Close()
		stream := httptest.NewRecorder()
		go server.ServeHTTP(stream, httptest.NewRequest(http.MethodGet, "/poke", nil))
		expect := func(when string, want int) {
			synctest.Wait()
			if got := strings.Count(stream.Body.String(), "poke"); got != want {
				t.Error(campaign.Violated("PokeAfterCommit", "%s a listener has had %d pokes, not %d", when, got, want))
			}
		}
		expect("on subscribing", 1)

		hold := trap{ID: 1, At: "server-write-commit", Hold: true}
		tap.arm(hold)
		written, ctx := make(chan error), context.WithValue(t.Context(), purpose{}, "write")
		go func() {
			written <- server.Write(ctx, func(tx *authority.Tx) error { return tx.Put(ctx, table, markerKey, list{}) })
		}()
		expect("with the commit held", 1)
		tap.disarm(hold.ID)
		if err := <-written; err != nil {
			t.Fatal(err)
		}
		expect("after the commit", 2)
	})
}
