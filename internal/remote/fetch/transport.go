package fetch

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/source"
)

// A transport adds credentials below [http.Client], one hop at a time, so that the
// client has none to copy into a redirect or an error.
type transport struct {
	next        http.RoundTripper
	client      *Client
	credentials *source.Credentials
	dog         *watchdog
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	hop := req.Clone(req.Context())
	hop.Header.Del("Referer") // it repeats the former URL's parameters
	if t.client.trusts(hop.URL) {
		t.sign(hop)
	} else {
		t.strip(hop)
	}
	hop.URL.RawQuery = escapeQuery(hop.URL.RawQuery)
	if hop.Header.Get("Accept-Encoding") != "identity" {
		hop.Header.Del("Accept-Encoding") // net/http then asks for gzip itself, and unpacks it
	}
	t.dog.watchUpload(hop)
	next := t.next
	if next == nil {
		next = http.DefaultTransport
	}
	resp, err := next.RoundTrip(hop)
	if err != nil {
		return nil, err
	}
	if isWrite(req) {
		if err := t.client.keepWrite(req, resp); err != nil {
			_ = resp.Body.Close()
			return nil, err
		}
	}
	resp.Request = req
	return resp, nil
}

func (t *transport) sign(req *http.Request) {
	if user := t.client.origin.User; user != nil && req.Header.Get("Authorization") == "" {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	for name, values := range t.credentials.Header {
		req.Header[http.CanonicalHeaderKey(name)] = slices.Clone(values)
	}
	if added := t.credentials.Query; len(added) > 0 {
		kept := without(req.URL.RawQuery, func(name, _ string) bool { return added.Has(name) })
		req.URL.RawQuery = strings.TrimPrefix(kept+"&"+added.Encode(), "&")
	}
}

// strip removes the secrets that a server copied into a link to another host.
func (t *transport) strip(req *http.Request) {
	req.Header.Del("Authorization") // http.Client keeps it for subdomains and other ports
	own := t.client.origin.Query()
	req.URL.RawQuery = without(req.URL.RawQuery, func(name, value string) bool {
		return slices.Contains(t.credentials.Query[name], value) ||
			isSecret(name) && slices.Contains(own[name], value)
	})
}

// trusts reports whether u is at the origin, or is its upgrade to HTTPS.
func (c *Client) trusts(u *url.URL) bool {
	if !strings.EqualFold(u.Hostname(), c.origin.Hostname()) {
		return false
	}
	from, to := endpoint(&c.origin), endpoint(u)
	return from == to || from == "http:80" && to == "https:443"
}

func endpoint(u *url.URL) string {
	if u.Scheme == "https" {
		return "https:" + cmp.Or(u.Port(), "443")
	}
	return u.Scheme + ":" + cmp.Or(u.Port(), "80")
}
