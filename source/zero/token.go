package zero

import (
	"maps"
	"slices"

	"github.com/claimcache/claimcache/internal/remote/fetch"
)

// A token is what the stored rows reflect.
type token struct {
	position
	// Got has the hashes of the queries that are whole at the cookie. The server does not repeat them.
	Got []string `json:"got,omitempty"`
	// Results has, by client, the last mutation whose result is stored here and still kept by the server.
	Results map[string]int64 `json:"results,omitempty"`
	// OtherSchema says that the group was begun with other keys, and keeps those.
	OtherSchema bool `json:"other_schema,omitzero"`
	// SameKeys has the tables that such a group has been seen to know by the same keys all the same.
	SameKeys []string `json:"same_keys,omitempty"`
}

// A position is a place in the stream. A cookie has meaning only with its group.
type position struct {
	Group  string `json:"group"`
	Cookie string `json:"cookie"`
}

// mostResults bounds a token's Results, for an API server that never deletes any.
const mostResults = 100

// resume returns where a group starts, which is from nothing unless the stored token is its own.
func resume(stored []byte, group string) (token, error) {
	fresh := token{position: position{Group: group}}
	if stored == nil {
		return fresh, nil
	}
	t, err := fetch.DecodeToken[token](stored)
	if err != nil || t.Group != group {
		return fresh, err
	}
	return t, nil
}

func (t token) encode() []byte { return fetch.EncodeToken(t) }

// after returns the token that follows t once news has been stored.
func (t token) after(news *backlog) token {
	t.Cookie, t.Got = news.cookie, news.got
	results := map[string]int64{}
	if len(t.Results) < mostResults {
		maps.Copy(results, t.Results)
	}
	for id := range news.results {
		results[id.Client] = max(results[id.Client], id.ID)
	}
	for id := range news.deleted {
		if id.ID >= results[id.Client] {
			delete(results, id.Client)
		}
	}
	t.Results = results
	return t
}

// compareKeys returns SameKeys as it is after news, and the least sign among the tables of which news has rows.
func (t token) compareKeys(news *backlog) (same []string, least keySign) {
	if !news.cleared {
		same = slices.Clone(t.SameKeys)
	}
	least = sameKey
	for table, sign := range news.tables {
		switch {
		case slices.Contains(same, table):
		case sign == sameKey:
			same = append(same, table)
		default:
			least = min(least, sign)
		}
	}
	slices.Sort(same)
	return same, least
}

// checkable reports whether a connection that desires want would show that the server has begun
// the group anew. See [errBegunAnew].
func (t token) checkable(want wishes) bool {
	return len(t.Got) == 0 || slices.ContainsFunc(t.Got, func(hash string) bool {
		_, wanted := want[hash]
		return wanted
	})
}
