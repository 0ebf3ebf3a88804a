// Package poll copies a data set that can only be asked for again: a [URL], a
// [File], a Go function ([Func]), or a function that answers queries ([Subsets]).
//
//	run, err := db.Sync(ctx, "users", poll.URL{URL: "https://example.com/users", Key: []string{"id"}})
//
// Each pass streams, and only the rows that differ are written. A pass that fails
// or is cut off changes nothing. A pass deletes a row only on evidence that the server no
// longer has it, and calls the set whole only if nothing says that there is more (HonestPass).
//
// Key, Array and the other settings that name a field take the syntax of package
// query, such as "owner.id". Where there is no such nested field, a top-level field
// with a dot in its name is found too. A row's key is query.Key of its key fields.
package poll

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/claimcache/claimcache/source"
)

const defaultEvery = 30 * time.Second

// describe checks the settings that all sources share. The key and the array field
// decide what the rows are, so they are part of the identity.
func describe(origin string, key []string, array string, every time.Duration) (source.Info, error) {
	switch {
	case len(key) == 0 || slices.Contains(key, ""):
		return source.Info{}, errors.New("poll: Key must name the field or fields that identify a row")
	case every < 0:
		return source.Info{}, fmt.Errorf("poll: Every is %v; it cannot be negative", every)
	}
	identity := fmt.Sprintf("%s key=%q", origin, key)
	if array != "" {
		identity += fmt.Sprintf(" array=%q", array)
	}
	return source.Info{Identity: identity, Mode: source.Eager, Every: cmp.Or(every, defaultEvery), Confirms: true}, nil
}

// selection fits the end of an identity that [describe] or [URL.Describe] has made.
var selection = regexp.MustCompile(`(?s)^(.*?) key=\[".*"\]( array=".*")?( body=[0-9a-f]+)?$`)

// serverOf returns an identity without what only selects rows or keys them: the key, the array
// field, and a URL's query and body.
func serverOf(identity string) string {
	parts := selection.FindStringSubmatch(identity)
	if parts == nil {
		return identity
	}
	origin := parts[1]
	if strings.HasPrefix(origin, "http://") || strings.HasPrefix(origin, "https://") {
		origin, _, _ = strings.Cut(origin, "?")
	}
	return origin
}
