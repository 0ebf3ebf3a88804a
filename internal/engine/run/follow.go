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
	if err != nil || !found || head.Generation == b.Generation { // one from format 1 is renamed when a user adopts it
		return err
	}
	state, err := b.State(ctx)
	if err != nil || !worthFollowing(head, b.Generation, state.Version) {
		return err
	}
	return c.follow(ctx)
}

// noteUser bars the reads of a run with no source for as long as its turns cannot tell whose copy to follow.
func (c *coordinator) noteUser(outcome error) {
	if !c.run.hasSource() && (outcome == nil || session.IsUserError(outcome)) {
		c.bar(outcome)
	}
}

// follow claims the newest head. While there has never been one, it takes no write lock.
func (c *coordinator) follow(ctx context.Context) error {
	if _, found, err := c.session.Newest(ctx); session.IsUserError(err) || !found && c.session.Binding() == nil {
		return err
	}
	if err := c.rebind(ctx, c.session.Follow); !errors.Is(err, session.ErrNoHead) {
		return err
	}
	return nil
}
