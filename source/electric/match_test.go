package electric_test

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"regexp"
	"strconv"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

// A matcher is an app whose API sets n in a row of t, and answers with a match when the test lets it.
type matcher struct {
	*app
	srv            *electrictest.Server
	made, answered chan struct{}
}

func (a *app) matcher(srv *electrictest.Server, shape electric.Shape) *matcher {
	m := &matcher{a, srv, make(chan struct{}, 3), make(chan struct{}, 3)}
	a.sync(shape, cache.Send(m.send))
	return m
}

func (m *matcher) send(ctx context.Context, mutation source.Mutation) (source.Receipt, error) {
	key, n := gjson.GetBytes(mutation.Args, "key").Str, gjson.GetBytes(mutation.Args, "value.n").Int()
	_, err := m.srv.Update("t", Row{"n": n}, key)
	m.made <- struct{}{}
	select {
	case <-m.answered:
	case <-ctx.Done():
	}
	return source.Receipt{Match: func(c source.Change) bool { return c.Key == key && gjson.GetBytes(c.Value, "n").Int() == n }}, err
}

// set returns once Postgres has the write, which is after the sender has tested the earlier ones' matches.
func (m *matcher) set(key string, n int) int64 {
	m.Helper()
	id, err := m.run.Mutate(m.ctx, mutate.Update("", key, Row{"n": n}))
	if errors.Is(err, mutate.ErrNotFound) { // it is outside the shape
		id, err = m.run.Mutate(m.ctx, mutate.Insert("", key, Row{"n": n}))
	}
	m.ok(err)
	select {
	case <-m.made:
	case <-m.ctx.Done():
		m.Fatal("the write is never sent")
	}
	return id
}

func (m *matcher) answer() { m.answered <- struct{}{} }

// outrun writes to rows 1 and 2 while the log lags, and has bring let the second arrive by another way.
func (m *matcher) outrun(receiptIsLate bool, bring, catchUp func()) {
	// A new query changes the stored subsets, as a load does, so this one begins first.
	next, stop := iter.Pull2(m.rows.Confirmed().Watch(m.ctx, query.ByKey("2")))
	defer stop()
	_, err, _ := next()
	m.ok(err)

	m.set("1", 11)
	m.answer()
	second := m.set("2", 22)
	if !receiptIsLate {
		m.answer()
		m.set("3", 1)
	}
	bring()
	for arrived := false; !arrived; {
		rows, err, _ := next()
		m.ok(errors.Join(err, m.ctx.Err()))
		arrived = len(rows) == 1 && gjson.GetBytes(rows[0], "n").Int() == 22
	}
	m.answer()
	m.set("3", 2)
	m.expect(query.ByKey("1"), `{"id":1,"grp":1,"n":11}`)

	catchUp()
	m.ok(m.run.WaitConfirmed(m.ctx, second))
	m.expect(query.ByKey("1"), `{"id":1,"grp":1,"n":11}`)
}

func eachReceipt(t *testing.T, test func(a *app, isLate bool)) {
	for name, isLate := range map[string]bool{"the receipt comes first": false, "the row comes first": true} {
		t.Run(name, func(t *testing.T) { test(newApp(t), isLate) })
	}
}

func TestARowThatIsReadAgainIsNoMatch(t *testing.T) {
	eachReceipt(t, func(a *app, isLate bool) {
		srv, shape := a.server(electrictest.Options{}, 3)
		shape.Mode = source.OnDemand
		m := a.matcher(srv, shape)
		a.find(query.ByKey("1", "2", "3"))
		catchUp := srv.Lag()
		a.tx(srv.Update("t", Row{"n": 1}, 2))
		for i := range 65 { // one more than the token remembers
			a.find(query.ByKey(strconv.Itoa(100 + i)))
		}
		release := srv.Hold()
		catchUp()
		m.outrun(isLate, release, srv.Lag())
	})
}

const hasParent = "id IN (SELECT id FROM other)"

// An older server logs a move-in's rows when its query ends, however far the log has got.
func TestARowThatAnOlderServerMovesInIsNoMatch(t *testing.T) {
	conditions := regexp.MustCompile(`"active_conditions":\[\w+\]`)
	older := rewriting(func(body []byte) []byte {
		if bytes.Contains(body, []byte("is_move_in")) {
			body = bytes.ReplaceAll(body, []byte(`"n":"0"`), []byte(`"n":"22"`))
		}
		return conditions.ReplaceAll(body, []byte(`"unknown":0`))
	})
	eachReceipt(t, func(a *app, isLate bool) {
		srv, shape := a.server(older, 3)
		a.ok(srv.CreateTable("other", "id int8 primary key"))
		a.tx(srv.Insert("other", Row{"id": 1}))
		a.tx(srv.Insert("other", Row{"id": 3}))
		shape.Where = hasParent
		m := a.matcher(srv, shape)
		release := srv.Hold()
		a.tx(srv.Insert("other", Row{"id": 2}))
		m.outrun(isLate, release, srv.Lag())
	})
}

func TestARowThatIsMovedInAtItsPlaceInTheLogIsAMatch(t *testing.T) {
	a := newApp(t)
	srv, shape := a.server(electrictest.Options{}, 1)
	a.ok(srv.CreateTable("other", "id int8 primary key"))
	shape.Where = hasParent
	m := a.matcher(srv, shape)
	m.answer()
	id := m.set("1", 11)
	a.tx(srv.Insert("other", Row{"id": 1}))
	a.ok(a.run.WaitConfirmed(a.ctx, id))
	if asked := srv.Stats().Subsets; asked != 0 {
		t.Errorf("it asked Postgres %d times", asked)
	}
}
