package simulation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

const (
	pollEvery = 3 * time.Second
	pageRows  = 4
)

// A polledServer serves the model's own rows: whole, in pages by offset, or by query.
type polledServer struct{ sim *sim }

func (p polledServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	now, _ := p.sim.present()
	rows := now.rows.rows()
	if p.sim.World == PollPages {
		skip, _ := strconv.Atoi(r.URL.Query().Get("skip")) // the first page may have none
		rows = rows[min(skip, len(rows)):min(skip+pageRows, len(rows))]
	}
	page := text(rows)
	tag := fmt.Sprintf(`"%x"`, hashText(page))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("ETag", tag)
	if r.Header.Get("If-None-Match") == tag {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	_, _ = io.WriteString(w, page) // it is a recorder
}

func (p polledServer) source(l *life) source.Source {
	src := poll.URL{URL: serverURL + "/items", Key: []string{"id"}, Every: pollEvery}
	if l.version > 0 {
		src.URL += "?select=all"
	}
	switch p.sim.World {
	case PollSubsets:
		return poll.Subsets[result]{Name: collection, Key: src.Key, Every: pollEvery, Rows: l.loadSubset}
	case PollPages:
		src.Pages.OffsetParam = "skip"
	default:
	}
	return src
}

func (l *life) loadSubset(ctx context.Context, subset query.Query) ([]result, error) {
	ctx, cancel := context.WithTimeout(ctx, l.sim.reserve(time.Minute)) // the engine sets an app's function no limit
	defer cancel()
	rows, cut, err := exchange(ctx, l, "subset", func() []result {
		now, _ := l.sim.present()
		return now.rows.answer(subset)
	})
	if err != nil || cut {
		return nil, errors.Join(err, errLink)
	}
	return rows, nil
}

func (polledServer) write(_, _ table) (uint64, error) { return 0, nil }
func (polledServer) undergo(Step) error               { return nil }
func (polledServer) close() error                     { return nil }

func (polledServer) startsOver(r *http.Request, _ []byte) bool {
	return r.Header.Get("If-None-Match") == ""
}
