package pushpull_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
)

func TestAPushConfirmsNothingAndTheServersVersionShows(t *testing.T) {
	s := primed(t)
	s.push(inc.With(incArgs{K: "a", By: 1}))
	s.must(s.pull(patch(1, put("a", "10")))) // as a pull that began before the push
	s.sees(s.start(limited{s.server, 0}), "a", 11)
	if got := s.outbox(); got != "waiting" {
		t.Errorf("the outbox has %q", got)
	}
}

func TestWhatAFailedPushMeans(t *testing.T) {
	p := newPuller(t, false)
	for _, c := range []struct {
		full, empty reply // the answers to a push with and without mutations
		is, not     error
	}{
		{full: reply{body: `{"error":"VersionNotSupported","versionType":"schema"}`}, is: pushpull.ErrVersion},
		{full: reply{body: `{"error":"VersionNotSupported"}`}, is: source.ErrPermanent, not: source.ErrBadMutation},
		{full: reply{body: `{"error":"Oops"}`}, is: source.ErrMalformed, not: source.ErrPermanent},
		{full: reply{status: 422}, is: source.ErrBadMutation},
		{full: reply{400, `{"error":"ClientStateNotFound"}`}, empty: reply{status: 400}, is: source.ErrPermanent, not: source.ErrForgotten},
		{full: reply{status: 400}, empty: reply{status: 400}, is: source.ErrPermanent, not: source.ErrBadMutation},
		{full: reply{status: 403}, is: source.ErrPermanent, not: source.ErrBadMutation},
		{full: reply{body: "OK"}},
		{full: reply{body: "<html>Sign in</html>"}, is: source.ErrMalformed, not: source.ErrPermanent},
		{full: reply{body: "\ufeff\r\n<!DOCTYPE html>"}, is: source.ErrMalformed, not: source.ErrPermanent},
		{full: reply{status: 400}, empty: reply{body: "<html>Sign in</html>"}, is: source.ErrPermanent, not: source.ErrBadMutation},
	} {
		p.onPush = func(q request) reply {
			if strings.Contains(string(q.body), `"mutations":[]`) {
				return c.empty
			}
			return c.full
		}
		_, err := p.conn.(source.Pusher).Push(p.ctx, []source.Mutation{{Group: "g", Client: "c", Number: 1, Name: "m"}})
		if !errors.Is(err, c.is) || c.not != nil && errors.Is(err, c.not) {
			t.Errorf("%v gave %v, want %v and not %v", c.full, err, c.is, c.not)
		}
	}
}

func TestAnOldMutationKeepsItsSchemaVersionUntilItIsDiscarded(t *testing.T) {
	s := newScript(t)
	s.onPush = func(q request) reply {
		if q.push().SchemaVersion != "2" {
			return reply{body: `{"error":"VersionNotSupported","versionType":"schema"}`}
		}
		return reply{status: http.StatusNoContent}
	}
	s.must(s.pull(patch(1), cache.SchemaVersion(2)))
	s.must(s.pull(patch(1), cache.SchemaVersion(1)))
	noPull := cache.MaxAge(time.Hour) // or the first push would wait for one
	old := s.start(limited{s.server, 0}, cache.SchemaVersion(1), noPull)
	id := s.mutate(old, inc.With(incArgs{K: "a", By: 1}))
	receive(s.rig, s.pushes)
	s.must(old.Close())

	upgraded := s.start(limited{s.server, 0}, cache.SchemaVersion(2), noPull)
	if got := receive(s.rig, s.pushes).push(); got.SchemaVersion != "1" || s.outbox() != "waiting" {
		t.Fatalf("pushed %+v, and the outbox has %q", got, s.outbox())
	}
	s.must(upgraded.Close())
	s.must(s.db.Discard(s.ctx, id))
	s.start(limited{s.server, 0}, cache.SchemaVersion(2), noPull)
	if got := receive(s.rig, s.pushes).push(); got.SchemaVersion != "2" || mutationNames(got) != "1claimcache.void" {
		t.Errorf("pushed %+v", got)
	}
}
