// Package powersync syncs with a PowerSync service over its HTTP sync stream.
//
//	run, err := db.Sync(ctx, "app", powersync.Service{URL: url}, cache.Credentials(token), cache.Send(upload))
//
// Each of the service's tables is a table of the collection, and a row's key is its id.
// Mutations go to the app's own API through cache.Send, and a write checkpoint confirms
// them. See docs/sources/powersync.md.
package powersync

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A Service is a source that follows a PowerSync service. Only URL is required. All but
// OnDemand and the priorities are part of the source identity, which is stored.
type Service struct {
	// URL is the service's address. The run's credentials go to its host only.
	URL string
	// Parameters are the connection's, encoded as by encoding/json.
	Parameters map[string]any
	// Streams are subscribed to for as long as the run lasts.
	Streams []Stream
	// SkipDefaults leaves out the streams that the service subscribes every client to.
	SkipDefaults bool
	// OnDemand, if set, subscribes to further streams as reads ask for subsets. It returns
	// the streams that have every row that the subset would with no limit, or none if
	// Streams and the default streams have them. It is called again for each stored subset
	// at every step, so it must be quick and give the same answer.
	OnDemand func(subset query.Query) ([]Stream, error)
}

// A Stream is a subscription to one of the service's sync streams.
type Stream struct {
	Name string
	// Parameters are the subscription's, encoded as by encoding/json.
	Parameters map[string]any
	// Priority, if set, replaces the stream's own. It goes from 0, the most urgent, to 3.
	Priority *int
}

// Describe implements [source.Source].
func (s Service) Describe() (source.Info, error) {
	settings, err := s.check()
	if err != nil {
		return source.Info{}, err
	}
	info := source.Info{Identity: settings.identity(), Secret: fetch.Secret(settings.base), Confirms: true}
	if s.OnDemand != nil {
		info.Mode, info.Subsets, info.Holders = source.OnDemand, source.Streaming, true
	}
	return info, nil
}

// ServerOf implements [source.Selector]. Only the URL names the server.
func (Service) ServerOf(identity string) string { return fetch.ServerOf(identity, "/"+streamPath) }

// Open implements [source.Source].
func (s Service) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	settings, err := s.check()
	if err != nil {
		return nil, source.Permanent(err)
	}
	return &conn{settings: settings, life: ctx, env: env, client: fetch.New(env, settings.base)}, nil
}

// settings are a Service's, checked.
type settings struct {
	base       *url.URL
	parameters string
	fixed      []subscription
	defaults   bool
	onDemand   func(query.Query) ([]Stream, error)
}

func (s Service) check() (checked settings, err error) {
	checked = settings{defaults: !s.SkipDefaults, onDemand: s.OnDemand}
	base, err := fetch.ParseURL(s.URL)
	switch {
	case err != nil:
		return settings{}, fmt.Errorf("powersync: %w", err)
	case s.SkipDefaults && len(s.Streams) == 0 && s.OnDemand == nil:
		return settings{}, errors.New("powersync: SkipDefaults leaves nothing to sync; set Streams or OnDemand")
	}
	checked.base = base
	checked.parameters, err = encodeParameters(s.Parameters)
	if err != nil {
		return settings{}, fmt.Errorf("powersync: the parameters: %w", err)
	}
	checked.fixed, err = subscriptions(s.Streams)
	if err != nil {
		return settings{}, fmt.Errorf("powersync: %w", err)
	}
	return checked, nil
}

func (s settings) endpoint(path string) *url.URL { return s.base.JoinPath("/", path) }

func (s settings) identity() string {
	words := []string{}
	for _, sub := range s.fixed {
		words = append(words, sub.String())
	}
	identity := fetch.Identity(s.endpoint(streamPath))
	if s.parameters != noParameters {
		identity += " " + s.parameters
	}
	for _, word := range slices.Compact(words) { // two may differ only in priority
		identity += " " + word
	}
	if !s.defaults {
		identity += " without defaults"
	}
	return identity
}

// serving returns the subscriptions that have a subset's rows.
func (s settings) serving(subset query.Query) ([]subscription, error) {
	streams, err := s.onDemand(subset)
	if err != nil {
		return nil, fmt.Errorf("no stream for this subset: %w", err)
	}
	return subscriptions(streams)
}

// A subscription is a Stream in a form that can be compared.
type subscription struct {
	Name       string `json:"name"`
	Parameters string `json:"parameters"`
	Priority   int    `json:"priority"` // or ownPriority
}

const (
	ownPriority    = -1
	lowestPriority = 3
	noParameters   = "{}"
)

func (s subscription) String() string { return fmt.Sprintf("%q%s", s.Name, s.Parameters) }

func subscriptions(streams []Stream) (subs []subscription, err error) {
	for _, s := range streams {
		sub := subscription{Name: s.Name, Priority: ownPriority}
		if s.Name == "" {
			return nil, errors.New("a stream needs a name")
		}
		if s.Priority != nil {
			sub.Priority = *s.Priority
			if sub.Priority < 0 || sub.Priority > lowestPriority {
				return nil, fmt.Errorf("the priority of the stream %q must be from 0 to %d", s.Name, lowestPriority)
			}
		}
		sub.Parameters, err = encodeParameters(s.Parameters)
		if err != nil {
			return nil, fmt.Errorf("the parameters of the stream %q: %w", s.Name, err)
		}
		subs = append(subs, sub)
	}
	return distinct(subs), nil
}

// distinct sorts subs and drops its repeats, in place.
func distinct(subs []subscription) []subscription {
	slices.SortFunc(subs, func(a, b subscription) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Parameters, b.Parameters), cmp.Compare(a.Priority, b.Priority))
	})
	return slices.Compact(subs)
}

func encodeParameters(parameters map[string]any) (string, error) {
	if len(parameters) == 0 {
		return noParameters, nil
	}
	text, err := json.Marshal(parameters)
	return string(text), err
}
