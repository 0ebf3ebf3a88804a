package zero

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/claimcache/claimcache/authority/internal/duplex"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

const (
	defaultTTL = 5 * time.Minute
	longestTTL = 10 * time.Minute
	// wishBytes bounds the names and arguments of all a group's queries.
	wishBytes = 4 << 20
)

// A wish is a query of a group's. The group's cookies keep it as JSON, so that is part of the stored format.
type wish struct {
	Hash    string          `json:"h"`
	Name    string          `json:"n"`
	Args    json.RawMessage `json:"a,omitempty"`
	TTL     int64           `json:"t,omitempty"` // milliseconds
	Clients []string        `json:"c,omitempty"` // that want it, in order
	Left    int64           `json:"l,omitempty"` // with none, when the last let it go, in Unix milliseconds

	note string
	put  int // is another for each put, so that a refused query is tried again
}

func (w wish) wantedBy(client string) bool { return slices.Contains(w.Clients, client) }

func (w wish) call() duplex.Call { return duplex.Call{Name: w.Name, Args: w.Args, Note: w.note} }
func (w wish) bytes() int        { return len(w.Name) + len(w.Args) }

func parseNotes(notes []string) ([]wish, error) {
	wishes := make([]wish, len(notes))
	for i, note := range notes {
		if err := json.Unmarshal([]byte(note), &wishes[i]); err != nil {
			return nil, err
		}
	}
	return wishes, nil
}

func hashes(wishes []wish) map[string]bool {
	set := make(map[string]bool, len(wishes))
	for _, w := range wishes {
		set[w.Hash] = true
	}
	return set
}

func checkPatch(patch []zerowire.QueryOp) error {
	for _, op := range patch {
		if op.Op != zerowire.OpClear && (op.Op != zerowire.OpPut && op.Op != zerowire.OpDel || !validID(op.Hash)) {
			return refuse(zerowire.InvalidMessage, "a change to queries is a clear, or a put or a del of a hash of 1 to %d bytes", wire.IDBytes)
		}
	}
	return nil
}

// wishOf returns the wish that a put states, with no clients.
func wishOf(put zerowire.QueryOp) (w wish, err error) {
	var args zerowire.Args
	switch {
	case put.Name == "":
		return w, errors.New("the server answers only named queries; define this one with defineQuery, and in the server's Config.Queries")
	case len(put.Args) > 0 && json.Unmarshal(put.Args, &args) != nil:
		return w, errors.New("a query has a list of at most one argument")
	}
	w = wish{Hash: put.Hash, Name: put.Name, TTL: defaultTTL.Milliseconds()}
	if len(args) == 1 {
		w.Args, err = json.Marshal(args[0]) // compact, as a cookie gives it back
	}
	if ttl := put.TTL; ttl != nil {
		w.TTL = longestTTL.Milliseconds()
		if *ttl >= 0 && *ttl < float64(w.TTL) {
			w.TTL = int64(*ttl)
		}
	}
	return w, err
}

func queryError(hash, name, reason string) zerowire.QueryError {
	return zerowire.QueryError{Error: zerowire.AppError, Hash: hash, Name: name[:min(len(name), wire.IDBytes)], Message: reason}
}

// A wishList is the queries of a group: those that one of its clients wants, and those that none has
// wanted for less than their TTL.
type wishList struct {
	byHash map[string]wish
	bytes  int
	puts   int
}

func (l *wishList) set(w wish) {
	l.remove(w.Hash)
	note, _ := json.Marshal(w) // its arguments were read from JSON
	w.note = string(note)
	l.byHash[w.Hash] = w
	l.bytes += w.bytes()
}

func (l *wishList) remove(hash string) {
	l.bytes -= l.byHash[hash].bytes()
	delete(l.byHash, hash)
}

// add has a client want w. It makes room by dropping queries that no client here wants.
func (l *wishList) add(client string, w wish, here func(client string) bool) error {
	old := l.byHash[w.Hash]
	if err := l.makeRoom(w, here); err != nil {
		return err
	}
	l.puts++
	w.Clients, w.Left, w.put = append(slices.Clone(old.Clients), client), 0, l.puts
	slices.Sort(w.Clients)
	w.Clients = slices.Compact(w.Clients)
	if len(w.Clients) > 1 {
		w.TTL = max(w.TTL, old.TTL)
	}
	l.set(w)
	return nil
}

func (l *wishList) makeRoom(w wish, here func(client string) bool) error {
	if w.bytes() > wishBytes {
		return fmt.Errorf("the query is past the limit of %d MiB", wishBytes>>20)
	}
	for {
		old, replaces := l.byHash[w.Hash]
		if (replaces || len(l.byHash) < wire.Queries) && l.bytes-old.bytes()+w.bytes() <= wishBytes {
			return nil
		}
		var spare *wish
		for _, other := range l.byHash {
			if other.Hash != w.Hash && !slices.ContainsFunc(other.Clients, here) && (spare == nil || other.sparedBefore(*spare)) {
				spare = new(other)
			}
		}
		if spare == nil {
			return errCrowded
		}
		l.remove(spare.Hash)
	}
}

var errCrowded = fmt.Errorf("the client group is past the limit of %d queries, or of %d MiB of their arguments; close some", wire.Queries, wishBytes>>20)

// sparedBefore puts the queries that nobody wants first, the oldest ahead.
func (w wish) sparedBefore(other wish) bool {
	if wanted := len(w.Clients) > 0; wanted != (len(other.Clients) > 0) {
		return !wanted
	}
	return w.Left < other.Left || w.Left == other.Left && w.Hash < other.Hash
}

// release has some clients stop wanting a query.
func (l *wishList) release(hash string, gone func(client string) bool, now time.Time) {
	w := l.byHash[hash]
	if !slices.ContainsFunc(w.Clients, gone) {
		return
	}
	w.Clients = slices.DeleteFunc(slices.Clone(w.Clients), gone)
	if len(w.Clients) == 0 {
		w.Left = now.UnixMilli()
	}
	l.set(w)
}

func (l *wishList) releaseAll(gone func(client string) bool, now time.Time) {
	for _, hash := range slices.Collect(maps.Keys(l.byHash)) {
		l.release(hash, gone, now)
	}
}

// current drops the queries that have expired, and returns the rest in order, with the next time that one will.
func (l *wishList) current(now time.Time) (wishes []wish, next time.Time) {
	for _, hash := range slices.Sorted(maps.Keys(l.byHash)) {
		w := l.byHash[hash]
		if expires := time.UnixMilli(w.Left + w.TTL); len(w.Clients) == 0 {
			if !expires.After(now) {
				l.remove(hash)
				continue
			}
			if next.IsZero() || expires.Before(next) {
				next = expires
			}
		}
		wishes = append(wishes, w)
	}
	return wishes, next
}
