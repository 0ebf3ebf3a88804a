package powersync

import (
	"context"
	"slices"

	"github.com/claimcache/claimcache/source"
)

// Load implements [source.Loader]. It only checks that the service takes the subset's
// subscriptions, so that a bad one fails its own query. The pull after it fetches the rows.
func (c *conn) Load(ctx context.Context, req source.LoadRequest, _ source.Writer) (source.Result, error) {
	t, err := parseToken(req.Token)
	if err != nil {
		return source.Result{}, err
	}
	subs, err := c.settings.serving(req.Subset)
	if err != nil {
		return source.Result{}, source.Permanent(err)
	}
	if slices.ContainsFunc(subs, func(sub subscription) bool { return !c.follows(sub) && !slices.Contains(t.Owed, sub) }) {
		err := c.try(ctx, interest{client: req.Client, subs: subs}, t)
		if pastLimit(err) {
			err = source.Permanent(err) // it is too large by itself, so evicting others would not help
		}
		if err != nil {
			return source.Result{}, c.client.Redact(err)
		}
	}
	if len(subs) == 0 {
		subs = []subscription{{}}
	}
	t.Owed = distinct(append(t.Owed, subs...))
	return source.Result{Token: t.encode()}, nil
}

func (c *conn) follows(sub subscription) bool {
	return c.stream != nil && c.stream.goal != nil && slices.Contains(c.stream.subs, sub)
}

// try reads a stream of its own as far as the first checkpoint.
func (c *conn) try(ctx context.Context, i interest, t token) error {
	s := c.open(ctx, i, t.Buckets)
	defer s.close()
	for {
		l, err := c.next(ctx, s)
		if err != nil {
			return err
		}
		if l.Checkpoint == nil {
			continue
		}
		if refused := c.refusals(s, l.Checkpoint); len(refused) > 0 {
			return source.Permanent(refused[0])
		}
		return nil
	}
}
