package session

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// A reader with no source has no secret, so this file decides whose copy it gets. It goes by what
// its own opening of the file has synced, and otherwise by what any process has synced last.

var (
	errTwoUsers  = errors.New("it was last synced under one key, and a run with another goes on; give each user a scope, or else stop that run, or restart it to choose its key")
	errOtherUser = errors.New("its only copies were fetched under another key than this program's; sync it, or give each user a scope")
)

// IsUserError reports whether err says that none of a collection's copies is known to be the reader's.
func IsUserError(err error) bool { return errors.Is(err, errTwoUsers) || errors.Is(err, errOtherUser) }

func userOf(head store.Candidate) string { return outbox.UserOf(head.Identity) }

// Newest finds the head that a reader with no source gets: the first of [store.Heads] that is its
// user's. It never falls back on another user's. See [IsUserError].
func (s *Store) Newest(tx sqlite.Querier, collection, scope string, now time.Time) (head store.Candidate, found bool, err error) {
	heads, err := store.Heads(tx, collection, scope, now)
	if err != nil || len(heads) == 0 {
		return head, false, err
	}
	user, shared, synced := s.users.last(collection, scope)
	if !synced {
		if heads, err = s.withoutStrangers(tx, heads, scope, now); err != nil {
			return head, false, err
		}
		user, shared = lastUser(heads)
	}
	i := slices.IndexFunc(heads, func(c store.Candidate) bool { return userOf(c) == user })
	switch {
	case shared:
		return head, false, errTwoUsers
	case i < 0 && slices.Contains(s.users.open(collection, scope), user):
		return head, false, nil // the user's session is about to make its head
	case i < 0:
		return head, false, errOtherUser
	}
	return heads[i], true, nil
}

// lastUser returns the user whose source has claimed one of heads last. shared says that the source
// of another still runs.
func lastUser(heads []store.Candidate) (user string, shared bool) {
	var opened int64
	for _, c := range heads {
		if c.Opened >= opened {
			user, opened = userOf(c), c.Opened
		}
	}
	return user, slices.ContainsFunc(heads, func(c store.Candidate) bool { return c.Led && userOf(c) != user })
}

// withoutStrangers takes out the heads whose secret is known to be someone else's, since it has a copy
// of a collection that is synced here under another. Any other secret may be this user's own for
// another server, and a copy with no secret may be public.
func (s *Store) withoutStrangers(tx sqlite.Querier, heads []store.Candidate, scope string, now time.Time) ([]store.Candidate, error) {
	if !slices.ContainsFunc(heads, func(c store.Candidate) bool { return userOf(c) != "" && !s.users.isLast(scope, userOf(c)) }) {
		return heads, nil
	}
	own, strangers := s.users.lastOfEach(scope), map[string]bool{}
	for _, collection := range slices.Sorted(maps.Keys(own)) {
		others, err := store.Heads(tx, collection, scope, now)
		if err != nil {
			return nil, err
		}
		for _, c := range others {
			strangers[userOf(c)] = true
		}
	}
	for _, user := range own {
		delete(strangers, user)
	}
	delete(strangers, "")
	return slices.DeleteFunc(heads, func(c store.Candidate) bool { return strangers[userOf(c)] }), nil
}

// Outdated reports whether b, of a session with no source, is on another user's copy than the one
// that this opening of the file has synced last.
func (s *Session) Outdated(b *Binding) bool {
	user, _, found := s.Store.users.last(s.Fingerprint.Collection, s.Fingerprint.Scope)
	return found && user != b.user()
}

// MayRelate reports whether reads of s may take related rows from a session of another collection.
// That must have the same secret if any has, and must not have a secret under which someone else
// syncs the collection of s.
func (s *Session) MayRelate(other *Session) bool {
	scope := s.Fingerprint.Scope
	users := s.Store.users.open(other.Fingerprint.Collection, scope)
	own := s.Binding().user()
	switch {
	case len(users) == 0:
		return true
	case len(users) > 1:
		return other.Binding().user() == own
	}
	return users[0] == "" || users[0] == own || !slices.Contains(s.Store.users.open(s.Fingerprint.Collection, scope), users[0])
}

// user returns whose copy b is on. A session that has no binding yet is on nobody's.
func (b *Binding) user() string {
	if b == nil {
		return ""
	}
	return outbox.UserOf(b.Generation.Identity)
}
