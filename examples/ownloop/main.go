// Ownloop is a sync client with its own loop. Start it twice, and kill or suspend either.
package main

import (
	"context"
	"errors"
	"log"
	"strconv"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/notice"
	"github.com/claimcache/claimcache/resume"
	"github.com/claimcache/claimcache/source"
)

type fetcher func(ctx context.Context, token []byte, commit func(context.Context, generation.Commit) error) error

func main() { log.Fatal(sync(context.Background(), "ownloop.db", fetchEvents)) }

func sync(ctx context.Context, path string, fetch fetcher) error {
	db, err := cache.Open(ctx, path)
	for err == nil || errors.Is(err, claim.ErrExpired) {
		var c *cache.Claim
		if c, err = db.Claim(ctx, "events", "example-feed"); err == nil {
			go c.Notices(ctx)(show) // of every process's commits, until the claim ends
			err = claim.Keep(ctx, c, func(ctx context.Context) error { return feed(ctx, c, fetch) })
			_ = c.Release(ctx) // if this fails, the claim expires
		}
	}
	return err
}

func show(n notice.Notice, err error) bool {
	if err == nil {
		log.Println("version", n.Version, "changed", n.Keys)
	}
	return true
}

// feed commits what it fetches, whenever c leads. It returns nil when it needs a new claim.
func feed(ctx context.Context, c *cache.Claim, fetch fetcher) error {
	for {
		term, err := c.WaitLead(ctx) // ahead of the fetch, so that a late answer is refused
		if err != nil {
			return err
		}
		at, err := c.Resume(ctx)
		if err != nil {
			return err
		}
		switch at.Decide(source.Eager) {
		case resume.Rotate:
			return nil
		case resume.Resume:
			err = fetch(ctx, at.Token, term.Commit)
		case resume.Reload:
			var reset *cache.Reset
			if reset, err = term.Reset(ctx); err == nil {
				err = fetch(ctx, nil, reset.Commit)
			}
		}
		if err != nil {
			_ = c.Fail(ctx, err) // for followers and status; it is refused if c no longer leads
			time.Sleep(time.Second)
		}
	}
}

// fetchEvents stands in for a long poll of a server that has one more event each second.
func fetchEvents(ctx context.Context, token []byte, commit func(context.Context, generation.Commit) error) error {
	time.Sleep(time.Second)
	last, _ := strconv.Atoi(string(token))
	id := strconv.Itoa(last + 1)
	return commit(ctx, generation.Commit{Changes: []source.Change{{Key: id, Value: []byte(`{}`)}}, Token: []byte(id)})
}
