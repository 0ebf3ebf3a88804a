package poll

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// A page is what is remembered of one, so that a 304 can stand for it.
type page struct {
	At uint64 `json:"at"` // the hash of its position
	validator
	turn
	Rows int `json:"rows"`
	// Keys is the sum of the hashes of its keys, and Content the hash of its rows.
	Keys    uint64 `json:"keys"`
	Content uint64 `json:"content"`
	// MayBeFull says that it was the last page, and could gain a next one without changing.
	MayBeFull bool `json:"may_be_full,omitempty"`

	listed bool // this pass has written its rows
}

// A validator lets the server answer 304 Not Modified.
type validator struct {
	ETag     string `json:"etag,omitempty"`
	Modified string `json:"modified,omitempty"`
}

// validatorOf takes Last-Modified only for a list of one page, since rows that slide change a
// page but not its time. That second must have been over when the response was made, since a
// second change within it would get the same time.
func validatorOf(header http.Header, onlyPage bool) validator {
	if etag := header.Get("ETag"); etag != "" || !onlyPage {
		return validator{ETag: etag}
	}
	modified, err := http.ParseTime(header.Get("Last-Modified"))
	if date, _ := http.ParseTime(header.Get("Date")); err != nil || date.Sub(modified) <= time.Second {
		return validator{}
	}
	return validator{Modified: header.Get("Last-Modified")}
}

func (v validator) header() http.Header {
	switch {
	case v.ETag != "":
		return http.Header{"If-None-Match": {v.ETag}}
	case v.Modified != "":
		return http.Header{"If-Modified-Since": {v.Modified}}
	}
	return nil
}

// largestPage is more rows than an API puts on a page, so a response with more is a download.
const largestPage = 10_000

// errFalseValidator says that a page has changed although its validator has not.
var errFalseValidator = fmt.Errorf("%w: the page has changed, but its ETag has not", source.ErrMalformed)

// fetchPage takes the look past its next page. If it fails, the same page can be asked for again.
func (p *pass) fetchPage(ctx context.Context) error {
	at, err := p.conn.pager.address(p.first(), p.Look.At)
	if err != nil {
		return err
	}
	known := p.known[hashOf(p.Look.At)]
	resp, err := p.ask(ctx, at, known.validator)
	if err != nil {
		return err
	}
	if resp.StatusCode == http.StatusNotModified && known.validator != (validator{}) {
		_ = resp.Body.Close()
		if !known.MayBeFull && !p.leadsElsewhere(resp, known) {
			p.Look.unread = true
			return p.Look.add(known)
		}
		// A 304 need not repeat Link, so only the whole response shows whether a page follows.
		if resp, err = p.ask(ctx, at, validator{}); err != nil {
			return err
		}
	}
	defer resp.Body.Close()

	switch {
	case hasPage(resp, at):
		err := p.readPage(ctx, resp, known)
		if wait := p.conn.client.RetryAfter(resp); wait > 0 && errors.Is(err, source.ErrMalformed) {
			// GraphQL servers report a spent quota in the body of a 200.
			return &source.HTTPError{Status: resp.StatusCode, URL: fetch.Identity(at.url), Message: err.Error(), RetryAfter: wait}
		} else if err != nil {
			return fmt.Errorf("%s: %w", fetch.Identity(at.url), err)
		}
		return nil
	case slices.Contains([]int{http.StatusBadRequest, http.StatusNotFound, http.StatusRequestedRangeNotSatisfiable}, resp.StatusCode):
		if p.Look.MayEnd && resp.Header.Get("Retry-After") == "" {
			return p.Look.add(page{At: hashOf(p.Look.At)})
		}
		if p.Look.Open && notFound(resp) {
			return p.endIfNothingFollows(ctx, p.conn.client.Failure(resp))
		}
	}
	return p.conn.client.Failure(resp)
}

// hasPage reports whether a response's status says that it holds the page that was asked for.
func hasPage(resp *http.Response, at address) bool {
	switch resp.StatusCode {
	case http.StatusOK, http.StatusNonAuthoritativeInfo, http.StatusNoContent:
		return true
	case http.StatusCreated: // some frameworks answer every POST with it
		return at.body != nil
	case http.StatusPartialContent: // a total shows whether the pages add up to the whole
		_, counted := rangeTotal(resp.Header).count()
		return counted
	}
	return false
}

// ask makes one request, unless the answer to the one before said that no requests remain.
func (p *pass) ask(ctx context.Context, at address, known validator) (*http.Response, error) {
	if err := p.takeWait(); err != nil {
		return nil, err
	}
	req := fetch.Request{
		URL: at.url, Header: known.header(),
		Cacheable: p.cacheable && !p.Look.ended, // the check of page 0 needs the server's own word
		Accept:    "application/json, application/x-ndjson;q=0.9, */*;q=0.1",
	}
	if at.body != nil {
		req.Body = at.body
	}
	resp, err := p.conn.client.Send(ctx, req)
	if err != nil {
		return nil, err
	}
	if wait := p.conn.client.Pause(resp); wait > 0 {
		p.spent = &source.HTTPError{Status: resp.StatusCode, URL: fetch.Identity(at.url), Message: "no more requests are allowed for now", RetryAfter: wait}
	}
	if p.Look.Pages == 0 {
		p.Look.Started = p.conn.clock.Now().UTC()
		p.Look.Date, _ = http.ParseTime(resp.Header.Get("Date"))
	}
	return resp, nil
}

// takeWait returns the error that has the engine wait, if the latest answer said that no requests remain.
func (p *pass) takeWait() error {
	spent := p.spent
	if spent == nil {
		return nil
	}
	p.spent = nil
	return spent
}

// leaveWait reports whether a failure asks for a wait. The engine obeys that, so the pass need not ask for another.
func (p *pass) leaveWait(err error) bool {
	answer, answered := errors.AsType[*source.HTTPError](err)
	if !answered || answer.RetryAfter <= 0 {
		return false
	}
	p.spent = nil
	return true
}

// leadsElsewhere reports whether the headers of a 304 name another next page than is remembered.
func (p *pass) leadsElsewhere(resp *http.Response, known page) bool {
	r := &reading{resp: resp}
	p.conn.pager.noteHeaders(r)
	next, err := p.conn.pager.follow(r)
	return err != nil || next != "" && next != known.Next
}

// readPage writes the rows of a response. known is what is remembered of the same page.
func (p *pass) readPage(ctx context.Context, resp *http.Response, known page) error {
	c, l := p.conn, &p.Look
	// A page is read for its next link alone if its rows are known to be in the copy.
	same := known.MayBeFull && known.Content != 0 && known.validator == validatorOf(resp.Header, l.Pages == 0)
	out := newPageWriter(p)
	got := page{At: hashOf(l.At), listed: !same || known.listed}
	r := &reading{resp: resp}
	content, peak := sha256.New(), p.Peak
	var lastRow []byte

	layout := c.layout
	layout.pastEnd = l.MayEnd
	layout.changesOnly = !p.whole && l.Pages == 0 || l.Pages > 0 && resp.StatusCode == http.StatusNoContent
	doc, err := layout.read(resp.Body, func(key string, row json.RawMessage) error {
		r.lastKey = hashOf(key)
		got.Keys += r.lastKey
		if len(r.keys) < largestPage {
			r.keys = append(r.keys, r.lastKey)
		}
		_, _ = content.Write(row)
		if c.pager.inRow.name != "" {
			lastRow = append(lastRow[:0], row...)
		}
		deleted, err := peak.see(row, c.changed, c.deleted)
		if err != nil || same {
			return err
		}
		return out.add(ctx, key, row, deleted)
	})
	if err != nil {
		return err
	}
	got.Rows, got.Content = doc.rows, binary.BigEndian.Uint64(content.Sum(nil))
	switch {
	case same && got.Keys != known.Keys:
		return errFalseValidator
	case p.Array && doc.arrays == 0 && doc.rows == 1:
		// An error object with status 200 can have a field named like the key.
		return jsonstream.Malformed("a single object came where there was an array of rows before")
	case !p.Array && !doc.hasField && doc.otherRows != "":
		return jsonstream.Malformed("there is no field %q, but there are rows in %s; name that as the array field",
			layout.array.name, c.client.Summary(strconv.Quote(doc.otherRows)))
	}

	r.envelope, r.rows, r.repeats = doc.envelope, doc.rows, l.repeats(got)
	if lastRow != nil {
		r.noteNamed(saysNext, sign{c.pager.Next, unwrap(c.pager.inRow.in(lastRow))})
	}
	c.pager.noteHeaders(r)
	got.turn, err = c.pager.turn(r, l)
	if err != nil {
		return err
	}
	onlyPage := l.Pages == 0 && got.Next == ""
	if c.pager.first.body == nil { // the answer to a POST cannot be a 304
		got.validator = validatorOf(resp.Header, onlyPage)
	}
	oneObject := doc.arrays == 0 && doc.rows == 1 && !doc.hasField
	download := onlyPage && (oneObject || doc.rows > largestPage || resp.Header.Get("Accept-Ranges") == "bytes")
	got.MayBeFull = got.Next == "" && !download && !c.pager.short(doc.rows, l)
	if err := out.flush(ctx); err != nil {
		return err
	}
	if err := l.add(got); err != nil {
		return err
	}
	l.note(r)
	l.unread = false
	p.Peak, p.Array = peak, doc.arrays > 0 || doc.rows == 0 && p.Array
	return nil
}

// heldBytes is how much of a page is held back until its envelope has been read. A pass that
// fails within a larger page cannot go on from that page, unless it is a first load.
const heldBytes = 8 << 20

// A pageWriter hands one page's rows to the engine.
type pageWriter struct {
	pass *pass
	held []source.Change
	room int // the bytes that can still be held back
	// keys has the hashes of the page's keys. It is nil if the engine finds duplicates itself,
	// as it does on the first page of a listing, and in a list of changes, where they are no fault.
	keys map[[16]byte]bool
}

func newPageWriter(p *pass) *pageWriter {
	w := &pageWriter{pass: p}
	if p.checkpoint != nil {
		w.room = heldBytes
	}
	if p.replaced {
		w.keys = map[[16]byte]bool{}
	}
	return w
}

func (w *pageWriter) add(ctx context.Context, key string, row json.RawMessage, deleted bool) error {
	sum := [16]byte{}
	if w.keys != nil {
		whole := sha256.Sum256([]byte(key))
		sum = [16]byte(whole[:16])
	}
	change := source.Change{Op: source.Put, Key: key, Value: row}
	switch {
	case deleted && w.pass.whole && (w.keys == nil || w.keys[sum]):
		return nil // no earlier page has listed the row, or this one lists it as alive too
	case deleted:
		change = source.Change{Op: source.Delete, Key: key}
	case w.keys[sum]:
		return &source.RowError{Key: key, Err: source.ErrDuplicateKey}
	case w.keys != nil:
		w.keys[sum] = true
	}
	w.room -= 128 + len(key) + len(change.Value)
	if w.room >= 0 {
		change.Value = slices.Clone(change.Value)
		w.held = append(w.held, change)
		return nil
	}
	if err := w.flush(ctx); err != nil {
		return err
	}
	return w.pass.write(ctx, change)
}

func (w *pageWriter) flush(ctx context.Context) error {
	for _, change := range w.held {
		if err := w.pass.write(ctx, change); err != nil {
			return err
		}
	}
	w.held = nil
	return nil
}
