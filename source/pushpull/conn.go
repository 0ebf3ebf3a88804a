package pushpull

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/source"
)

// A conn is a [source.Conn], a [source.Loader] and a [source.Pusher].
type conn struct {
	settings
	env    source.Env
	client *fetch.Client
	pokes  *pokes

	last     []byte    // the token of the last pull, unless that failed
	pulledAt time.Time // when it began
	lag      lag
	listed   listed
	memo     memo
}

// Close implements [source.Conn].
func (c *conn) Close() error {
	c.pokes.listener.Close()
	return nil
}

func (c *conn) schemaVersion(n int) string {
	if c.schema != "" || n == 0 {
		return c.schema
	}
	return strconv.Itoa(n)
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
	case f.Error == wire.QueriesFailed:
		return &queriesError{f.Queries, source.Permanent(errors.New("a named query has failed" + detail))}
	case f.Error == wire.VersionNotSupported && f.VersionType == "schema":
		return source.Permanent(fmt.Errorf("%w of the schema, %q%s; upgrade the app or the server", ErrVersion, schema, detail))
	case f.Error == wire.VersionNotSupported:
		return source.Permanent(fmt.Errorf("%w of the protocol, %d%s; upgrade the app or the server", ErrVersion, wire.Version, detail))
	}
	return jsonstream.Malformed("the server answered with the error %q%s", c.client.Summary(f.Error), detail)
}
