package run

import (
	"context"
	"errors"

	"github.com/claimcache/claimcache/internal/engine/session"
)

// followNewest moves a run that has no source to the newest head of its scope.
func (c *coordinator) followNewest(ctx context.Context) error {
	b := c.session.Binding()
	head, found, err := c.session.Newest(ctx)
	if err != nil || !found || head.PhysicalID == b.Generation.PhysicalID {
		return err
	}
	state, err := b.State(ctx)
	if err != nil || !worthFollowing(head, state.Version) {
		return err
	}
	return c.follow(ctx)
}

// follow claims the newest head. While there has never been one, it takes no write lock.
func (c *coordinator) follow(ctx context.Context) error {
	if _, found, err := c.session.Newest(ctx); !found && c.session.Binding() == nil {
		return err
	}
	if err := c.rebind(ctx, c.session.Follow); !errors.Is(err, session.ErrNoHead) {
		return err
	}
	return nil
}
