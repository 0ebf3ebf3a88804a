package trailbase

import (
	"encoding/json"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// An api makes the requests to one record API. It is safe for concurrent use.
type api struct {
	records  Records // with its defaults
	env      source.Env
	endpoint *url.URL
	status   *url.URL // tells whether a token is accepted

	accepted atomic.Pointer[string] // the credentials that the server accepted last
	// isTable says that a page has had a cursor, or an event has come. A view has neither, although
	// a subscription to it opens.
	isTable atomic.Bool
}

func (a *api) now() time.Time { return wall.Now(a.env.Clock) }

// A record is a row with its key. The row may be valid only until the next is read.
type record struct {
	key string
	row json.RawMessage
}

// recordOf finds the primary key of row, which is valid JSON.
func recordOf(row []byte, column string) (record, error) {
	if !gjson.ParseBytes(row).IsObject() {
		return record{}, jsonstream.Malformed("a record is not an object")
	}
	key := gjson.GetBytes(row, gjson.Escape(column))
	if key.IsObject() { // a foreign key that the API can expand
		key = key.Get("id")
	}
	switch {
	case len(key.Str) > limit.KeyBytes:
		return record{}, limit.Key()
	case key.Type == gjson.String && key.Str != "":
		return record{key.Str, row}, nil
	case isInteger(key.Raw):
		return record{key.Raw, row}, nil
	}
	return record{}, jsonstream.Malformed("a record has no integer or UUID in %q; set Key to the primary key column", column)
}

func isInteger(key string) bool {
	n, err := strconv.ParseInt(key, 10, 64)
	return err == nil && strconv.FormatInt(n, 10) == key
}
