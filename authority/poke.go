package authority

import (
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/claimcache/claimcache/internal/remote/wire"
)

// A broadcast wakes any number of waiters, and never waits for them.
type broadcast struct {
	mu      sync.Mutex
	waiting chan struct{}
}

// next returns a channel that the next send closes.
func (b *broadcast) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting == nil {
		b.waiting = make(chan struct{})
	}
	return b.waiting
}

func (b *broadcast) send() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting != nil {
		close(b.waiting)
		b.waiting = nil
	}
}

func (s *Server) servePoke(w http.ResponseWriter, r *http.Request, _ Identity) error {
	const poke, comment = "data: poke\n\n", ":\n\n"
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // or nginx holds events back
	stream := http.NewResponseController(w)
	_ = stream.SetWriteDeadline(time.Time{}) // where it stays, clients reconnect
	write := func(event string) bool {
		_, err := io.WriteString(w, event)
		return err == nil && stream.Flush() == nil
	}
	commit, quiet := s.pokes.next(), s.config.Clock.After(wire.KeepAlive)
	for event := poke; write(event); {
		select {
		case <-commit:
			commit, event = s.pokes.next(), poke
		case <-quiet:
			quiet, event = s.config.Clock.After(wire.KeepAlive), comment
		case <-r.Context().Done():
			return nil
		case <-s.stopped:
			return nil
		}
	}
	return nil
}
