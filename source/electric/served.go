package electric

import (
	"context"
	"encoding/json"
	"hash/fnv"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

// A served describes a subset that was loaded while the whole set was buffering.
//
// A subset is read from Postgres, and the log may lag behind it. No position proves
// that the log has caught up: a snapshot's LSN lies past the last commit, and the log
// of an idle database never gets there. So the rows themselves are compared.
type served struct {
	Snapshot wire.Snapshot     `json:"snapshot"`
	Digests  map[string]uint64 `json:"digests"` // by key
}

// maxDigests bounds the rows of one subset that are compared.
const maxDigests = 10_000

func (v *served) add(key string, row []byte) {
	if v.Digests == nil {
		v.Digests = map[string]uint64{}
	}
	if _, known := v.Digests[key]; known || len(v.Digests) < maxDigests {
		v.Digests[key] = digest(row)
	}
}

func (v *served) encode() []byte {
	text, _ := json.Marshal(v) // plain values always marshal
	return text
}

// digest ignores the order of fields and the spelling of strings, which a patch
// may change.
func digest(row []byte) (sum uint64) {
	gjson.ParseBytes(row).ForEach(func(name, value gjson.Result) bool {
		h := fnv.New64a()
		_, _ = h.Write(append([]byte(name.Str), 0, byte(value.Type)))
		_, _ = h.Write([]byte(value.String()))
		sum += h.Sum64()
		return true
	})
	return sum
}

// pass follows an up-to-date log until it has passed every served subset. It waits
// only when the rows show that changes are on their way.
func (s *step) pass(ctx context.Context, tokens [][]byte) error {
	for _, text := range tokens {
		var subset served
		if json.Unmarshal(text, &subset) != nil {
			return fetch.ErrToken
		}
		for {
			passed, err := s.passed(ctx, subset)
			if err != nil {
				return err
			}
			if passed {
				break
			}
			handle, offset := s.at.Handle, s.at.Offset
			if err := s.catchUp(ctx, true); err != nil {
				return err
			}
			if s.at.Handle == handle && s.at.Offset == offset {
				break // a whole long poll brought nothing, so the rows differ for another reason
			}
		}
	}
	return nil
}

func (s *step) passed(ctx context.Context, subset served) (bool, error) {
	if s.at.Base != nil && s.at.Base.Covers(subset.Snapshot) || s.at.Last != 0 && !subset.Snapshot.Holds(s.at.Last) {
		return true, nil
	}
	for key, want := range subset.Digests {
		row, found, err := s.w.Lookup(ctx, "", key)
		if err != nil || !found || digest(row.Value) != want {
			return false, err
		}
	}
	return true, nil
}
