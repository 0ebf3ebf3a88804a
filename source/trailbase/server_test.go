package trailbase_test

import (
	"cmp"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	_ "modernc.org/sqlite"
)

const apiName = "claimcache_conformance"

// A server imitates one record API of TrailBase 0.33.2, with its faults. Like that, it
// leaves comparing and sorting to SQLite. It has no files, expansion or access rules.
type server struct {
	URL   string
	key   string
	types map[string]string // by column

	mu sync.Mutex
	db *sql.DB
	settings
	subscribers map[*subscriber]bool
	requests    []*http.Request
}

// settings are what a test may change, through [server.set].
type settings struct {
	hardLimit  int
	boots      int  // a cursor is good for one
	replace    bool // an insert takes the place of a record with its key
	forbid     bool // subscriptions
	token      string
	view       bool   // pages have no cursor
	hidden     string // a column that the API excludes
	encoded    string // a column with a JSON schema
	stranger   bool   // tokens are rejected, and only those see any record
	authStatus int    // of the answer about a token, if not 200
	// intercept sees each request first, and reports whether it has answered it.
	intercept func(http.ResponseWriter, *http.Request) bool
}

type subscriber struct {
	queue     chan candidate
	candidate int
	paused    bool // it takes nothing from its queue
	resumed   chan struct{}
}

// A candidate is an event on its way to a subscriber. One with no payload is the opening comment.
type candidate struct {
	seq     int
	payload string
}

type row = map[string]any

// A failure is a status with its message.
type failure struct {
	status  int
	message string
}

func (f failure) Error() string { return f.message }

func badRequest(message string) error { return failure{http.StatusBadRequest, message} }

// newServer serves a table whose first column is its primary key.
func newServer(t testing.TB, columns ...string) *server {
	db, err := sql.Open("sqlite", ":memory:")
	must(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { must(t, db.Close()) })
	_, err = db.Exec("CREATE TABLE t (" + strings.Join(columns, ", ") + ") STRICT")
	must(t, err)
	s := &server{db: db, types: map[string]string{}, subscribers: map[*subscriber]bool{}, settings: settings{hardLimit: 1024}}
	for _, column := range columns {
		words := strings.Fields(column)
		s.key, s.types[words[0]] = cmp.Or(s.key, words[0]), words[1]
	}
	const root = "/api/records/v1/{api}"
	mux := http.NewServeMux()
	mux.Handle("GET "+root, s.handle(s.list))
	mux.Handle("POST "+root, s.handle(s.create))
	mux.Handle("PATCH "+root+"/{key}", s.handle(s.update))
	mux.Handle("DELETE "+root+"/{key}", s.handle(s.delete))
	mux.HandleFunc("GET "+root+"/subscribe/*", s.subscribe)
	mux.HandleFunc("GET /api/auth/v1/status", func(w http.ResponseWriter, _ *http.Request) {
		answer, status := row{"auth_token": nil}, 0
		s.set(func() {
			if !s.stranger {
				answer["auth_token"] = "signed-anew"
			}
			status = cmp.Or(s.authStatus, http.StatusOK)
		})
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(answer)
	})
	web := httptest.NewServer(mux)
	t.Cleanup(web.Close)
	s.URL = web.URL
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s *server) set(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *server) admit(w http.ResponseWriter, r *http.Request) bool {
	var now settings
	s.set(func() { now, s.requests = s.settings, append(s.requests, r) })
	switch {
	case now.intercept != nil && now.intercept(w, r):
	case r.PathValue("api") != apiName:
		w.WriteHeader(http.StatusMethodNotAllowed)
	case now.token != "" && r.Header.Get("Authorization") != "Bearer "+now.token, now.forbid && subscribes(r):
		w.WriteHeader(http.StatusForbidden)
	default:
		return true
	}
	return false
}

func subscribes(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/subscribe/*") }

func (s *server) handle(answer func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !s.admit(w, r) {
			return
		}
		var body any
		var err error
		s.set(func() { body, err = answer(r) })
		if f, ok := errors.AsType[failure](err); ok {
			http.Error(w, f.message, f.status)
		} else if err != nil {
			w.WriteHeader(http.StatusInternalServerError)
		} else if text, ok := body.(string); ok {
			fmt.Fprint(w, text)
		} else if body != nil {
			_ = json.NewEncoder(w).Encode(body)
		}
	}
}

// query returns the rows of a statement whose first result column is the row ID, and the last ID.
func (s *server) query(statement string, args ...any) (all []row, last int64, err error) {
	rows, err := s.db.Query(statement, args...)
	if err != nil {
		return nil, 0, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	for all = []row{}; err == nil && rows.Next(); {
		cells := []any{&last}
		for range names[1:] {
			cells = append(cells, new(any))
		}
		err = rows.Scan(cells...)
		r := row{}
		for i, name := range names[1:] {
			r[name] = *cells[i+1].(*any)
			if blob, ok := r[name].([]byte); ok {
				r[name] = base64.URLEncoding.EncodeToString(blob)
			}
		}
		all = append(all, r)
	}
	return all, last, errors.Join(err, rows.Err())
}

func (s *server) list(r *http.Request) (any, error) {
	params := r.URL.Query()
	where, args, err := s.where(params)
	if err != nil {
		return nil, err
	}
	if s.stranger {
		where += " AND FALSE"
	}
	limit, err := strconv.Atoi(cmp.Or(params.Get("limit"), "50"))
	if err != nil || limit > s.hardLimit {
		return nil, badRequest("limit exceeds max limit of 1024")
	}
	page := row{}
	if params.Get("count") == "true" {
		var total int
		if err := s.db.QueryRow("SELECT count(*) FROM t WHERE "+where, args...).Scan(&total); err != nil {
			return nil, err
		}
		page["total_count"] = total
	}
	order, beyond := s.key+" DESC", "<"
	if params.Has("order") {
		order, beyond = params.Get("order"), ">"
	}
	if params.Has("cursor") {
		var boot, id int
		if _, err := fmt.Sscanf(params.Get("cursor"), "%d=%d", &boot, &id); err != nil || boot != s.boots {
			return nil, badRequest("Bad cursor")
		}
		where, args = where+" AND _rowid_ "+beyond+" ?", append(args, id)
	}
	rows, last, err := s.query(fmt.Sprintf("SELECT _rowid_, * FROM t WHERE %s ORDER BY %s LIMIT %d", where, order, limit), args...)
	for _, r := range rows {
		delete(r, s.hidden)
		if text, ok := r[s.encoded].(string); ok {
			r[s.encoded] = json.RawMessage(text)
		}
	}
	page["records"] = rows
	if len(rows) == 0 {
		page["total_count"] = 0
	} else if !s.view {
		page["cursor"] = fmt.Sprintf("%d=%d", s.boots, last)
	}
	return page, err
}

// fields returns the columns of a request's record and their values. It skips unknown ones.
func (s *server) fields(r *http.Request) (names []string, values []any, err error) {
	var record row
	d := json.NewDecoder(r.Body)
	if d.UseNumber(); r.Header.Get("Content-Type") != "application/json" || d.Decode(&record) != nil {
		return nil, nil, badRequest("Expected single record")
	}
	for _, name := range slices.Sorted(maps.Keys(record)) {
		value, kind := record[name], s.types[name]
		switch v := value.(type) {
		case json.Number:
			if value, err = v.Int64(); err != nil {
				value, err = v.Float64()
			}
		case string:
			if kind == "BLOB" {
				value, err = base64.URLEncoding.DecodeString(v)
			}
		}
		if err != nil {
			return nil, nil, badRequest("Invalid Parameters")
		}
		if kind != "" {
			names, values = append(names, name), append(values, value)
		}
	}
	return names, values, nil
}

// change runs a statement and announces its rows. It is an error if there are none.
func (s *server) change(kind, statement string, args ...any) error {
	rows, _, err := s.query(statement+" RETURNING _rowid_, *", args...)
	if err == nil && len(rows) == 0 {
		return sql.ErrNoRows
	}
	for _, r := range rows {
		s.announce(kind, r)
	}
	return err
}

func (s *server) create(r *http.Request) (any, error) {
	names, values, err := s.fields(r)
	if err != nil {
		return nil, err
	}
	verb := "INSERT"
	if s.replace {
		verb = "REPLACE"
	}
	statement := fmt.Sprintf("%s INTO t (%s) VALUES (?%s)", verb, strings.Join(names, ","), strings.Repeat(",?", max(0, len(names)-1)))
	if s.change("Insert", statement, values...) != nil {
		return nil, badRequest("db constraint")
	}
	rows, _, err := s.query("SELECT _rowid_, * FROM t WHERE _rowid_ = last_insert_rowid()")
	if err != nil {
		return nil, err
	}
	return row{"ids": []string{fmt.Sprint(rows[0][s.key])}}, nil
}

func (s *server) update(r *http.Request) (any, error) {
	names, values, err := s.fields(r)
	key, bad := s.value(s.key, r.PathValue("key"))
	if err = cmp.Or(bad, err); err != nil {
		return nil, err
	}
	return nil, s.change("Update", "UPDATE t SET "+strings.Join(names, " = ?, ")+" = ? WHERE "+s.key+" = ?", append(values, key)...)
}

func (s *server) delete(r *http.Request) (any, error) {
	key, err := s.value(s.key, r.PathValue("key"))
	if err != nil {
		return nil, err
	}
	return "deleted", s.change("Delete", "DELETE FROM t WHERE "+s.key+" = ?", key)
}

// announce queues an event for each subscriber that has room. The caller has the lock.
func (s *server) announce(kind string, r row) {
	text, _ := json.Marshal(r) // it came from SQLite
	for sub := range s.subscribers {
		select {
		case sub.queue <- candidate{sub.candidate, fmt.Sprintf("%q:%s", kind, text)}:
		default:
		}
		sub.candidate++
	}
}

func (s *server) subscribe(w http.ResponseWriter, r *http.Request) {
	if !s.admit(w, r) {
		return
	}
	sub := &subscriber{queue: make(chan candidate, 64), candidate: 1, resumed: make(chan struct{})}
	sub.queue <- candidate{}
	s.set(func() { s.subscribers[sub] = true })
	defer s.set(func() { delete(s.subscribers, sub) })
	w.Header().Set("Content-Type", "text/event-stream")
	for seq, expected := 0, 0; ; seq++ {
		c, ok := s.await(r, sub)
		if !ok {
			return
		}
		// After one loss the count is left behind, so each later event is a loss too.
		if expected++; c.seq != expected-1 {
			expected, c.payload = c.seq, `"Error":{"status":2,"message":null}`
		}
		if c.payload == "" {
			fmt.Fprint(w, ": ping\n\n")
		} else {
			fmt.Fprintf(w, "data: {%s,\"seq\":%d}\n\n", c.payload, seq)
		}
		w.(http.Flusher).Flush()
	}
}

func (s *server) await(r *http.Request, sub *subscriber) (c candidate, ok bool) {
	select {
	case c, ok = <-sub.queue:
	case <-r.Context().Done():
	}
	var paused bool
	if s.set(func() { paused = sub.paused }); ok && paused {
		select {
		case <-sub.resumed:
		case <-r.Context().Done():
		}
	}
	return c, ok
}

// pause holds back the events of the present subscribers, as a slow network would.
func (s *server) pause() (resume func()) {
	var paused []*subscriber
	s.set(func() {
		for sub := range s.subscribers {
			sub.paused, paused = true, append(paused, sub)
		}
	})
	return func() {
		for _, sub := range paused {
			close(sub.resumed)
		}
	}
}

// disconnect ends every subscription. The caller has the lock.
func (s *server) disconnect() {
	for sub := range s.subscribers {
		close(sub.queue)
	}
	clear(s.subscribers)
}
