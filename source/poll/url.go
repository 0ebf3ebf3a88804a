package poll

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

// A URL is a source that GETs a JSON array, JSON Lines, or an array at a field. It
// sends the run's credentials, and uses ETag or Last-Modified if the data set fits
// one page.
type URL struct {
	// URL is the first page's. Its userinfo, and parameters with names such as token
	// and api_key, are sent but never stored or shown.
	URL string
	// Key lists the fields that identify a row.
	Key []string
	// Every is the pause between passes. The default is 30 seconds.
	Every time.Duration
	// Array is the field that holds the rows, if a response is one object.
	Array string
	// AllowEmpty takes an empty body, or an Array that is null or missing, as no
	// rows. By default that is an error, since a failing server looks the same.
	AllowEmpty bool
	// Pages says how to find the next page. By default that is the Link header.
	Pages Pages
	// Incremental, if set, fetches only the rows that changed.
	Incremental Incremental
}

// Describe implements [source.Source].
func (u URL) Describe() (source.Info, error) {
	first, err := u.parse()
	if err = cmp.Or(err, u.Pages.check(u.Array), u.Incremental.check()); err != nil {
		return source.Info{}, err
	}
	info, err := describe(fetch.Identity(first), u.Key, u.Array, u.Every)
	info.Secret = fetch.Secret(first)
	return info, err
}

// parse does not quote the URL in its error, because it may hold a secret.
func (u URL) parse() (*url.URL, error) {
	first, err := url.Parse(u.URL)
	if err != nil || !isHTTP(first) {
		return nil, errors.New("poll: the URL must be a valid one that starts with http:// or https://")
	}
	return first, nil
}

func isHTTP(u *url.URL) bool { return (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" }

// Open implements [source.Source].
func (u URL) Open(_ context.Context, env source.Env) (source.Conn, error) {
	first, err := u.parse()
	if err != nil {
		return nil, source.Permanent(err)
	}
	client := fetch.New(env, first)
	settings := fmt.Appendf(nil, "%q", []any{fetch.Identity(first), u.Pages, u.Incremental.Param, u.Incremental.Field, u.Incremental.Deleted})
	return &urlConn{
		source:   u,
		first:    first,
		client:   client,
		clock:    env.Clock,
		settings: fmt.Sprintf("%.8x", sha256.Sum256(settings)),
		layout: layout{
			key:        parseKey(u.Key),
			array:      parseField(u.Array),
			next:       parseField(u.Pages.Next),
			more:       parseField(u.Pages.More),
			allowEmpty: u.AllowEmpty,
			quote:      client.Summary,
		},
	}, nil
}

type urlConn struct {
	source   URL
	first    *url.URL
	client   *fetch.Client
	clock    source.Clock
	layout   layout
	settings string
}

// A token is what one pass leaves for the next.
type token struct {
	// Settings is a hash of the settings that the rest depends on.
	Settings string `json:"settings"`
	// Array says that the rows came in an array.
	Array bool `json:"array,omitempty"`
	validator
	// Since is the value to ask from, and Whole when the last whole pass began.
	Since string    `json:"since,omitempty"`
	Whole time.Time `json:"whole,omitzero"`
}

func (c *urlConn) Close() error { return nil }

func (c *urlConn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	var last token
	if json.Unmarshal(req.Token, &last) != nil || last.Settings != c.settings {
		last = token{Settings: c.settings}
	}
	p := &pass{conn: c, w: w, last: last, direct: !req.Wait, whole: c.source.Incremental.wholeDue(last, c.clock.Now())}
	next, err := p.run(ctx)
	if failed, ok := errors.AsType[*source.HTTPError](err); ok && failed.Status == http.StatusGone && !p.whole && p.page == 1 {
		// The server no longer has the changes since then.
		p = &pass{conn: c, w: w, last: last, direct: p.direct, whole: true}
		next, err = p.run(ctx)
	}
	if err != nil {
		return source.Result{}, c.client.Redact(err)
	}
	text, err := json.Marshal(next)
	return source.Result{Token: text}, err
}

// A validator lets the server answer 304 Not Modified.
type validator struct {
	ETag     string `json:"etag,omitempty"`
	Modified string `json:"modified,omitempty"`
}

// validatorOf takes Last-Modified only if that second was over when the response was
// made, since a second change within it would get the same time.
func validatorOf(header http.Header) validator {
	if etag := header.Get("ETag"); etag != "" {
		return validator{ETag: etag}
	}
	modified, err := http.ParseTime(header.Get("Last-Modified"))
	if date, _ := http.ParseTime(header.Get("Date")); err != nil || date.Sub(modified) <= time.Second {
		return validator{}
	}
	return validator{Modified: header.Get("Last-Modified")}
}

func (v validator) addTo(header http.Header) {
	if v.ETag != "" {
		header.Set("If-None-Match", v.ETag)
	} else if v.Modified != "" {
		header.Set("If-Modified-Since", v.Modified)
	}
}
