// Package fetch has what the adapters share: requests, event streams that reconnect, URLs and
// resume tokens. Its client adds credentials, gives up on a silent server, and keeps secrets
// out of errors.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"

	"github.com/claimcache/claimcache/source"
)

// A Client makes requests for one source. It is safe for concurrent use.
type Client struct {
	env    source.Env
	origin url.URL

	mu      sync.Mutex
	current *source.Credentials // nil until asked for, and after a 401
	former  source.Credentials  // refused, but still secret
	offered []string            // the last subprotocols of a WebSocket, which may hold a token
}

// New returns a client that sends credentials to the scheme, host and port of
// origin and nowhere else. Those in origin's own text count too.
func New(env source.Env, origin *url.URL) *Client {
	return &Client{env: env, origin: *origin}
}

// Do sends req and follows redirects, none of which changes its method. After a 401 it
// asks for credentials again and repeats the request once, if its body can be sent again.
// It fails with [ErrIdle] when the server has neither taken nor sent a byte for [IdleTimeout].
//
// As with [http.Client.Do], a failed status is not an error, and the caller closes
// the body.
func (c *Client) Do(req *http.Request) (*http.Response, error) {
	resp, refused, err := c.attempt(req)
	repeatable := req.Body == nil || req.Body == http.NoBody || req.GetBody != nil
	if !refused || !repeatable {
		return resp, err
	}
	_ = resp.Body.Close()
	again := req.Clone(req.Context())
	if req.GetBody != nil {
		again.Body, err = req.GetBody()
		if err != nil {
			return nil, err
		}
	}
	resp, _, err = c.attempt(again)
	return resp, err
}

// attempt also reports whether the origin refused what env.Credentials gave.
func (c *Client) attempt(req *http.Request) (resp *http.Response, refused bool, err error) {
	credentials, err := c.credentials(req.Context())
	if err != nil {
		return nil, false, err
	}
	dog := watch(req.Context(), c.env.Clock)
	client := *c.env.Client
	client.Transport = &transport{next: client.Transport, client: c, credentials: credentials, dog: dog}

	resp, err = client.Do(req.WithContext(dog.ctx))
	dog.answered()
	if err != nil {
		defer dog.stop()
		return nil, false, c.unreachable(req, err, dog)
	}
	resp.Body = &body{ReadCloser: resp.Body, dog: dog, client: c}

	refused = resp.StatusCode == http.StatusUnauthorized && c.env.Credentials != nil && c.trusts(resp.Request.URL)
	if refused {
		c.forget(credentials)
	}
	return resp, refused, nil
}

// unreachable rebuilds the error of [http.Client.Do], which quotes the whole URL.
func (c *Client) unreachable(req *http.Request, err error, dog *watchdog) error {
	op := req.Method
	if failed, ok := errors.AsType[*url.Error](err); ok {
		op, err = failed.Op, failed.Err
	}
	return &url.Error{Op: op, URL: c.quote(req.URL), Err: c.Redact(dog.explain(err))}
}

func (c *Client) credentials(ctx context.Context) (*source.Credentials, error) {
	c.mu.Lock()
	current := c.current
	c.mu.Unlock()
	if current != nil {
		return current, nil
	}
	var fresh source.Credentials
	if c.env.Credentials != nil {
		var err error
		if fresh, err = c.env.Credentials(ctx); err != nil {
			return nil, c.Redact(fmt.Errorf("get credentials: %w", err))
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil {
		c.current = &fresh
	}
	return c.current, nil
}

// forget drops refused, unless another request has already replaced it.
func (c *Client) forget(refused *source.Credentials) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == refused {
		c.current, c.former = nil, *refused
	}
}
