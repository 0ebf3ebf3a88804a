package powersync

import (
	"github.com/claimcache/claimcache/internal/remote/fetch"
)

// A token is what the stored rows reflect.
type token struct {
	Buckets map[string]position `json:"buckets"`
	// Staged marks the token of an unfinished load, whose rows may be ahead of it.
	Staged bool `json:"staged,omitzero"`
	// Owed is what loads have left for the pull after them to fetch. The zero subscription
	// stands for everything.
	Owed []subscription `json:"owed,omitempty"`
}

// A position is a bucket's last operation, and the sum of the checksums up to it.
type position struct {
	After uint64 `json:"after"`
	Sum   uint32 `json:"sum"`
}

func parseToken(text []byte) (t token, err error) {
	if text != nil {
		if t, err = fetch.DecodeToken[token](text); err != nil {
			return token{}, err
		}
	}
	if t.Buckets == nil {
		t.Buckets = map[string]position{}
	}
	return t, nil
}

func (t token) encode() []byte { return fetch.EncodeToken(t) }
