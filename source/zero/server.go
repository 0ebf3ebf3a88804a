// Package zero syncs with zero-cache, the server of Rocicorp's Zero. It copies the rows of named
// queries, and sends the run's mutations to the app's custom mutators.
//
//	run, err := db.Sync(ctx, "app", zero.Server{
//		URL:     "https://zero.example.com",
//		Keys:    map[string][]string{"issues": {"id"}},
//		Queries: []zero.Query{{Name: "issues.open"}},
//	}, cache.Mutators(closeIssue))
//
// Each of the database's tables is a table of the collection. See docs/sources/zero.md.
package zero

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

const pushBatch = 100

// A Server is a source that follows a zero-cache. It needs URL, Keys, and Queries or OnDemand.
// All but OnDemand are part of the source identity, which is stored.
type Server struct {
	// URL is zero-cache's address, with http or https. The run's credentials go to its host
	// only, and their bearer token is the one that the API server gets.
	URL string
	// UserID is the user that the API server finds in that token. It is empty if there is no token.
	UserID string
	// Keys has the columns of the primary key of each table that the queries read, with related
	// tables. Tables and columns have the database's names. A row's key is [query.Key] of those columns.
	Keys map[string][]string

	// Queries lists the named queries to copy.
	Queries []Query
	// OnDemand, in place of Queries, copies only the subsets that reads ask for. It returns a named
	// query that selects every row that the subset would with no limit. It is called again for each
	// stored subset at every step, so it must be quick and give the same answer.
	OnDemand func(subset query.Query) (Query, error)
}

// Describe implements [source.Source].
func (s Server) Describe() (source.Info, error) {
	settings, err := s.check()
	if err != nil {
		return source.Info{}, err
	}
	info := source.Info{Identity: settings.identity(), Secret: fetch.Secret(settings.base), PushBatch: pushBatch, Groups: true}
	if s.OnDemand != nil {
		info.Mode, info.Subsets, info.Holders = source.OnDemand, source.Streaming, true
	}
	return info, nil
}

// ServerOf implements [source.Selector]. The URL and the user name the server.
func (Server) ServerOf(identity string) string { return fetch.ServerOf(identity, identityPath) }

// Open implements [source.Source].
func (s Server) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	settings, err := s.check()
	if err != nil {
		return nil, source.Permanent(err)
	}
	return &conn{settings: settings, life: ctx, env: env, client: fetch.New(env, settings.base)}, nil
}

// settings are a Server's, checked.
type settings struct {
	base     *url.URL
	user     string
	keys     keys
	fixed    wishes
	onDemand func(query.Query) (Query, error)
}

func (s Server) check() (checked settings, err error) {
	checked = settings{user: s.UserID, fixed: wishes{}, onDemand: s.OnDemand}
	checked.base, err = fetch.ParseURL(s.URL)
	if err != nil {
		return settings{}, fmt.Errorf("zero: %w", err)
	}
	if (s.OnDemand != nil) == (len(s.Queries) > 0) {
		return settings{}, errors.New("zero: set either Queries or OnDemand")
	}
	checked.keys, err = checkKeys(s.Keys)
	if err != nil {
		return settings{}, fmt.Errorf("zero: %w", err)
	}
	for _, q := range s.Queries {
		put, err := q.put()
		if err != nil {
			return settings{}, fmt.Errorf("zero: %w", err)
		}
		checked.fixed[put.Hash] = put
	}
	return checked, nil
}

// identityPath stands for the socket's path in an identity, which must outlast the protocol's version.
const identityPath = "/sync/connect"

func (s settings) identity() string {
	address := s.base.JoinPath("/", identityPath)
	if s.user != "" {
		address.RawQuery += "&" + url.Values{zerowire.ParamUser: {s.user}}.Encode()
	}
	var queries []string
	for _, q := range s.fixed {
		queries = append(queries, fmt.Sprintf(" %q%s", q.Name, q.Args))
	}
	slices.Sort(queries)
	identity := fetch.Identity(address) + strings.Join(queries, "") + " keys"
	for _, table := range slices.Sorted(maps.Keys(s.keys)) {
		identity += fmt.Sprintf(" %q%q", table, s.keys[table])
	}
	return identity
}
