// Package trailbase copies a record API of a TrailBase server.
//
//	todos := trailbase.Records{URL: "http://localhost:4000", API: "todos"}
//	run, err := db.Sync(ctx, "todos", todos, cache.Send(todos.SendFunc(source.Env{})))
//
// A row is a record as the server lists it. Its key is its primary key as text: an
// integer in decimal, or a UUID in URL-safe base64. See docs/sources/trailbase.md.
package trailbase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

// Records is a record API, as a [source.Source].
type Records struct {
	// URL is the server's base URL, and API the name of the record API.
	URL, API string
	// Key is the primary key column. The default is "id".
	Key string
	// Mode is [source.Eager] if empty, or [source.OnDemand].
	Mode source.Mode
	// PageSize is how many records one request asks for. It must be within the API's
	// listing_hard_limit. The default is the same as for that: 1,024.
	PageSize int
	// Every is the pause between listings while there is no subscription, and for a view,
	// which sends no events. The default is 30 seconds.
	Every time.Duration
	// Relist is the pause between listings while there is one. They find the changes
	// that the server does not announce. The default is 10 minutes.
	Relist time.Duration
	// JSONColumns names columns whose conditions are never sent to the server. It spares the
	// request that finds out whether a column has a JSON schema.
	JSONColumns []string
	// Public says that the server shows the same records to anyone, so any credentials are only a
	// gateway's. Otherwise a listing is believed only once the server has confirmed that it accepts them.
	Public bool
}

// Describe implements [source.Source].
func (r Records) Describe() (source.Info, error) {
	a, err := r.api(source.Env{})
	if err != nil {
		return source.Info{}, err
	}
	info := source.Info{Identity: fetch.Identity(a.endpoint), Secret: fetch.Secret(a.endpoint), Mode: a.records.Mode, Confirms: true}
	if a.records.Mode == source.OnDemand {
		info.Subsets = source.Streaming
	}
	return info, nil
}

// Open implements [source.Source].
func (r Records) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	a, err := r.api(env)
	if err != nil {
		return nil, source.Permanent(err)
	}
	changes := newBuffer(a.records.Every)
	follower := &follower{api: a, life: ctx, buffer: changes}
	return &conn{api: a, buffer: changes, follower: follower, plain: map[string]bool{a.records.Key: true}}, nil
}

var (
	apiName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.-]*$`)
	// The server filters by no other column, and hides those that begin with an underscore.
	columnName = regexp.MustCompile(`^[\pL\pN][\pL\pN_.-]*$`)
)

// api checks r and fills in its defaults. Its errors do not quote r.URL, which may hold a secret.
func (r Records) api(env source.Env) (*api, error) {
	r.Key, r.Mode, r.PageSize = cmp.Or(r.Key, "id"), cmp.Or(r.Mode, source.Eager), cmp.Or(r.PageSize, 1024)
	r.Every, r.Relist = cmp.Or(r.Every, 30*time.Second), cmp.Or(r.Relist, 10*time.Minute)
	base, err := fetch.ParseURL(r.URL)
	switch {
	case err != nil:
	case base.RawQuery != "":
		err = errors.New("the URL has parameters; give the server's base URL, and pass any token as credentials")
	case !apiName.MatchString(r.API):
		err = fmt.Errorf("%q is not the name of a record API", r.API)
	case !columnName.MatchString(r.Key):
		err = fmt.Errorf("the key %q is not the name of a visible column", r.Key)
	case r.Mode != source.Eager && r.Mode != source.OnDemand:
		err = fmt.Errorf("the mode %q is not supported; use source.Eager or OnDemand", r.Mode)
	case r.PageSize < 0 || r.Every < 0 || r.Relist < 0:
		err = errors.New("PageSize, Every and Relist must not be negative")
	}
	if err != nil {
		return nil, fmt.Errorf("trailbase: %w", err)
	}
	return &api{records: r, env: env, endpoint: base.JoinPath("api/records/v1", r.API), status: base.JoinPath("api/auth/v1/status")}, nil
}
