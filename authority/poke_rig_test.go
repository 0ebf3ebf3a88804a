package authority_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
)

// inBubble runs a test in which synctest.Wait returns once every poke has been sent.
func inBubble(t *testing.T, config authority.Config, test func(*testing.T, *authority.Server)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, newPlace(t, "sqlite").open(t, config)) })
}

// A stream counts its pokes.
type stream struct {
	httptest.ResponseRecorder
	pokes atomic.Int64
	ended atomic.Bool
}

func (s *stream) WriteString(event string) (int, error) {
	s.pokes.Add(int64(strings.Count(event, poke)))
	return len(event), nil
}

// poked reports whether a poke has come since the last call.
func (s *stream) poked() bool {
	synctest.Wait()
	return s.pokes.Swap(0) > 0
}

// subscribe opens a stream in a bubble, with the client's ID for it if it has one, and then pulls.
func (c *client) subscribe(params string) *stream {
	c.t.Helper()
	r := httptest.NewRequestWithContext(c.t.Context(), http.MethodGet, wire.PokePath+params, nil)
	r.Header.Set("Authorization", c.user)
	r.Header.Set(wire.ListenerHeader, c.listener)
	s := new(stream)
	go func() {
		c.server.ServeHTTP(s, r)
		s.ended.Store(true)
	}()
	equal(c.t, "a poke on subscribing", s.poked(), true)
	c.pull()
	return s
}

func (c *client) named() *client { c.listener = "stream-" + c.group; return c }

// byMembership shows a user the lists that are in their row of the table members.
func byMembership(ctx context.Context, who authority.Identity, _ string, rows authority.Reader) (query.Query, error) {
	var member struct{ Lists []int }
	_ = rows.Get(ctx, "members", who.User, &member)
	return query.In("list", member.Lists...), nil
}
