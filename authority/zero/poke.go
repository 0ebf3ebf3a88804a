package zero

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/claimcache/claimcache/authority/internal/duplex"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
)

// partBytes is about how many bytes of rows a frame has.
const partBytes = 64 << 10

// A store is what the client of one socket holds. The tabs of a group take over each other's stores, so
// nothing here may be lost with the socket: a cookie says all that the next one needs.
type store struct {
	cookie string
	// reached is a cookie for the same rows, which may be later. A pull that finds nothing is not sent.
	reached string
	got     []wish
	applied int64 // the ID of the client's own last mutation that it has heard of
	pokes   int
}

// shows reports whether a query is whole in the store, and a client wanted it then.
func (s *store) shows(client, hash string) bool {
	return slices.ContainsFunc(s.got, func(w wish) bool { return w.Hash == hash && w.wantedBy(client) })
}

// poke brings the client up to date, without the queries that turn out to be refused.
func (c *conversation) poke(ctx context.Context) error {
	if c.group == nil {
		return nil
	}
	if err := c.collect(ctx); err != nil {
		return err
	}
	for {
		wishes := c.wishes()
		err := c.pokeFor(ctx, wishes)
		refusals, some := errors.AsType[duplex.Refusals](err)
		if !some {
			return err
		}
		if err := c.refuse(ctx, wishes, refusals); err != nil {
			return err
		}
	}
}

// refuse has some queries fail alone, unless the client would be misled by that.
func (c *conversation) refuse(ctx context.Context, wishes []wish, refusals duplex.Refusals) error {
	var reasons []zerowire.QueryError
	for _, i := range slices.Sorted(maps.Keys(refusals)) {
		w, r := wishes[i], refusals[i]
		switch {
		case !w.wantedBy(c.tab.client), r.Cause == duplex.Denied:
		// The stock client drops the error of a query that it has shown as complete, and would show it as empty.
		case r.Cause == duplex.Passing, c.schema.stock && c.store.shows(c.tab.client, w.Hash):
			return refuse(zerowire.ServerOverloaded, "the query %.80q: %s", w.Name, r.Reason)
		// Any other client has given only its keys. Told that those are wrong, it can leave the group that has them.
		case r.Cause == duplex.Unfit && !c.schema.stock:
			return refuse(zerowire.SchemaVersionNotSupported, "%s", r.Reason)
		}
		c.refused[w.Hash] = w.put
		reasons = append(reasons, queryError(w.Hash, w.Name, r.Reason))
	}
	return send(ctx, c.socket, zerowire.NameTransformError, reasons)
}

// wishes returns the group's queries that have not been refused, and waits for the next to expire.
func (c *conversation) wishes() []wish {
	now := c.server.Clock().Now()
	wishes, expires := c.group.current(c.tab, now)
	if !expires.Equal(c.expires) || expires.IsZero() {
		c.expires, c.expiry = expires, nil
		if !expires.IsZero() {
			c.expiry = c.server.Clock().After(max(expires.Sub(now), time.Millisecond))
		}
	}
	if len(c.refused) > 0 {
		wanted := hashes(wishes)
		maps.DeleteFunc(c.refused, func(hash string, _ int) bool { return !wanted[hash] })
	}
	return slices.DeleteFunc(wishes, func(w wish) bool {
		put, refused := c.refused[w.Hash]
		return refused && put == w.put
	})
}

func (c *conversation) pokeFor(ctx context.Context, wishes []wish) error {
	s := &c.store
	settled := c.tab.results.settled()
	pull := duplex.Pull{Cookie: s.reached, Adapt: c.schema.adapt, Renew: len(settled) > 0}
	for _, w := range wishes {
		pull.Calls = append(pull.Calls, w.call())
	}
	p := &patch{schema: c.schema, id: strconv.Itoa(s.pokes)}
	defer p.full.Close()
	pulled, err := c.client.Pull(ctx, pull, p)
	if err != nil {
		return err
	}
	s.reached = pulled.Cookie
	if p.cleared {
		s.got = nil
	}
	last := &p.open
	last.Got, last.Applied = gotPatch(hashes(s.got), hashes(wishes)), pulled.LastMutationIDChanges
	last.Results, last.Unexplained = c.tab.results.patch(settled, pulled.Refusals), pulled.Unexplained
	news := p.cleared || p.full.Len()+len(last.Rows)+len(last.Got)+len(last.Applied)+len(last.Results) > 0
	if !news && s.pokes > 0 && slices.EqualFunc(wishes, s.got, func(a, b wish) bool { return a.note == b.note }) {
		return nil
	}
	if err := c.forewarn(ctx, pulled.Refusals, pulled.Unexplained[c.tab.client]); err != nil {
		return err
	}
	if err := p.send(ctx, c.socket, s.cookie, pulled.Cookie); err != nil {
		return err
	}
	s.cookie, s.got, s.applied = pulled.Cookie, wishes, max(s.applied, last.Applied[c.tab.client])
	s.pokes++
	return nil
}

func gotPatch(old, next map[string]bool) (ops []zerowire.QueryOp) {
	for _, hash := range slices.Sorted(maps.Keys(old)) {
		if !next[hash] {
			ops = append(ops, zerowire.QueryOp{Op: zerowire.OpDel, Hash: hash})
		}
	}
	for _, hash := range slices.Sorted(maps.Keys(next)) {
		if !old[hash] {
			ops = append(ops, zerowire.QueryOp{Op: zerowire.OpPut, Hash: hash})
		}
	}
	return ops
}

// A patch is the parts of one poke. It is finished before it is sent, so that a slow client holds no snapshot open.
type patch struct {
	schema  schema
	id      string
	cleared bool
	full    spool.Queue[[]byte] // frames
	open    zerowire.PokePart
	bytes   int // of the rows in open
}

func (p *patch) Clear() { p.cleared = true }

func (p *patch) Check(table, key string, row []byte) error {
	_, err := p.schema.fit(table, key, row)
	return err
}

func (p *patch) Put(table, key string, row []byte) error {
	row, err := p.schema.fit(table, key, row)
	if err != nil {
		return err
	}
	return p.add(zerowire.RowOp{Op: zerowire.OpPut, Table: table, Value: rowjson.Restore(row)})
}

func (p *patch) Delete(table, key string, row []byte) error {
	id, err := json.Marshal(p.schema.id(table, key, row))
	if err != nil {
		return err
	}
	return p.add(zerowire.RowOp{Op: zerowire.OpDel, Table: table, ID: id})
}

func (p *patch) add(op zerowire.RowOp) error {
	p.open.Rows = append(p.open.Rows, op)
	p.bytes += len(op.Table) + len(op.Value) + len(op.ID)
	if p.bytes < partBytes {
		return nil
	}
	frame, err := zerowire.Encode(zerowire.NamePokePart, zerowire.PokePart{ID: p.id, Rows: p.open.Rows})
	if err != nil {
		return err
	}
	p.open.Rows, p.bytes = p.open.Rows[:0], 0
	return p.full.Add(&frame)
}

func (p *patch) send(ctx context.Context, s *socket, base, cookie string) error {
	start := zerowire.PokeStart{ID: p.id}
	if base != "" {
		start.Base = &base
	}
	if err := send(ctx, s, zerowire.NamePokeStart, start); err != nil {
		return err
	}
	if p.cleared { // in a part of its own, since it would also clear the got queries that came with it
		if err := send(ctx, s, zerowire.NamePokePart, zerowire.PokePart{ID: p.id, Rows: []zerowire.RowOp{{Op: zerowire.OpClear}}}); err != nil {
			return err
		}
	}
	if err := p.full.Each(func(frame *[]byte) error { return s.write(ctx, *frame) }); err != nil {
		return err
	}
	p.open.ID = p.id
	if err := send(ctx, s, zerowire.NamePokePart, p.open); err != nil {
		return err
	}
	return send(ctx, s, zerowire.NamePokeEnd, zerowire.PokeEnd{ID: p.id, Cookie: cookie})
}
