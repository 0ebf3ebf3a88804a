package pushpull

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/source"
)

// replyBytes is how much of the answer to a push is read.
const replyBytes = 64 << 10

// Push implements [source.Pusher].
func (c *conn) Push(ctx context.Context, batch []source.Mutation) (source.PushResult, error) {
	// Void mutations alone go under the run's version, so that discarding gets past an old one.
	req := wire.PushRequest{PushVersion: wire.Version, SchemaVersion: c.schemaVersion(c.env.SchemaVersion)}
	for _, m := range batch {
		req.ProfileID, req.ClientGroupID = m.Group, m.Group
		if m.Void {
			m.Name = wire.Void
		} else {
			req.SchemaVersion = c.schemaVersion(m.SchemaVersion)
		}
		req.Mutations = append(req.Mutations, wire.Mutation{
			ClientID: m.Client, ID: m.Number, Name: m.Name, Args: m.Args, Timestamp: float64(m.CreatedAt.UnixMilli()),
		})
	}
	err := c.send(ctx, req)
	if blamesBody(err) {
		// The mutations are to blame only if the server takes the same push without them.
		req.Mutations = req.Mutations[:0]
		if c.send(ctx, req) == nil {
			err = fmt.Errorf("%w: %w", source.ErrBadMutation, err)
		}
	}
	return source.PushResult{}, c.client.Redact(err)
}

func blamesBody(err error) bool {
	return retry.HasStatus(err, http.StatusBadRequest) || retry.HasStatus(err, http.StatusUnprocessableEntity)
}

func (c *conn) send(ctx context.Context, req wire.PushRequest) error {
	resp, err := c.client.Call(ctx, fetch.Request{URL: c.push, Body: req})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, replyBytes))
	if err != nil {
		return err
	}
	// The protocol gives a success no body of its own, so a reply may be anything but a web page or
	// one of the protocol's errors. Its type is no guide: Express calls a plain "OK" text/html.
	if bytes.HasPrefix(bytes.TrimLeft(reply, "\ufeff \t\r\n"), []byte("<")) {
		return jsonstream.Malformed("the answer to a push is an HTML page or XML; " +
			"check the URL, and whether a proxy or the network wants you to sign in")
	}
	var failure wire.Failure
	_ = json.Unmarshal(reply, &failure)
	if failure.Error == "" {
		return nil
	}
	return c.failure(failure, req.SchemaVersion)
}
