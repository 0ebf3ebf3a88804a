// Package electric copies a Postgres table through Electric's HTTP shape protocol.
//
//	run, err := db.Sync(ctx, "todos", electric.Shape{URL: "http://localhost:3000", Table: "todos"})
//
// Rows read as Postgres's row_to_json would write them in UTC, except that
// intervals stay in ISO 8601. A row's key is the [query.Key] of its primary key
// columns, in key order.
package electric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/source"
)

// A Shape is a table, or a part of one, as a [source.Source].
type Shape struct {
	// URL is a server's base URL if its path is empty or ends in a slash, and
	// otherwise the whole shape endpoint of a proxy. Its parameters are sent too.
	URL string
	// Table is an SQL name, such as todos or app."Todos". It may be empty for a
	// proxy that chooses the table.
	Table string
	// Where is an SQL condition. Write $1, $2 and so on for values, and give their
	// text in Params.
	Where  string
	Params []string
	// Columns lists the columns to copy, without SQL quotes, and must include the
	// primary key. Empty means all.
	Columns []string
	// Domains gives the base types of domains by their names, such as {"flag": "bool"}.
	// Electric does not describe them, so the values of any other are strings.
	Domains map[string]string
	// Mode is [source.Eager] if empty.
	Mode source.Mode
}

// Describe implements [source.Source].
func (s Shape) Describe() (source.Info, error) {
	endpoint, err := s.endpoint()
	if err != nil {
		return source.Info{}, fmt.Errorf("electric: %w", err)
	}
	info := source.Info{Identity: fetch.Identity(endpoint), Secret: fetch.Secret(endpoint), Mode: cmp.Or(s.Mode, source.Eager)}
	switch info.Mode {
	case source.Eager:
	case source.OnDemand:
		info.Subsets, info.Lags = source.Streaming, true
	case source.Progressive:
		info.Subsets = source.Buffering
	default:
		return source.Info{}, fmt.Errorf("electric: unknown mode %q; use source.Eager, OnDemand or Progressive", s.Mode)
	}
	return info, nil
}

// ServerOf implements [source.Selector]. The table is part of the server, and so is any
// parameter of a proxy's own. The choice of rows and columns is not.
func (Shape) ServerOf(identity string) string {
	u, err := fetch.ParseURL(identity)
	if err != nil || strings.Contains(identity, " ") {
		return identity
	}
	params := u.Query()
	if params.Encode() != u.RawQuery {
		return identity // a shape's parameters are always sorted and escaped
	}
	maps.DeleteFunc(params, func(name string, _ []string) bool {
		name, _, _ = strings.Cut(name, "[")
		return slices.Contains([]string{"where", "params", "columns", "queryable_columns", "replica"}, name)
	})
	u.RawQuery = params.Encode()
	return u.String()
}

// Open implements [source.Source].
func (s Shape) Open(_ context.Context, env source.Env) (source.Conn, error) {
	endpoint, err := s.endpoint()
	if err != nil {
		return nil, source.Permanent(fmt.Errorf("electric: %w", err))
	}
	return &conn{
		env: env, client: fetch.New(env, endpoint), endpoint: endpoint,
		mode: cmp.Or(s.Mode, source.Eager), domains: maps.Clone(s.Domains), subqueries: selectWord.MatchString(endpoint.Query().Get("where")),
	}, nil
}

var (
	selectWord = regexp.MustCompile(`(?i)\bselect\b`)
	orWord     = regexp.MustCompile(`(?i)\bor\b`)
)

// endpoint returns the URL that defines the shape. Its errors do not quote s.URL,
// which may hold a secret.
func (s Shape) endpoint() (*url.URL, error) {
	u, err := fetch.ParseURL(s.URL)
	if err != nil {
		return nil, err
	}
	params, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("the URL's parameters are malformed; escape each % and ; in them")
	}
	for _, name := range []string{"offset", "handle", "cursor", "live", "live_sse", "log"} {
		if params.Has(name) {
			return nil, fmt.Errorf("the URL has the parameter %q, which the protocol sets; remove it", name)
		}
	}
	for domain, base := range s.Domains {
		if err := pg.CheckDomain(domain, base); err != nil {
			return nil, err
		}
	}
	s.define(params)
	isBase := u.Path == "" || strings.HasSuffix(u.Path, "/")
	switch {
	case isBase && !params.Has("table"):
		return nil, errors.New("the shape has no table")
	case len(s.Params) > 0 && !params.Has("where"):
		return nil, errors.New("the shape has Params but no Where")
	case isBase:
		u.Path = cmp.Or(u.Path, "/")
		u = u.JoinPath("v1/shape")
	}
	u.RawQuery = params.Encode()
	return u, nil
}

func (s Shape) define(params url.Values) {
	var columns []string
	for _, name := range slices.Sorted(slices.Values(s.Columns)) {
		columns = append(columns, pg.Quote(name))
	}
	for name, value := range map[string]string{"table": s.Table, "where": s.Where, "columns": strings.Join(columns, ",")} {
		if value != "" {
			params.Set(name, value)
		}
	}
	for i, value := range s.Params {
		params.Set("params["+strconv.Itoa(i+1)+"]", value)
	}
}
