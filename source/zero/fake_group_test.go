package zero_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

// otherIndex has the unique index that a table has besides its primary key.
var otherIndex = map[string][]string{"pairs": {"note"}, "items": {"grp", "num"}}

// A group is what the fake keeps of a client group.
type group struct {
	purged  bool
	schema  *zerowire.Schema
	version int
	wishes  map[string]map[string]zerowire.QueryOp // by client and hash
	told    map[string]fact
}

// A fact is a row, a got query, a wish, a count or a result, as the parts that put and delete it.
type fact struct {
	put, del string
	version  int
	gone     bool
}

func newFact(put, del zerowire.PokePart) fact {
	return fact{put: string(marshal(put)), del: string(marshal(del))}
}

func gotFact(hash string) fact {
	op := func(op string) zerowire.PokePart {
		return zerowire.PokePart{Got: []zerowire.QueryOp{{Op: op, Hash: hash}}}
	}
	return newFact(op("put"), op("del"))
}

func (g *group) wanted() map[string]zerowire.QueryOp {
	all := map[string]zerowire.QueryOp{}
	for _, wishes := range g.wishes {
		maps.Copy(all, wishes)
	}
	return all
}

// owes reports whether the wanted queries are not the got ones.
func (g *group) owes() bool {
	wanted := g.wanted()
	for name, f := range g.told {
		if hash, is := strings.CutPrefix(name, "data got "); is && !f.gone {
			if _, has := wanted[hash]; !has {
				return true
			}
			delete(wanted, hash)
		}
	}
	return len(wanted) > 0
}

// tell makes facts the only ones whose names have a prefix.
func (g *group) tell(prefix string, facts map[string]fact) {
	next := g.version + 1
	for name, old := range g.told {
		if _, stays := facts[name]; strings.HasPrefix(name, prefix) && !stays && !old.gone {
			old.gone, old.version, g.version = true, next, next
			g.told[name] = old
		}
	}
	for name, f := range facts {
		if old := g.told[name]; old.put != f.put || old.gone || f.gone {
			f.version, g.version = next, next
			g.told[name] = f
		}
	}
}

// poke sends a peer what is newer than its cookie, one fact to a part.
func (g *group) poke(p *peer) {
	if p.version == g.version && p.poked {
		return
	}
	id := strconv.Itoa(g.version)
	start := zerowire.PokeStart{ID: id}
	if p.version > 0 {
		start.Base = new(strconv.Itoa(p.version))
	}
	p.out <- frame(zerowire.NamePokeStart, start)
	for _, name := range slices.Sorted(maps.Keys(g.told)) {
		if f := g.told[name]; f.version > p.version {
			part := as[zerowire.PokePart]([]byte(map[bool]string{false: f.put, true: f.del}[f.gone]))
			part.ID = id
			p.out <- frame(zerowire.NamePokePart, part)
		}
	}
	p.out <- frame(zerowire.NamePokeEnd, zerowire.PokeEnd{ID: id, Cookie: id})
	p.version, p.poked = g.version, true
}

// desire changes a client's wishes, and sends the receipt to the peers that have all else.
func (f *fake) desire(p *peer, patch []zerowire.QueryOp, active []string) {
	g := f.groups[p.group]
	before := g.version
	if g.wishes[p.client] == nil {
		g.wishes[p.client] = map[string]zerowire.QueryOp{}
	}
	for _, op := range patch {
		g.wishes[p.client][op.Hash] = op
		if op.Op == "del" {
			delete(g.wishes[p.client], op.Hash)
		}
	}
	maps.DeleteFunc(g.wishes, func(client string, _ map[string]zerowire.QueryOp) bool {
		return active != nil && !slices.Contains(active, client)
	})
	facts := map[string]fact{}
	for client, wishes := range g.wishes {
		for _, hash := range append(slices.Collect(maps.Keys(wishes)), "the client itself") {
			op := func(op string) zerowire.PokePart {
				return zerowire.PokePart{Desired: map[string][]zerowire.QueryOp{client: {{Op: op, Hash: hash}}}}
			}
			facts["wish "+client+hash] = newFact(op("put"), op("del"))
		}
	}
	g.tell("wish ", facts)
	for other := range f.peers {
		if other.joined && other.group == p.group && other.version == before && g.version > before {
			g.poke(other)
		}
	}
}

// refresh runs a group's queries on the replica, and pokes its peers.
func (f *fake) refresh(name string) {
	g, facts := f.groups[name], map[string]fact{}
	wanted := g.wanted()
	for _, hash := range slices.Sorted(maps.Keys(wanted)) {
		old, known := g.told["data got "+hash]
		refusal := f.run(g, wanted[hash], facts, f.mostQueries > 0 && len(wanted) > f.mostQueries && (!known || old.gone))
		got := gotFact(hash)
		got.gone = refusal != nil
		facts["data got "+hash] = got
		if refusal != nil {
			f.refuse(name, *refusal)
		}
	}
	for client, last := range f.counts[name] {
		facts["data count "+client] = newFact(zerowire.PokePart{Applied: map[string]int64{client: last}}, zerowire.PokePart{})
	}
	for id, result := range f.results[name] {
		facts[fmt.Sprint("data result ", id)] = newFact(
			zerowire.PokePart{Results: []zerowire.ResultOp{{Op: "put", Mutation: &zerowire.Outcome{ID: id, Result: result}}}},
			zerowire.PokePart{Results: []zerowire.ResultOp{{Op: "del", ID: &id}}})
	}
	g.tell("data ", facts)
	for p := range f.peers {
		if p.joined && p.group == name {
			g.poke(p)
		}
	}
}

func (f *fake) refuse(name string, refusal zerowire.QueryError) {
	for client, wishes := range f.groups[name].wishes {
		for p := range f.peers {
			if _, wants := wishes[refusal.Hash]; wants && p.group == name && p.client == client {
				p.out <- frame(zerowire.NameTransformError, []zerowire.QueryError{refusal})
			}
		}
		delete(wishes, refusal.Hash)
	}
}

// run adds the rows of a query to facts, unless it is refused.
func (f *fake) run(g *group, q zerowire.QueryOp, facts map[string]fact, crowded bool) *zerowire.QueryError {
	refusal := &zerowire.QueryError{Error: "app", Hash: q.Hash, Name: q.Name, Message: "no query " + q.Name}
	if q.Name != "all" && q.Name != "group" {
		return refusal
	}
	args := as[[]struct {
		Table string
		Grp   float64
	}](q.Args)[0]
	switch {
	case crowded:
		refusal.Message, refusal.Details = "too many queries", marshal(object{"code": zerowire.TooManyQueries})
		return refusal
	case q.Name == "group" && f.refusedGroups[args.Grp]:
		refusal.Message = "not a member"
		return refusal
	}
	key := g.schema.Tables[args.Table].PrimaryKey
	if key == nil {
		key = keyOf(args.Table)
	}
	for _, row := range f.replica[args.Table] {
		if q.Name == "group" && row["grp"] != args.Grp {
			continue
		}
		id := object{}
		for _, column := range key {
			id[column] = row[column]
		}
		facts["data row "+args.Table+string(marshal(id))] = newFact(
			zerowire.PokePart{Rows: []zerowire.RowOp{{Op: "put", Table: args.Table, Value: marshal(row)}}},
			zerowire.PokePart{Rows: []zerowire.RowOp{{Op: "del", Table: args.Table, ID: marshal(id)}}})
	}
	return nil
}
