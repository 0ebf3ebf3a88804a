package spec

import (
	"slices"
	"strconv"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// A transaction is an entry of the server's log. Its place there, from 1, is its ID.
type transaction struct {
	key, client string // empty if someone else made it
	number      int64
	refused     bool
}

type pull struct {
	log      []transaction
	waits    bool
	findings outbox.Findings
}

// rowOf returns the one effect of a mutation, which is to put a row under its own key.
func (w *outboxWorld) rowOf(key string) change.Checked {
	put, err := change.Check(source.Change{Key: key, Value: []byte(`{}`)})
	w.must(err)
	return put
}

func (w *outboxWorld) onOutbox(c outboxCall, fn func(outbox.Box) error) {
	w.must(w.gen(c).session.Binding().WriteOutbox(w.ctx, false, func(_ admit.Admission, box outbox.Box) error { return fn(box) }))
}

func (w *outboxWorld) readOutbox(c outboxCall, fn func(outbox.Box) error) {
	w.must(w.gen(c).session.Binding().ReadOutbox(w.ctx, func(_ admit.Admission, box outbox.Box) error { return fn(box) }))
}

func (w *outboxWorld) enqueue(c outboxCall) {
	w.made++
	m := outbox.Mutation{Key: strconv.Itoa(w.made), Name: "put", Args: []byte("0")}
	w.onOutbox(c, func(box outbox.Box) error {
		_, err := box.Enqueue(&w.file(c).store.Author, m, outbox.Trial{Effects: []change.Checked{w.rowOf(m.Key)}})
		return err
	})
}

// next returns the mutation that the engine would send.
func (w *outboxWorld) next(c outboxCall) (m outbox.Mutation, found bool) {
	w.readOutbox(c, func(box outbox.Box) error {
		batch, err := box.Next(1)
		if found = len(batch) > 0; found {
			m = batch[0]
		}
		return err
	})
	return m, found
}

// transactionOf returns the ID of the transaction that the server takes m for, or 0.
func (w *outboxWorld) transactionOf(scope string, m outbox.Mutation) int {
	return 1 + slices.IndexFunc(w.log[scope], func(t transaction) bool {
		if w.route == pushing {
			return t.client == m.Client && t.number == m.Number
		}
		return t.key == m.Key
	})
}

func (w *outboxWorld) send(c outboxCall) {
	m, _ := w.next(c)
	scope, proof := w.gen(c).scope, outbox.Proof("")
	if w.route == pushing {
		proof = outbox.ByNumber
	}
	w.onOutbox(c, func(box outbox.Box) error { return box.Attempt(m.ID, proof) })
	w.attempted = true
	if c.Arg != "dropped" && w.transactionOf(scope, m) == 0 {
		w.log[scope] = append(w.log[scope], transaction{m.Key, m.Client, m.Number, c.Arg == "refused"})
	}
	if c.Arg == "dropped" || c.Arg == "unanswered" {
		return
	}
	id := w.transactionOf(scope, m)
	w.onOutbox(c, func(box outbox.Box) error {
		switch {
		case w.route == pushing:
			return box.Accept(m.ID, m.ID, outbox.ByNumber, 0)
		case w.log[scope][id-1].refused:
			return box.Refuse(m.ID, outbox.Refusal{Reason: "no"})
		}
		return box.Accept(m.ID, m.ID, outbox.Proof(c.Arg), uint64(id))
	})
}

func (w *outboxWorld) chase(c outboxCall) {
	// The processes go on running meanwhile. A pause would start new clients, which the spec leaves out.
	for range 60 {
		w.clock.Add(time.Second)
		for _, f := range w.files {
			f.store.Author.Pulse(w.clock.Now())
		}
	}
	w.onOutbox(c, outbox.Box.Chase)
}

func (w *outboxWorld) other(c outboxCall)   { w.log[c.Arg] = append(w.log[c.Arg], transaction{}) }
func (w *outboxWorld) restore(c outboxCall) { w.log[c.Arg] = nil }

func (w *outboxWorld) pull(c outboxCall) {
	g := w.gen(c)
	g.pull = &pull{log: slices.Clone(w.log[g.scope]), waits: c.Arg == "waiting"}
	w.readOutbox(c, func(box outbox.Box) error {
		g.pull.findings.Name = box.Name
		if !g.pull.waits {
			g.pull.findings.Fetched = box.Accepted
		}
		return nil
	})
}

func (w *outboxWorld) commit(c outboxCall) {
	g := w.gen(c)
	p, had := g.pull, len(g.log)
	reset := had > len(p.log) || !slices.Equal(p.log[:had], g.log)
	if reset {
		had = 0
	}
	g.pull, g.log = nil, p.log
	var rows change.Batch
	var update store.Update
	for i, t := range p.log[had:] {
		update.Transactions = append(update.Transactions, uint64(had+i+1))
		if t.key != "" && !t.refused {
			w.must(rows.Add(w.rowOf(t.key)))
		}
	}
	if end := uint64(len(p.log) + 1); !p.waits {
		update.Horizon = &source.Horizon{Min: end, Max: end}
	}
	findings := w.findings(c, p, &rows)
	if !reset {
		w.must(g.term.Commit(w.ctx, findings, func(to store.Writer) error {
			_, err := to.Commit(&rows, update)
			return err
		}))
		return
	}
	var err error
	g.term, err = g.term.BeginReset(w.ctx)
	w.must(err)
	_, err = g.term.Stage(w.ctx, store.Staging, &rows, nil)
	w.must(err)
	w.must(g.term.Swap(w.ctx, store.Staging, findings, func(to store.Writer) error {
		return to.Swap(store.Staging, generation.Complete, update)
	}))
}

// findings returns what a source would say of a pull that brings some rows.
func (w *outboxWorld) findings(c outboxCall, p *pull, rows *change.Batch) outbox.Findings {
	f := p.findings
	if w.route == pushing {
		f.Applied = map[string]int64{}
		for _, t := range p.log {
			f.Applied[t.client] = t.number
			if t.refused {
				f.Refused = append(f.Refused, source.Refusal{Client: t.client, Number: t.number, Reason: "no"})
			}
		}
	}
	w.readOutbox(c, func(box outbox.Box) error {
		all, err := box.List()
		w.must(err)
		awaited, err := box.Unmatched()
		for _, m := range all {
			if _, changed := rows.Find("", m.Key); changed && slices.Contains(awaited, m.ID) {
				f.Matched = m.ID
			}
		}
		return err
	})
	return f
}
