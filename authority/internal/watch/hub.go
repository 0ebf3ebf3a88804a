// Package watch decides which clients a commit concerns. It knows no protocol.
//
// A commit concerns a client if it advances the client's group, writes a row that is or was in the
// client's view, or comes with a change of that view. One goroutine follows the store's history in
// rounds, each on one snapshot and for all the commits since the last:
//
//  1. It tests every state of every written row against every view.
//  2. It works out again each view whose permission has read one of those rows, also as it was between the commits.
//  3. The app's functions may also depend on things outside the store. So it works out the other views
//     again too, from the rows that they read before, and in a fifth of its time at most.
//
// When it cannot tell, as after a storage fault, it wakes the client.
package watch

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/source"
)

const (
	// reviewFor is how long one round may spend on step 3, which then rests for restFactor times as long.
	reviewFor  = 5 * time.Millisecond
	restFactor = 4
	// longestRest keeps a step of the clock from passing for a slow review.
	longestRest = time.Second
	// lookEvery is how often [Hub.Look] makes a round, however many clients call it.
	lookEvery = time.Second
)

// A Hub wakes the watchers of one replica.
type Hub struct {
	db     *store.DB
	clock  source.Clock
	logger *slog.Logger
	kick   chan struct{} // holds one if a round is due

	mu       sync.Mutex
	watchers map[*Watcher]*interest
	news     news
	looked   time.Time
}

// news is what the next round must know beside the history.
type news struct {
	pushers map[pusher]bool
	doubt   bool
}

// A pusher stands for one group of a user's, or with no group for any of them.
type pusher uint64

const pusherBytes = 8

func pusherOf(user, group string) pusher {
	owner := sha256.Sum256([]byte(user))
	sum := sha256.Sum256(append(owner[:], group...))
	return pusher(binary.BigEndian.Uint64(sum[:]))
}

// A Note says whose groups a commit has advanced. It goes with the commit to other replicas.
type Note []byte

// With adds a group.
func (n Note) With(user, group string) Note {
	n = binary.BigEndian.AppendUint64(n, uint64(pusherOf(user, group)))
	return binary.BigEndian.AppendUint64(n, uint64(pusherOf(user, "")))
}

// NewHub returns a hub that does nothing before [Hub.Run].
func NewHub(db *store.DB, clock source.Clock, logger *slog.Logger) *Hub {
	return &Hub{
		db: db, clock: clock, logger: logger, kick: make(chan struct{}, 1),
		watchers: map[*Watcher]*interest{}, news: news{pushers: map[pusher]bool{}},
	}
}

// Committed says that a commit has ended, here or on another replica. It never waits.
func (h *Hub) Committed(note Note) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.watchers) == 0 {
		return
	}
	for ; len(note) >= pusherBytes; note = note[pusherBytes:] {
		h.news.pushers[pusher(binary.BigEndian.Uint64(note))] = true
	}
	ring(h.kick)
}

// Look says that there may be a commit of which the hub has not been told.
func (h *Hub) Look() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if now := h.clock.Now(); now.Sub(h.looked).Abs() >= lookEvery {
		h.looked = now
		ring(h.kick)
	}
}

// Doubt says that anything may have changed. Every view is worked out again, and every watcher woken.
func (h *Hub) Doubt() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.watchers) > 0 {
		h.news.doubt = true
		ring(h.kick)
	}
}

func ring(bell chan<- struct{}) {
	select {
	case bell <- struct{}{}:
	default:
	}
}

// Run makes rounds until ctx ends.
func (h *Hub) Run(ctx context.Context) {
	var rest <-chan time.Time // nil unless step 3 is resting
	unreviewed := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-h.kick:
		case <-rest:
			rest = nil
			if !unreviewed {
				continue
			}
		}
		r := h.newRound(rest == nil)
		if err := r.run(ctx); err != nil && ctx.Err() == nil {
			h.logger.WarnContext(ctx, "the authority could not tell whom a commit concerns, and has poked everyone", "error", err)
		}
		unreviewed = r.unreviewed
		if r.reviewed > 0 {
			rest = h.clock.After(min(restFactor*r.reviewed, longestRest))
		}
	}
}

func (h *Hub) newRound(mayReview bool) *round {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := &round{hub: h, news: h.news, interests: slices.Collect(maps.Values(h.watchers)), mayReview: mayReview}
	h.news = news{pushers: map[pusher]bool{}}
	return r
}

// A Watcher is one connected client.
type Watcher struct {
	hub   *Hub
	woken chan struct{}
}

// Watch returns a watcher, which the caller closes. It is woken by what comes after this call, so its
// client must catch up once.
func (h *Hub) Watch(ctx context.Context, s Subject) (*Watcher, error) {
	w := &Watcher{h, make(chan struct{}, 1)}
	in := w.newInterest(s, Place{})
	if err := h.db.Read(ctx, in.startAt); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.watchers[w] = in
	ring(h.kick) // for any commit that a round has dealt with meanwhile
	return w, nil
}

// SameView reports whether two subjects have the same view now. With an error it reports false.
func (h *Hub) SameView(ctx context.Context, a, b Subject) (bool, error) {
	both := []*interest{{Subject: a}, {Subject: b}}
	err := h.db.Read(ctx, func(tx *store.Tx) error { return each(tx, both, (*interest).startAt) })
	return err == nil && both[0].at.View == both[1].at.View, err
}

// Woken has a value once something has concerned the client. Several may merge into one.
func (w *Watcher) Woken() <-chan struct{} { return w.woken }

// Close stops the watching.
func (w *Watcher) Close() {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	delete(w.hub.watchers, w)
}

// Follow gives w another subject. It is woken by what comes after the place that its client has
// reached. The view is not worked out until there is such a commit.
func (w *Watcher) Follow(s Subject, reached Place) {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	if w.hub.watchers[w] != nil {
		w.hub.watchers[w] = w.newInterest(s, reached)
		ring(w.hub.kick) // for any commit that a round has dealt with since that place
	}
}

func (w *Watcher) newInterest(s Subject, reached Place) *interest {
	return &interest{Subject: s, woken: w.woken, pusher: pusherOf(s.User, s.Group), at: reached}
}
