package powersync

import (
	"cmp"
	"strconv"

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
	// Alias is the short name under which the bucket holds rows. Its own is often longer than
	// their keys. A bucket that format 1 stored has none.
	Alias string `json:"as,omitempty"`
}

// holder returns the name under which a bucket holds rows.
func (t token) holder(bucket string) string { return cmp.Or(t.Buckets[bucket].Alias, bucket) }

// add starts buckets, each with the first alias that is not the holder of another. No row has
// that, since a bucket is deleted only after it has released its rows.
func (t token) add(buckets []string) {
	taken := map[string]bool{}
	for name := range t.Buckets {
		taken[t.holder(name)] = true
	}
	for n := int64(0); len(buckets) > 0; n++ {
		if alias := strconv.FormatInt(n, 36); !taken[alias] {
			t.Buckets[buckets[0]] = position{Alias: alias}
			buckets = buckets[1:]
		}
	}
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
