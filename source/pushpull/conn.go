package pushpull

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/source"
)

// longBody is the size past which a request asks before it sends its body.
const longBody = 512 << 10

// A conn is a [source.Conn], a [source.Loader] and a [source.Pusher].
type conn struct {
	settings
	env    source.Env
	client *fetch.Client
	pokes  *pokes

	last     []byte    // the token of the last pull, unless that failed
	pulledAt time.Time // when it began
	lag      lag
}

// Close implements [source.Conn].
func (c *conn) Close() error {
	c.pokes.close()
	return nil
}

func (c *conn) schemaVersion(n int) string {
	if c.schema != "" || n == 0 {
		return c.schema
	}
	return strconv.Itoa(n)
}

// post returns a response whose status is a success. The caller closes its body.
func (c *conn) post(ctx context.Context, to *url.URL, message any) (*http.Response, error) {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(message); err != nil {
		return nil, source.Permanent(err)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, to.String(), &body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if body.Len() > longBody {
		// A server that hangs up on a long body would otherwise lose its 413 in the reset.
		req.Header.Set("Expect", "100-continue")
	}
	resp, err := c.client.Do(req)
	if err != nil || resp.StatusCode/100 == 2 {
		return resp, err
	}
	defer resp.Body.Close()
	return nil, c.client.Failure(resp)
}

// failure returns the error for one that came in a 200 response.
func (c *conn) failure(f wire.Failure, schema string) error {
	detail := ""
	if f.Detail != "" {
		detail = ": " + c.client.Summary(f.Detail)
	}
	switch {
	case f.Error == wire.ClientStateNotFound:
		return fmt.Errorf("%w%s", source.ErrForgotten, detail)
	case f.Error == wire.VersionNotSupported && f.VersionType == "schema":
		return source.Permanent(fmt.Errorf("%w of the schema, %q%s; upgrade the app or the server", ErrVersion, schema, detail))
	case f.Error == wire.VersionNotSupported:
		return source.Permanent(fmt.Errorf("%w of the protocol, %d%s; upgrade the app or the server", ErrVersion, wire.Version, detail))
	}
	return jsonstream.Malformed("the server answered with the error %q%s", c.client.Summary(f.Error), detail)
}
