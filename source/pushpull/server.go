// Package pushpull syncs with any server of Replicache's push/pull protocol, version 1,
// such as package authority. It copies the server's rows and sends the run's mutations.
//
//	run, err := db.Sync(ctx, "app", pushpull.Server{URL: "https://example.com/sync"}, cache.Mutators(rename))
//
// The server's key "todos/7" is the row "7" of the table "todos". A value v that is not
// an object is the row {"$value": v}.
package pushpull

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// ErrVersion says that the server does not support this version of the protocol or of
// the app's schema. It comes with [source.ErrPermanent], and the outbox is kept.
var ErrVersion = errors.New("the server does not support this version")

const (
	defaultEvery = 30 * time.Second
	pushBatch    = 100
)

// A Server is a source that pushes and pulls. Only URL is required.
type Server struct {
	// URL is where the server is mounted. The run's credentials go to its host only.
	URL string
	// Push, Pull and Poke are the endpoints, relative to URL. The defaults are "push",
	// "pull" and "poke". A server need not have pokes.
	Push, Pull, Poke string
	// Every is the longest pause between pulls when no poke comes. The default is 30 seconds.
	Every time.Duration
	// SchemaVersion is the server's name for the app's schema. By default that is the
	// run's schema version in decimal, and empty for 0.
	SchemaVersion string

	// Queries lists the named queries to copy. Without any, the server chooses the rows.
	// The list is part of the source identity.
	Queries []Query
	// OnDemand, in place of Queries, copies only the subsets that reads ask for. It returns
	// a named query that selects every row that the subset would with no limit. For a subset
	// with one, the server is asked for only that window of it. See [AnySubset].
	OnDemand func(subset query.Query) (Query, error)
}

// Describe implements [source.Source].
func (s Server) Describe() (source.Info, error) {
	settings, err := s.check()
	if err != nil {
		return source.Info{}, err
	}
	info := source.Info{Identity: fetch.Identity(settings.pull), Secret: fetch.Secret(settings.mount, settings.pull, settings.push), PushBatch: pushBatch, Groups: true}
	for _, q := range settings.queries {
		info.Identity += fmt.Sprintf(" %q%s", q.Name, q.Args)
	}
	if s.OnDemand != nil {
		info.Mode, info.Subsets, info.IdleSubsets = source.OnDemand, source.Streaming, maxIdleSubsets
	}
	return info, nil
}

// ServerOf implements [source.Selector]. The named queries are no part of the server.
func (Server) ServerOf(identity string) string {
	address, queries, _ := strings.Cut(identity, " ")
	if _, err := fetch.ParseURL(address); err != nil || !strings.HasPrefix(queries, `"`) {
		return identity
	}
	return address
}

// Open implements [source.Source].
func (s Server) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	settings, err := s.check()
	if err != nil {
		return nil, source.Permanent(err)
	}
	client := fetch.New(env, settings.mount)
	return &conn{settings: settings, env: env, client: client, pokes: newPokes(ctx, env.Clock, client, settings.poke)}, nil
}

// settings are a Server's, checked.
type settings struct {
	mount, push, pull, poke *url.URL
	every                   time.Duration
	schema                  string
	queries                 []wire.Query // in order, each once
	onDemand                func(query.Query) (Query, error)
}

func (s Server) check() (settings, error) {
	checked := settings{every: cmp.Or(s.Every, defaultEvery), schema: s.SchemaVersion, onDemand: s.OnDemand}
	switch {
	case s.Every < 0:
		return settings{}, errors.New("pushpull: Every must not be negative")
	case s.OnDemand != nil && len(s.Queries) > 0:
		return settings{}, errors.New("pushpull: set Queries or OnDemand, not both")
	}
	mount, err := fetch.ParseURL(s.URL)
	if err != nil {
		return settings{}, fmt.Errorf("pushpull: %w", err)
	}
	checked.mount = mount
	checked.push = endpoint(mount, cmp.Or(s.Push, "."+wire.PushPath))
	checked.pull = endpoint(mount, cmp.Or(s.Pull, "."+wire.PullPath))
	checked.poke = endpoint(mount, cmp.Or(s.Poke, "."+wire.PokePath))
	if checked.push == nil || checked.pull == nil || checked.poke == nil {
		return settings{}, errors.New("pushpull: the endpoints Push, Pull and Poke must be valid paths, or start with http:// or https://")
	}
	for _, q := range s.Queries {
		encoded, err := q.encode()
		if err != nil {
			return settings{}, err
		}
		checked.queries = append(checked.queries, encoded)
	}
	slices.SortFunc(checked.queries, compareQueries)
	checked.queries = slices.CompactFunc(checked.queries, sameQuery)
	return checked, nil
}

// endpoint resolves ref under mount, whose parameters it keeps on the same host. It returns
// nil if ref is not valid.
func endpoint(mount *url.URL, ref string) *url.URL {
	u, err := mount.JoinPath("/").Parse(ref)
	if err != nil || !fetch.IsHTTP(u) {
		return nil
	}
	if u.Host == mount.Host {
		u.RawQuery = strings.Trim(mount.RawQuery+"&"+u.RawQuery, "&")
	}
	return u
}
