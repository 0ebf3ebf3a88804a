package fetch

import (
	"fmt"
	"net/http"
	"path"
)

// isWrite reports whether a redirect to a GET would change what req does.
func isWrite(req *http.Request) bool {
	return req.Method != http.MethodGet && req.Method != http.MethodHead
}

// keepWrite decides what [http.Client] does with the answer to a write, which it would repeat
// as a GET after a 301, 302 or 303.
//
// A redirect that keeps the last part of the path says that the endpoint has moved, so the
// write follows it whole. Any other may lead to a page that accepts anything, such as a login
// form, and the write would count as delivered. That is an error, which the engine retries.
func (c *Client) keepWrite(req *http.Request, resp *http.Response) error {
	switch resp.StatusCode {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
	default:
		return c.checkRedirected(req, resp)
	}
	to, err := req.URL.Parse(resp.Header.Get("Location"))
	if err != nil || resp.Header.Get("Location") == "" {
		return fmt.Errorf("the server answered a %s with a redirect to no valid URL", req.Method)
	}
	if resp.StatusCode == http.StatusSeeOther || path.Base(to.Path) != path.Base(req.URL.Path) {
		return fmt.Errorf("the server answered a %s with a redirect to %s, which it cannot follow; check the URL and the credentials",
			req.Method, c.quote(to))
	}
	resp.StatusCode = http.StatusTemporaryRedirect
	return nil
}

// checkRedirected keeps a write from being refused for good by a host that a redirect named.
// Such a host got no credentials, so its refusal says nothing about the write.
func (c *Client) checkRedirected(req *http.Request, resp *http.Response) error {
	if req.Response == nil || c.trusts(req.URL) || resp.StatusCode/100 != 4 {
		return nil
	}
	return fmt.Errorf("a redirect led the %s to %s, which gets no credentials and answered %d; give that server's URL",
		req.Method, c.quote(req.URL), resp.StatusCode)
}
