package authority

import (
	"bytes"
	"compress/flate"
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/claimcache/claimcache/authority/internal/duplex"
	"github.com/claimcache/claimcache/authority/internal/watch"
	"github.com/claimcache/claimcache/internal/remote/wire"
)

// A client may give its poke stream an ID, and put that in its pulls. The stream is then poked only
// for the queries of the last pull. If that reaches another replica, it is passed on.

const (
	// passedOn is how many streams on other replicas a replica remembers having told.
	passedOn = 100_000
	// passable is the longest list that is passed on, since every replica must read each new edition of it.
	passable = 256 << 10
)

// A listener is an open poke stream.
type listener struct {
	ctx     context.Context // of its request
	watcher *watch.Watcher
	lost    chan struct{} // holds one if word from other replicas may have been lost

	// What it follows, under the lock of its listeners.
	edition edition
	who     Identity
	subject func(Identity) watch.Subject
}

// An edition tells one state of a client's interest from the next.
type edition struct {
	Number int64 // the client raises it whenever its queries change
	Caller tag   // of its identity, which new credentials may change
}

func (e edition) replaces(old edition) bool { return e.Number >= old.Number && e != old }

// An announcement is what a pull tells its client's stream.
type announcement struct {
	Listener string
	Edition  edition
	Reached  watch.Place
	Group    string
	Who      Identity
	Queries  []wire.Query // nil for the default ones
	TooLong  bool         // the queries are, so any may be meant

	Relayed []byte `json:",omitempty"` // in place of all that, a note of another protocol's
}

// listeners are the streams that have IDs.
type listeners struct {
	mu        sync.Mutex
	here      map[string]*listener
	elsewhere map[string]edition // the last that was passed on
	relays    []duplex.Hearer
}

func (ls *listeners) relayTo(h duplex.Hearer) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.relays = append(ls.relays, h)
}

func (ls *listeners) hearers() []duplex.Hearer {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.relays
}

func (ls *listeners) add(id string, l *listener) error {
	if err := checkID(wire.ListenerHeader, id); err != nil {
		return fail(http.StatusBadRequest, "%v", err)
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.here[id] != nil {
		return fail(http.StatusConflict, "give each stream a new ID")
	}
	ls.here[id] = l
	return nil
}

func (ls *listeners) remove(id string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	delete(ls.here, id)
}

// lose has every client announce its queries again.
func (ls *listeners) lose() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.here {
		select {
		case l.lost <- struct{}{}:
		default:
		}
	}
}

func (ls *listeners) mustPassOn(a announcement) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return a.Edition.replaces(ls.elsewhere[a.Listener])
}

func (ls *listeners) notePassedOn(a announcement) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if len(ls.elsewhere) >= passedOn {
		clear(ls.elsewhere) // to tell a stream twice does no harm
	}
	ls.elsewhere[a.Listener] = a.Edition
}

// announce gives a stream its client's queries, and reports whether it is on this replica.
func (s *Server) announce(a announcement, list []*asked) (here bool) {
	s.listeners.mu.Lock()
	defer s.listeners.mu.Unlock()
	l := s.listeners.here[a.Listener]
	if l == nil || !a.Edition.replaces(l.edition) {
		return l != nil
	}
	l.edition, l.who = a.Edition, a.Who
	group, tooLong := a.Group, a.TooLong
	l.subject = func(who Identity) watch.Subject {
		if tooLong {
			return s.anySubject(l.ctx, who, group)
		}
		return s.subjectOf(l.ctx, who, group, list)
	}
	l.watcher.Follow(l.subject(l.who), a.Reached)
	return true
}

// tellListener announces a pull that has been answered, if its header names a stream.
func (p *httpPull) tellListener(ctx context.Context, header string) error {
	if header == "" {
		return nil
	}
	id, digits, _ := strings.Cut(header, " ")
	number, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || number < 0 || checkID("", id) != nil {
		return fail(http.StatusBadRequest, "the header %s of a pull must have a stream's ID, a space and a number", wire.ListenerHeader)
	}
	caller, _ := json.Marshal(p.who) // it has only strings
	reached := watch.Place{Commit: p.head, View: p.wanted.Digest()}
	a := announcement{Listener: id, Edition: edition{number, tagOf(caller)}, Reached: reached, Group: p.ClientGroupID, Who: p.who}
	list := p.asked
	if p.Queries == nil {
		list = nil
	}
	if p.announce(a, list) || p.db.Notify == "" || !p.listeners.mustPassOn(a) {
		return nil
	}
	if err := p.db.Tell(ctx, p.noteOf(a, list)); err != nil {
		return err
	}
	p.listeners.notePassedOn(a)
	return nil
}

// noteOf returns an announcement as a note. That is sealed, since an identity may hold secrets, and
// the database may log it.
func (s *Server) noteOf(a announcement, list []*asked) []byte {
	length := 0
	if list != nil {
		a.Queries = make([]wire.Query, len(list))
	}
	for i, q := range list {
		a.Queries[i], length = q.call, length+q.bytes
	}
	if length > passable {
		a.Queries, a.TooLong = nil, true
	}
	text, _ := json.Marshal(a) // the queries were read from JSON
	return s.cookies.seal(s.cookies.compress(text))
}

// hear takes a note that another replica has passed on.
func (s *Server) hear(note []byte) {
	var a announcement
	compressed, ours := s.cookies.unseal(note)
	if !ours || json.NewDecoder(flate.NewReader(bytes.NewReader(compressed))).Decode(&a) != nil {
		return
	}
	if a.Relayed != nil {
		for _, h := range s.listeners.hearers() {
			h.Heard(a.Relayed)
		}
	} else if list, err := expand(a.Queries, nil); err == nil {
		s.announce(a, list)
	}
}

// missNotes says that notes of other replicas may have been lost.
func (s *Server) missNotes() {
	s.listeners.lose()
	for _, h := range s.listeners.hearers() {
		h.Missed()
	}
}
