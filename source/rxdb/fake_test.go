package rxdb_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"
)

type doc = map[string]any

type pushRow struct {
	Assumed doc `json:"assumedMasterState,omitempty"`
	New     doc `json:"newDocumentState"`
}

type place struct {
	ID  string  `json:"id"`
	LWT float64 `json:"lwt"`
}

func (p place) compare(q place) int {
	return cmp.Or(cmp.Compare(p.LWT, q.LWT), cmp.Compare(p.ID, q.ID))
}

type page struct {
	Documents  []doc `json:"documents"`
	Checkpoint place `json:"checkpoint"`
}

type stored struct {
	place
	doc doc
}

// A fake imitates testdata/server/server.js, and is checked against the recording.
type fake struct {
	mu        sync.Mutex
	docs      map[string]stored
	writes    int
	now       func() time.Time // the server's clock
	listeners map[chan []stored]bool
}

func startFake(t testing.TB) (url string) { return serve(t, newFake()) }

func serve(t testing.TB, handler http.Handler) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// newFake has a clock that stands in the past.
func newFake() http.Handler {
	return newFakeAt(func() time.Time { return time.UnixMilli(1698195911390) })
}

func newFakeAt(now func() time.Time) http.Handler {
	f := &fake{now: now, docs: map[string]stored{}, listeners: map[chan []stored]bool{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{name}/1/pull", authorized(f.pull))
	mux.HandleFunc("GET /{name}/1/pullStream", authorized(f.stream))
	mux.HandleFunc("POST /{name}/1/push", authorized(f.push))
	mux.HandleFunc("POST /cleanup", f.cleanup)
	mux.HandleFunc("/{name}/0/{route}", func(w http.ResponseWriter, _ *http.Request) {
		reject(w, http.StatusUpgradeRequired, "Outdated version 0 (newest is 1)")
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { errorPage(w, http.StatusNotFound) })
	return mux
}

// A view is what one endpoint shows one user.
type view struct{ endpoint, owner string }

func (v view) allows(d doc) bool { return v.endpoint != "todos" || d == nil || d["owner"] == v.owner }

func (v view) page(all []stored, from place, limit int) page {
	p := page{[]doc{}, from}
	for _, s := range all {
		if s.compare(from) > 0 && v.allows(s.doc) && len(p.Documents) < limit {
			shown := maps.Clone(s.doc)
			if v.endpoint == "public" {
				delete(shown, "secret")
			}
			p.Documents, p.Checkpoint = append(p.Documents, shown), s.place
		}
	}
	return p
}

func authorized(serve func(http.ResponseWriter, *http.Request, view)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if owner := cmp.Or(r.Header.Get("Authorization"), "u1"); owner != "expired" {
			serve(w, r, view{r.PathValue("name"), owner})
		} else {
			reject(w, http.StatusUnauthorized, "Unauthorized")
		}
	}
}

func reject(w http.ResponseWriter, status int, message string) {
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(doc{"code": status, "error": true, "message": message})
}

func errorPage(w http.ResponseWriter, status int) {
	w.WriteHeader(status)
	fmt.Fprint(w, "<!DOCTYPE html><html><head><title>Error</title></head></html>")
}

func (f *fake) pull(w http.ResponseWriter, r *http.Request, v view) {
	lwt, _ := strconv.ParseFloat(r.FormValue("lwt"), 64)
	limit, _ := strconv.Atoi(cmp.Or(r.FormValue("limit"), "1"))
	f.mu.Lock()
	all := slices.SortedFunc(maps.Values(f.docs), func(a, b stored) int { return a.compare(b.place) })
	f.mu.Unlock()
	_ = json.NewEncoder(w).Encode(v.page(all, place{r.FormValue("id"), lwt}, limit))
}

func (f *fake) push(w http.ResponseWriter, r *http.Request, v view) {
	var rows []pushRow
	switch body, _ := io.ReadAll(r.Body); {
	case len(body) > 100<<10:
		errorPage(w, http.StatusRequestEntityTooLarge)
	case json.Unmarshal(body, &rows) != nil:
		errorPage(w, http.StatusBadRequest)
	case slices.ContainsFunc(rows, func(row pushRow) bool { return !v.allows(row.New) || !v.allows(row.Assumed) }):
		reject(w, http.StatusForbidden, "Forbidden")
	default:
		_ = json.NewEncoder(w).Encode(f.apply(rows, v))
	}
}

func (f *fake) apply(rows []pushRow, v view) (conflicts []doc) {
	f.mu.Lock()
	defer f.mu.Unlock()
	last := map[string]pushRow{}
	for _, row := range rows {
		last[fmt.Sprint(row.New["id"])] = row
	}
	f.writes++
	conflicts = []doc{}
	var written []stored
	for _, id := range slices.Sorted(maps.Keys(last)) {
		row := last[id]
		old, exists := f.docs[id]
		if exists && v.endpoint == "public" && row.Assumed != nil {
			row.Assumed["secret"], row.New["secret"] = old.doc["secret"], old.doc["secret"]
		}
		if exists && !reflect.DeepEqual(old.doc, row.Assumed) {
			conflicts = append(conflicts, old.doc)
			continue
		}
		f.docs[id] = stored{place{id, float64(f.now().UnixMilli()) + float64(f.writes)/100}, row.New}
		written = append(written, f.docs[id])
	}
	for listener := range f.listeners {
		listener <- written
	}
	return conflicts
}

func (f *fake) stream(w http.ResponseWriter, r *http.Request, v view) {
	writes := make(chan []stored, 1000) // more than any test makes
	f.mu.Lock()
	f.listeners[writes] = true
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.listeners, writes)
	}()
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	for http.NewResponseController(w).Flush() == nil {
		select {
		case <-r.Context().Done():
			return
		case written := <-writes:
			if p := v.page(written, place{}, len(written)); len(p.Documents) > 0 {
				fmt.Fprintf(w, "data: %s\n\n", encode(p))
			}
		}
	}
}

func (f *fake) cleanup(http.ResponseWriter, *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.docs, func(_ string, s stored) bool { return s.doc["_deleted"] == true })
}

func encode(v any) string {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(text)
}
