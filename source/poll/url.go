package poll

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

// A URL is a source that fetches a JSON array, JSON Lines, or an array at a field, page by page.
// It sends the run's credentials, obeys rate limits, and uses each page's ETag.
type URL struct {
	// URL is the first page's. Its userinfo, and parameters with names such as token
	// and api_key, are sent but never stored or shown.
	URL string
	// Body, if set, is a JSON object that is sent with each request, which is then a POST.
	Body string
	// Key lists the fields that identify a row.
	Key []string
	// Every is the pause between passes. The default is 30 seconds.
	Every time.Duration
	// Array is the field that holds the rows, if a response is one object. "FIELD.*" takes
	// each member of an object for a row, and "*" each member of the response.
	Array string
	// AllowEmpty takes an empty body, or an Array that is null or missing, as no
	// rows. By default that is an error, since a failing server looks the same.
	AllowEmpty bool
	// ErrorField is the field beside Array that is empty unless the request failed, or
	// "FIELD!=VALUE" for one that must have a value. By default error, errors and error_message
	// must be empty, and success and ok must not be false. "-" checks nothing.
	ErrorField string
	// Pages says how to find the next page. By default that is the Link header.
	Pages Pages
	// Incremental, if set, fetches only the rows that changed.
	Incremental Incremental
}

// Describe implements [source.Source].
func (u URL) Describe() (source.Info, error) {
	first, _, err := u.parse()
	if err != nil {
		return source.Info{}, err
	}
	info, err := describe(fetch.Identity(first.url), u.Key, u.Array, u.Every)
	if err != nil {
		return source.Info{}, err
	}
	if first.body != nil {
		info.Identity += fmt.Sprintf(" body=%.8x", sha256.Sum256(marshal(first.body)))
	}
	info.Secret, info.Paged = fetch.Secret(first.url), true
	return info, nil
}

// ServerOf implements [source.Selector]. The server is the URL without its query.
func (URL) ServerOf(identity string) string { return serverOf(identity) }

// parse checks the settings, and returns the request that they give.
func (u URL) parse() (given address, g pager, err error) {
	given.url, err = fetch.ParseURL(strings.TrimSpace(u.URL))
	if err != nil {
		return address{}, pager{}, errors.New("poll: the URL must be a valid one that starts with http:// or https://")
	}
	given.body, err = parseBody(u.Body)
	if err = cmp.Or(err, u.Pages.check(u.Array), u.Incremental.check()); err != nil {
		return address{}, pager{}, err
	}
	for _, param := range []string{u.Pages.CursorParam, u.Pages.counter(), u.Incremental.Param} {
		if param == inBody || strings.HasPrefix(param, inBody) && given.body == nil {
			return address{}, pager{}, fmt.Errorf("poll: the parameter %q needs a field's name, and a Body (--body) to go in", param)
		}
	}
	g, err = newPager(u.Pages, given)
	return given, g, err
}

// Open implements [source.Source].
func (u URL) Open(_ context.Context, env source.Env) (source.Conn, error) {
	given, g, err := u.parse()
	if err != nil {
		return nil, source.Permanent(err)
	}
	g.client = fetch.New(env, given.url)
	l := newLayout(u.Key, u.Array, u.ErrorField, u.AllowEmpty)
	l.paged, l.quote = true, g.client.Summary
	maps.Copy(l.named, g.fields)
	return &urlConn{
		source: u, client: g.client, clock: env.Clock, layout: l, pager: g, settings: u.settings(given),
		changed: parseField(u.Incremental.Field), deleted: parseField(u.Incremental.Deleted),
	}, nil
}

// settings returns a hash of what a token depends on. Settings that format 1 lacks count only
// when they are set, so that its tokens stay valid.
func (u URL) settings(given address) string {
	p, i := u.Pages, u.Incremental
	pages := struct{ next, cursor, number, more string }{p.Next, p.CursorParam, p.NumberParam, p.More}
	text := fmt.Appendf(nil, "%q", []any{fetch.Identity(given.url), pages, i.Param, i.Field, i.Deleted})
	if p.OffsetParam+p.Total+u.ErrorField+u.Body != "" {
		text = fmt.Appendf(text, "%q", []string{p.OffsetParam, p.Total, u.ErrorField, string(marshal(given.body))})
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

type urlConn struct {
	source           URL
	client           *fetch.Client
	clock            source.Clock
	layout           layout
	pager            pager
	changed, deleted field // of an incremental source
	settings         string

	pass *pass // the one that has not ended, or nil
	// token is the latest pass's, and pages has all its pages, of which the token may hold only some.
	token []byte
	pages []page

	unproven unproven // the oldest pull whose doubts remain
	cutOff   cutOff   // the latest look that was cut off short of stored rows

	countsFromOne  bool // the server has shown that it has no page 0
	countsFromZero bool // page 0 has had rows of its own, so no failure shows that there is none
	zeroFailures   int  // how often page 0 has failed since it was last served or page 1 failed
}

func (c *urlConn) Close() error { return nil }

func (c *urlConn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	if c.pass == nil || c.pass.checkpoint == nil || !bytes.Equal(c.pass.checkpoint, req.Token) {
		c.pass = c.newPass(req)
	}
	p := c.pass
	p.w = w
	end, err := p.run(ctx)
	if err != nil {
		return source.Result{}, c.client.Redact(err)
	}
	c.pass, c.pages = nil, nil
	if !c.source.Incremental.enabled() { // rows fetched since would make a page's 304 mean less
		c.pages = p.Look.validated
		for i := range c.pages {
			c.pages[i].listed = false
		}
	}
	storable := c.pages
	if i := slices.IndexFunc(storable, func(p page) bool { return !c.client.Storable(string(p.Next)) }); i >= 0 {
		storable = storable[:i]
	}
	end.token.Pages = packPages(storable)
	c.token = marshal(end.token)
	result := source.Result{Token: c.token, Early: p.aged && req.Early}
	c.prove(req, end.doubted, &result)
	if p.spent != nil {
		result.Pause = p.spent.RetryAfter
	}
	return result, nil
}

// An unproven is a pull that could not confirm the writes before it, because it kept rows in
// doubt, and a write may have deleted one of them.
type unproven struct {
	accepted int64 // its [source.Request.Accepted]
	ended    time.Time
}

// prove says which writes a pass confirms. doubted is when the oldest doubt that it has left
// began, or zero. Later doubts do not hold up earlier writes, or a busy list would confirm none.
func (c *urlConn) prove(req source.Request, doubted time.Time, result *source.Result) {
	if !req.Confirm || doubted.IsZero() {
		c.unproven = unproven{}
		return
	}
	result.Unproven = true
	if doubted.After(c.unproven.ended) {
		result.Proven = c.unproven.accepted
		c.unproven = unproven{req.Accepted, c.clock.Now().UTC()}
	}
}

// agedAfter is the age from which a checkpoint's cursor may have expired, and its rows be stale.
// A first load that goes on from it is not called up to date before another pass.
const agedAfter = time.Hour

func (c *urlConn) newPass(req source.Request) *pass {
	var last token
	if json.Unmarshal(req.Token, &last) != nil || last.Settings != c.settings {
		last = token{}
	}
	now := c.clock.Now().UTC()
	p := &pass{conn: c, whole: true, confirm: req.Confirm, fresh: req.Fresh, cacheable: req.Wait}
	if saved := last.Progress; saved != nil && saved.Complete {
		p.progress, p.checkpoint, p.aged = *saved, req.Token, now.Sub(saved.Saved) >= agedAfter
		p.firstLoad, p.replaced, p.mixed = true, true, true
		if p.Look.Pages == 0 && p.aged {
			p.restart()
		}
		return p
	}

	incremental := c.source.Incremental
	p.last, p.firstLoad = last, req.Token == nil || last.Settings == "" || last.Progress != nil
	// Changes alone cannot confirm a write that deleted a row, unless the API lists deletions.
	p.whole = incremental.wholeDue(last, now) || req.Confirm && incremental.Deleted == ""
	p.progress = progress{Seen: last.Seen, Array: last.Array, Began: now}
	if !p.whole {
		p.Peak = last.Peak
		p.Peak.Value = cmp.Or(last.Peak.Value, last.Since)
	}
	if bytes.Equal(req.Token, c.token) {
		p.known = byPosition(c.pages)
	} else {
		p.known = byPosition(last.pages())
	}
	p.newLook()
	return p
}
