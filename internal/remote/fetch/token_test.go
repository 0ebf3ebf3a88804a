package fetch_test

import (
	"errors"
	"testing"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

func TestATokenKeepsTheReleasedEnvelope(t *testing.T) {
	type place struct {
		Offset string `json:"offset,omitempty"`
	}
	for stored, want := range map[string]place{`{"format":1,"offset":"7_0"}`: {"7_0"}, `{"format":1}`: {}} {
		got, err := fetch.DecodeToken[place]([]byte(stored))
		if text := fetch.EncodeToken(want); err != nil || got != want || string(text) != stored {
			t.Errorf("%s is read as %v, %v, and written as %s", stored, got, err, text)
		}
	}
	for _, stored := range []string{``, `null`, `{}`, `{"format":2}`, `{"format":1,"offset":7}`, `{"format":1`} {
		if _, err := fetch.DecodeToken[place]([]byte(stored)); !errors.Is(err, source.ErrIncompatible) {
			t.Errorf("%s gave %v", stored, err)
		}
	}
}
