package run

import (
	"github.com/tidwall/btree"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
)

// An Interest is the rows of one table that wake a live query when they change: those that
// it holds, and those that it would take.
type Interest struct {
	audience *audience
	listener *listener
	id       int64
	table    string
	link     query.Path
	matcher  match.Matcher
	takes    func(*match.Row) bool
}

type holding struct {
	key      string
	interest int64
}

func (h holding) less(g holding) bool {
	return h.key < g.key || h.key == g.key && h.interest < g.interest
}

// Follow declares an interest in the rows that m selects and takes accepts. With a link, that
// field must also have a value given to [Interest.Link]. takes runs on another goroutine, but
// only while the reader rests.
func (rd *Reader) Follow(collection, table string, m match.Matcher, link query.Path, takes func(*match.Row) bool) *Interest {
	i := rd.names[collection]
	au := &rd.runs[i].readers.live
	au.mu.Lock()
	defer au.mu.Unlock()
	if au.interests == nil {
		au.interests, au.holdings = map[int64]*Interest{}, btree.NewBTreeGOptions(holding.less, btree.Options{NoLocks: true})
	}
	au.lastID++
	in := &Interest{au, rd.listeners[i], au.lastID, table, link, m, takes}
	if au.interests[in.id] = in; link == nil {
		au.filters.Add(in.id, table, m)
	}
	return in
}

// Hold says that the live query has a row.
func (in *Interest) Hold(key string) {
	in.audience.mu.Lock()
	defer in.audience.mu.Unlock()
	in.audience.holdings.Set(holding{key, in.id})
}

// Drop undoes Hold.
func (in *Interest) Drop(key string) {
	in.audience.mu.Lock()
	defer in.audience.mu.Unlock()
	in.audience.holdings.Delete(holding{key, in.id})
}

// Link adds a value of the link.
func (in *Interest) Link(value query.Value) {
	in.audience.mu.Lock()
	defer in.audience.mu.Unlock()
	in.audience.filters.Put(in.id, match.Slot{Table: in.table, Field: in.link, Value: value})
}

// Unlink undoes Link.
func (in *Interest) Unlink(value query.Value) {
	in.audience.mu.Lock()
	defer in.audience.mu.Unlock()
	in.audience.filters.Delete(in.id, match.Slot{Table: in.table, Field: in.link, Value: value})
}

// Close ends an interest that has dropped and unlinked everything.
func (in *Interest) Close() {
	in.audience.mu.Lock()
	defer in.audience.mu.Unlock()
	in.audience.filters.Remove(in.id, in.table, in.matcher)
	delete(in.audience.interests, in.id)
}

// Rest says that a live query's result is that of the last Read, and stays as it is until
// [Reader.Resume]. A provisional one is woken by any commit.
func (rd *Reader) Rest(provisional bool) {
	for i, r := range rd.runs {
		r.readers.live.rest(rd.listeners[i], rd.read[i], provisional)
	}
}

// Resume ends the rest in one collection. No commit up to the version that it returns has
// concerned the live query.
func (rd *Reader) Resume(collection string) (version int64) {
	i := rd.names[collection]
	return rd.runs[i].readers.live.resume(rd.listeners[i])
}
