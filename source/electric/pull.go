package electric

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

// maxSetbacks is how often one step may start over or meet a stale response before
// it fails, and so leaves the next try to the engine's backoff.
const maxSetbacks = 3

// errStale marks a response that a cache kept for too long.
var errStale = errors.New("a cache between here and Electric keeps serving a stale response; " +
	"check that it treats every query parameter as part of the URL")

// A step is one Pull or Load.
type step struct {
	*conn
	w      source.Writer
	at     token
	schema *pg.Schema

	read    wire.Number               // how far Electric says that it has read Postgres's log
	movedIn spool.Queue[wire.Message] // rows that wait for their snapshot; see [step.endMoveIn]
	doubted spool.Queue[string]       // keys of the rows to read again; see [step.recheck]
	outran  bool                      // a row may have been written ahead of the log

	subsets    []query.Query         // that are stored, if the step is a pull
	selections map[string]*selection // some of those by digest, once one is needed
	filters    *match.Index[int]     // all of them, likewise

	bustNext bool   // the next request must reach the server
	gone     string // the handle that the next request reports as expired
	setbacks int
}

func (c *conn) begin(stored []byte, w source.Writer) (*step, error) {
	s := &step{conn: c, w: w, at: c.origin()}
	if stored == nil {
		return s, nil
	}
	var err error
	s.at, err = parseToken(stored)
	if err != nil {
		return nil, err
	}
	s.schema, err = c.parseSchema(s.at.Schema)
	if err != nil {
		return nil, fetch.ErrToken
	}
	return s, nil
}

// dropWaiting forgets the rows that the step has yet to write.
func (s *step) dropWaiting() {
	s.movedIn.Close()
	s.doubted.Close()
}

// origin is where a copy with no rows starts.
func (c *conn) origin() token {
	if c.onDemand() {
		return token{Offset: fromNow}
	}
	return token{Offset: fromStart}
}

// Pull implements [source.Conn].
func (c *conn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	s, err := c.begin(req.Token, w)
	if err != nil {
		return source.Result{}, err
	}
	defer s.dropWaiting()
	s.subsets = req.Subsets
	result, err := s.pull(ctx, req)
	return result, c.client.Redact(err)
}

func (s *step) pull(ctx context.Context, req source.Request) (source.Result, error) {
	if err := s.catchUp(ctx, req.Wait && len(req.Served) == 0); err != nil {
		return source.Result{}, err
	}
	if err := s.pass(ctx, req.Served); err != nil {
		return source.Result{}, err
	}
	return s.prove(ctx, req)
}

// catchUp follows the log until it is up to date. Without wait, only the server's
// own word counts for that; the chunks of a snapshot may still come from a cache.
func (s *step) catchUp(ctx context.Context, wait bool) error {
	for {
		inSnapshot := s.inSnapshot() && !s.at.UpToDate
		direct := s.bustNext || s.at.Distrust || s.at.Offset == fromNow || !wait && !inSnapshot
		err := s.exchange(ctx, wait && s.at.UpToDate, direct)
		switch {
		case err != nil:
			if err = s.recover(ctx, err); err != nil {
				return err
			}
		case s.movedIn.Len() > 0: // a checkpoint here would lose them
		case !s.at.UpToDate:
			if err := s.w.Checkpoint(ctx, s.at.checkpoint()); err != nil {
				return err
			}
		case wait || direct:
			return nil
		}
	}
}

// A goneError says that the log which was being followed no longer exists.
type goneError struct {
	next      string // the handle of its successor, if the server named one
	backwards bool   // the handle stands, but its log ends before the offset
}

func (*goneError) Error() string {
	return "Electric keeps answering that the shape must be fetched again; " +
		"check that a cache in between treats every query parameter as part of the URL"
}

// recover prepares the next request after a setback, or returns err.
func (s *step) recover(ctx context.Context, err error) error {
	gone, isGone := errors.AsType[*goneError](err)
	if !isGone && !errors.Is(err, errStale) && !errors.Is(err, errUnseen) || s.setbacks == maxSetbacks {
		return err
	}
	s.setbacks++
	s.bustNext = true
	if !isGone {
		return nil
	}
	s.env.Logger.InfoContext(ctx, "electric: the shape's log is gone; starting over", "backwards", gone.backwards)
	if s.at.placed() && !gone.backwards && gone.next != s.at.Handle {
		s.gone = s.at.Handle
		s.expire(s.gone)
	}
	s.dropWaiting()
	s.at, s.read = s.origin(), 0
	s.at.Handle, s.at.Distrust = gone.next, gone.backwards
	return s.w.Reset(ctx)
}

func (s *step) position() url.Values {
	params := url.Values{"offset": {s.at.Offset}}
	if s.at.Handle != "" {
		params.Set("handle", s.at.Handle)
	}
	if s.gone != "" {
		params.Set("expired_handle", s.gone)
	}
	return params
}

// exchange makes one request and writes its messages.
func (s *step) exchange(ctx context.Context, live, direct bool) error {
	if err := s.checkSpelling(); err != nil {
		return err
	}
	params := s.position()
	if live {
		params.Set("live", "true")
		if s.at.Cursor != "" {
			params.Set("cursor", s.at.Cursor)
		}
	}
	if direct {
		bust(params)
	}
	resp, err := s.send(ctx, params, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNoContent && live {
		return nil // an older server's long poll with nothing to report
	}
	if err := s.accept(resp); err != nil {
		return err
	}
	moved, err := s.advance(resp.Header, live, direct)
	if err != nil {
		return err
	}
	s.at.UpToDate = false
	err = wire.ReadLog(resp.Body, s.schema, func(m *wire.Message) error { return s.apply(ctx, m) })
	switch {
	case err != nil:
		return err
	case !moved && !s.at.UpToDate:
		return jsonstream.Malformed("a response neither moves past offset %s nor is up to date", s.at.Offset)
	}
	s.at.Offset, s.bustNext, s.gone = resp.Header.Get("electric-offset"), false, ""
	return s.recheck(ctx)
}

// checkSpelling starts the same log over if the stored rows spell some column in another way than new ones would.
func (s *step) checkSpelling() error {
	if s.at.placed() && s.at.Spelling != s.schema.Spelling() {
		return &goneError{next: s.at.Handle}
	}
	return nil
}

// accept checks that resp is a success from the log being followed, and takes its
// handle and schema.
func (s *step) accept(resp *http.Response) error {
	handle := resp.Header.Get("electric-handle")
	switch {
	case resp.StatusCode == http.StatusConflict:
		return &goneError{next: handle}
	case resp.StatusCode != http.StatusOK:
		err := s.client.Failure(resp)
		if s.at.placed() && refuses(err, "out of bounds for this shape") {
			return &goneError{backwards: true}
		}
		return err
	case handle == "":
		return missing(resp.Header, "electric-handle")
	case s.at.placed() && handle == s.at.Handle:
	case s.isExpired(handle):
		return errStale
	case s.at.placed():
		return &goneError{next: handle}
	}
	if header := resp.Header.Get("electric-schema"); header != "" {
		schema, err := s.parseSchema(header)
		if err != nil {
			return err
		}
		s.at.Schema, s.at.Spelling, s.schema = header, schema.Spelling(), schema
	}
	s.at.Handle = handle
	if s.at.Schema == "" {
		return missing(resp.Header, "electric-schema")
	}
	return nil
}

// refuses reports whether err is a 400 whose message has text in it.
func refuses(err error, text string) bool {
	failure, ok := errors.AsType[*source.HTTPError](err)
	return ok && failure.Status == http.StatusBadRequest && strings.Contains(failure.Message, text)
}

func missing(header http.Header, name string) error {
	return fmt.Errorf("%w: a response of type %.40q has no %s header; check that the URL is Electric's, and that a proxy passes on its headers",
		source.ErrMalformed, header.Get("Content-Type"), name)
}

// advance takes a response's cursor, and reports whether its offset is a later one.
func (s *step) advance(header http.Header, live, direct bool) (moved bool, err error) {
	if header.Get("electric-offset") == "" {
		return false, missing(header, "electric-offset")
	}
	next, err := wire.ParseOffset(header.Get("electric-offset"))
	if err != nil || !s.at.placed() {
		return true, err
	}
	from, _ := wire.ParseOffset(s.at.Offset) // checked when it was taken
	order, cursor := slices.Compare(next, from), header.Get("electric-cursor")
	switch {
	case order < 0 && direct:
		return false, &goneError{backwards: true}
	case order < 0:
		return false, errStale
	case !live:
	case cursor == "":
		return false, missing(header, "electric-cursor")
	case order == 0 && cursor == s.at.Cursor && cursor != "0":
		// Each answer has a new cursor, unless the server's long poll is under a second.
		return false, errStale
	default:
		s.at.Cursor = cursor
	}
	return order > 0, nil
}
