package electric

import (
	"context"
	"crypto/rand"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/source"
)

// A conn is a [source.Conn] and a [source.Loader] for one shape.
type conn struct {
	env        source.Env
	client     *fetch.Client
	endpoint   *url.URL
	mode       source.Mode
	domains    map[string]string
	subqueries bool // the shape's where may have one
	goals      goals

	shortURLs atomic.Bool // something on the way has refused a long one

	mu      sync.Mutex // a Load may run beside a Pull
	header  string     // what schema was parsed from
	schema  *pg.Schema
	expired []expiredHandle
}

func (c *conn) onDemand() bool { return c.mode == source.OnDemand }

// Close implements [source.Conn]. A conn holds nothing between its calls.
func (*conn) Close() error { return nil }

func (c *conn) parseSchema(header string) (*pg.Schema, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.schema == nil || c.header != header {
		schema, err := pg.ParseSchema(header, c.domains)
		if err != nil {
			return nil, err
		}
		c.header, c.schema = header, schema
	}
	return c.schema, nil
}

// send makes a GET request, or a POST if there is a body.
func (c *conn) send(ctx context.Context, added url.Values, body any) (*http.Response, error) {
	u := *c.endpoint
	params := u.Query()
	if where := params.Get("where"); c.mode != source.Eager && !c.subqueries && orWord.MatchString(where) {
		// Electric adds a subset's filter to the where by AND alone, so it would bind only to the
		// last branch of an OR. It drops brackets around the whole. The new line ends any comment.
		params.Set("where", "("+where+"\n) AND true")
	}
	if c.onDemand() {
		// Whole rows, since a change may bring a row into a subset.
		params.Set("log", "changes_only")
		params.Set("replica", "full")
	}
	maps.Copy(params, added)
	u.RawQuery = params.Encode()
	return c.client.Send(ctx, fetch.Request{URL: &u, Body: body, Cacheable: true})
}

// bust makes a request one that no cache has seen.
func bust(params url.Values) { params.Set(fetch.CacheBuster, rand.Text()) }

// An expiredHandle got a 409. Electric never reuses one, so a later response under
// it comes from a cache. The mark lapses in case the 409 was the mistake.
type expiredHandle struct {
	handle string
	until  time.Time
}

const (
	expiredFor = time.Minute
	maxExpired = 16
)

// expire never renews a mark, or a wrong 409 that repeats would hold for ever.
func (c *conn) expire(handle string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.ContainsFunc(c.expired, func(e expiredHandle) bool { return e.handle == handle }) {
		c.expired = newest(append(c.expired, expiredHandle{handle, c.env.Clock.Now().Add(expiredFor)}), maxExpired)
	}
}

func (c *conn) isExpired(handle string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.expired, func(e expiredHandle) bool {
		return e.handle == handle && c.env.Clock.Now().Before(e.until)
	})
}
