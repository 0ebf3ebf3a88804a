package trailbase

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

// TrailBase sends no 401 for a token that it rejects. It answers as it would to a stranger, which
// may be with an empty list. So a token's expiry is checked before each request, and the
// acceptance of any credentials before a listing is believed. A token may also come in a cookie, or
// from a proxy in exchange for something else.

// statusBytes is how much of the answer about a token is read.
const statusBytes = 64 << 10

var errRejected = errors.New("trailbase: the server does not accept the token, and answers as it would to a stranger; " +
	"renew the token or, if it is only a gateway's and the records are public, set Public (--public)")

// A caller makes requests with one set of credentials.
type caller struct {
	*fetch.Client
	api   *api
	given string // all of them as text, once they have been asked for
}

// caller returns a new one, so that each request asks for credentials again.
func (a *api) caller() *caller {
	c, env := &caller{api: a}, a.env
	if env.Credentials != nil {
		env.Credentials = c.credentials
	}
	c.Client = fetch.New(env, a.endpoint)
	return c
}

// credentials returns the app's, unless their token has expired.
func (c *caller) credentials(ctx context.Context) (source.Credentials, error) {
	credentials, err := c.api.env.Credentials(ctx)
	if err != nil {
		return credentials, err
	}
	if len(credentials.Header)+len(credentials.Query) > 0 {
		c.given = fmt.Sprintf("%q %q", credentials.Header, credentials.Query)
	}
	var bearer string
	for name, values := range credentials.Header {
		if token, found := strings.CutPrefix(strings.Join(values, ""), "Bearer "); found && strings.EqualFold(name, "Authorization") {
			bearer = token
		}
	}
	_, payload, _ := strings.Cut(bearer, ".")
	payload, _, _ = strings.Cut(payload, ".")
	claims, _ := base64.RawURLEncoding.DecodeString(payload) // any other token is the server's to judge
	if exp := gjson.GetBytes(claims, "exp"); exp.Type == gjson.Number && exp.Int() <= c.api.now().Unix() {
		err = fmt.Errorf("the token expired at %s; renew it, or correct this machine's clock", time.Unix(exp.Int(), 0).UTC().Format(time.RFC3339))
	}
	return credentials, err
}

// vouch asks the server whether it accepts the credentials that a page was just read with. Those
// that are accepted now were accepted then. So only the last page of a listing needs this, and any
// page whose credentials are new.
func (c *caller) vouch(ctx context.Context, last bool) error {
	if accepted := c.api.accepted.Load(); c.given == "" || c.api.records.Public || !last && accepted != nil && *accepted == c.given {
		return nil
	}
	resp, err := c.Call(ctx, fetch.Request{URL: c.api.status})
	switch {
	case retry.HasStatus(err, http.StatusUnauthorized), retry.HasStatus(err, http.StatusForbidden):
		return errRejected
	case errors.Is(err, source.ErrPermanent): // it is about this route, so it must refuse no write and drop no subset
		return fmt.Errorf("trailbase: cannot tell whether the server accepts the token, or answers as it would to a stranger: %s; "+
			"have any proxy pass on /api/auth/v1/status or, if the records are public, set Public (--public)", err.Error())
	case err != nil:
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(resp.Body, statusBytes))
	if err != nil {
		return err
	}
	if gjson.GetBytes(answer, "auth_token").Str == "" {
		return errRejected
	}
	c.api.accepted.Store(&c.given)
	return nil
}
