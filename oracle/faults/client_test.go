//go:build linux || darwin

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/oracle/internal/history"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
	"github.com/claimcache/claimcache/source/zero"
)

// The sessions of a client.
const (
	flatSession   = "flat"
	nestedSession = "nested"
	readSession   = "reads"
)

// A client is the child that runs a cache.
type client struct {
	*child
	db       *cache.DB
	run      *cache.Run
	onDemand bool

	reading sync.Mutex // makes its reads one session
	claim   *cache.Claim
}

func (c *client) do(o order, e *event) error {
	switch o.Do {
	case "open":
		return c.open(o)
	case "write":
		id, err := c.run.Mutate(context.Background(), mutator().With(o.Write))
		if err == nil {
			go c.readOnceConfirmed(id, o.Write.ID)
		}
		return err
	case "status":
		s, err := c.run.Status(forEvidence())
		e.Leader, e.Unconfirmed = s.Leader, s.Unconfirmed
		if err == nil && s.State == cache.Recovering {
			err = errors.New("the run is recovering")
		}
		e.Answer = fmt.Sprintf("%s, leader %v, %d unconfirmed, errors %v and %v", s.State, s.Leader, s.Unconfirmed, s.Err, s.SendErr)
		return err
	case "read":
		return errors.Join(c.read(0), c.readWithCookie())
	}
	return unknown(o)
}

func (c *client) open(o order) (err error) {
	ctx := context.Background()
	if c.db, err = cache.Open(ctx, o.Path, cache.Clock(&c.clock), cache.Connector(sqltap.Connector(c.tap.hook))); err != nil {
		return err
	}
	c.onDemand = o.OnDemand
	direct := &http.Client{Transport: &http.Transport{}} // through no proxy of the environment's
	c.run, err = c.db.Sync(ctx, table, sourceFor(o), cache.Identity(table), cache.Mutators(mutator()), cache.HTTPClient(direct))
	if err != nil {
		return err
	}
	go c.watch(flatSession, flatQuery())
	go c.watch(nestedSession, nestedQuery())
	return nil
}

func sourceFor(o order) source.Source {
	if o.Zero {
		return zero.Server{URL: o.Address, UserID: o.User, Keys: map[string][]string{table: {"key"}}, Queries: []zero.Query{{Name: table}}}
	}
	// Polls would make up for a poke that is lost, so there are none.
	src := pushpull.Server{URL: o.Address, Every: 365 * 24 * time.Hour}
	if o.OnDemand {
		src.OnDemand = func(query.Query) (pushpull.Query, error) { return pushpull.Query{Name: table, Args: struct{}{}}, nil }
	}
	return src
}

func (c *client) now() history.Stamp { return history.Stamp(c.heard.Load()) }

// watch starts again after a storage error, as an app would.
func (c *client) watch(session string, q query.Query) {
	for ; ; <-c.clock.After(time.Second) {
		began := c.now()
		for lists, err := range cache.View[list](c.run).Confirmed().Watch(context.Background(), q) {
			if err != nil {
				continue
			}
			c.emit(event{Session: session, View: history.View{Asked: began, Rows: rowsOf(lists)}, Answer: fmt.Sprint(lists)})
			if session == flatSession {
				go func() { _ = c.readWithCookie() }() // under a fault there may be no evidence
			}
		}
	}
}

func (c *client) readOnceConfirmed(id int64, txn int) {
	if c.run.WaitConfirmed(context.Background(), id) == nil {
		_ = c.read(txn) // under a fault there may be no evidence
	}
}

// read lists the outbox, and then reads the rows.
func (c *client) read(confirmed int) error {
	c.reading.Lock()
	defer c.reading.Unlock()
	view := history.View{Asked: c.now(), Confirmed: confirmed, Outbox: map[int]string{}}
	mutations, err := c.db.Mutations(forEvidence(), table)
	if err != nil {
		return err
	}
	for _, m := range mutations {
		var w write
		if err := json.Unmarshal(m.Args, &w); err != nil {
			return err
		}
		view.Outbox[w.ID] = string(m.State)
	}
	lists, err := cache.View[list](c.run).Confirmed().Find(forEvidence(), flatQuery())
	if err != nil {
		return err
	}
	view.Rows = rowsOf(lists)
	c.emit(event{Session: readSession, View: view})
	return nil
}

// readWithCookie uses a claim of its own, which gives rows and token from one snapshot.
func (c *client) readWithCookie() (err error) {
	if c.onDemand {
		return nil // such a claim would be on an eager copy, which nobody fills
	}
	c.reading.Lock()
	defer c.reading.Unlock()
	ctx, asked := forEvidence(), c.now()
	if c.claim == nil || !c.clock.Now().Before(c.claim.Interval().Expiry) {
		if c.claim, err = c.db.Claim(ctx, table, table); err != nil {
			return err
		}
	}
	snapshot, err := c.claim.ResumeWithRows(ctx)
	if err != nil {
		c.claim = nil
		return err
	}
	lists := make([]list, len(snapshot.Rows))
	for i, row := range snapshot.Rows {
		if err := json.Unmarshal(row.Value, &lists[i]); err != nil {
			return err
		}
	}
	token := struct{ Cookie string }{"(none is stored)"}
	if json.Unmarshal(snapshot.Token, &token) == nil || len(lists) > 0 {
		c.emit(event{Session: readSession, View: history.View{Asked: asked, Rows: rowsOf(lists), Cookie: token.Cookie}})
	}
	return nil
}
