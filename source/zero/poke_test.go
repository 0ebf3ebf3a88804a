package zero_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/zero"
)

func TestAQueryIsReadyOnlyWhenItIsGot(t *testing.T) {
	t.Parallel()
	d := newDirect(t, items(script(t, func(l *line) {
		l.say(poke("", "1", rows(putOp(`{"num":1}`)))...)
		l.say(`["error",{"kind":"Internal","message":"no more"}]`)
	}), all("items")), nil)
	if _, err := d.pull(source.Request{}); err == nil || d.written > 0 {
		t.Errorf("a pull wrote %d rows of a query that is not got, and ended with %v", d.written, err)
	}
}

// zero-cache sends an empty poke when another client joins the group, even before it has caught up.
func TestAnEmptyPokeWithANewCookieIsNotTheCatchingUp(t *testing.T) {
	t.Parallel()
	src := items(script(t, func(l *line) {
		if l.params.Get("baseCookie") == "" {
			l.say(poke("", "1", got)...)
			return
		}
		l.say(poke("1", "2")...)
		<-l.inbox
		l.say(poke("2", "3", rows(putOp(`{"num":1}`)))...)
	}), all("items"))
	first, err := newDirect(t, src, nil).pull(source.Request{})
	d := newDirect(t, src, nil)
	d.OK(err)
	_, err = d.pull(source.Request{Token: first.Token})
	d.OK(err)
	d.Same("the rows", d.written, 1)
}

func TestAnotherProgramsTableIsNoFaultOfTheKeys(t *testing.T) {
	t.Parallel()
	var sockets atomic.Int64
	d := newDirect(t, items(script(t, func(l *line) {
		if sockets.Add(1) == 1 {
			l.say(poke("", "1", rows(`{"op":"put","tableName":"pairs","value":{"name":"a"}}`), got, `"gotQueriesPatch":[{"op":"put","hash":"theirs"}]`)...)
			return
		}
		l.say(poke("", "2", got, rows(putOp(`{"num":1}`)))...)
	}), all("items")), nil)
	_, err := d.pull(source.Request{})
	d.OK(err)
	d.Same("the rows", d.written, 1)
}

func TestOnlyWholePokesAreStored(t *testing.T) {
	t.Parallel()
	next := make(chan []string)
	r := newRig(t, site{url: script(t, func(l *line) {
		if l.params.Get("baseCookie") == "" {
			l.say(poke("", "1", got, rows(putOp(`{"num":1,"rev":1,"pos":5}`), putOp(`{"num":2}`)))...)
		}
		for {
			select {
			case frames := <-next:
				l.say(frames...)
				if frames[len(frames)-1] == "junk" {
					return
				}
			case <-l.ctx.Done():
				return
			}
		}
	})})
	run := r.sync(items(r.url, all("items")))
	r.Same("the rows", r.revs(run), "1:1 2:0")

	unwanted := poke("1", "2", rows(putOp(`{"num":9}`)))
	next <- []string{unwanted[0], unwanted[1], `["news",{}]`, `["pokeEnd",{"pokeID":"p","cookie":"","cancel":true}]`}
	next <- []string{unwanted[0], unwanted[1], "junk"}
	next <- poke("1", "2", rows(
		`{"op":"update","tableName":"items","id":{"num":1},"merge":{"rev":7},"constrain":["rev"]}`,
		`{"op":"del","tableName":"items","id":{"num":2}}`, `{"op":"del","tableName":"unheard","id":{"x":2}}`))
	r.Until("the next poke", func() bool { return r.revs(run) != "1:1 2:0" })
	r.Same("the rows", r.revs(run), "1:7")
	row, err := cache.View[object](run).From("items").Get(r.Ctx, "1")
	r.OK(err)
	r.Same("the updated row", row, object{"num": 1.0, "rev": 7.0})

	// A clear takes the got queries too, so the rows stay until they are got again.
	next <- append(poke("2", "3", rows(`{"op":"clear"}`, putOp(`{"num":3}`))), poke("3", "4", rows(putOp(`{"num":4}`)), got)...)
	r.Until("the next poke", func() bool { return r.revs(run) != "1:7" })
	r.Same("the rows", r.revs(run), "3:0 4:0")
}

func TestALongPokeShowsProgress(t *testing.T) {
	t.Parallel()
	for _, queries := range [][]zero.Query{{all("items")}, nil} {
		shown := make(chan struct{})
		r := newRig(t, site{url: script(t, func(l *line) {
			base := ""
			if l.hash == "" { // on demand, the query may come after the first poke
				base = "1"
				l.say(poke("", base)...)
				l.hash = as[zerowire.Change]((<-l.inbox).Body).Patch[0].Hash
			}
			frames := poke(base, "2", rows(putOp(`{"num":1}`), putOp(`{"num":2}`)), rows(putOp(`{"num":3}`)), got)
			l.say(frames[:2]...)
			<-shown
			l.say(frames[2:]...)
		})})
		run := r.sync(items(r.url, queries...))
		var reader sync.WaitGroup
		reader.Go(func() { _, _ = cache.View[item](run).Find(r.Ctx, query.All().From("items")) }) // it only makes the demand
		r.Until("the first part is counted", func() bool { return r.status(run).Received == 2 })
		close(shown)
		reader.Wait()
		r.Same("the rows", r.revs(run), "1:0 2:0 3:0")
		r.Same("the count", r.status(run).Received, int64(3))
	}
}

func TestBadPokesAreErrors(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		frames []string
		want   error
	}{
		"a part alone":     {poke("", "1", got)[1:], source.ErrMalformed},
		"no cookie":        {poke("", "", got), source.ErrMalformed},
		"another cookie":   {poke("7", "8", got), source.ErrMalformed},
		"an unknown op":    {poke("", "1", got, rows(`{"op":"swap"}`)), source.ErrMalformed},
		"a null key":       {poke("", "1", got, rows(putOp(`{"num":null}`))), zero.ErrKeys},
		"a del by another": {poke("", "1", got, rows(`{"op":"del","tableName":"items","id":{"id":1}}`)), zero.ErrKeys},
	} {
		d := newDirect(t, items(script(t, func(l *line) { l.say(c.frames...) }), all("items")), nil)
		if _, err := d.pull(source.Request{}); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

// zero-cache drops a client that stops reading. The test is not parallel, since it measures the heap.
func TestTheSocketIsReadDuringASlowCommitInBoundedMemory(t *testing.T) {
	const parts, rowBytes = 96, 256 << 10
	committing, sent := make(chan struct{}), make(chan struct{})
	d := newDirect(t, items(script(t, func(l *line) {
		l.say(poke("", "1", got, rows(putOp(`{"num":0}`)))...)
		<-committing
		frames := poke("1", "2", rows(putOp(`{"num":NUM,"text":"`+strings.Repeat("x", rowBytes)+`"}`)))
		l.say(frames[0])
		for i := range parts {
			l.say(strings.Replace(frames[1], "NUM", fmt.Sprint(i), 1))
		}
		l.say(frames[2])
		if l.ws.Ping(l.ctx) == nil { // the client answers once it has read all that came before
			close(sent)
		}
	}), all("items")), nil)
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	d.before = sync.OnceFunc(func() {
		before := heap()
		close(committing)
		select {
		case <-sent:
		case <-d.Ctx.Done():
			t.Error("the socket is not read during a write")
		}
		if grown := heap() - before; grown > parts*rowBytes/3 {
			t.Errorf("the heap has grown by %d bytes", grown)
		}
	})
	result, err := d.pull(source.Request{})
	d.OK(err)
	_, err = d.pull(source.Request{Token: result.Token, Wait: true})
	d.OK(err)
	d.Same("the rows", d.written, 1+parts)
}

func TestAListTooLongForTheHandshake(t *testing.T) {
	t.Parallel()
	r := newRig(t, newFake(t).site())
	r.put(item{Num: 1, Group: 198}, item{Num: 2})
	var queries []zero.Query
	for n := 100; n < 200; n++ {
		queries = append(queries, ofGroup("items", n))
	}
	r.Same("the rows", r.revs(r.sync(items(r.url, queries...))), "1:0")
}

func TestACookieFromBeforeTheGroupWasBegunAnewIsGivenUp(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	r := newRig(t, f.site())
	r.put(item{Num: 1}, item{Num: 2})
	src := items(r.url, all("items"))
	run := r.sync(src)
	r.OK(errors.Join(run.WaitSynced(r.Ctx), run.Close()))

	// The server loses the group, and makes it again for a copy of the file that has no cookie.
	r.OK(r.write("items", item{Num: 2}, false))
	f.locked(func() {
		lost := f.groups[r.group()]
		f.groups[r.group()] = &group{
			schema: lost.schema, version: lost.version + 5, wishes: map[string]map[string]zerowire.QueryOp{}, told: map[string]fact{},
		}
	})
	r.Same("the rows", r.revs(r.fresh(src)), "1:0")
}

func TestSubsetsShareANamedQuery(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	r := newRig(t, f.site())
	r.put(item{Num: 1}, item{Num: 2, Pos: 1})
	run := r.sync(items(r.url))
	r.Same("one subset", r.revs(run, query.Eq("pos", 0)), "1:0")
	r.Same("another", r.revs(run, query.Eq("pos", 1)), "2:0")
	r.Same("the queries", r.queries(r.group()), 1)
}
