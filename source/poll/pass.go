package poll

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"net/http"
	"net/url"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// A pass is one walk through a URL's pages.
type pass struct {
	conn   *urlConn
	w      source.Writer
	last   token
	whole  bool // or else incremental
	direct bool // no cache in between may answer

	page    int // from 1
	next    token
	changes changes
	trail   trail
}

func (p *pass) run(ctx context.Context) (token, error) {
	incremental, at := p.conn.source.Incremental, p.conn.source.Pages.first(p.conn.first)
	p.next = token{Settings: p.last.Settings, Array: p.last.Array, Whole: p.last.Whole}
	p.changes = newChanges(incremental)
	if !p.whole {
		at, p.changes.newest = withParam(at, incremental.Param, p.last.Since), p.last.Since
	} else if incremental.enabled() {
		p.next.Whole = p.conn.clock.Now().UTC()
	}
	for at != nil {
		p.page++
		next, err := p.fetchPage(ctx, at)
		if err != nil && p.page > 1 {
			err = fmt.Errorf("page %d: %w", p.page, err)
		}
		if err != nil {
			return token{}, err
		}
		at = next
	}
	p.next.Since = p.changes.since()
	return p.next, nil
}

// fetchPage writes a page's rows, and returns the next page's URL or nil.
func (p *pass) fetchPage(ctx context.Context, at *url.URL) (*url.URL, error) {
	var known validator
	if p.page == 1 {
		known = p.last.validator
	}
	resp, err := p.get(ctx, at, known)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()

	switch resp.StatusCode {
	case http.StatusOK, http.StatusNonAuthoritativeInfo, http.StatusNoContent:
		next, err := p.readPage(ctx, at, resp)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", fetch.Identity(at), err)
		}
		return next, nil
	case http.StatusNotModified:
		if known == (validator{}) {
			break
		}
		if nextLink(resp.Header) != "" { // the same page, but no longer the only one
			p.last.validator = validator{}
			return p.fetchPage(ctx, at)
		}
		p.next = p.last
		return nil, nil
	}
	return nil, p.conn.client.Failure(resp)
}

func (p *pass) get(ctx context.Context, at *url.URL, known validator) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, at.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json, application/x-ndjson;q=0.9, */*;q=0.1")
	if p.direct {
		req.Header.Set("Cache-Control", "no-cache")
	}
	known.addTo(req.Header)
	return p.conn.client.Do(req)
}

func (p *pass) readPage(ctx context.Context, at *url.URL, resp *http.Response) (*url.URL, error) {
	if p.page == 1 {
		p.changes.began, _ = http.ParseTime(resp.Header.Get("Date"))
		if p.whole {
			if err := p.w.Replace(ctx); err != nil {
				return nil, err
			}
		}
	}
	layout := p.conn.layout
	layout.changesOnly = !p.whole && p.page == 1
	content := p.trail.hash()
	doc, err := layout.read(resp.Body, func(key string, row json.RawMessage) error {
		return p.write(ctx, key, row, content)
	})
	if err != nil {
		return nil, err
	}
	if p.next.Array && doc.arrays == 0 && doc.rows == 1 {
		// An error object with status 200 can have a field named like the key.
		return nil, jsonstream.Malformed("a single object came where there was an array of rows before")
	}
	p.next.Array = doc.arrays > 0 || doc.rows == 0 && p.next.Array

	next, err := p.conn.source.Pages.next(at, resp, doc)
	switch {
	case err != nil:
		return nil, err
	case next != nil:
		return p.trail.follow(at, next, doc.rows, content)
	case p.page == 1 && !p.conn.source.Incremental.enabled():
		// The first page's validator says nothing of other pages, or of rows fetched since.
		p.next.validator = validatorOf(resp.Header)
	}
	return nil, nil
}

func (p *pass) write(ctx context.Context, key string, row json.RawMessage, content *maphash.Hash) error {
	_, _ = content.Write(row)
	deleted, err := p.changes.see(row)
	switch {
	case err != nil || deleted && p.whole:
		return err
	case deleted:
		return p.w.Write(ctx, source.Change{Op: source.Delete, Key: key})
	default:
		return p.w.Write(ctx, source.Change{Op: source.Put, Key: key, Value: row})
	}
}
