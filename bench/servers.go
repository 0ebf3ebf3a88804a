package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A server speaks just enough of each protocol to send the inputs in a directory.
type server struct {
	dir  string
	rows dataset
}

// serve listens on loopback.
func serve(dir string, d dataset) *httptest.Server {
	s, routes := server{dir, d}, http.NewServeMux()
	routes.HandleFunc("/sync/stream", s.stream)
	routes.HandleFunc("/v1/shape", s.shape)
	routes.HandleFunc("/pull", s.pull)
	return httptest.NewServer(routes)
}

// send copies an input to a response that is not chunked, which the kernel can do by itself.
func (s server) send(w http.ResponseWriter, before, name string) {
	w.Header().Set("Transfer-Encoding", "identity")
	fmt.Fprint(w, before)
	file, err := os.Open(filepath.Join(s.dir, name))
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer file.Close()
	_, _ = io.Copy(w, file) // the client reports a response that is cut off
}

// stream is PowerSync's. A client that has part of the bucket gets all of it again, and fails the checksum.
func (s server) stream(w http.ResponseWriter, r *http.Request) {
	var asked struct{ Buckets []struct{ After string } }
	if err := json.NewDecoder(r.Body).Decode(&asked); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	checkpoint := fmt.Sprintf(`{"checkpoint":{"last_op_id":"%d","streams":[{"name":"all","is_default":true,"errors":[]}],`+
		`"buckets":[{"bucket":"all[]","checksum":%[1]d,"count":%[1]d,"priority":3,"subscriptions":[{"default":0}]}]}}`+"\n", s.rows)
	if len(asked.Buckets) > 0 && asked.Buckets[0].After == strconv.Itoa(int(s.rows)) {
		fmt.Fprint(w, checkpoint)
	} else {
		s.send(w, checkpoint, bucketFile)
	}
	fmt.Fprintf(w, `{"checkpoint_complete":{"last_op_id":"%d"}}`+"\n", s.rows)
	if http.NewResponseController(w).Flush() == nil {
		<-r.Context().Done()
	}
}

// shape is Electric's.
func (s server) shape(w http.ResponseWriter, r *http.Request) {
	next, chunks := 0, (int(s.rows)+chunkRows-1)/chunkRows
	if last, ok := strings.CutPrefix(r.FormValue("offset"), "0_"); ok {
		next, _ = strconv.Atoi(last) // it is this server's own
		next = min(next+1, chunks)
	}
	w.Header().Set("electric-handle", "tasks")
	w.Header().Set("electric-offset", fmt.Sprint("0_", next))
	w.Header().Set("electric-schema", `{"id":{"type":"text","pk_index":0},"project_id":{"type":"int4"},"title":{"type":"text"},`+
		`"status":{"type":"text"},"priority":{"type":"int4"},"updated_at":{"type":"int8"},"body":{"type":"text"}}`)
	switch {
	case r.FormValue("live") != "":
		<-r.Context().Done()
	case next < chunks:
		s.send(w, "", chunkFile(next))
	default:
		w.Header().Set("electric-up-to-date", "")
		fmt.Fprint(w, `[{"headers":{"control":"snapshot-end","xip_list":[],"xmax":"2","xmin":"2"}},`+
			`{"headers":{"control":"up-to-date","global_last_seen_lsn":"1"}}]`)
	}
}

// pull has nothing new for a client with a cookie, so only a reset brings a later revision.
func (s server) pull(w http.ResponseWriter, r *http.Request) {
	var asked struct{ Cookie *int }
	switch err := json.NewDecoder(r.Body).Decode(&asked); {
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	case asked.Cookie == nil:
		s.send(w, "", patchFile)
	default:
		fmt.Fprintf(w, `{"cookie":%d,"lastMutationIDChanges":{},"patch":[]}`, *asked.Cookie)
	}
}
