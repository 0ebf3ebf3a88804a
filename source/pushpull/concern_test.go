package pushpull_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/source/pushpull"
)

// An eavesdropper tells of each poke that a stream is sent.
type eavesdropper struct {
	http.ResponseWriter
	pokes chan<- struct{}
}

func (e eavesdropper) Unwrap() http.ResponseWriter { return e.ResponseWriter }

func (e eavesdropper) Write(event []byte) (int, error) {
	if strings.Contains(string(event), "poke") {
		e.pokes <- struct{}{}
	}
	return e.ResponseWriter.Write(event)
}

func TestOnlyTheSubsetsOfAClientPokeIt(t *testing.T) {
	s := newListSite(t, 3)
	s.server.OnDemand = pushpull.AnySubset
	pokes, told := make(chan struct{}, 1000), make(chan struct{}, 1000)
	var stream atomic.Value
	s.intercept(func(w http.ResponseWriter, q request) bool {
		switch id, _, _ := strings.Cut(q.Header.Get(wire.ListenerHeader), " "); {
		case q.URL.Query().Has("counted"):
			stream.Store(id)
			s.authority.Load().ServeHTTP(eavesdropper{w, pokes}, q.Request)
		case id == stream.Load():
			s.authority.Load().ServeHTTP(w, q.Request)
			told <- struct{}{}
		default:
			return false
		}
		return true
	})
	other := newRig(t)
	theirs := other.start(s.server)
	s.server.Poke = "poke?counted"
	mine := s.start(s.server)
	// changes waits for a poke to bring a change, since these clients do not poll.
	changes := func(run *cache.Run, list, rank int) {
		t.Helper()
		for items, err := range cache.View[item](run).Watch(s.ctx, inList(list)) {
			if s.must(err); items[0].Rank == rank {
				return
			}
			s.store(item{fmt.Sprint(list), list, rank})
		}
	}
	changes(mine, 1, 1)
	receive(s.rig, told)
	for rank := 1; rank <= 20; rank++ {
		changes(theirs, 2, rank)
	}
	if len(pokes) > 3 {
		t.Errorf("it was poked %d times for subscribing, one commit of its own and 20 of another's", len(pokes))
	}
	changes(mine, 3, 1)
	changes(mine, 1, 2)
}

func TestAClientAnnouncesItsQueriesAgainWhenTheyMayBeLost(t *testing.T) {
	s := newSite(t)
	events, headers := make(chan string), make(chan string, 100)
	s.intercept(func(w http.ResponseWriter, q request) bool {
		if header := q.Header.Get(wire.ListenerHeader); header != "" {
			headers <- header
		}
		if q.Method != http.MethodGet {
			return false
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for http.NewResponseController(w).Flush() == nil {
			select {
			case event := <-events:
				_, _ = io.WriteString(w, event)
			case <-q.Context().Done():
				return true
			}
		}
		return true
	})
	s.start(s.server)
	id := receive(s.rig, headers)
	first := receive(s.rig, headers)
	events <- "data: poke\n\n"
	second := receive(s.rig, headers)
	events <- "event: " + wire.Lost + "\ndata: poke\n\n"
	third := receive(s.rig, headers)
	if !strings.HasPrefix(first, id+" ") || second != first || third <= first {
		t.Errorf("the stream %q was named as %q, %q and %q", id, first, second, third)
	}
}
