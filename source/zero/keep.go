package zero

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

const (
	// beat is how often a socket is looked after. It is given up after silentBeats with no byte.
	silentBeats = 3
	beat        = fetch.IdleTimeout / silentBeats
	// renewWithin is how long before a token expires the credentials are asked for a newer one.
	renewWithin = time.Minute
)

// keep watches for silence and renews the token, until the socket ends. It also ends a socket
// that only pushes once that is idle, since the server sends it every change too.
func (s *socket) keep(bearer string) error {
	for silent := 0; ; {
		select {
		case <-s.life.Done():
			return errClosed
		case <-s.clock.After(beat):
		}
		silent++
		if s.heard.Swap(false) {
			silent = 0
		}
		var err error
		switch {
		case silent == silentBeats:
			return fetch.ErrIdle
		case s.keys == nil && !s.used.Swap(false) && !s.is(func() bool { return s.waiters > 0 }):
			return errClosed
		case silent > 0 && len(s.out) == 0:
			_, err = s.ping(s.life)
		}
		if err != nil {
			return err
		}
		bearer = s.renew(bearer)
	}
}

// ping returns the number of pongs at which this one has been answered.
func (s *socket) ping(ctx context.Context) (number int, err error) {
	s.update(func() {
		s.pings++
		number = s.pings
	})
	return number, send(ctx, s, zerowire.NamePing, struct{}{})
}

// renew gives the server a newer token if the socket's is about to expire, and returns the one in use.
func (s *socket) renew(bearer string) string {
	expires, known := expiry(bearer)
	if !known || s.clock.Now().Before(expires.Add(-renewWithin)) || len(s.out) > 0 || !s.fetch.Renew() {
		return bearer
	}
	// A failure is left for the next beat, or for the reconnect once the server rejects the token.
	newer, err := s.fetch.Bearer(s.life)
	if err != nil || newer == "" || newer == bearer || send(s.life, s, zerowire.NameUpdateAuth, zerowire.UpdateAuth{Token: newer}) != nil {
		return bearer
	}
	return newer
}

// expiry returns when a token ends, if it is a JWT that says so.
func expiry(bearer string) (expires time.Time, known bool) {
	parts := strings.Split(bearer, ".")
	if len(parts) != 3 {
		return expires, false
	}
	var claims struct {
		Expires float64 `json:"exp"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Expires <= 0 {
		return expires, false
	}
	return time.Unix(int64(min(claims.Expires, 1<<40)), 0), true
}
