package fetch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/claimcache/claimcache/source"
)

// longBody is the size past which a request asks before it sends its body.
const longBody = 512 << 10

// errURL does not quote the URL, because that may hold a secret.
var errURL = errors.New("the URL must be valid, and start with http:// or https://")

// ParseURL parses an absolute HTTP or HTTPS URL. Its error is safe to print.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || !IsHTTP(u) {
		return nil, errURL
	}
	return u, nil
}

// ServerOf returns the URL that an identity begins with, if its path ends in an adapter's endpoint.
// Any other identity is not that adapter's, and is returned whole.
func ServerOf(identity, endpoint string) string {
	address, _, _ := strings.Cut(identity, " ")
	if u, err := ParseURL(address); err != nil || !strings.HasSuffix(u.Path, endpoint) {
		return identity
	}
	return address
}

// IsHTTP reports whether u is an absolute HTTP or HTTPS URL.
func IsHTTP(u *url.URL) bool { return (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" }

// A Request is what an adapter asks of its server. Only URL is required.
type Request struct {
	// Method is GET by default, or POST if there is a body.
	Method string
	URL    *url.URL
	// Params follow the URL's own.
	Params url.Values
	// Body, unless it is nil, is sent as JSON.
	Body any
	// Header has any other headers.
	Header http.Header
	// Accept is the media type to ask for.
	Accept string
	// Cacheable lets a cache on the way answer without asking the server.
	Cacheable bool
}

// Call sends r and returns its response if that is a success. Any other status is a
// [*source.HTTPError]. The caller closes the body.
func (c *Client) Call(ctx context.Context, r Request) (*http.Response, error) {
	resp, err := c.Send(ctx, r)
	if err != nil || resp.StatusCode/100 == 2 {
		return resp, err
	}
	defer resp.Body.Close()
	return nil, c.Failure(resp)
}

// Send is [Client.Call] for a protocol that reads the responses of failures too.
func (c *Client) Send(ctx context.Context, r Request) (*http.Response, error) {
	req, err := r.build(ctx)
	if err != nil {
		return nil, source.Permanent(err)
	}
	return c.Do(req)
}

func (r Request) build(ctx context.Context) (*http.Request, error) {
	u := *r.URL
	if u.RawQuery != "" && len(r.Params) > 0 {
		u.RawQuery += "&"
	}
	u.RawQuery += r.Params.Encode()

	method, header, content := http.MethodGet, http.Header{}, io.Reader(nil)
	if r.Body != nil {
		var body bytes.Buffer
		encoder := json.NewEncoder(&body)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(r.Body); err != nil {
			return nil, err
		}
		method, content = http.MethodPost, &body
		header.Set("Content-Type", "application/json")
		if body.Len() > longBody {
			// A server that hangs up on a long body would otherwise lose its 413 in the reset.
			header.Set("Expect", "100-continue")
		}
	}
	maps.Copy(header, r.Header)
	if r.Accept != "" {
		header.Set("Accept", r.Accept)
	}
	if !r.Cacheable {
		header.Set("Cache-Control", "no-cache")
	}
	req, err := http.NewRequestWithContext(ctx, cmp.Or(r.Method, method), u.String(), content)
	if err != nil {
		return nil, errURL
	}
	req.Header = header
	return req, nil
}
