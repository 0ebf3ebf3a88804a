package authority

import (
	"container/list"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
	"sync"

	"github.com/claimcache/claimcache/internal/remote/wire"
)

// A client that syncs on demand lists nearly the same queries in every pull. So a replica remembers
// its last list, and the client sends only what differs. One that is forgotten is sent again.
const (
	// shortList is the length up to which a list is not worth remembering.
	shortList = 1 << 10
	// listBytes bounds the length of all the lists that a replica remembers.
	listBytes = wire.PullBytes
	// callBytes is what a call counts for, beside its name, its arguments and its window.
	callBytes = 24
)

// A knownList never changes.
type knownList struct {
	id, user string
	queries  []*asked
	bytes    int
}

// knownLists forgets first the list that has been unused for longest.
type knownLists struct {
	mu    sync.Mutex
	byID  map[string]*list.Element
	byUse list.List // of *knownList, the last used first
	bytes int
}

func (k *knownLists) find(user, id string) *knownList {
	k.mu.Lock()
	defer k.mu.Unlock()
	e := k.byID[id]
	if e == nil || e.Value.(*knownList).user != user {
		return nil
	}
	k.byUse.MoveToFront(e)
	return e.Value.(*knownList)
}

// replace remembers resolved queries in place of base, which may be nil. It returns their ID, or ""
// if they are short.
func (k *knownLists) replace(base *knownList, user string, queries []*asked) string {
	if base != nil && slices.Equal(base.queries, queries) {
		return base.id
	}
	next := &knownList{id: rand.Text(), user: user, queries: slices.Clone(queries)}
	for i, a := range queries {
		next.bytes += a.bytes
		if a.call.Again {
			once := *a
			once.call.Again = false
			next.queries[i] = &once
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if base != nil {
		k.forget(k.byID[base.id])
	}
	if next.bytes <= shortList {
		return ""
	}
	k.byID[next.id] = k.byUse.PushFront(next)
	k.bytes += next.bytes
	for k.bytes > listBytes {
		k.forget(k.byUse.Back())
	}
	return next.id
}

func (k *knownLists) forget(e *list.Element) {
	if e != nil {
		old := k.byUse.Remove(e).(*knownList)
		delete(k.byID, old.id)
		k.bytes -= old.bytes
	}
}

// expand returns the queries that calls stand for, given the list that they refer to, if any. Nil
// calls give nil.
func expand(calls []wire.Query, base *knownList) ([]*asked, error) {
	if calls == nil {
		return nil, nil
	}
	queries, bytes := []*asked{}, 0
	for _, call := range calls {
		before := len(queries)
		switch r := call.Kept; {
		case r == nil:
			queries = append(queries, &asked{call: call, bytes: lengthOf(call)})
		case base == nil || r.From < 0 || r.From > r.To || r.To > len(base.queries):
			return nil, fail(http.StatusBadRequest, "the pull keeps queries that its base does not have")
		default:
			queries = append(queries, base.queries[r.From:r.To]...)
		}
		for _, a := range queries[before:] {
			bytes += a.bytes
		}
		if len(queries) > wire.Queries {
			return nil, fail(http.StatusRequestEntityTooLarge, "the pull is past the limit of %d queries", wire.Queries)
		}
		if bytes > wire.PullBytes {
			return nil, fail(http.StatusRequestEntityTooLarge, "the queries are past the limit of %d MiB", wire.PullBytes>>20)
		}
	}
	return queries, nil
}

func lengthOf(call wire.Query) int {
	var window []byte
	if call.Window != nil {
		window, _ = json.Marshal(call.Window) // it was read from JSON
	}
	return callBytes + len(call.Name) + len(call.Args) + len(window)
}
