package authority_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/clocktest"
	"github.com/claimcache/claimcache/query"
)

// tokens is a server whose tokens are all ann's. Each has a role, which shows the rows for that role.
type tokens struct {
	t      *testing.T
	server *authority.Server
	clock  clocktest.Clock

	mu     sync.Mutex
	roles  map[string]string
	fault  error
	checks int
}

func (k *tokens) authenticate(r *http.Request) (authority.Identity, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.checks++
	role := k.roles[r.Header.Get("Authorization")]
	if role == "" {
		return authority.Identity{}, errors.New("no such token")
	}
	// The second claim is new each time, and changes nothing that ann sees.
	return authority.Identity{User: "ann", Claims: map[string]string{"role": role, "check": fmt.Sprint(k.checks)}}, k.fault
}

// set gives a token a role, or with none revokes it, and lets a second pass.
func (k *tokens) set(token, role string, fault error) {
	k.mu.Lock()
	k.roles[token], k.fault = role, fault
	k.mu.Unlock()
	k.pass(time.Second)
}

func (k *tokens) pass(d time.Duration) {
	for range d / time.Second {
		synctest.Wait()
		k.clock.Add(time.Second)
	}
	synctest.Wait()
}

// toKeepAlive lets time pass until the next keep-alive of a stream that was opened at the start.
func (k *tokens) toKeepAlive() {
	k.pass(wire.KeepAlive - time.Duration(k.clock.Now().UnixNano())%wire.KeepAlive)
}

// pokes writes a row for a role, and checks whether that pokes a stream.
func (k *tokens) pokes(s *stream, role string, want bool) {
	k.t.Helper()
	write(k.t, k.server, rows{"t/" + role: fmt.Sprintf(`{"role":%q}`, role)})
	equal(k.t, "a poke for a row of the role "+role, s.poked(), want)
}

// inEachMode runs a test on each kind of stream, opened with the token "first", whose role is admin.
func inEachMode(t *testing.T, test func(t *testing.T, k *tokens, c *client, s *stream)) {
	t.Parallel()
	for _, mode := range []string{"stock", "with its group", "with an ID"} {
		t.Run(mode, func(t *testing.T) {
			k := &tokens{roles: map[string]string{"first": "admin"}}
			byRole := func(_ context.Context, who authority.Identity, _ string, _ authority.Reader) (query.Query, error) {
				return query.Eq("role", who.Claims["role"]), nil
			}
			config := authority.Config{Authenticate: k.authenticate, Permission: byRole, Clock: &k.clock}
			inBubble(t, config, func(t *testing.T, server *authority.Server) {
				k.t, k.server = t, server
				c, params := newClient(t, server, "first", "g"), ""
				switch mode {
				case "with its group":
					params = "?clientGroupID=g"
				case "with an ID":
					c.named().want(query.All().From("t"))
				}
				s := c.subscribe(params)
				k.pokes(s, "admin", true)
				test(t, k, c, s)
			})
		})
	}
}

// The token may as well have expired, or be good for one use, so a stock client must still be told to pull.
func TestAStreamWithARevokedTokenTellsOfNoWrite(t *testing.T) {
	for name, written := range map[string]bool{"with writes": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, k *tokens, c *client, s *stream) {
				k.set("first", "", nil)
				var pokedAt []int64
				var endedAt int64
				for range 30 {
					if written {
						k.pokes(s, "admin", false)
					}
					k.pass(time.Second)
					if s.poked() {
						pokedAt = append(pokedAt, k.clock.Now().Unix())
					}
					if s.ended.Load() && endedAt == 0 {
						endedAt = k.clock.Now().Unix()
					}
				}
				want := "[15 20 25 30] 0"
				if c.listener != "" {
					want = "[] 15"
				}
				equal(t, "the seconds of its pokes, and of its end", fmt.Sprint(pokedAt, endedAt), want)
			})
		})
	}
}

func TestAStreamFollowsANewRole(t *testing.T) {
	inEachMode(t, func(t *testing.T, k *tokens, c *client, s *stream) {
		k.set("first", "guest", nil)
		k.pokes(s, "admin", false)
		k.toKeepAlive()
		equal(t, "it has ended", s.ended.Load(), c.listener != "")
		if c.listener == "" {
			equal(t, "a poke for the new role", s.poked(), true)
			k.pokes(s, "admin", false)
			k.pokes(s, "guest", true)
		}
	})
}

func TestAStreamDoesNotKeepTheRoleOfAPullsRevokedToken(t *testing.T) {
	inEachMode(t, func(_ *testing.T, k *tokens, c *client, s *stream) {
		k.set("second", "owner", nil)
		c.user = "second"
		c.pull()
		k.set("second", "", nil)
		k.pokes(s, "owner", false)
	})
}

func TestAStreamOutlastsAPassingFailureOfAuthenticate(t *testing.T) {
	inEachMode(t, func(t *testing.T, k *tokens, c *client, s *stream) {
		k.set("first", "admin", authority.ErrTemporary)
		k.pokes(s, "admin", false)
		k.set("first", "admin", nil)
		k.toKeepAlive()
		equal(t, "the poke that was held back", s.poked(), true)
		k.pokes(s, "admin", true)
		if c.listener != "" {
			return
		}
		k.set("first", "admin", errors.New("the directory is down"))
		k.toKeepAlive()
		k.set("first", "admin", nil)
		k.toKeepAlive()
		equal(t, "pokes meanwhile", s.poked(), true)
		k.toKeepAlive()
		equal(t, "pokes for nothing, afterwards", s.poked(), false)
		k.pokes(s, "admin", true)
	})
}

func TestAStreamChecksItsTokenOnceASecondAtMost(t *testing.T) {
	inEachMode(t, func(t *testing.T, k *tokens, _ *client, s *stream) {
		before := k.checks
		for range 3 {
			k.pass(time.Second)
			for range 5 {
				k.pokes(s, "admin", true)
			}
		}
		equal(t, "checks", k.checks-before, 3)
	})
}
