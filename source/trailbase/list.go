package trailbase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// errCursor says that a listing by cursors may have left records out, and must be made by key.
var errCursor = errors.New("the server's cursors do not follow its keys")

// A page is what a response says beside its records.
type page struct {
	cursor string
	total  int // of all pages, if that was asked for
	rows   int
	last   string // key
}

// list yields the records that filter selects, in the order of their keys.
//
// The server sorts by primary key, but its cursor is a row ID. So cursors serve only for
// integer keys, and their result is checked. Otherwise a page starts after the last key.
func (a *api) list(ctx context.Context, filter url.Values, cursors bool, yield func(record) error) error {
	var previous page
	var listed, owed int
	for first := true; ; first = false {
		params := url.Values{"order": {a.records.Key}, "limit": {strconv.Itoa(a.records.PageSize)}}
		maps.Copy(params, filter)
		byCursor := cursors && previous.cursor != "" && isInteger(previous.last)
		switch {
		case first && cursors:
			params.Set("count", "true")
		case byCursor:
			params.Set("cursor", previous.cursor)
		case !first:
			params.Set("filter["+a.records.Key+"][$gt]", previous.last)
		}
		p, err := a.page(ctx, params, func(r record) error {
			switch {
			case first || follows(r.key, previous.last):
				return yield(r)
			case byCursor:
				return errCursor
			}
			return jsonstream.Malformed("a page repeats the one before it")
		})
		if first {
			owed = p.total
		}
		listed += p.rows
		switch ended := p.rows < a.records.PageSize; {
		case byCursor && retry.HasStatus(err, http.StatusBadRequest): // a restart voids every cursor
			return errCursor
		case err == nil && ended && byCursor && listed < owed:
			return errCursor
		case err != nil || ended:
			return err
		}
		previous = p
	}
}

// follows reports whether key may come after last. Only the order of integers shows in their text.
func follows(key, last string) bool {
	x, errX := strconv.ParseInt(key, 10, 64)
	y, errY := strconv.ParseInt(last, 10, 64)
	if cmp.Or(errX, errY) != nil {
		return key != last
	}
	return x > y
}

// read yields the records that have these keys, and a nil row for each key that has none.
func (a *api) read(ctx context.Context, keys []string, yield func(record) error) error {
	absent := map[string]bool{}
	for _, key := range keys {
		absent[key] = true
	}
	for _, filter := range a.byKeys(keys).filters() {
		err := a.list(ctx, filter, false, func(r record) error {
			delete(absent, r.key)
			return yield(r)
		})
		if err != nil {
			return err
		}
	}
	for key := range absent {
		if err := yield(record{key: key}); err != nil {
			return err
		}
	}
	return nil
}

func (a *api) page(ctx context.Context, params url.Values, yield func(record) error) (page, error) {
	c := a.caller()
	resp, err := c.Call(ctx, fetch.Request{URL: a.endpoint, Params: params})
	switch answer, ok := errors.AsType[*source.HTTPError](err); {
	case ok && strings.HasPrefix(answer.Message, "limit exceeds"):
		return page{}, fmt.Errorf("%w; set PageSize to the API's listing_hard_limit", err)
	case ok && answer.Status == http.StatusMethodNotAllowed:
		return page{}, fmt.Errorf("%w; check that the server has a record API named %q", err, a.records.API)
	case err != nil:
		return page{}, err
	}
	defer resp.Body.Close()
	p, err := readPage(resp.Body, a.records.Key, yield)
	if err != nil {
		return p, err
	}
	if p.cursor != "" {
		a.isTable.Store(true)
	}
	return p, c.vouch(ctx, p.rows < a.records.PageSize)
}

// readPage holds one record in memory at a time.
func readPage(body io.Reader, column string, yield func(record) error) (p page, err error) {
	d := jsonstream.New(body)
	var found bool
	err = d.Object(func(name string) error {
		switch name {
		case "records":
			found = true
			return d.Array(func() error { return p.readRecord(d, column, yield) })
		case "cursor":
			return jsonstream.Decode(d, name, &p.cursor)
		case "total_count":
			return jsonstream.Decode(d, name, &p.total)
		}
		return d.Skip()
	})
	switch {
	case jsonstream.Ended(err), err == nil && !found:
		return p, jsonstream.Malformed(`the response has no "records"; check that the URL is a TrailBase server's`)
	case err != nil:
		return p, err
	}
	return p, d.End()
}

func (p *page) readRecord(d *jsonstream.Decoder, column string, yield func(record) error) error {
	row, err := d.Value()
	if err != nil {
		return err
	}
	r, err := recordOf(row, column)
	if err != nil {
		return err
	}
	p.rows, p.last = p.rows+1, r.key
	return yield(r)
}
