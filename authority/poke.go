package authority

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/claimcache/claimcache/authority/internal/watch"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

// The events of a poke stream.
const (
	pokeEvent = "data: poke\n\n"
	lostEvent = "event: " + wire.Lost + "\n" + pokeEvent
	keepAlive = ":\n\n"

	endOfStream = ""
)

func (s *Server) servePoke(w http.ResponseWriter, r *http.Request, who Identity) error {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	group := r.URL.Query().Get(wire.GroupParameter)
	l := &listener{ctx: ctx, who: who, lost: make(chan struct{}, 1)}
	l.subject = func(who Identity) watch.Subject { return s.firstSubject(ctx, who, group) }
	watcher, err := s.hub.Watch(ctx, l.subject(who))
	if err != nil {
		return err
	}
	l.watcher = watcher
	defer func() { l.watcher.Close() }() // a new identity may have replaced it
	id := r.Header.Get(wire.ListenerHeader)
	if id != "" {
		if err := s.listeners.add(id, l); err != nil {
			return err
		}
		defer s.listeners.remove(id)
	}

	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // or nginx holds events back
	stream := http.NewResponseController(w)
	_ = stream.SetWriteDeadline(time.Time{}) // where it stays, clients reconnect
	write := func(event string) bool {
		_, err := io.WriteString(w, event)
		return err == nil && stream.Flush() == nil
	}
	clock := s.config.Clock
	p := &pokeStream{
		listener: l, server: s, request: r, hasID: id != "",
		woken: watcher.Woken(), quiet: clock.After(wire.KeepAlive), checked: clock.Now(),
	}
	for event := pokeEvent; event != endOfStream && write(event); {
		event = p.next()
	}
	return nil
}

// firstSubject returns what concerns a stream until a pull tells it of its queries, if one ever does.
// They are the default ones if it names its group, as a stock client may, or if the app has no others.
func (s *Server) firstSubject(ctx context.Context, who Identity, group string) watch.Subject {
	if group != "" || s.config.Default != nil && len(s.queries) == 0 {
		return s.subjectOf(ctx, who, group, nil)
	}
	return s.anySubject(ctx, who, "")
}
