package pushpull

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// watchedClients is how many clients a token remembers. A group gains one at every start, and after a pause.
const watchedClients = 8

// A token is what the stored rows reflect.
type token struct {
	Group  string          `json:"client"`
	Cookie json.RawMessage `json:"cookie,omitempty"`
	// Applied is the last mutation of the client that has the group's own ID. Recent has those of
	// the other clients that advanced last, oldest first. A server that lowers one has gone backwards.
	Applied int64      `json:"applied,omitempty"`
	Recent  []progress `json:"recent,omitempty"`

	// Demands are the named queries behind the cookie, in on-demand mode.
	Demands []demand `json:"demands,omitempty"`
	// Unreported is what loads have learnt of mutations. Only a pull's result confirms.
	Unreported confirmation `json:"unreported,omitzero"`

	ends []wire.End // of the last response
	// awaited says that this step is a pull, so pokes will be awaited for the queries that it ends with.
	awaited bool
}

// clone returns a token that can advance without changing t.
func (t token) clone() token {
	t.Recent, t.ends, t.awaited = slices.Clone(t.Recent), nil, false
	news := &t.Unreported
	news.Clients, news.Refused, news.Unexplained = maps.Clone(news.Clients), slices.Clone(news.Refused), maps.Clone(news.Unexplained)
	return t
}

type progress struct {
	Client string `json:"client"`
	Last   int64  `json:"last"`
}

// A confirmation has the fields of a [source.Result] that tell of mutations. Applied, and a refusal
// that names no client, are of the client that has the group's own ID.
type confirmation struct {
	Applied     int64            `json:"applied"`
	Clients     map[string]int64 `json:"clients,omitempty"`
	Refused     []source.Refusal `json:"refused,omitempty"`
	Unexplained map[string]int64 `json:"unexplained,omitempty"`
}

func parseToken(text []byte) (token, error) {
	t, err := fetch.DecodeToken[token](text)
	if err != nil || checkCookie(t.Cookie) != nil {
		return token{}, fetch.ErrToken
	}
	for i, d := range t.Demands {
		t.Demands[i].canonicalArgs = canonical(d.Args)
	}
	return t, nil
}

func (t token) encode() []byte { return fetch.EncodeToken(t) }

// last returns a client's last mutation, or 0 if t does not remember it.
func (t *token) last(client string) int64 {
	if client == t.Group {
		return t.Applied
	}
	for _, p := range t.Recent {
		if p.Client == client {
			return p.Last
		}
	}
	return 0
}

// advance moves t to the end of a response that is to be applied.
func (t *token) advance(r *response) {
	t.Cookie, t.ends = r.cookie, r.ends
	news := &t.Unreported
	for _, refusal := range r.refusals {
		if t.last(refusal.ClientID) < refusal.ID && refusal.ID <= r.changes[refusal.ClientID] {
			news.Refused = append(news.Refused, source.Refusal{Client: refusal.ClientID, Number: refusal.ID, Reason: refusal.Reason, Code: mutate.Code(refusal.Code)})
		}
	}
	for client, through := range r.unexplained {
		if through = min(through, r.changes[client]); through > t.last(client) {
			news.Unexplained = raise(news.Unexplained, client, through)
		}
	}
	// IDs that show their age sort by it, so of many clients the youngest are remembered.
	for _, client := range slices.Sorted(maps.Keys(r.changes)) {
		switch last := r.changes[client]; {
		case last <= t.last(client):
		case client == t.Group:
			t.Applied, news.Applied = last, last
		default:
			news.Clients = raise(news.Clients, client, last)
			others := slices.DeleteFunc(t.Recent, func(p progress) bool { return p.Client == client })
			t.Recent = append(others[max(0, len(others)+1-watchedClients):], progress{client, last})
		}
	}
}

// raise makes a client's number at least n, in a map that may be nil.
func raise(numbers map[string]int64, client string, n int64) map[string]int64 {
	if numbers == nil {
		numbers = map[string]int64{}
	}
	numbers[client] = max(numbers[client], n)
	return numbers
}

// result takes what t has to report, for the end of a pull. It leaves the token to the caller.
func (t *token) result() source.Result {
	news := t.Unreported
	t.Unreported = confirmation{}
	if news.Applied > 0 {
		news.Clients = raise(news.Clients, t.Group, news.Applied)
	}
	for i := range news.Refused {
		news.Refused[i].Client = cmp.Or(news.Refused[i].Client, t.Group)
	}
	return source.Result{Clients: news.Clients, Refused: news.Refused, Unexplained: news.Unexplained}
}
