package electrictest

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A response is made under the server's lock and written outside it.
type response struct {
	status   int
	header   http.Header
	body     []byte // the whole body, unless the fields below give it
	shape    *shape
	entries  []entry
	metadata []byte // of a subset
}

func failed(status int, body any) *response {
	return &response{status: status, header: http.Header{"Cache-Control": {"no-store"}}, body: marshal(body)}
}

func badRequest(problem invalid) *response {
	return failed(http.StatusBadRequest, map[string]any{"message": "Invalid request", "errors": problem})
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	asked, err := readSubsetParams(r)
	resp := badRequest(refuse("subset", err))
	s.update(func() {
		s.stats.Requests++
		if err == nil {
			s.wake()
			resp = s.respond(r, asked)
		}
	})
	if resp == nil {
		return // the client has gone
	}
	for name, values := range resp.header {
		w.Header()[name] = values
	}
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(resp.status)
	switch {
	case resp.shape == nil:
		_, _ = w.Write(resp.body)
	case resp.metadata == nil:
		resp.shape.writeArray(w, resp.entries)
	default:
		_, _ = fmt.Fprintf(w, `{"metadata":%s, "data": `, resp.metadata)
		resp.shape.writeArray(w, resp.entries)
		_, _ = fmt.Fprint(w, "}")
	}
}

// wait gives up the lock until ready is true, and counts itself in gauge meanwhile.
// It returns false if ctx or timeout ends first.
func (s *Server) wait(ctx context.Context, gauge *int, timeout <-chan time.Time, ready func() bool) bool {
	if ready() {
		return true
	}
	*gauge++
	defer func() { *gauge-- }()
	s.wake()
	for expired := false; !ready(); {
		if expired || ctx.Err() != nil {
			return false
		}
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		case <-timeout:
			expired = true
		}
		s.mu.Lock()
	}
	return true
}

func (s *Server) unheld(ctx context.Context) bool {
	return s.wait(ctx, &s.stats.Held, nil, func() bool { return s.holds == 0 })
}

func (s *Server) respond(r *http.Request, asked *subsetParams) *response {
	params := r.URL.Query()
	switch {
	case !s.unheld(r.Context()):
		return nil
	case len(s.failures) > 0:
		return s.nextFailure()
	case r.URL.Path != "/v1/shape":
		return failed(http.StatusNotFound, map[string]string{"message": "Not found"})
	case s.options.Secret != "" && params.Get("secret") != s.options.Secret:
		return failed(http.StatusUnauthorized, map[string]string{"message": "Unauthorized - Invalid API secret"})
	}
	req, problem := parseRequest(&s.db, params, asked)
	if problem != nil {
		return badRequest(problem)
	}
	if req.live && req.subset == nil && !s.longPoll(r.Context(), req) {
		return nil
	}
	return s.answer(req)
}

func (s *Server) nextFailure() *response {
	f := &s.failures[0]
	resp := failed(f.status, map[string]string{"message": "the test asked for this failure"})
	if f.retryAfter > 0 {
		resp.header.Set("Retry-After", fmt.Sprint(math.Ceil(f.retryAfter.Seconds())))
	}
	f.count--
	if f.count == 0 {
		s.failures = s.failures[1:]
	}
	return resp
}

// longPoll waits until req has news or its time is up. It returns false if the
// client has gone.
func (s *Server) longPoll(ctx context.Context, req *request) bool {
	after := time.After
	if s.options.Clock != nil {
		after = s.options.Clock.After
	}
	s.wait(ctx, &s.stats.Live, after(s.options.LongPoll), func() bool {
		sh := s.shapeFor(req)
		return sh.handle != req.handle || req.offset != sh.end()
	})
	return ctx.Err() == nil && s.unheld(ctx)
}

// shapeFor returns the current shape for req, with its log brought up to date.
func (s *Server) shapeFor(req *request) *shape {
	sh := s.shapes[req.id]
	if sh == nil || !sh.standsSince(sh.madeAt) {
		// A handle from an earlier server with the same history names the commit at
		// which to make the shape again.
		_, position, _ := strings.Cut(req.handle, "-")
		at, err := strconv.Atoi(position)
		if err != nil || at < 0 || at > s.db.now() || !req.standsSince(at) || req.handleAt(&s.db, at) != req.handle {
			at = s.db.now()
		}
		sh = newShape(&s.db, req.definition, at, s.options.ChunkBytes)
		s.shapes[req.id] = sh
	}
	sh.advance(&s.db, s.replicated())
	return sh
}

func (s *Server) answer(req *request) *response {
	sh := s.shapeFor(req)
	resp := &response{status: http.StatusOK, header: http.Header{}, shape: sh}
	resp.header.Set("electric-handle", sh.handle)
	if req.handle != "" && req.handle != sh.handle {
		resp.status, resp.entries = http.StatusConflict, []entry{{detail: &detail{kind: "must-refetch"}}}
		resp.header.Set("Cache-Control", "public, max-age=60, must-revalidate")
		return resp
	}
	to, upToDate := sh.end(), req.fromNow
	switch {
	case req.subset != nil:
		s.fillSubset(resp, req.subset)
		upToDate = false
	case req.fromNow:
	case req.fromStart:
		s.stats.Snapshots++
		resp.entries, to = sh.chunks[0], offset{}
	case !s.knows(sh, req.offset):
		return badRequest(refuse("offset", "out of bounds for this shape"))
	default:
		resp.entries, to = sh.after(req.offset, s.options.ChunkBytes)
		upToDate = to == sh.end()
	}
	for _, e := range resp.entries {
		if e.row != nil {
			s.stats.Rows++
		}
	}
	if upToDate {
		lsn := map[string]any{"global_last_seen_lsn": fmt.Sprint(s.db.lsn(s.replicated()))}
		resp.entries = append(slices.Clip(resp.entries), entry{detail: &detail{kind: "up-to-date", extra: lsn}})
		resp.header.Set("electric-up-to-date", "")
	}
	resp.header.Set("electric-offset", to.String())
	req.describe(resp.header)
	return resp
}

// describe sets the headers that depend on the kind of request.
func (req *request) describe(header http.Header) {
	cache := "public, max-age=60, stale-while-revalidate=300"
	switch {
	case req.live:
		header.Set("Cache-Control", "public, max-age=5, stale-while-revalidate=5")
		header.Set("electric-cursor", fmt.Sprint(req.cursor+1))
		return
	case req.fromStart:
		cache = "public, max-age=604800, s-maxage=3600, stale-while-revalidate=2629746"
	}
	header.Set("Cache-Control", cache)
	header.Set("electric-schema", req.schemaHeader())
}

// knows reports whether from lies within the shape's log, in this server's history.
func (s *Server) knows(sh *shape, from offset) bool {
	at, end := commitOf(from[0]), sh.end()
	return from[0] == 0 || slices.Compare(from[:], end[:]) <= 0 && s.db.lsn(at) == from[0]
}

func (s *shape) end() offset {
	if len(s.log) == 0 {
		return offset{0, inf}
	}
	return s.log[len(s.log)-1].offset
}

// after returns the chunk that follows from, and where it ends.
func (s *shape) after(from offset, chunkBytes int) ([]entry, offset) {
	if from[0] == 0 && from[1] < uint64(len(s.chunks)-1) {
		return s.chunks[from[1]+1], offset{0, from[1] + 1}
	}
	start, found := slices.BinarySearchFunc(s.log, from, func(e entry, o offset) int { return slices.Compare(e.offset[:], o[:]) })
	if found {
		start++
	}
	entries := s.log[start:]
	if entries = entries[:fit(entries, chunkBytes)]; len(entries) == 0 {
		return nil, s.end()
	}
	return entries, entries[len(entries)-1].offset
}

func (s *Server) fillSubset(resp *response, asked *subset) {
	s.stats.Subsets++
	now, mark := s.db.now(), map[string]any{"snapshot_mark": s.stats.Subsets}
	for _, v := range asked.run(resp.shape.definition, now) {
		resp.entries = append(resp.entries, resp.shape.snapshotRow(v, mark))
	}
	metadata := s.db.commits[now].snapshot.headers()
	// As in Postgres, the snapshot's LSN lies past the last commit's.
	metadata["database_lsn"], metadata["snapshot_mark"] = fmt.Sprint(s.db.lsn(now)+1), s.stats.Subsets
	resp.metadata = marshal(metadata)
	resp.header.Set("electric-snapshot", "true")
}
