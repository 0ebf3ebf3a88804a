package feed

import (
	"context"
	"errors"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// maxResets bounds how often a source may start over while one step reloads demands.
const maxResets = 3

var (
	errRestless = errors.New("the source keeps starting over")
	errNoLoader = source.Permanent(errors.New("the source declares subsets, but its Conn has no Load method"))
)

// fetchSubsets loads the step's subset, if it has one, and brings the stream up to date. It
// returns what the commit must do to the stored subsets.
func (s *step) fetchSubsets(ctx context.Context) (func(store.Writer) error, error) {
	upkeep := byStream
	switch {
	case s.role == sideWorker || s.config.Info.Refetch:
		upkeep = byLoads
	case s.config.Info.Holders:
		upkeep = byHolders
	}
	s.filter = newSubsetFilter(s.w, s.at.catalog, s.subsets, upkeep)

	// A load needs a place in the stream to go on from, unless the source follows sets of its own.
	needsPlace := upkeep == byStream && s.token == nil
	if needsPlace || upkeep != byLoads && s.plan.subset == nil {
		if err := s.pull(ctx, source.Request{Wait: s.plan.pace == waiting}); err != nil {
			return nil, err
		}
	}
	// Each time that the source starts over, what the step has loaded is gone.
	for resets := -1; resets != s.w.resets; {
		resets = s.w.resets
		if resets > maxResets {
			return nil, errRestless
		}
		if err := s.loadAndCatchUp(ctx); err != nil {
			return nil, err
		}
	}
	if s.w.replaces() && s.role == sideWorker {
		return nil, errRestless // only the whole set's own pull can start a progressive run over
	}
	s.update.Settled = len(s.filter.current()) > 0
	return s.filter.settle, nil
}

// loadAndCatchUp returns as soon as the source starts over.
func (s *step) loadAndCatchUp(ctx context.Context) error {
	resets := s.w.resets
	queue, err := s.toLoad(ctx)
	if err != nil || len(queue) == 0 {
		return err
	}
	for ; len(queue) > 0 && s.w.resets == resets; queue = queue[1:] {
		contested, err := s.load(ctx, queue[0])
		if err != nil {
			return err
		}
		queue = append(queue, contested...)
	}
	if s.filter.upkeep == byLoads || s.w.resets != resets {
		return nil
	}
	return s.pull(ctx, source.Request{Lagging: s.plan.lagging && !s.w.replaces()})
}

// toLoad returns the step's subset and, in a reset, every settled one that is demanded.
func (s *step) toLoad(ctx context.Context) (queue []demand.Subset, err error) {
	if s.plan.subset != nil {
		queue = append(queue, *s.plan.subset)
	}
	if !s.w.replaces() {
		return queue, nil
	}
	at, err := takeLook(ctx, s.binding, s.config.Info) // demands come and go during a long poll
	if err != nil {
		return nil, err
	}
	for _, subset := range at.catalog.Subsets {
		if subset.Settled && at.demands(subset) {
			queue = append(queue, subset)
		}
	}
	return queue, nil
}

// load has the source load one subset. It returns the others that must be loaded in the same commit.
func (s *step) load(ctx context.Context, subset demand.Subset) (contested []demand.Subset, err error) {
	loader, ok := s.conn.(source.Loader)
	if !ok {
		return nil, errNoLoader
	}
	if s.filter.loaded(subset.Key) {
		return nil, nil
	}
	req := source.LoadRequest{Subset: subset.Query, Phase: source.Streaming, Token: s.token}
	if s.role == sideWorker {
		req.Phase = source.Buffering
	}
	if s.filter.upkeep != byLoads {
		req.Subsets = s.filter.queries()
	}
	s.witness.prepareLoad(&req)

	result, contested, err := s.filter.load(ctx, loader, subset, req)
	own := s.plan.subset != nil && s.plan.subset.ID == subset.ID
	switch {
	case err == nil:
	case s.w.replaces() && !own && retry.BlamesRequest(err):
		return nil, nil // it is left unsettled, so that one bad query cannot hold up a reset
	case !own && withdrawn(err):
		// It shares rows with the step's own subset, which must not fail for it.
		return nil, &source.SubsetError{Subsets: []query.Query{subset.Query}, Err: err}
	default:
		return nil, loadError{err}
	}
	s.pause = max(s.pause, result.Pause)
	s.witness.noteLoad(result)
	if s.filter.upkeep != byLoads {
		s.token = result.Token
	}
	return contested, nil
}
