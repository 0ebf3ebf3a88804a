package simulation

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
)

func (s *sim) questionOf(step Step) question {
	q := queryOf(step.A, step.B, s.World.transactional())
	return question{Query: q, confirmed: step.C%5 == 4, marked: step.C%5 == 1 && q.Group == nil}
}

func (s *sim) sqlQuestionOf(step Step) question {
	statement, q := statementOf(step.A, step.B, s.World.transactional())
	return question{Query: q, statement: statement, unclaimed: true}
}

func viewOf(from cache.Readable, q question) cache.Collection[result] {
	switch view := cache.View[result](from); {
	case q.confirmed:
		return view.Confirmed()
	case q.marked:
		return view.Marked("unsaved")
	default:
		return view
	}
}

// ask takes a [Read] step: mostly through the life's run, and otherwise by SQL, a peek or a run that has no source.
func (l *life) ask(ctx context.Context, step Step) {
	q, from := l.sim.questionOf(step), cache.Readable(l.run)
	if step.A%3 == 0 { // the app often comes back to one list, whose stored window has changed meanwhile
		q.Query, step.C = query.All().OrderBy("n").Limit(2+int(l.sim.Seed%2)), nth(step.C, counting, counting, paging, paging, 0)
	}
	switch step.B % 11 {
	case 1:
		l.askSQL(ctx, l.sim.sqlQuestionOf(step))
		return
	case 3:
		q.unclaimed, from = true, l.db.Peek(collection)
	case 7:
		follower, err := l.db.Follow(ctx, collection, cache.Mutators(l.sim.mutator), cache.SchemaVersion(l.version), cache.Lifetime(millis(l.sim.LifetimeMs)))
		if l.excuse("following", err); err != nil {
			return
		}
		defer func() { l.excuse("closing a follower", follower.Close()) }()
		q.unclaimed, from = true, follower
		// It may be on a generation that nobody feeds any more.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.sim.reserve(promptly/2))
		defer cancel()
	}
	_, _ = l.readFrom(ctx, from, l.now(), q, step.C) // which judges both an answer and an error
}

func (l *life) askSQL(ctx context.Context, q question) {
	began := l.now()
	if got, err := cache.QuerySQL[result](ctx, l.db, q.statement, nil); err != nil {
		l.excuseRead(q, err)
	} else {
		l.judge(began, q, got)
	}
}

// probe gets a few of the rows that pending mutations have written, once a commit has had time to
// come. On demand such a read needs no subset, so it keeps none from being evicted. With fresh, it
// first waits until an on-demand copy must have the commit.
func (l *life) probe(ctx context.Context, fresh bool) {
	const most = 3
	s := l.sim
	l.pause(ctx, 120*time.Millisecond)
	var places []int
	s.mu.Lock()
	for _, e := range slices.Backward(l.file.outbox().entries) {
		for i, wrote := range e.wrote {
			if wrote && e.live() && len(places) < most && !slices.Contains(places, i) {
				places = append(places, i)
			}
		}
	}
	s.mu.Unlock()
	// On demand, nothing else may show that the copy has come as far as the commit.
	if now := s.replicated(); s.World == PushPullOnDemand && len(places) > 0 && fresh && l.run.WaitFresh(ctx) == nil {
		s.mu.Lock()
		l.promise(floor{all: now, law: HonestWait})
		s.mu.Unlock()
	}
	for _, i := range places {
		_, _ = l.readFrom(ctx, l.run, l.now(), question{}, byKey+ways*i) // which judges both an answer and an error
	}
}

// A way of reading is a number. Its remainder by ways picks the call, and the rest the key for byKey.
const (
	ways     = 8
	paging   = 1
	byKey    = 3
	counting = 5
)

// read has the life's run find the rows of q.
func (l *life) read(ctx context.Context, q question) ([]result, error) {
	return l.readFrom(ctx, l.run, l.now(), q, 0)
}

// readFrom asks once, in one of the ways that there are.
func (l *life) readFrom(ctx context.Context, from cache.Readable, began moment, q question, way int) (got []result, err error) {
	view := viewOf(from, q)
	var next query.Cursor
	switch way % ways {
	case byKey:
		got = make([]result, 1)
		got[0], err = view.Get(ctx, key(way/ways))
		q.Query, q.gotten = query.ByKey(key(way/ways)), true
		if errors.Is(err, cache.ErrNotFound) {
			got, err = nil, nil
		}
	case counting:
		var n int
		n, err = view.Count(ctx, q.Query)
		q.counted, q.marked, got = true, false, make([]result, n)
	case 6:
		got = make([]result, 1)
		got[0], err = view.First(ctx, q.Query)
		q.Query = q.Limit(1)
		if errors.Is(err, cache.ErrNotFound) {
			got, err = nil, nil
		}
	case 7:
		for r, failure := range view.All(ctx, q.Query) {
			got, err = append(got, r), failure
		}
	case paging:
		if q.Take != nil && q.Skip == 0 && len(q.Related) == 0 {
			got, next, err = view.Page(ctx, q.Query)
			if err == nil && (next != "") != (len(got) == *q.Take) {
				l.sim.violated(WholeWindow, "%s was given the cursor %q after %d rows of %v", l.name, next, len(got), q)
			}
			break
		}
		fallthrough
	default:
		got, err = view.Find(ctx, q.Query)
	}
	if err != nil {
		l.excuseRead(q, err)
		return nil, err
	}
	l.judge(began, q, got)
	if next != "" && way%(3*ways) < 2*ways { // so it reads up to three pages
		q.Query = q.After(next)
		nextCall(ctx)
		return l.readFrom(ctx, from, l.now(), q, way+ways)
	}
	return got, nil
}

func (l *life) excuseRead(q question, err error) {
	if !l.sim.mayRefuse(q.Query) && !q.unclaimed || !errors.Is(err, cache.ErrNotReady) {
		l.excuse("reading "+q.String(), err)
	}
}

// refuses reports whether the server refuses a group's subsets now.
func (s *sim) refuses(group int) bool { return group >= 0 && s.refused.Load() == int64(1+group) }

// shedding reports whether the server turns down any subsets now.
func (s *sim) shedding() bool { return s.refused.Load() > 0 || s.room.Load() > 0 }

// mayRefuse reports whether q needs a subset that the server refuses now.
func (s *sim) mayRefuse(q query.Query) bool {
	composed := len(q.Related) > 0 || q.Filter.Op == query.OpAnd // the engine chooses the subsets for these
	return s.refuses(groupOf(q)) || s.refused.Load() > 0 && composed || s.room.Load() > 0
}
