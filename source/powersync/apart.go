package powersync

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// pastLimit reports whether the service has refused a stream for having too many buckets, or too
// many results of parameter queries.
func pastLimit(err error) bool {
	answer, ok := errors.AsType[*source.HTTPError](err)
	return ok && strings.Contains(answer.Message, "PSYNC_S2305")
}

// crowded marks err if following fewer subsets may mend it.
func crowded(err error, subsets []query.Query) error {
	if len(subsets) > 0 && pastLimit(err) {
		return fmt.Errorf("%w: %w", source.ErrTooManySubsets, err)
	}
	return err
}

// lostSubsets names the subsets that need one of the refused subscriptions.
func (p *pull) lostSubsets(refused []refusal) error {
	lost := &source.SubsetError{Err: refused[0]}
	for _, subset := range p.subsets {
		subs, _ := p.settings.serving(subset) // subscribe has checked it
		if slices.ContainsFunc(refused, func(r refusal) bool { return slices.Contains(subs, r.subscription) }) {
			lost.Subsets = append(lost.Subsets, subset)
		}
	}
	return lost
}
