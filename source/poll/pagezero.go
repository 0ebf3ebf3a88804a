package poll

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// checkPageZero fails a look that has begun at page 1 of a list that counts from 0.
//
// A server that counts from 1 answers a request for page 0 with an error, with no rows, with one of
// its other pages or with every row. Its errors include a 500 and a dropped connection, so no
// failure fails the pass. But only a refusal spares the next pass the question.
func (p *pass) checkPageZero(ctx context.Context) error {
	c := p.conn
	mayAsk := p.spent == nil
	// A total that is no more than one page's rows may count only those.
	allCounted := p.Look.TotalName != "" && !p.Look.TotalMoved && p.Look.Total == p.Look.Read && p.Look.Read > p.Look.Largest
	if !c.pager.startGuessed || c.countsFromOne || !p.whole || !mayAsk || allCounted {
		return nil
	}
	keys := map[uint64]bool{}
	var zero page
	err := p.keysAt(ctx, "0", func(key uint64) {
		keys[key] = true
		zero.Keys += key
		zero.Rows++
	})
	switch {
	case err != nil:
		answer, answered := errors.AsType[*source.HTTPError](err)
		if answered && answer.RetryAfter > 0 {
			p.spent = answer // so that the run still waits as long as it is asked to
		}
		c.countsFromOne = answered && retry.BlamesRequest(answer)
		return ctx.Err()
	case zero.Rows == 0:
		c.countsFromOne = p.Look.Read > 0
		return nil
	case p.Look.repeats(zero):
		c.countsFromOne = true
		return nil
	}
	// The list may have moved since page 1 was read, so that is asked for again.
	err = p.keysAt(ctx, "1", func(key uint64) { c.countsFromOne = c.countsFromOne || keys[key] })
	if err != nil || c.countsFromOne {
		return err
	}
	return jsonstream.Malformed("page 0 has rows that page 1 lacks; %s, and otherwise give it 1", c.pager.fromZero())
}

// keysAt reads a page only for the hashes of its keys.
func (p *pass) keysAt(ctx context.Context, number position, each func(key uint64)) error {
	at, err := p.conn.pager.address(p.first(), number)
	if err != nil {
		return err
	}
	resp, err := p.ask(ctx, at, validator{})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if !hasPage(resp, at) {
		return p.conn.client.Failure(resp)
	}
	_, err = p.conn.layout.read(resp.Body, func(key string, _ json.RawMessage) error {
		each(hashOf(key))
		return nil
	})
	return err
}
