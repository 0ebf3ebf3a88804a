package powersync

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

// renewWithin is how many seconds before its token expires a stream is opened anew. The
// service warns 20 seconds ahead.
const renewWithin = 30

// After either of these, a new stream may well work at once.
var (
	errEnded    = errors.New("the service ended the stream")
	errExpiring = errors.New("the token is about to expire; the run's credentials must give a newer one")
)

// A conn keeps its stream open from one pull to the next.
type conn struct {
	settings settings
	life     context.Context
	env      source.Env
	client   *fetch.Client
	stream   *stream // or nil
}

// A stream is one response of the service, read by a goroutine of its own so that a pull
// can stop waiting without ending it.
type stream struct {
	interest
	lines  chan *line
	err    error // why lines is closed
	cancel context.CancelFunc

	at    []byte            // the token that its next line follows; nil in the middle of a pull
	goal  map[string]bucket // of the last checkpoint; nil before the first
	write uint64            // that checkpoint's write checkpoint
}

func (c *conn) open(ctx context.Context, i interest, from map[string]position) *stream {
	request := fetch.Request{URL: c.settings.endpoint(streamPath), Body: newStreamRequest(i, c.settings.parameters, from), Accept: "application/x-ndjson"}
	s := &stream{interest: i, lines: make(chan *line)}
	ctx, s.cancel = context.WithCancel(ctx)
	go func(client *fetch.Client) {
		defer close(s.lines)
		s.err = s.read(ctx, client, request)
	}(c.client)
	return s
}

func (s *stream) read(ctx context.Context, client *fetch.Client, request fetch.Request) error {
	resp, err := client.Call(ctx, request)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	for l, err := range lines(resp.Body, client.Summary) {
		if err != nil {
			return err
		}
		select {
		case s.lines <- l:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errEnded
}

func (s *stream) close() {
	s.cancel()
	for range s.lines { //nolint:revive // it waits for the reader to end
	}
}

// next returns the next line that is not a keepalive.
func (c *conn) next(ctx context.Context, s *stream) (*line, error) {
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case l, ok := <-s.lines:
			switch {
			case !ok:
				s.at = nil
				return nil, s.err
			case l.ExpiresIn == nil:
				s.at = nil
				return l, nil
			case *l.ExpiresIn <= renewWithin:
				s.at, c.client = nil, fetch.New(c.env, c.settings.base) // which asks for credentials again
				return nil, errExpiring
			}
		}
	}
}

// A refusal is a subscription that the service cannot serve.
type refusal struct {
	subscription
	reason string
}

func (r refusal) Error() string { return fmt.Sprintf("the stream %q: %s", r.Name, r.reason) }

// refusals returns what a stream's first checkpoint says is wrong with its subscriptions.
func (c *conn) refusals(s *stream, first *checkpoint) (all []refusal) {
	known, faults := map[string]bool{}, map[int]string{}
	for _, described := range first.Streams {
		known[described.Name] = true
		for _, e := range described.Errors {
			if i, err := strconv.Atoi(string(e.Subscription)); err == nil {
				faults[i] = c.client.Summary(e.Message)
			} else {
				c.env.Logger.Warn("a default stream has an error", "stream", c.client.Summary(described.Name), "error", c.client.Summary(e.Message))
			}
		}
	}
	for i, sub := range s.subs {
		if reason, faulty := faults[i]; faulty {
			all = append(all, refusal{sub, reason})
		} else if !known[sub.Name] {
			all = append(all, refusal{sub, "the service has none of that name; check its sync config"})
		}
	}
	return all
}

// writeCheckpoint has the service mark where its source database is now. A checkpoint
// that carries the number returned, or a higher one, has every write made before.
func (c *conn) writeCheckpoint(ctx context.Context, client string) (uint64, error) {
	resp, err := c.client.Call(ctx, fetch.Request{URL: c.settings.endpoint(writeCheckpointPath), Params: url.Values{"client_id": {client}}})
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	return decodeWriteCheckpoint(resp.Body)
}

func (c *conn) hangUp() {
	if c.stream != nil {
		c.stream.close()
		c.stream = nil
	}
}

// Close implements [source.Conn].
func (c *conn) Close() error {
	c.hangUp()
	return nil
}
