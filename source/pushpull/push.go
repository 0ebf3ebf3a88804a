package pushpull

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/claimcache/claimcache/internal/wire"
	"github.com/claimcache/claimcache/source"
)

const (
	// pushBytes is how much of several mutations goes in one request. Proxies often allow 1 MiB.
	pushBytes = 512 << 10
	// replyBytes is how much of the answer to a push is read.
	replyBytes = 64 << 10
)

// Push implements [source.Pusher].
func (c *conn) Push(ctx context.Context, batch []source.Mutation) (source.PushResult, error) {
	for most := len(batch); len(batch) > 0; {
		n := c.together(batch[:min(most, len(batch))])
		err := c.send(ctx, batch[:n])
		switch {
		case err == nil:
			batch = batch[n:]
		case !blamesBody(err):
			return source.PushResult{}, c.client.Redact(err)
		case n > 1:
			most = n / 2
		default:
			// The rest wait for the next push, whose failure then cannot lose the refusal.
			return c.void(ctx, batch[0], err)
		}
	}
	return source.PushResult{}, nil
}

// together returns how many of the first mutations can share a request.
func (c *conn) together(batch []source.Mutation) int {
	size := 0
	for i, m := range batch {
		size += len(m.Name) + len(m.Args)
		if i > 0 && (size > pushBytes || c.schemaOf(m) != c.schemaOf(batch[0])) {
			return i
		}
	}
	return len(batch)
}

// schemaOf returns the version that m's arguments were made for.
func (c *conn) schemaOf(m source.Mutation) string {
	if m.Void {
		return c.schemaVersion(c.env.SchemaVersion) // so that discarding gets past a version that is refused
	}
	return c.schemaVersion(m.SchemaVersion)
}

func blamesBody(err error) bool {
	answer, ok := errors.AsType[*source.HTTPError](err)
	return ok && (answer.Status == http.StatusRequestEntityTooLarge ||
		answer.Status == http.StatusBadRequest || answer.Status == http.StatusUnprocessableEntity)
}

// void uses up the number of a mutation that the server will not take. If it does not
// take a void one either, the fault was not the mutation's.
func (c *conn) void(ctx context.Context, m source.Mutation, cause error) (source.PushResult, error) {
	if m.Void {
		return source.PushResult{}, cause
	}
	m.Void = true
	if err := c.send(ctx, []source.Mutation{m}); err != nil {
		return source.PushResult{}, c.client.Redact(err)
	}
	return source.PushResult{Refused: []source.Refusal{{Number: m.Number, Reason: cause.Error()}}}, nil
}

func (c *conn) send(ctx context.Context, batch []source.Mutation) error {
	client := batch[0].Client
	req := wire.PushRequest{PushVersion: wire.Version, SchemaVersion: c.schemaOf(batch[0]), ProfileID: client, ClientGroupID: client}
	for _, m := range batch {
		if m.Void {
			m.Name, m.Args = wire.Void, nil
		}
		req.Mutations = append(req.Mutations, wire.Mutation{
			ClientID: client, ID: m.Number, Name: m.Name, Args: m.Args, Timestamp: float64(m.CreatedAt.UnixMilli()),
		})
	}
	resp, err := c.post(ctx, c.push, req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, replyBytes))
	if err != nil {
		return err
	}
	// A push confirms nothing, so its reply may be anything but one of the protocol's errors.
	var failure wire.Failure
	if _ = json.Unmarshal(reply, &failure); failure.Error == "" {
		return nil
	}
	return c.failure(failure, req.SchemaVersion)
}
