package session

import (
	"maps"
	"slices"
	"sync"
)

// users remembers under whose secrets one opening of the file has synced. Its zero value is ready.
type users struct {
	mu     sync.Mutex
	scopes map[string]map[string]*usage // by scope, and then by collection
}

type usage struct {
	last string           // the user who began to sync last
	open map[string]int64 // by user, how many sessions still do
}

func (u *users) begin(collection, scope, user string) (end func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.scopes == nil {
		u.scopes = map[string]map[string]*usage{}
	}
	if u.scopes[scope] == nil {
		u.scopes[scope] = map[string]*usage{}
	}
	use := u.scopes[scope][collection]
	if use == nil {
		use = &usage{open: map[string]int64{}}
		u.scopes[scope][collection] = use
	}
	use.last = user
	use.open[user]++
	return sync.OnceFunc(func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		use.open[user]--
		if use.open[user] == 0 {
			delete(use.open, user)
		}
	})
}

// last returns the user who began to sync a collection last. shared says that another still does.
func (u *users) last(collection, scope string) (user string, shared, found bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	use := u.scopes[scope][collection]
	if use == nil {
		return "", false, false
	}
	return use.last, len(use.open) > 1 || len(use.open) == 1 && use.open[use.last] == 0, true
}

// open returns the users who sync a collection now.
func (u *users) open(collection, scope string) []string {
	u.mu.Lock()
	defer u.mu.Unlock()
	if use := u.scopes[scope][collection]; use != nil {
		return slices.Collect(maps.Keys(use.open))
	}
	return nil
}

// isLast reports whether a user is the last of any collection of a scope.
func (u *users) isLast(scope, user string) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, use := range u.scopes[scope] {
		if use.last == user {
			return true
		}
	}
	return false
}

// lastOfEach returns the last user of each collection of a scope.
func (u *users) lastOfEach(scope string) map[string]string {
	u.mu.Lock()
	defer u.mu.Unlock()
	all := map[string]string{}
	for collection, use := range u.scopes[scope] {
		all[collection] = use.last
	}
	return all
}

func (u *users) drop(collection, scope string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.scopes[scope], collection)
}

func (u *users) purge(scope string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.scopes, scope)
}
