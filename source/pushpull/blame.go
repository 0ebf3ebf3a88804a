package pushpull

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// maxIdleSubsets is low because the token holds them all, and the server sends what changes in each.
const maxIdleSubsets = 100

// A pull lists every named query, so one that the server refuses fails them all, and a status
// does not say which it was. This file finds out, by asking for parts of the list.

// A queriesError is the answer of a server that does say which.
type queriesError struct {
	failed []int // their indexes in the list
	error
}

func (e *queriesError) Unwrap() error { return e.error }

// refusesList reports whether err may be the server's answer to the list of named queries.
func refusesList(err error) bool {
	_, answered := errors.AsType[*source.HTTPError](err)
	_, told := errors.AsType[*queriesError](err)
	return told || answered && retry.BlamesRequest(err)
}

// blameLoad is [conn.blame] for a request that added one named query to the stored ones.
func (c *conn) blameLoad(ctx context.Context, t token, added demand, stored []demand, subsets []query.Query, cause error) error {
	if !refusesList(cause) || len(stored) == 0 {
		return cause
	}
	if told, ok := errors.AsType[*queriesError](cause); ok && slices.Contains(told.failed, len(stored)) {
		return cause
	}
	if err := c.probe(ctx, t, []demand{added}); err != nil {
		return err
	}
	return c.blame(ctx, t, append(stored, added), subsets, cause)
}

// blame returns the error that tells the engine what to do about a failed request for demands:
// drop some stored subsets, make room, or take it for a failure of the whole source.
func (c *conn) blame(ctx context.Context, t token, demands []demand, subsets []query.Query, cause error) error {
	if !refusesList(cause) || len(demands) == 0 {
		return cause
	}
	if told, ok := errors.AsType[*queriesError](cause); ok {
		var refused []demand
		for i, d := range demands {
			if slices.Contains(told.failed, i) {
				refused = append(refused, d)
			}
		}
		return subsetError(refused, subsets, cause)
	}
	if err := c.probe(ctx, t, nil); err != nil {
		return err
	}
	tooMany := fmt.Errorf("%w: %w", source.ErrTooManySubsets, cause)
	if retry.HasStatus(cause, http.StatusRequestEntityTooLarge) {
		return tooMany
	}
	refused, together, err := c.refusedAmong(ctx, t, demands)
	switch {
	case err != nil:
		return err
	case !together:
		return errors.New(cause.Error()) // the server has changed its mind, so this is worth another try
	case len(refused) == 0:
		return tooMany
	}
	return subsetError(refused, subsets, cause)
}

// subsetError blames those of subsets that were loaded through the refused demands.
func subsetError(refused []demand, subsets []query.Query, cause error) error {
	digests := map[string]bool{}
	for _, d := range refused {
		for _, subset := range d.Subsets {
			digests[subset] = true
		}
	}
	kept := func(subset query.Query) bool { return !digests[fetch.SubsetDigest(subset)] }
	return &source.SubsetError{Subsets: slices.DeleteFunc(slices.Clone(subsets), kept), Err: cause}
}

// refusedAmong returns the demands that the server refuses by themselves, and whether it refuses
// them all together.
func (c *conn) refusedAmong(ctx context.Context, t token, demands []demand) (refused []demand, together bool, err error) {
	if err := c.probe(ctx, t, demands); !refusesList(err) {
		return nil, false, err
	}
	if len(demands) == 1 {
		return demands, true, nil
	}
	for half := range slices.Chunk(demands, (len(demands)+1)/2) {
		some, _, err := c.refusedAmong(ctx, t, half)
		if err != nil {
			return nil, false, err
		}
		refused = append(refused, some...)
	}
	return refused, true, nil
}

var errTaken = errors.New("the server has taken the list")

// probe asks for demands from scratch, and hangs up at the first operation of the answer.
func (c *conn) probe(ctx context.Context, t token, demands []demand) error {
	scratch, lag := token{Group: t.Group}, c.lag
	defer func() { c.lag = lag }() // an answer to no cookie says nothing of whether the server is behind
	_, err := c.exchange(ctx, &scratch, named(demands), func(*wire.Operation) error { return errTaken })
	if errors.Is(err, errTaken) {
		return nil
	}
	return err
}
