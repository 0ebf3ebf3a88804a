package trailbase

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// An api makes the requests to one record API. It is safe for concurrent use.
type api struct {
	Records  // with its defaults
	env      source.Env
	endpoint *url.URL
}

func (a *api) now() time.Time { return wall.Now(a.env.Clock) }

// client returns a new client, so that each request asks for credentials again.
func (a *api) client() *fetch.Client {
	env := a.env
	if env.Credentials != nil {
		env.Credentials = a.unexpired
	}
	return fetch.New(env, a.endpoint)
}

// unexpired returns the app's credentials, unless their token has expired. The server sends no
// 401 for that: it answers as it would to a stranger, which may be with an empty list.
func (a *api) unexpired(ctx context.Context) (source.Credentials, error) {
	credentials, err := a.env.Credentials(ctx)
	_, token, _ := strings.Cut(credentials.Header.Get("Authorization"), ".")
	payload, _, _ := strings.Cut(token, ".")
	claims, _ := base64.RawURLEncoding.DecodeString(payload) // any other token is the server's to judge
	if exp := gjson.GetBytes(claims, "exp"); err == nil && exp.Type == gjson.Number && exp.Int() <= a.now().Unix() {
		err = fmt.Errorf("the token expired at %s; renew it, or correct this machine's clock", time.Unix(exp.Int(), 0).UTC().Format(time.RFC3339))
	}
	return credentials, err
}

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
