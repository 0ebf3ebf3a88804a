package fetch

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
)

// keptOffers covers a socket that is opened with a new token while the old one still reports.
const keptOffers = 4

// Bearer returns the token of the credentials' Authorization header, or "" if they have none.
// It is for a protocol that carries the token elsewhere.
func (c *Client) Bearer(ctx context.Context) (string, error) {
	credentials, err := c.credentials(ctx)
	if err != nil {
		return "", err
	}
	for name, values := range credentials.Header {
		if strings.EqualFold(name, "Authorization") && len(values) > 0 {
			if scheme, token, _ := strings.Cut(values[0], " "); strings.EqualFold(scheme, "Bearer") {
				return strings.TrimSpace(token), nil
			}
		}
	}
	return "", nil
}

// Renew has the next request ask for credentials again. It reports whether there is anyone to ask.
func (c *Client) Renew() bool {
	c.mu.Lock()
	current := c.current
	c.mu.Unlock()
	if current != nil {
		c.forget(current)
	}
	return c.env.Credentials != nil
}

// Upgrade sends the request that opens a WebSocket, once, and returns a response whose body is
// the connection. Any other answer is a [*source.HTTPError]. It follows no redirect, since the
// subprotocol may hold a token.
func (c *Client) Upgrade(req *http.Request) (*http.Response, error) {
	credentials, err := c.credentials(req.Context())
	if err != nil {
		return nil, err
	}
	c.offer(req.Header.Get("Sec-WebSocket-Protocol"))
	dog := watch(req.Context(), c.env.Clock)
	client := *c.env.Client
	client.Transport = &transport{next: client.Transport, client: c, credentials: credentials, dog: dog}
	client.Timeout = 0 // it would end the connection
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

	bare := *req.URL
	bare.RawQuery = "" // errors leave it out, since it differs at each attempt
	quoted := &http.Request{Method: req.Method, URL: &bare}

	resp, err := client.Do(req.WithContext(dog.ctx))
	dog.answered()
	if err != nil {
		defer dog.stop()
		return nil, c.unreachable(quoted, err, dog)
	}
	conn, writable := resp.Body.(io.ReadWriteCloser)
	if writable && resp.StatusCode == http.StatusSwitchingProtocols {
		resp.Body = upgraded{conn, dog}
		return resp, nil
	}
	resp.Body, resp.Request = &body{ReadCloser: resp.Body, dog: dog, client: c}, quoted
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return nil, errors.New("the HTTP client's transport cannot carry a WebSocket; it must leave the body of a 101 response as it is")
	}
	return nil, c.Failure(resp)
}

func (c *Client) offer(subprotocol string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offered = append(c.offered[max(0, len(c.offered)+1-keptOffers):], unescape(subprotocol))
}

// An upgraded is a connection whose watchdog rests. The protocol has its own way to tell silence.
type upgraded struct {
	io.ReadWriteCloser
	dog *watchdog
}

func (u upgraded) Close() error {
	defer u.dog.stop()
	return u.ReadWriteCloser.Close()
}
