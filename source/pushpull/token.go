package pushpull

import (
	"encoding/json"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

// A token is what the stored rows reflect.
type token struct {
	Client  string          `json:"client"`
	Cookie  json.RawMessage `json:"cookie,omitempty"`
	Applied int64           `json:"applied,omitempty"` // the client's last mutation

	// Demands are the named queries behind the cookie, in on-demand mode.
	Demands []demand `json:"demands,omitempty"`
	// Unreported is what loads have learnt of mutations. Only a pull's result confirms.
	Unreported confirmation `json:"unreported,omitzero"`
}

type confirmation struct {
	Applied int64            `json:"applied"`
	Refused []source.Refusal `json:"refused,omitempty"`
}

func parseToken(text []byte) (token, error) {
	t, err := fetch.DecodeToken[token](text)
	if err != nil || checkCookie(t.Cookie) != nil {
		return token{}, fetch.ErrToken
	}
	return t, nil
}

func (t token) encode() []byte { return fetch.EncodeToken(t) }

// advance moves t to the end of a response that is to be applied.
func (t *token) advance(r *response) {
	t.Cookie = r.cookie
	applied := r.changes[t.Client]
	if applied <= t.Applied {
		return
	}
	for _, refusal := range r.refusals {
		if refusal.ClientID == t.Client && t.Applied < refusal.ID && refusal.ID <= applied {
			t.Unreported.Refused = append(t.Unreported.Refused, source.Refusal{Number: refusal.ID, Reason: refusal.Reason})
		}
	}
	t.Applied, t.Unreported.Applied = applied, applied
}

// result ends a pull at t.
func (t token) result() source.Result {
	news := t.Unreported
	t.Unreported = confirmation{}
	return source.Result{Token: t.encode(), Applied: news.Applied, Refused: news.Refused}
}
