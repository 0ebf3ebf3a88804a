package powersync_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/powersync"
)

func byTable(subset query.Query) ([]powersync.Stream, error) {
	switch subset.Table {
	case "notes":
		return nil, nil
	case "unmapped":
		return nil, errors.New("not a table of this app")
	}
	return []powersync.Stream{{Name: subset.Table, Parameters: object{"n": 1}, Priority: new(1)}}, nil
}

// find begins a read, which must give so many rows.
func (r *rig) find(q query.Query, want int) <-chan error {
	return r.background(func(ctx context.Context) error {
		rows, err := cache.View[object](r.run).Find(ctx, q)
		if err == nil && len(rows) != want {
			return fmt.Errorf("read %v, want %d rows", rows, want)
		}
		return err
	})
}

func (c *call) subscribes(defaults bool, names string) *call {
	c.t.Helper()
	var got []string
	for _, sub := range c.Streams.Subscriptions {
		if got = append(got, sub.Stream); sub.Parameters["n"] != 1.0 || *sub.Priority != 1 {
			c.t.Fatalf("the subscription is %+v", sub)
		}
	}
	if strings.Join(got, " ") != names || c.Streams.Defaults != defaults {
		c.t.Fatalf("the stream has %q and defaults %v, want %q and %v", got, c.Streams.Defaults, names, defaults)
	}
	return c
}

// onDemand returns a rig that has synced its default stream.
func onDemand(t *testing.T, options ...cache.Option) (*rig, *bucket) {
	r, c := started(t, powersync.Service{OnDemand: byTable}, options...)
	notes := newBucket("n", put(1, "notes/1", "n1"))
	notes.sub = 9
	c.subscribes(true, "").whole(notes)
	r.shows("notes/n1")
	return r, notes
}

func TestADemandSettlesWhenItsOwnBucketsAreWhole(t *testing.T) {
	r, notes := onDemand(t)
	found := r.find(query.All().From("todos").Limit(2), 2)
	first, second := newBucket("a", put(2, "todos/1", "t1")), newBucket("b", put(3, "todos/2", "t2"), put(4, "todos/3", "t3"))
	first.priority, second.priority = 0, 1
	r.stream(map[string]int{"n": 1}).subscribes(false, "todos").send(checkpoint(first, second))
	c := r.stream(map[string]int{"n": 1}).subscribes(true, "todos")
	c.send(checkpoint(first, second, notes.add(put(5, "notes/1", "n2"))), first.data(), partial(0), second.data(), partial(1))
	r.shows("notes/n1 todos/t1 todos/t2 todos/t3")
	check(t, receive(t, found))

	// A subset of the default streams waits for them all.
	found = r.find(query.Eq("v", "n2").From("notes"), 1)
	after := map[string]int{"n": 1, "a": 2, "b": 4}
	r.stream(after).send(checkpoint(first, second, notes), partial(1), notes.data(), complete)
	check(t, receive(t, found))

	// One more subset of a stream that is followed fetches nothing again.
	found = r.find(query.Eq("v", "t3").From("todos"), 1)
	after["n"] = 5
	r.stream(after).subscribes(true, "todos").whole(first, second, notes)
	check(t, receive(t, found))
}

func TestABadSubscriptionFailsOnlyItsQuery(t *testing.T) {
	for table, want := range map[string]string{"unmapped": "not a table of this app", "typo": "none of that name", "todos": "bad parameter"} {
		t.Run(table, func(t *testing.T) {
			r, notes := onDemand(t)
			found := r.find(query.All().From(table), 0)
			if table != "unmapped" {
				r.stream(map[string]int{"n": 1}).send(`{"checkpoint":{"streams":[{"name":"todos","errors":[` +
					map[string]string{"todos": `{"subscription":0,"message":"bad parameter"}`}[table] + `]}]}}`)
			}
			if err := receive(t, found); !errors.Is(err, source.ErrPermanent) || !strings.Contains(err.Error(), want) {
				t.Fatalf("the read gave %v, want %q", err, want)
			}
			r.stream(map[string]int{"n": 1}).subscribes(true, "").whole(notes.add(put(2, "notes/1", "n2")))
			r.shows("notes/n2")
		})
	}
}

func TestAStoredSubsetThatLosesItsStreamIsNotSettled(t *testing.T) {
	r, notes := onDemand(t)
	todos, q := newBucket("a", put(2, "todos/1", "t")), query.All().From("todos")
	found := r.find(q, 1)
	r.stream(map[string]int{"n": 1}).send(checkpoint(todos))
	c := r.stream(map[string]int{"n": 1})
	c.whole(notes, todos)
	check(t, receive(t, found))
	r.shows("notes/n1 todos/t")
	check(t, r.run.Close()) // so that nothing demands it

	r.start()
	r.stream(map[string]int{"n": 1, "a": 2}).subscribes(true, "todos").send(`{"checkpoint":{"streams":[]}}`)
	r.stream(map[string]int{"n": 1, "a": 2}).subscribes(true, "").whole(notes)
	r.shows("notes/n1")
	if rows, err := cache.View[object](r.db.Peek("app")).Find(r.ctx, q); !errors.Is(err, cache.ErrNotReady) {
		t.Errorf("the subset reads as %v, %v", rows, err)
	}
}

func TestEvictionWaitsForBucketsToLeaveBeforeItTakesMore(t *testing.T) {
	r, notes := onDemand(t)
	lists, todos := newBucket("l", put(2, "lists/1", strings.Repeat("l", 1000))), newBucket("t", put(3, "todos/1", strings.Repeat("t", 1000)))
	after, held := map[string]int{"n": 1}, []*bucket{notes}
	for _, b := range []*bucket{lists, todos} {
		found := r.find(query.All().From(b.ops[0].Table), 1)
		r.stream(after).send(checkpoint(b))
		held = append(held, b)
		r.stream(after).whole(held...)
		check(t, receive(t, found))
		r.until(func(s step) bool { return s.count == int64(len(held)) })
		after[b.name] = b.ops[0].ID
	}
	check(t, r.run.Close())

	r.options = []cache.Option{cache.SubsetBytes(1500)} // room for one
	r.start()
	c := r.stream(after).subscribes(true, "todos")
	c.whole(notes, todos)
	r.until(func(s step) bool { return s.count == 2 })
	r.retry()
	r.stream(map[string]int{"n": 1, "t": 3}).subscribes(true, "todos")
}
