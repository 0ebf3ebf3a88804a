package main

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
)

// BenchmarkFirstSync times a managed run's first load, in turns with bare SQLite storing the same
// rows: in commits that keep the lock about as briefly, and in one transaction.
func BenchmarkFirstSync(b *testing.B) {
	d := dataset(*large)
	sources := map[string]func(*testing.B) source.Source{
		"Electric": func(b *testing.B) source.Source { return electric.Shape{URL: serveShape(b, d), Table: "tasks"} },
		"Func":     func(*testing.B) source.Source { return d.source(0) },
	}
	for name, newSource := range sources {
		b.Run(name, func(b *testing.B) {
			src := newSource(b)
			var engine, commits, whole time.Duration
			for b.Loop() {
				engine += timeSync(b, newPath(b), src, d)
				commits += timeBare(b, d, insertAll)
				whole += timeBare(b, d, replaceAll)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(engine.Seconds()/float64(b.N), "sync-s")
			b.ReportMetric(commits.Seconds()/float64(b.N), "bare-commits-s")
			b.ReportMetric(whole.Seconds()/float64(b.N), "bare-whole-s")
		})
	}
}

// BenchmarkUnchangedPoll compares 100,000 rows with their stored copy.
func BenchmarkUnchangedPoll(b *testing.B) {
	path := newPath(b)
	timeSync(b, path, watched.source(0), watched)
	for b.Loop() {
		timeSync(b, path, watched.source(0), watched)
	}
}

func timeSync(b *testing.B, path string, src source.Source, d dataset) time.Duration {
	ctx, start := b.Context(), time.Now()
	db, err := cache.Open(ctx, path)
	check(b, err)
	defer db.Close()
	run, err := db.Sync(ctx, "tasks", src, cache.Index("project_id"))
	check(b, err)
	check(b, run.WaitSynced(ctx))
	took := time.Since(start)
	b.StopTimer()
	defer b.StartTimer()
	check(b, readAll(ctx, &cached{tasks: cache.View[task](run)}, d, 0))
	return took
}

func timeBare(b *testing.B, d dataset, load func(context.Context, store, dataset) error) time.Duration {
	s, err := openBare(b.Context(), newPath(b), true)
	check(b, err)
	defer s.Close()
	start := time.Now()
	check(b, load(b.Context(), s, d))
	return time.Since(start)
}

// serveShape serves the data set as Electric serves a snapshot, in chunks of about 10 MB. They are
// files made beforehand, so the server takes little of the machine.
func serveShape(b *testing.B, d dataset) (url string) {
	dir, chunks := b.TempDir(), 0
	for chunk := range d.chunks() {
		check(b, os.WriteFile(filepath.Join(dir, strconv.Itoa(chunks)), chunk, 0o600))
		chunks++
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next := 0
		if last, ok := strings.CutPrefix(r.FormValue("offset"), "0_"); ok {
			next, _ = strconv.Atoi(last)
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
			http.ServeFile(w, r, filepath.Join(dir, strconv.Itoa(next)))
		default:
			w.Header().Set("electric-up-to-date", "")
			fmt.Fprint(w, `[{"headers":{"control":"snapshot-end","xip_list":[],"xmax":"2","xmin":"2"}},`+
				`{"headers":{"control":"up-to-date","global_last_seen_lsn":"1"}}]`)
		}
	}))
	b.Cleanup(server.Close)
	return server.URL
}

func (d dataset) chunks() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rows := range d.batches(0, 28_000) {
			chunk := []byte{'['}
			for _, t := range rows {
				chunk = fmt.Appendf(chunk, `{"key":"\"public\".\"tasks\"/\"%s\"","value":{"body":%q,"id":%q,"priority":"%d","project_id":"%d",`+
					`"status":%q,"title":%q,"updated_at":"%d"},"headers":{"relation":["public","tasks"],"operation":"insert"}},`,
					t.ID, t.Body, t.ID, t.Priority, t.ProjectID, t.Status, t.Title, t.UpdatedAt)
			}
			if chunk[len(chunk)-1] = ']'; !yield(chunk) {
				return
			}
		}
	}
}
