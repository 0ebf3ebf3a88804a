package zero

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/source"
)

// backlogBytes is how much may pile up on disk while no pull comes for it. Then the socket is
// closed, and the server sends the difference later.
const backlogBytes = 256 << 20

var (
	errUnread = errors.New("the pokes have not been read for too long")
	errLate   = fmt.Errorf("the server is connected, but has not answered in time: %w", os.ErrDeadlineExceeded)

	// errDisplaced says that the group has a query which a fixed list lacks. The server sends the
	// union of a group's queries, so the rows are then not those of the list.
	errDisplaced = errors.New("another program syncs other queries with the same outbox, so the two take turns; " +
		"close one, or give it a collection of its own")

	// errBegunAnew says that the server has announced a query as got twice. It may have lost the
	// group and made it again for a client with no cookie. It then takes an old cookie, but
	// knows of no row to delete.
	errBegunAnew = errors.New("the server has begun the group anew")
)

// An inbox is what a socket has received. The socket's reader fills it, however long a commit takes.
type inbox struct {
	clock source.Clock
	only  wishes // the fixed list, or nil if the group may have other queries too

	mu      sync.Mutex
	changed chan struct{} // is closed and replaced at each change
	waiters int
	err     error // why the socket has ended

	cookie  string
	got     map[string]bool
	desired map[string]bool // put on this socket, and not deleted since by either side
	refused map[string]zerowire.QueryError
	applied map[string]int64
	backlog backlog

	arrived      int  // row operations since the backlog was last taken, with those of an unfinished poke
	receiving    bool // a poke has begun and not ended
	poked        bool // the server has accepted the token and the cookie
	caughtUp     bool // it has sent what changed since that cookie
	receipts     bool // it keeps each client's wishes
	ponged       bool
	pings, pongs int
}

func newInbox(clock source.Clock, from token, only wishes) *inbox {
	in := &inbox{
		clock: clock, only: only, changed: make(chan struct{}), cookie: from.Cookie,
		got: map[string]bool{}, desired: map[string]bool{}, refused: map[string]zerowire.QueryError{}, applied: map[string]int64{},
		backlog: backlog{changes: newChanges()},
	}
	in.backlog.cleared = from.Cookie == ""
	for _, hash := range from.Got {
		in.got[hash] = true
	}
	return in
}

// update runs change under the lock, and wakes whoever waits.
func (in *inbox) update(change func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	change()
	close(in.changed)
	in.changed = make(chan struct{})
}

// is tests a condition under the lock.
func (in *inbox) is(condition func() bool) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return condition()
}

// await returns once done holds, which it calls under the lock. Unless patience is 0, it gives
// up after that long, but not in the middle of a poke.
func (in *inbox) await(ctx context.Context, patience time.Duration, done func() bool) error {
	in.count(1)
	defer in.count(-1)
	var late <-chan time.Time
	for {
		in.mu.Lock()
		met, changed, err := done(), in.changed, in.err
		in.mu.Unlock()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case met:
			return nil
		case err != nil:
			return err
		case late == nil && patience > 0:
			late = in.clock.After(patience)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-late:
			if !in.is(func() bool { return in.receiving }) {
				return errLate
			}
			late = nil
		}
	}
}

func (in *inbox) count(waiters int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.waiters += waiters
}

// begin checks that a poke goes on from the last.
func (in *inbox) begin(start zerowire.PokeStart) (err error) {
	in.update(func() {
		switch {
		case start.Base == nil && in.cookie != "", start.Base != nil && *start.Base != in.cookie:
			err = jsonstream.Malformed("a poke does not follow the last cookie")
		case in.backlog.rows.Size() > backlogBytes && in.waiters == 0:
			err = errUnread
		default:
			in.receiving = true
		}
	})
	return err
}

// end adds a whole poke. After an error the inbox is as the last poke left it, or has no pokes.
func (in *inbox) end(p *poke, cookie string) (err error) {
	in.update(func() {
		in.receiving, in.receipts = false, in.receipts || p.receipts
		var got map[string]bool
		if got, err = in.gotAfter(p); err != nil {
			return
		}
		if p.unkeyed != nil {
			err = in.blameUnkeyed(p.unkeyed, got)
			return
		}
		if err = in.backlog.absorb(&p.changes); err != nil {
			in.backlog.pokes, in.poked, in.caughtUp = 0, false, false // so that nobody takes half of it
			return
		}
		for _, op := range p.got {
			if got[op.Hash] {
				delete(in.refused, op.Hash)
			} else {
				delete(in.desired, op.Hash) // a newer client of the group has deleted this one, so it must ask again
			}
		}
		maps.Copy(in.applied, p.applied)
		// A poke that has only a new cookie may be for another client's joining, and come first.
		in.caughtUp = in.caughtUp || p.content || !p.receipts && cookie == in.cookie
		in.cookie, in.got, in.poked = cookie, got, true
		in.backlog.pokes++
	})
	return err
}

// gotAfter returns the got queries after a poke, unless they show that its rows cannot be used.
func (in *inbox) gotAfter(p *poke) (map[string]bool, error) {
	if len(p.got) == 0 && !p.cleared {
		return in.got, nil
	}
	got, held := map[string]bool{}, map[string]bool{}
	if !p.cleared {
		got, held = maps.Clone(in.got), maps.Clone(in.got)
	}
	for _, op := range p.got {
		switch {
		case op.Op == zerowire.OpClear:
			clear(got)
			clear(held)
		case op.Op == zerowire.OpDel:
			delete(got, op.Hash)
			delete(held, op.Hash)
		case held[op.Hash] && in.receipts && !in.caughtUp:
			return nil, errBegunAnew
		case op.Hash != markerName:
			got[op.Hash] = true
		}
	}
	for hash := range got {
		if _, listed := in.only[hash]; in.only != nil && !listed {
			return nil, errDisplaced
		}
	}
	return got, nil
}

// blameUnkeyed returns the error for a row with no known key, which may be of another program's query.
func (in *inbox) blameUnkeyed(fault error, got map[string]bool) error {
	for hash := range got {
		if !in.desired[hash] {
			return errDisplaced
		}
	}
	return fault
}

// refuse notes queries that the server will not serve. A poke that deletes their rows follows.
func (in *inbox) refuse(refusals []zerowire.QueryError) {
	in.update(func() {
		for _, r := range refusals {
			if in.desired[r.Hash] || in.got[r.Hash] {
				in.refused[r.Hash] = r
				delete(in.got, r.Hash)
			}
		}
	})
}

// whole reports whether each of the queries is got. The caller has the lock.
func (in *inbox) whole(want wishes) bool {
	for hash := range want {
		if !in.got[hash] {
			return false
		}
	}
	return in.poked
}

// take removes the backlog, whose rows the caller must close. The caller has the lock.
func (in *inbox) take() *backlog {
	taken := in.backlog
	taken.cookie, taken.got = in.cookie, slices.Sorted(maps.Keys(in.got))
	in.backlog, in.arrived = backlog{changes: newChanges()}, 0
	return &taken
}
