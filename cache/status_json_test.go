package cache_test

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
)

func TestStatusAsJSON(t *testing.T) {
	const counts = `"ready":false,"leader":false,"rows":0,"staged":0,"received":0,"written":0,"recoveries":0,`
	const rest = `"unconfirmed":0,"undecided":0,"stranded":0,"physical_id":"","version":0`
	for want, status := range map[string]cache.Status{
		`{"state":"loading",` + counts + rest + `}`: {State: cache.Loading},
		`{"state":"offline",` + counts + `"since":"1970-01-01T00:00:07Z",` + rest + `,"error":"down","send_error":"full"}`: {
			State: cache.Offline, Err: errors.New("down"), Since: time.Unix(7, 0).UTC(), SendErr: errors.New("full"),
		},
	} {
		if got, err := json.Marshal(status); string(got) != want {
			t.Errorf("got %s and %v, want %s", got, err, want)
		}
	}
}
