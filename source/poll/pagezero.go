package poll

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// A look that has begun at page 1 lacks a page if the list counts from 0. So before it counts, the
// pass asks for page 0, and waits for that as for any other page.
//
// A server that counts from 1 answers with a refusal, with no rows, with one of its other pages or
// with every row. It may also give a 500 or drop the connection. That differs from a passing fault
// only in that it happens every time, while page 1 is served in between. A cache may serve that
// page during an outage whatever it is told, so it is asked for under a URL that none has seen.

// enoughZeroFailures is how often page 0 must fail in that way.
const enoughZeroFailures = 3

// A zeroCheck is how far a pass has got with page 0.
type zeroCheck struct {
	next    zeroStep
	keys    map[uint64]bool // the hashes of those on page 0
	waited  bool            // a pull has failed since page 0 was read
	plain   bool            // the server has refused the parameter that gets a request past caches
	failure error           // of page 1 with that parameter
}

type zeroStep int

const (
	askZero    zeroStep = iota
	tryOne              // page 0 has failed, and page 1 shows whether the whole server does
	tryFar              // page 1 has failed too, perhaps only because of the parameter that passes caches
	compareOne          // page 0 has rows, and the list may have moved since page 1 was read
	zeroDone
	zeroFound // the list counts from 0
)

// checkPageZero follows a look that has ended. If a request fails, the next pull goes on with it.
func (p *pass) checkPageZero(ctx context.Context) error {
	c, l := p.conn, &p.Look
	// A total that is no more than one page's rows may count only those.
	allCounted := l.TotalName != "" && !l.TotalMoved && l.Total == l.Read && l.Read > l.Largest
	if !c.pager.startGuessed || !p.whole || allCounted {
		return nil
	}
	for !c.countsFromOne {
		var err error
		switch p.zero.next {
		case askZero:
			err = p.askPageZero(ctx)
		case tryOne:
			err = p.tryPageOne(ctx)
		case tryFar:
			err = p.tryFarPage(ctx)
		case compareOne:
			err = p.comparePageOne(ctx)
		case zeroDone:
			return nil
		case zeroFound:
			c.countsFromZero = true
			p.looks = 0
			p.restart()
			return jsonstream.Malformed("page 0 has rows that page 1 lacks; %s, and otherwise give it 1", c.pager.fromZero())
		}
		if err != nil {
			p.zero.waited = true
			p.leaveWait(err)
			return cmp.Or(p.saveEnd(ctx), err)
		}
	}
	return nil
}

func (p *pass) askPageZero(ctx context.Context) error {
	if err := p.takeWait(); err != nil {
		return err
	}
	keys := map[uint64]bool{}
	var zero page
	err := p.keysAt(ctx, p.first(), "0", func(key uint64) {
		keys[key] = true
		zero.Keys += key
		zero.Rows++
	})
	if err != nil {
		return p.judgeZeroFailure(ctx, err)
	}
	p.conn.zeroFailures = 0
	switch {
	case zero.Rows == 0:
		p.conn.countsFromOne, p.zero.next = p.Look.Read > 0, zeroDone
	case p.Look.repeats(zero):
		p.conn.countsFromOne = true
	default:
		p.zero = zeroCheck{next: compareOne, keys: keys}
	}
	return nil
}

// judgeZeroFailure returns a failure that says nothing about page 0, and takes note of any other.
func (p *pass) judgeZeroFailure(ctx context.Context, err error) error {
	c := p.conn
	answer, answered := errors.AsType[*source.HTTPError](err)
	switch {
	case ctx.Err() != nil, answered && turnsAway(answer):
		return err
	case c.countsFromZero && answered && answer.RetryAfter > 0:
		return err
	case c.countsFromZero:
		p.zero.next = zeroFound // a refusal would end the run, and the next one would know nothing
		return nil
	case answered && retry.BlamesRequest(answer):
		c.countsFromOne = true
		return nil
	case answered && answer.RetryAfter > 0:
		p.spent = answer // so that the run still waits as long as it is asked to
	}
	c.zeroFailures++
	p.zero.next = tryOne
	if c.zeroFailures >= enoughZeroFailures {
		p.zero.next = zeroDone
	}
	return nil
}

// turnsAway reports whether the server would have given an answer to a request for any page.
func turnsAway(answer *source.HTTPError) bool {
	switch answer.Status {
	case http.StatusUnauthorized, http.StatusTooManyRequests:
		return true
	case http.StatusForbidden, http.StatusServiceUnavailable:
		return answer.RetryAfter > 0
	}
	return false
}

// mayBlameParameter reports whether the parameter that passes caches can have caused an answer. That
// includes a 401, since the parameter breaks a signature over the URL.
func mayBlameParameter(answer *source.HTTPError) bool {
	return !turnsAway(answer) || answer.Status == http.StatusUnauthorized
}

func (p *pass) tryPageOne(ctx context.Context) error {
	if err := p.takeWait(); err != nil {
		return err
	}
	first, busts := p.pastCaches()
	err := p.keysAt(ctx, first, "1", func(uint64) {})
	answer, answered := errors.AsType[*source.HTTPError](err)
	switch {
	case err == nil:
		p.zero.next = askZero
		return nil
	case answered && turnsAway(answer) && (!busts || !mayBlameParameter(answer)):
		return err
	case busts && showsLife(err):
		p.askPlainly(answer)
		return nil
	}
	p.conn.zeroFailures = 0
	if !busts || ctx.Err() != nil {
		return p.cannotTell(err)
	}
	p.zero.next, p.zero.failure = tryFar, err
	p.keepWait(answer)
	return nil
}

// tryFarPage tells a server that fails on an unknown parameter from one that is down. It asks for
// a page far past the end, which no cache has either.
func (p *pass) tryFarPage(ctx context.Context) error {
	if err := p.takeWait(); err != nil {
		return err
	}
	const far = 1 << 20
	number := far + hashOf(rand.Text())%far
	err := p.keysAt(ctx, p.first(), position(strconv.FormatUint(number, 10)), func(uint64) {})
	answer, answered := errors.AsType[*source.HTTPError](err)
	if err != nil && ctx.Err() != nil || answered && turnsAway(answer) {
		return err
	}
	p.zero.next = tryOne
	if err != nil && !showsLife(err) {
		p.keepWait(answer)
		return p.cannotTell(p.zero.failure) // which, unlike err, reads the same each time
	}
	p.askPlainly(answer)
	return nil
}

// showsLife reports whether a failure is the answer of a server that is up.
func showsLife(err error) bool {
	answer, answered := errors.AsType[*source.HTTPError](err)
	return errors.Is(err, source.ErrMalformed) || answered && answer.Status < http.StatusInternalServerError
}

func (p *pass) cannotTell(err error) error {
	return fmt.Errorf("cannot tell whether there is a page 0; give %q its first value in the request, 0 or 1: %w", p.conn.pager.NumberParam, err)
}

func (p *pass) comparePageOne(ctx context.Context) error {
	if err := p.takeWait(); err != nil {
		return err
	}
	var shared, own bool
	first, busts := p.pastCaches()
	err := p.keysAt(ctx, first, "1", func(key uint64) {
		shared = shared || p.zero.keys[key]
		own = own || !p.zero.keys[key]
	})
	answer, answered := errors.AsType[*source.HTTPError](err)
	refused := err != nil && ctx.Err() == nil && (!answered || mayBlameParameter(answer))
	filtered := err == nil && !shared && !own // some servers take any parameter for a filter
	if busts && (refused || filtered) {
		p.askPlainly(answer)
		return nil
	}
	if err != nil {
		return err
	}
	// During a wait, some rows may well slide from a real page 0 onto page 1. That is also
	// the likely cause if page 0 has been real before.
	maySlide := p.zero.waited || p.conn.countsFromZero
	if shared && (!maySlide || !own) {
		p.conn.countsFromOne = true
	} else {
		p.zero.next = zeroFound
	}
	return nil
}

// pastCaches returns the first request under a URL that no cache has seen, and whether that took a parameter.
func (p *pass) pastCaches() (first address, busts bool) {
	first = p.first()
	if first.body != nil || p.zero.plain { // no cache answers a POST
		return first, false
	}
	first.url = withParam(first.url, fetch.CacheBuster, rand.Text())
	return first, true
}

// askPlainly has the request repeated without that parameter, after any wait that its answer asks for.
func (p *pass) askPlainly(answer *source.HTTPError) {
	p.zero.plain = true
	p.keepWait(answer)
}

// keepWait has the next request wait as long as an answer asks, if there was one.
func (p *pass) keepWait(answer *source.HTTPError) {
	if answer != nil && answer.RetryAfter > 0 {
		p.spent, p.zero.waited = answer, true
	}
}

// keysAt reads a page only for the hashes of its keys.
func (p *pass) keysAt(ctx context.Context, first address, number position, each func(key uint64)) error {
	at, err := p.conn.pager.address(first, number)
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
